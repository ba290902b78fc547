//! The work of one call: scores, softmax and weighted values, band by band.

use std::ops::Range;

use sardonyx_cpu::{Cancel, Executor};

use super::weights::{Row, overlap, weigh, write_rows};
use super::{AttentionSpec, Heads, KeysAndValues, decode};
use crate::blocking::{balanced_block, blocks, shared_grain};
use crate::cpu::Cpu;
use crate::epilogue::CheckedEpilogue;
use crate::gemm::driver::{Block, RightOperand};
use crate::gemm::microkernel::MOST_ROWS;
use crate::gemm::operands::{Format, RowTable};
use crate::gemm::pack::PanelView;
use crate::scratch::Scratch;
use crate::view::{Grid, volume};

/// The most rows whose scores exist at once.
pub(super) const BAND: usize = 24;
const _: () = assert!(MOST_ROWS <= BAND);
/// The most bands that share one packing of the keys and values.
const BANDS_PER_PACKING: usize = 16;
/// The most elements of keys and values that are packed beforehand.
const PREPACKED_ELEMENTS: usize = 1 << 20;
/// With fewer key heads than this in the batch, one band each is too little to share among threads.
const FEW_HEADS: usize = 16;

/// A checked call.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub cpu: Cpu,
    pub spec: &'a AttentionSpec<'a>,
    pub query: Heads<'a>,
    pub cache: KeysAndValues<'a>,
    /// The key that the cache starts with. Earlier ones must not be asked for.
    pub first_key: usize,
    pub output: Grid,
    pub output_strides: [usize; 3],
}

/// The memory for some rows of one head.
#[derive(Clone, Copy)]
pub(super) struct Workspace {
    pub states: *mut Row,
    pub totals: Grid,
    /// A row for each block of the head's keys, if they are packed already.
    pub prepacked: Grid,
}

/// The shortest range that has every key which one of these rows sees.
fn visible_to(rows: &[Row]) -> Range<usize> {
    let ranges = rows.iter().map(|row| row.visible.clone()).filter(|keys| !keys.is_empty());
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

impl Call<'_> {
    /// The query heads for each key head.
    pub fn group(&self) -> usize {
        self.spec.query_heads / self.spec.key_heads
    }

    /// The length of a row of totals.
    pub fn padded(&self) -> usize {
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
        let (bands, key_cost) = (rows.div_ceil(band), spec.key_cost(band));
        let span = spec.keys.div_ceil(32).next_multiple_of(64).max(64);
        if bands == 1 && heads < FEW_HEADS && spec.keys >= 2 * span {
            // SAFETY: the caller's contract.
            return unsafe { self.run_in_spans(executor, spec.keys.div_ceil(span), None) };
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
                        let keys = unit % count * block..(unit % count + 1) * block;
                        // SAFETY: each unit has its own room.
                        self.with_sides(heads.start + unit / count, keys, |sides| unsafe {
                            self.pack(sides, prepacked.at(unit, 0))
                        });
                    }
                },
            );
            executor.parallel_for(
                "attention",
                heads.len() * bands,
                shared_grain(
                    executor,
                    heads.len() * bands,
                    self.cpu.product_grain(volume([spec.keys, key_cost])),
                ),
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

    fn row(&self, [item, key_head]: [usize; 2], row: usize, keys: &Range<usize>) -> Row {
        let (spec, group) = (self.spec, self.group());
        let (query, length) =
            (row / group, spec.key_lengths.map_or(spec.keys, |lengths| lengths[item]) as i128);
        let position = spec.first_position_among(length as usize) as i128 + query as i128;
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
    pub unsafe fn attend(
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
        self.skip_masked(head, rows, span.clone());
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
            let mut absorb = |sides: [&dyn RightOperand; 2]| {
                for (index, rows) in rows.chunks_mut(band).enumerate() {
                    // SAFETY: `scores` has room for a band, and `totals` for every row.
                    unsafe { self.absorb(rows, &keys, sides, scores, totals.from(index * band, 0)) };
                }
            };
            let mut absorb_packed = |at: *mut f32, count: usize| {
                let [key, value] = self.packed_sides(at);
                let view = |at: *mut f32, depth| PanelView::dense(cpu, at.cast(), Format::F32, depth);
                absorb([&view(key, spec.head_size), &view(value, count)])
            };
            let seen = keys.start.max(visible.start)..keys.end;
            if prepacked.present() {
                let length = spec.key_lengths.map_or(spec.keys, |lengths| lengths[index[0]]);
                absorb_packed(prepacked.at(keys.start / block, 0), block.min(length - keys.start));
            } else if let Some(sides) = self.cached_sides(head, seen.clone()) {
                // SAFETY: so few rows are one band.
                unsafe { self.absorb_in_place(rows, seen, sides, scores, totals) };
            } else if pack {
                // SAFETY: `packed` has room for a block.
                self.with_sides(head, keys.clone(), |sides| unsafe { self.pack(sides, packed.ptr()) });
                absorb_packed(packed.ptr(), keys.len());
            } else {
                self.with_sides(head, keys.clone(), |[key, value]| absorb([&key, &value]));
            }
        }
        rows
    }

    /// Like [`Self::absorb`], for the few rows that [`decode`] serves.
    ///
    /// # Safety
    /// That of [`Self::absorb`], and the sides must hold just `keys`.
    unsafe fn absorb_in_place(
        &self,
        band: &mut [Row],
        keys: Range<usize>,
        [key, value]: [decode::Cached; 2],
        scores: Grid,
        totals: Grid,
    ) {
        // SAFETY: the queries were checked, and the caller vouches for the rest.
        unsafe {
            decode::score(self.cpu, &self.queries(band)[..band.len()], &key, self.spec.scale, scores);
            weigh(self.cpu, self, band, keys.start, keys, scores, totals);
            decode::accumulate(self.cpu, scores, band.len(), &value, totals);
        }
    }

    /// The query of each row.
    fn queries(&self, band: &[Row]) -> [*const f32; BAND] {
        let mut pointers = [std::ptr::null(); BAND];
        for (pointer, Row { index: [item, head, query], .. }) in pointers.iter_mut().zip(band) {
            *pointer = self.query.at([*item, *head, *query, 0]);
        }
        pointers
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
        let mut pointers = self.queries(band);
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
