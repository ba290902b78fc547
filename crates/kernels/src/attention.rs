//! Scaled dot-product attention, without the matrix of scores.
//!
//! The query heads that share a key head form one matrix, so each key and value is read once for the
//! group. Scores are made for a band of its rows and a block of keys at a time, and the softmax is
//! carried from block to block. Bands and blocks depend on the shapes alone.

use std::ops::Range;

use sardonyx_cpu::Executor;

use crate::epilogue::Finish;
use crate::gemm::driver::{Block, Right};
use crate::gemm::pack::{PanelView, pack_panel};
use crate::gemm::tile::{Format, RowTable, TILE_ROWS};
use crate::isa::Isa;
use crate::math;
use crate::registry::{kernel, probe_values};
use crate::scratch::Scratch;
use crate::simd::{each_vector, vectorized};
use crate::softmax::{exponentiate, row_peak};
use crate::tuning::{balanced_block, blocks, product_grain};
use crate::view::{Grid, Matrix, check_disjoint, check_extent, volume};

kernel! {
    /// Fused attention in `f32`.
    Attention: "f32_attention", ["f32"], tile: Some((TILE_ROWS, 2)), scratch: true
}

/// An array indexed by batch, head, row and column. A stride of zero broadcasts.
#[derive(Clone, Copy, Debug)]
pub struct Heads<'a, T = f32> {
    /// The elements, from the first.
    pub data: &'a [T],
    /// The strides of the four axes.
    pub strides: [usize; 4],
}

impl<T> Heads<'_, T> {
    #[track_caller]
    fn check(&self, shape: [usize; 4]) {
        check_extent(self.data.len(), shape.into_iter().zip(self.strides));
    }

    fn offset(&self, index: [usize; 4]) -> usize {
        (0..4).map(|axis| index[axis] * self.strides[axis]).sum()
    }

    fn at(&self, index: [usize; 4]) -> *const T {
        self.data.as_ptr().wrapping_add(self.offset(index))
    }

    fn matrix(&self, [batch, head]: [usize; 2], rows: Range<usize>, columns: usize) -> Matrix<'_, T> {
        let [.., row_stride, column_stride] = self.strides;
        let matrix = Matrix { data: self.data, rows: rows.len(), columns, row_stride, column_stride };
        matrix.skip(self.offset([batch, head, rows.start, 0]))
    }
}

/// A mask indexed by batch, query head, query and key.
#[derive(Clone, Copy, Debug, Default)]
pub enum Mask<'a> {
    /// Every key is visible.
    #[default]
    None,
    /// Added to the scores, after the soft cap.
    Additive(Heads<'a>),
    /// Zero hides a key.
    Boolean(Heads<'a, u8>),
}

/// The sizes and options of `softmax(cap(scale·Q·Kᵀ) + mask)·V`.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionSpec<'a> {
    /// The size of the batch.
    pub batch: usize,
    /// The heads of Q and of the output.
    pub query_heads: usize,
    /// The heads of K and V. Each serves an equal run of consecutive query heads.
    pub key_heads: usize,
    /// The rows of Q and of the output.
    pub queries: usize,
    /// The rows of K and V.
    pub keys: usize,
    /// The columns of Q and K.
    pub head_size: usize,
    /// The columns of V and of the output.
    pub value_size: usize,
    /// The factor of the scores.
    pub scale: f32,
    /// Replaces each score `s` by `cap·tanh(s/cap)`.
    pub softcap: Option<f32>,
    /// What else hides keys or shifts their scores.
    pub mask: Mask<'a>,
    /// The number of keys that each item of the batch has. The others are never read.
    pub key_lengths: Option<&'a [usize]>,
    /// The position of the first query among the keys. Without it, the last query is at the last key
    /// of its item.
    pub first_position: Option<isize>,
    /// How many keys before its own position a query sees, if not all: a sliding window.
    pub look_back: Option<usize>,
    /// How many keys after its own position a query sees, if not all. Zero makes attention causal.
    pub look_ahead: Option<usize>,
    /// Whether a query that sees no key gives zeros, rather than NaN.
    pub zero_if_masked: bool,
}

/// The most rows whose scores exist at once.
const BAND: usize = 4 * TILE_ROWS;
/// The most bands that share one packing of the keys and values.
const BANDS_PER_PACKING: usize = 16;
/// The most elements in a block of keys, or of values.
const BLOCK_ELEMENTS: usize = 32 << 10;

impl Attention {
    /// Computes attention. The columns of Q are contiguous, and so are those of the output, whose other
    /// strides are `output_strides`.
    pub fn attend(
        self,
        executor: &Executor,
        spec: &AttentionSpec,
        [query, key, value]: [Heads; 3],
        output: &mut [f32],
        output_strides: [usize; 3],
    ) {
        let AttentionSpec { batch, query_heads, key_heads, queries, keys, head_size, value_size, .. } = *spec;
        if volume([batch, query_heads, queries, value_size]) == 0 {
            return;
        }
        assert!(query_heads.is_multiple_of(key_heads), "the key heads do not divide the query heads");
        assert!(query.strides[3] == 1 || head_size <= 1, "the columns of the queries are not contiguous");
        let lengths_fit =
            |lengths: &[usize]| lengths.len() == batch && lengths.iter().all(|&length| length <= keys);
        assert!(spec.key_lengths.is_none_or(lengths_fit), "the key lengths do not fit the keys");
        query.check([batch, query_heads, queries, head_size]);
        key.check([batch, key_heads, keys, head_size]);
        value.check([batch, key_heads, keys, value_size]);
        match spec.mask {
            Mask::None => {}
            Mask::Additive(mask) => mask.check([batch, query_heads, queries, keys]),
            Mask::Boolean(mask) => mask.check([batch, query_heads, queries, keys]),
        }
        let [per_item, per_head, per_row] = output_strides;
        let mut axes = [(batch, per_item), (query_heads, per_head), (queries, per_row), (value_size, 1)];
        check_extent(output.len(), axes);
        axes.sort_unstable_by_key(|axis| axis.1);
        check_disjoint(axes);

        let (group, output) = (query_heads / key_heads, Grid::new(output.as_mut_ptr(), 0));
        let rows = queries * group;
        let band = balanced_block(rows, BAND, TILE_ROWS);
        let call = Call { isa: self.isa, spec, query, key, value, output, output_strides, group, band };
        let bands = rows.div_ceil(band);
        let grain = product_grain(volume([band, keys, head_size + value_size + 16]));
        executor.parallel_for("attention", batch * key_heads * bands, grain, |mut units| {
            while !units.is_empty() {
                let (head, first) = (units.start / bands, units.start % bands);
                let count = balanced_block(units.len().min(bands - first), BANDS_PER_PACKING, 1);
                // SAFETY: the operands were checked, and each row is written by one thread.
                unsafe {
                    call.attend(
                        [head / key_heads, head % key_heads],
                        first * band..rows.min((first + count) * band),
                    )
                };
                units.start += count;
            }
        });
    }

    fn probe(self) -> Vec<f32> {
        let (data, mut output) = (probe_values(37 * 19), vec![0.0; 37 * 19]);
        let spec = AttentionSpec {
            batch: 1,
            query_heads: 1,
            key_heads: 1,
            queries: 37,
            keys: 37,
            head_size: 19,
            value_size: 19,
            scale: 0.2,
            look_ahead: Some(0),
            ..AttentionSpec::default()
        };
        self.attend(
            Executor::serial(),
            &spec,
            [Heads { data: &data, strides: [0, 0, 19, 1] }; 3],
            &mut output,
            [0, 0, 19],
        );
        output
    }
}

/// A checked call.
struct Call<'a> {
    isa: Isa,
    spec: &'a AttentionSpec<'a>,
    query: Heads<'a>,
    key: Heads<'a>,
    value: Heads<'a>,
    output: Grid,
    output_strides: [usize; 3],
    /// The query heads for each key head.
    group: usize,
    band: usize,
}

/// One query of one head, and its softmax so far.
struct Row {
    /// The batch, head and query.
    index: [usize; 3],
    visible: Range<usize>,
    peak: f32,
    sum: f32,
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.clamp(b.start, b.end);
    start..a.end.clamp(start, b.end)
}

/// The keys that some of these consecutive rows see.
fn visible_to(rows: &[Row]) -> Range<usize> {
    rows[0].visible.start..rows[rows.len() - 1].visible.end
}

impl Call<'_> {
    fn length(&self, item: usize) -> usize {
        self.spec.key_lengths.map_or(self.spec.keys, |lengths| lengths[item])
    }

    fn row(&self, [item, key_head]: [usize; 2], row: usize) -> Row {
        let (spec, query, length) = (self.spec, row / self.group, self.length(item) as i128);
        let position =
            spec.first_position.map_or(length - spec.queries as i128, |first| first as i128) + query as i128;
        let start = spec.look_back.map_or(0, |back| position - back as i128).clamp(0, length) as usize;
        let end =
            spec.look_ahead.map_or(length, |ahead| position + ahead as i128 + 1).clamp(0, length) as usize;
        let index = [item, key_head * self.group + row % self.group, query];
        Row { index, visible: start..end, peak: f32::NEG_INFINITY, sum: 0.0 }
    }

    /// Computes whole bands of the rows of one item's key head. No other thread may be at them.
    unsafe fn attend(&self, head: [usize; 2], range: Range<usize>) {
        let (isa, spec, width) = (self.isa, self.spec, self.isa.panel_width());
        let memory = Scratch::<Row>::new(range.len());
        // SAFETY: there is room for the rows, and all are written.
        let rows = unsafe {
            range.clone().enumerate().for_each(|(i, row)| memory.ptr().add(i).write(self.row(head, row)));
            std::slice::from_raw_parts_mut(memory.ptr(), range.len())
        };
        let padded = spec.value_size.next_multiple_of(width);
        let totals = Scratch::filled(rows.len() * padded, 0f32);
        let block = (BLOCK_ELEMENTS / spec.head_size.max(padded)).clamp(64, 512) / 64 * 64;
        let room = block.min(spec.keys).next_multiple_of(width);
        // The padding keeps rows of scores from falling in the same cache sets.
        let scores = Scratch::new(self.band * (room + 16));
        let (scores, totals) = (Grid::new(scores.ptr(), room + 16), Grid::new(totals.ptr(), padded));
        let pack = rows.len() > TILE_ROWS;
        let packed = Scratch::<f32>::new(if pack { room * (spec.head_size + padded) } else { 0 });

        let visible = visible_to(rows);
        for keys in blocks(visible.start / block * block..visible.end, block) {
            let key = self.key.matrix(head, keys.clone(), spec.head_size).transposed();
            let value = self.value.matrix(head, keys.clone(), spec.value_size);
            let panels;
            let sides: [&dyn Right; 2] = if pack {
                // SAFETY: `packed` has room for the panels of both.
                panels = unsafe {
                    [
                        pack_all(isa, &key, packed.ptr()),
                        pack_all(isa, &value, packed.ptr().add(room * spec.head_size)),
                    ]
                };
                [&panels[0], &panels[1]]
            } else {
                [&key, &value]
            };
            for (index, band) in rows.chunks_mut(self.band).enumerate() {
                // SAFETY: `scores` has room for a band, and `totals` for every row.
                unsafe { self.absorb(band, &keys, sides, scores, totals.from(index * self.band, 0)) };
            }
        }
        // SAFETY: the caller's contract.
        unsafe { write_rows(isa, self, rows, totals) };
    }

    /// Adds a block of keys to the softmax and the weighted values of a band.
    unsafe fn absorb(
        &self,
        band: &mut [Row],
        keys: &Range<usize>,
        [key, value]: [&dyn Right; 2],
        scores: Grid,
        totals: Grid,
    ) {
        let (isa, spec, width) = (self.isa, self.spec, self.isa.panel_width());
        let seen = overlap(&visible_to(band), keys);
        if seen.is_empty() {
            return;
        }
        let columns = seen.start - keys.start..seen.end - keys.start;
        // Packed panels and the scratch rows are padded, and whole vectors are faster.
        let whole = |end: usize| if key.is_packed() { end.next_multiple_of(isa.lanes()) } else { end };
        let mut pointers = [std::ptr::null(); BAND];
        for (pointer, Row { index: [item, head, query], .. }) in pointers.iter_mut().zip(&*band) {
            *pointer = self.query.at([*item, *head, *query, 0]);
        }
        let table =
            RowTable { pointers: pointers.as_ptr(), rows: band.len(), segments: 1, run: spec.head_size };
        let finish = Some(Finish::scaling(spec.scale));
        let block = Block {
            isa,
            right: key,
            columns: columns.start / width * width..whole(columns.end),
            output: scores,
            finish,
        };
        // SAFETY: the queries were checked, and the caller vouches for the rest.
        unsafe {
            block.accumulate(table, 0);
            weigh(isa, self, band, keys.start, seen, scores, totals);
            for (row, pointer) in pointers.iter_mut().enumerate() {
                *pointer = scores.at(row, columns.start);
            }
            let table = RowTable { pointers: pointers.as_ptr(), run: columns.len(), ..table };
            let block =
                Block { isa, right: value, columns: 0..whole(spec.value_size), output: totals, finish: None };
            block.pass(table, columns.start, true);
        }
    }
}

/// Packs every panel of a checked matrix at `to`, which must have room.
unsafe fn pack_all(isa: Isa, matrix: &Matrix, to: *mut f32) -> PanelView {
    for column in (0..matrix.columns).step_by(isa.panel_width()) {
        // SAFETY: the caller's contract.
        unsafe { pack_panel(isa, matrix, 0..matrix.rows, column, to.add(column * matrix.rows)) };
    }
    PanelView::dense(isa, to.cast(), Format::F32, matrix.rows)
}

vectorized! {
    /// Turns the scores of the keys `seen` into weights, and rescales the totals to match.
    /// Column zero of `scores` is the key `origin`.
    unsafe fn weigh<V>(call: &Call, band: &mut [Row], origin: usize, seen: Range<usize>, scores: Grid, totals: Grid) {
        for (index, row) in band.iter_mut().enumerate() {
            let (own, [item, head, query]) = (overlap(&row.visible, &seen), row.index);
            let (line, len, first) = (scores.at(index, own.start - origin), own.len(), [item, head, query, own.start]);
            // SAFETY: the scores of `seen` were just written, and the mask was checked.
            unsafe {
                if len < seen.len() {
                    scores.at(index, seen.start - origin).write_bytes(0, own.start - seen.start);
                    line.add(len).write_bytes(0, seen.end - own.end);
                }
                if let Some(cap) = call.spec.softcap.map(V::splat) {
                    each_vector!(V, len, |at, count| {
                        (math::tanh(V::load_some(line.add(at), count) / cap) * cap).store_some(line.add(at), count)
                    });
                }
                match call.spec.mask {
                    Mask::None => {}
                    Mask::Additive(mask) if mask.strides[3] == 1 => {
                        let mask = mask.at(first);
                        each_vector!(V, len, |at, count| {
                            let sum = V::load_some(line.add(at), count) + V::load_some(mask.add(at), count);
                            sum.store_some(line.add(at), count)
                        });
                    }
                    Mask::Additive(mask) => {
                        let (mask, step) = (mask.at(first), mask.strides[3]);
                        for (key, score) in std::slice::from_raw_parts_mut(line, len).iter_mut().enumerate() {
                            *score += *mask.add(key * step);
                        }
                    }
                    Mask::Boolean(mask) => {
                        let (mask, step) = (mask.at(first), mask.strides[3]);
                        for (key, score) in std::slice::from_raw_parts_mut(line, len).iter_mut().enumerate() {
                            // A minimum rather than a choice, which would become a slow masked store.
                            let limit = if *mask.add(key * step) == 0 { f32::NEG_INFINITY } else { f32::INFINITY };
                            *score = if *score < limit || (score.is_nan() && limit > 0.0) { *score } else { limit };
                        }
                    }
                }
                let peak = row_peak::<V>(line, len).max(row.peak);
                if peak > row.peak && row.sum != 0.0 {
                    let decay = math::exp_nonpositive(V::splat(row.peak - peak));
                    for at in (0..totals.stride).step_by(V::LANES) {
                        (V::load(totals.at(index, at)) * decay).store(totals.at(index, at));
                    }
                    row.sum *= decay.lanes()[0];
                }
                row.peak = peak;
                row.sum += exponentiate::<V, true>(line, line, len, peak.max(f32::MIN));
            }
        }
    }
}

vectorized! {
    /// Divides the totals by the sums of their weights, into the output.
    unsafe fn write_rows<V>(call: &Call, rows: &[Row], totals: Grid) {
        for (index, row) in rows.iter().enumerate() {
            let offset = (0..3).map(|axis| row.index[axis] * call.output_strides[axis]).sum();
            let (to, scale) = (call.output.at(0, offset), V::splat(1.0 / row.sum));
            let keep = V::splat_bits(if row.sum == 0.0 && call.spec.zero_if_masked { 0 } else { !0 });
            // SAFETY: the totals are padded to whole vectors, and the output was checked.
            each_vector!(V, call.spec.value_size, |at, count| unsafe {
                ((V::load(totals.at(index, at)) * scale) & keep).store_some(to.add(at), count)
            });
        }
    }
}
