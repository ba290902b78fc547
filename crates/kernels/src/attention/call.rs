//! The work of one call: scores, softmax and weighted values, band by band.

use std::ops::Range;

use sardonyx_cpu::{Cancel, Executor};

use super::weights::{Row, merge, overlap, weigh, write_rows};
use super::{AttentionSpec, Heads};
use crate::blocking::{balanced_block, blocks};
use crate::cpu::Cpu;
use crate::epilogue::CheckedEpilogue;
use crate::gemm::driver::{Block, RightOperand};
use crate::gemm::microkernel::MOST_ROWS;
use crate::gemm::operands::{Format, RowTable};
use crate::gemm::pack::{PanelView, pack_panel};
use crate::scratch::Scratch;
use crate::simd::prefetch;
use crate::view::{Grid, Matrix, volume};

/// The most rows whose scores exist at once.
const BAND: usize = 24;
const _: () = assert!(MOST_ROWS <= BAND);
/// The most bands that share one packing of the keys and values.
const BANDS_PER_PACKING: usize = 16;
/// The most elements in a block of keys, or of values.
const BLOCK_ELEMENTS: usize = 32 << 10;
/// The most elements of keys and values that are packed beforehand.
const PREPACKED_ELEMENTS: usize = 1 << 20;
/// With up to this many keys, the next head's operands are prefetched.
const SHORT_SEQUENCE: usize = 256;
/// With fewer key heads than this in the batch, one band each is too little to share among threads.
const FEW_HEADS: usize = 16;

/// A checked call.
pub(super) struct Call<'a> {
    pub cpu: Cpu,
    pub spec: &'a AttentionSpec<'a>,
    pub query: Heads<'a>,
    pub key: Heads<'a>,
    pub value: Heads<'a>,
    pub output: Grid,
    pub output_strides: [usize; 3],
}

/// The memory for some rows of one head.
#[derive(Clone, Copy)]
struct Workspace {
    states: *mut Row,
    totals: Grid,
    /// A row for each block of the head's keys, if they are packed already.
    prepacked: Grid,
}

/// The keys that some of these consecutive rows see.
fn visible_to(rows: &[Row]) -> Range<usize> {
    rows[0].visible.start..rows[rows.len() - 1].visible.end
}

impl Call<'_> {
    /// The query heads for each key head.
    fn group(&self) -> usize {
        self.spec.query_heads / self.spec.key_heads
    }

    /// The length of a row of totals.
    fn padded(&self) -> usize {
        self.spec.value_size.next_multiple_of(self.cpu.panel_width())
    }

    /// Computes the whole output.
    ///
    /// # Safety
    /// The operands, the masks and the output must have been checked against `spec`, as `Attention::attend` does, and
    /// the output must not be empty.
    pub unsafe fn run(&self, executor: &Executor) {
        let (spec, padded) = (self.spec, self.padded());
        let (heads, rows) = (spec.batch * spec.key_heads, spec.queries * self.group());
        let band = balanced_block(rows, BAND, self.cpu.tile_rows());
        let (bands, key_cost) = (rows.div_ceil(band), band * (spec.head_size + spec.value_size + 16));
        let span = spec.keys.div_ceil(16).next_multiple_of(64).max(128);
        if bands == 1 && heads < FEW_HEADS && spec.keys >= 2 * span {
            // SAFETY: the caller's contract.
            return unsafe {
                self.run_in_spans(executor, rows, span, self.cpu.product_grain(volume([span, key_cost])))
            };
        }
        // Keys that would be packed several times over are packed beforehand, for a few heads at a time.
        let (block, room) = self.blocks();
        let (count, size) = (spec.keys.div_ceil(block), room * (spec.head_size + padded));
        let fitting =
            if bands > BANDS_PER_PACKING { PREPACKED_ELEMENTS / volume([count, size]).max(1) } else { 0 };
        let memory = Scratch::new(fitting.min(heads) * count * size);
        let prepacked = if fitting > 0 { Grid::new(memory.ptr(), size) } else { Grid::ABSENT };
        for heads in blocks(0..heads, balanced_block(heads, if fitting > 0 { fitting } else { heads }, 1)) {
            executor.parallel_for(
                "attention keys",
                if fitting > 0 { heads.len() * count } else { 0 },
                self.cpu.element_grain(size),
                |units| {
                    for unit in units {
                        let sides = self.sides(
                            heads.start + unit / count,
                            unit % count * block..(unit % count + 1) * block,
                        );
                        // SAFETY: each unit has its own room.
                        unsafe { self.pack(sides, prepacked.at(unit, 0)) };
                    }
                },
            );
            executor.parallel_for(
                "attention",
                heads.len() * bands,
                self.cpu.product_grain(volume([spec.keys, key_cost])),
                |mut units| {
                    while !units.is_empty() && !Cancel::requested() {
                        let (head, first) = (units.start / bands, units.start % bands);
                        let taken = balanced_block(units.len().min(bands - first), BANDS_PER_PACKING, 1);
                        let rows = first * band..rows.min((first + taken) * band);
                        let (states, memory) = (Scratch::new(rows.len()), Scratch::new(rows.len() * padded));
                        let work = Workspace {
                            states: states.ptr(),
                            totals: Grid::new(memory.ptr(), padded),
                            prepacked: prepacked.from(head * count, 0),
                        };
                        // SAFETY: there is room for the rows, and each is written by one thread.
                        unsafe {
                            let rows = self.attend(heads.start + head, rows, band, 0..spec.keys, work);
                            write_rows(self.cpu, self, &*rows, work.totals);
                        }
                        units.start += taken;
                    }
                },
            );
        }
    }

    /// Asks for the next head's query and output at a row's place, and for its key and value there. A head of
    /// a short sequence is too little work to hide fetching those scattered rows when they are needed.
    #[inline(always)]
    pub fn prefetch_next_head(&self, &Row { index: [item, head, query], .. }: &Row) {
        let spec = self.spec;
        if spec.keys > SHORT_SEQUENCE || spec.query_heads != spec.key_heads {
            return;
        }
        let ([per_item, per_head, per_row], next) = (self.output_strides, [item, head + 1, query, 0]);
        let output =
            self.output.at(0, item * per_item + (head + 1) * per_head + query * per_row).cast_const();
        let rows = [self.query.at(next), self.key.at(next), self.value.at(next), output];
        for at in (0..spec.head_size).step_by(16) {
            rows.iter().for_each(|row| prefetch(row.wrapping_add(at)));
        }
    }

    /// The keys in a block, and how many of them there must be room for.
    fn blocks(&self) -> (usize, usize) {
        let block = (BLOCK_ELEMENTS / self.spec.head_size.max(self.padded())).clamp(64, 512) / 64 * 64;
        (block, block.min(self.spec.keys).next_multiple_of(self.cpu.panel_width()))
    }

    /// The transposed keys and the values of one key head of the batch, for those of `keys` that it has.
    fn sides(&self, head: usize, keys: Range<usize>) -> [Matrix<'_>; 2] {
        let (spec, head) = (self.spec, [head / self.spec.key_heads, head % self.spec.key_heads]);
        let end = spec.key_lengths.map_or(spec.keys, |lengths| lengths[head[0]]).clamp(keys.start, keys.end);
        let first = keys.start;
        [
            self.key.matrix(head, first..end, spec.head_size).transposed(),
            self.value.matrix(head, first..end, spec.value_size),
        ]
    }

    /// Where the two sides are in a packed block.
    fn packed_sides(&self, block: *mut f32) -> [*mut f32; 2] {
        [block, block.wrapping_add(self.blocks().1 * self.spec.head_size)]
    }

    /// Packs the two sides of a block of keys at `to`.
    ///
    /// # Safety
    /// The sides must be those that [`Self::sides`] gives for at most one block of a checked call. `to` must be
    /// writable for `room * (head_size + padded)` elements, where `room` is the second result of [`Self::blocks`].
    unsafe fn pack(&self, [key, value]: [Matrix; 2], to: *mut f32) {
        let (to, width) = (self.packed_sides(to), self.cpu.panel_width());
        // A few rows at a time, so that each is fetched once.
        for keys in blocks(0..value.rows, width) {
            // SAFETY: the operands were checked, and the caller vouches for the room.
            unsafe {
                pack_panel(self.cpu, &key, 0..key.rows, keys.start, to[0].add(keys.start * key.rows));
                for column in (0..value.columns).step_by(width) {
                    pack_panel(
                        self.cpu,
                        &value,
                        keys.clone(),
                        column,
                        to[1].add(column * value.rows + keys.start * width),
                    );
                }
            }
        }
    }

    /// Attends to each span of keys separately, and then merges the softmaxes.
    ///
    /// # Safety
    /// That of [`Self::run`]. `rows` must be the number of rows of one key head, and at most [`BAND`].
    unsafe fn run_in_spans(&self, executor: &Executor, rows: usize, span: usize, grain: usize) {
        let (spec, padded) = (self.spec, self.padded());
        let (heads, spans) = (spec.batch * spec.key_heads, spec.keys.div_ceil(span));
        let states = Scratch::<Row>::new(heads * spans * rows);
        let totals = Scratch::new(heads * spans * rows * padded);
        let (states, totals) = (Grid::new(states.ptr(), rows), Grid::new(totals.ptr(), padded));
        executor.parallel_for("attention", heads * spans, grain, |units| {
            for unit in units {
                let keys = unit % spans * span..(unit % spans + 1) * span;
                let room = Workspace {
                    states: states.at(unit, 0),
                    totals: totals.from(unit * rows, 0),
                    prepacked: Grid::ABSENT,
                };
                // SAFETY: each unit has its own room.
                unsafe { self.attend(unit / spans, 0..rows, rows, keys, room) };
            }
        });
        // A cancelled region leaves units undone.
        if Cancel::requested() {
            return;
        }
        for first in (0..heads).map(|head| head * spans) {
            // SAFETY: every unit has written its rows and their totals.
            unsafe {
                let (merged, sums) =
                    (std::slice::from_raw_parts_mut(states.at(first, 0), rows), totals.from(first * rows, 0));
                for unit in first + 1..first + spans {
                    let others = std::slice::from_raw_parts(states.at(unit, 0), rows);
                    merge(self.cpu, merged, sums, others, totals.from(unit * rows, 0));
                }
                write_rows(self.cpu, self, merged, sums);
            }
        }
    }

    fn row(&self, [item, key_head]: [usize; 2], row: usize, keys: &Range<usize>) -> Row {
        let (spec, group) = (self.spec, self.group());
        let (query, length) =
            (row / group, spec.key_lengths.map_or(spec.keys, |lengths| lengths[item]) as i128);
        let earlier = (length - spec.queries as i128).max(if spec.right_padded { 0 } else { i128::MIN });
        let position = spec.first_position.map_or(earlier, |first| first as i128) + query as i128;
        let start = spec.look_back.map_or(0, |back| position - back as i128).clamp(0, length) as usize;
        let end =
            spec.look_ahead.map_or(length, |ahead| position + ahead as i128 + 1).clamp(0, length) as usize;
        let index = [item, key_head * group + row % group, query];
        Row { index, visible: overlap(&(start..end), keys), peak: f32::NEG_INFINITY, sum: 0.0 }
    }

    /// Attends with whole bands of the rows of one key head of the batch to the keys in `span`.
    ///
    /// # Safety
    /// That of [`Self::run`]. `head` and `range` must be the call's, `range` not empty, and `band` at most [`BAND`].
    /// The workspace must have a state and a padded row of totals for each row, which no other thread touches. If it
    /// has prepacked blocks, they must be all of this head's, and `span` must start at zero.
    unsafe fn attend(
        &self,
        head: usize,
        range: Range<usize>,
        band: usize,
        span: Range<usize>,
        Workspace { states, totals, prepacked }: Workspace,
    ) -> *mut [Row] {
        let (cpu, spec, padded) = (self.cpu, self.spec, self.padded());
        let index = [head / spec.key_heads, head % spec.key_heads];
        // SAFETY: the caller vouches for the room, and all of it is written.
        let rows = unsafe {
            totals.ptr.write_bytes(0, range.len() * padded);
            range.clone().enumerate().for_each(|(i, row)| states.add(i).write(self.row(index, row, &span)));
            std::slice::from_raw_parts_mut(states, range.len())
        };
        let (block, room) = self.blocks();
        // The padding keeps rows of scores from falling in the same cache sets.
        let scores = Scratch::new(band * (room + 16));
        let scores = Grid::new(scores.ptr(), room + 16);
        let pack = rows.len() > cpu.tile_rows() && !prepacked.present();
        let packed = Scratch::<f32>::new(if pack { room * (spec.head_size + padded) } else { 0 });

        let visible = visible_to(rows);
        if visible.is_empty() {
            return rows;
        }
        for keys in blocks(visible.start - (visible.start - span.start) % block..visible.end, block) {
            let [key, value] = self
                .sides(head, if prepacked.present() { keys.start..keys.start + block } else { keys.clone() });
            if pack {
                // SAFETY: `packed` has room for a block.
                unsafe { self.pack([key, value], packed.ptr()) };
            }
            let at = self.packed_sides(if pack { packed.ptr() } else { prepacked.at(keys.start / block, 0) });
            let panels = [(at[0], key.rows), (at[1], value.rows)]
                .map(|(at, depth)| PanelView::dense(cpu, at.cast(), Format::F32, depth));
            let sides: [&dyn RightOperand; 2] =
                if pack || prepacked.present() { [&panels[0], &panels[1]] } else { [&key, &value] };
            for (index, rows) in rows.chunks_mut(band).enumerate() {
                // SAFETY: `scores` has room for a band, and `totals` for every row.
                unsafe { self.absorb(rows, &keys, sides, scores, totals.from(index * band, 0)) };
            }
        }
        rows
    }

    /// Adds a block of keys to the softmax and the weighted values of a band.
    ///
    /// # Safety
    /// That of [`Self::run`]. `band` must be 1 to [`BAND`] of the call's rows, and the sides must hold the block
    /// `keys`. For each row, `scores` must have room for the block in whole panels and a vector more, and `totals` must
    /// hold a padded row.
    unsafe fn absorb(
        &self,
        band: &mut [Row],
        keys: &Range<usize>,
        [key, value]: [&dyn RightOperand; 2],
        scores: Grid,
        totals: Grid,
    ) {
        let (cpu, spec, width) = (self.cpu, self.spec, self.cpu.panel_width());
        let seen = overlap(&visible_to(band), keys);
        if seen.is_empty() {
            return;
        }
        let columns = seen.start - keys.start..seen.end - keys.start;
        // Packed panels and the scratch rows are padded, and whole vectors are faster.
        let whole = |end: usize| if key.is_packed() { end.next_multiple_of(cpu.lanes()) } else { end };
        let mut pointers = [std::ptr::null(); BAND];
        for (pointer, Row { index: [item, head, query], .. }) in pointers.iter_mut().zip(&*band) {
            *pointer = self.query.at([*item, *head, *query, 0]);
        }
        let table =
            RowTable { pointers: pointers.as_ptr(), rows: band.len(), segments: 1, run: spec.head_size };
        let epilogue = Some(CheckedEpilogue::scaling(spec.scale));
        let block = Block {
            cpu,
            right: key,
            columns: columns.start / width * width..whole(columns.end),
            output: scores,
            epilogue,
        };
        // SAFETY: the queries were checked, and the caller vouches for the rest.
        unsafe {
            block.accumulate(table, 0);
            weigh(cpu, self, band, keys.start, seen, scores, totals);
            for (row, pointer) in pointers.iter_mut().enumerate() {
                *pointer = scores.at(row, columns.start);
            }
            let table = RowTable { pointers: pointers.as_ptr(), run: columns.len(), ..table };
            let block = Block {
                cpu,
                right: value,
                columns: 0..whole(spec.value_size),
                output: totals,
                epilogue: None,
            };
            block.pass(table, columns.start, true);
        }
    }
}
