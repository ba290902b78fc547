//! The register tile that every matrix product, convolution and attention runs on.
//!
//! The left-hand side is read in place through a table of row pointers, and the right-hand side comes
//! in panels two vectors wide. Each sum takes its terms strictly in order, whatever the tile's shape,
//! so the way that work is divided never changes a result.

use std::ops::Range;

use crate::epilogue::{Finish, head_rows};
use crate::isa::{InstructionSet, Isa};
use crate::scratch::Scratch;
use crate::simd::{Vector, live_lanes, vectorized};
use crate::view::Grid;

/// The rows of a full tile.
pub(crate) const TILE_ROWS: usize = 6;
/// The panels that the tile of a single row spans, to have enough independent sums.
pub(crate) const WIDEST_TILE: usize = 4;
/// How far ahead a tile prefetches a panel that nothing else will read.
const STREAM_AHEAD: usize = 1024;

/// The size of panels that stay in cache from one block of rows to the next.
const CACHED_BYTES: usize = 80 << 10;

/// How many outputs are worth a pass of the epilogue's tail.
const TAIL_ELEMENTS: usize = 4 << 10;

/// The rows and the vectors of a full tile.
pub(crate) fn shape(set: InstructionSet) -> (usize, usize) {
    (TILE_ROWS, set.tile_vectors())
}

/// How the elements of a panel are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    F32,
    F16,
    Bf16,
    /// Two `i8` of consecutive depth. The left-hand side holds pairs of `i16`, and sums are `i32`.
    I8Pairs,
    /// The same, with the pairs already in `i16`.
    I16Pairs,
    /// Four `i8` of consecutive depth, for [`Vector::add_dot_bytes`]. The left-hand side holds four bytes too.
    I8Quads,
    /// Quads that are taken two steps at a time, by [`Vector::add_two_dots`].
    I8Octets,
}

impl Format {
    pub const fn bytes(self) -> usize {
        if matches!(self, Self::F16 | Self::Bf16 | Self::I8Pairs) { 2 } else { 4 }
    }
}

/// Consecutive panels of the right-hand side, each readable at its full width.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub start: *const u8,
    pub format: Format,
    /// The bytes from one depth to the next.
    pub step: usize,
    /// The bytes from one panel to the next.
    pub stride: usize,
    /// The columns that are wanted from them.
    pub columns: usize,
    /// What the next pass will read or build from, if not the panels that follow these.
    pub next_source: Option<Stream>,
}

/// Memory to prefetch while a tile goes through the depth.
#[derive(Clone, Copy)]
pub(crate) struct Stream {
    pub start: *const u8,
    /// The bytes for each step of depth.
    pub step: usize,
    /// The bytes from the part for one panel to that for the next.
    pub stride: usize,
}

impl Panels {
    /// Has `build` write a tile's width of panels from the start of `columns`, given the first column and the
    /// place of each. `spare` must have room for them.
    #[inline]
    pub fn build(
        isa: Isa,
        format: Format,
        depth: usize,
        columns: Range<usize>,
        spare: *mut f32,
        build: impl Fn(usize, *mut f32),
    ) -> Self {
        let (width, len) = (isa.panel_width(), columns.len().min(isa.tile_width()));
        let step = width * format.bytes();
        for index in 0..len.div_ceil(width) {
            build(columns.start + index * width, spare.wrapping_byte_add(index * depth * step));
        }
        Self { start: spare.cast(), format, step, stride: depth * step, columns: len, next_source: None }
    }
}

/// The left-hand rows of a block, each in `segments` runs of `run` elements.
///
/// `pointers` holds the start of every row for the first segment, then for the second, and so on.
#[derive(Clone, Copy)]
pub(crate) struct RowTable {
    pub pointers: *const *const f32,
    pub rows: usize,
    pub segments: usize,
    pub run: usize,
}

/// One pass of some rows over some panels.
pub(crate) struct Pass<'a> {
    pub left: RowTable,
    pub right: Panels,
    pub output: Grid,
    /// Whether the output holds sums to be continued.
    pub resume: bool,
    /// The epilogue, on the last pass.
    pub finish: Option<&'a Finish>,
}

impl Pass<'_> {
    /// Runs the pass. Every pointer must be valid for the extent described.
    pub unsafe fn run(&self, isa: Isa) {
        // SAFETY: the caller's contract.
        unsafe {
            match self.right.format {
                Format::F32 => sweep_f32(isa, isa, self),
                Format::F16 => sweep_f16(isa, isa, self),
                Format::Bf16 => sweep_bf16(isa, isa, self),
                Format::I8Pairs => sweep_pairs(isa, isa, self),
                Format::I16Pairs => sweep_wide_pairs(isa, isa, self),
                Format::I8Quads => sweep_quads(isa, isa, self),
                Format::I8Octets => sweep_octets(isa, isa, self),
            }
        }
    }
}

const F32: u8 = Format::F32 as u8;
const F16: u8 = Format::F16 as u8;
const BF16: u8 = Format::Bf16 as u8;
const I8_PAIRS: u8 = Format::I8Pairs as u8;
const I16_PAIRS: u8 = Format::I16Pairs as u8;
const I8_QUADS: u8 = Format::I8Quads as u8;
const I8_OCTETS: u8 = Format::I8Octets as u8;

macro_rules! sweeps {
    ($($name:ident: $format:ident $(with dot = $dot:literal)?),*) => {$(
        vectorized! {
            unsafe fn $name<V $(, dot = $dot)?>(same: Isa, pass: &Pass) {
                if const { V::LANES < 8 && !matches!($format, F32 | I8_PAIRS | I16_PAIRS) } {
                    unreachable!("nothing is packed in this format for the portable kernel");
                } else {
                    // SAFETY: the contract of `Pass::run`.
                    unsafe { sweep::<V, $format>(same, pass) }
                }
            }
        }
    )*};
}
sweeps!(sweep_f32: F32, sweep_f16: F16, sweep_bf16: BF16, sweep_pairs: I8_PAIRS with dot = true);
sweeps!(sweep_quads: I8_QUADS with dot = true, sweep_octets: I8_OCTETS, sweep_wide_pairs: I16_PAIRS);

/// Asks for a cache line. The address need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags))
    };
    let _ = address;
}

/// The tiles that go down some columns of a pass.
struct Strip<'a> {
    left: RowTable,
    right: &'a Panels,
    panel: *const u8,
    resume: bool,
    ahead: Stream,
    columns: usize,
    /// Its origin is the strip's.
    output: Grid,
    /// The epilogue, with the strip's first column in it.
    finish: Option<(&'a Finish, usize)>,
    /// The first row of the next tile.
    row: usize,
}

/// Where the rows that follow those of a pass probably are, and their bytes for each of its steps of depth.
#[inline(always)]
unsafe fn next_rows(left: &RowTable) -> Option<(*const u8, usize)> {
    // SAFETY: the caller vouches for the table, which is not empty.
    let [first, last] =
        [left.rows, 1].map(|back| unsafe { *left.pointers.add(left.segments * left.rows - back) });
    let bytes = last.addr().wrapping_sub(first.addr()).saturating_add(4 * left.run);
    (bytes <= 16 * left.rows * left.run)
        .then(|| (last.wrapping_add(left.run).cast(), bytes.div_ceil(left.segments * left.run)))
}

/// Takes each panel in turn over all the rows, which meanwhile prefetch the next panel between them. Few
/// panels stay in cache, so during the last of those it is the next rows that are prefetched.
#[inline(always)]
unsafe fn sweep<V: Vector, const FORMAT: u8>(isa: Isa, pass: &Pass) {
    let (left, right, width, is_wide) = (pass.left, &pass.right, 2 * V::LANES, V::LANES > 8);
    // Two steps at a time leave sixteen registers room for only four rows, and 32 for only one panel.
    let (tall, two_panels) = (FORMAT != I8_OCTETS || is_wide, FORMAT != I8_OCTETS && is_wide);
    let tiles = left.rows.div_ceil(if tall { TILE_ROWS } else { 4 }).max(1);
    // Tiles of even height, because one of a row or two has too few sums to hide the latency.
    let (short, taller) = (left.rows / tiles, left.rows % tiles);
    let is_cached = right.next_source.is_none()
        && (1..=CACHED_BYTES).contains(&(right.columns.div_ceil(width) * right.stride))
        && left.run > 0;
    let (mut column, mut finished) = (0, 0);
    while column < right.columns {
        let rest = right.columns - column;
        let columns = match left.rows {
            1 if rest >= WIDEST_TILE * width => WIDEST_TILE * width,
            1 | 2 if rest >= 2 * width => 2 * width,
            _ => rest.min(if two_panels { 2 * width } else { width }),
        };
        let vectors = columns.div_ceil(V::LANES).next_multiple_of(if short >= 5 { 1 } else { 2 });
        // Masks make a partial vector as quick as a whole one on AVX-512. Elsewhere it takes a detour.
        let (ragged, output) = (!is_wide && columns < vectors * V::LANES, pass.output.from(0, column));
        let memory = ragged.then(|| Scratch::new(left.rows * width));
        let spare = memory.as_ref().map(|memory| Grid::new(memory.ptr(), width));
        let panel = right.start.wrapping_add(column / width * right.stride);
        // SAFETY: the strip is within the pass, except for the columns of a ragged one, which are read from
        // the panel's padding and written to `spare`.
        unsafe {
            let own = |offset: usize| Stream { start: panel.wrapping_add(offset), step: right.step, stride: right.stride };
            let rows = (tiles > 1 && columns == rest && is_cached).then(|| next_rows(&left)).flatten();
            let mut ahead = match (rows, right.next_source) {
                (Some((start, step)), _) => Stream { start, step, stride: 0 },
                (_, Some(source)) => source,
                _ if tiles == 1 => own(STREAM_AHEAD.max(8 * right.step)),
                _ => own(vectors.div_ceil(2) * right.stride),
            };
            ahead.step = ahead.step.div_ceil(tiles);
            let finish = pass.finish.filter(|_| !ragged).map(|finish| (finish, column));
            let mut strip = Strip {
                left,
                right,
                panel,
                resume: pass.resume,
                ahead,
                columns,
                output: spare.unwrap_or(output),
                finish,
                row: 0,
            };
            if ragged && pass.resume {
                copy_sums::<V>(output, strip.output, left.rows, columns, true);
            }
            for (rows, count) in [(short + 1, taller), (short, tiles - taller)] {
                match (rows, vectors) {
                    _ if count == 0 => {}
                    (6, 4) if two_panels => strip.run::<V, FORMAT, 6, 4>(count),
                    (6, 3) if two_panels => strip.run::<V, FORMAT, 6, 3>(count),
                    (5, 4) if two_panels => strip.run::<V, FORMAT, 5, 4>(count),
                    (5, 3) if two_panels => strip.run::<V, FORMAT, 5, 3>(count),
                    (4, 4) if two_panels => strip.run::<V, FORMAT, 4, 4>(count),
                    (3, 4) if two_panels => strip.run::<V, FORMAT, 3, 4>(count),
                    (6, 2) if tall => strip.run::<V, FORMAT, 6, 2>(count),
                    (6, _) if tall => strip.run::<V, FORMAT, 6, 1>(count),
                    (5, 2) if tall => strip.run::<V, FORMAT, 5, 2>(count),
                    (5, _) if tall => strip.run::<V, FORMAT, 5, 1>(count),
                    (4, _) => strip.run::<V, FORMAT, 4, 2>(count),
                    (3, _) => strip.run::<V, FORMAT, 3, 2>(count),
                    (2, 2) => strip.run::<V, FORMAT, 2, 2>(count),
                    (2, _) => strip.run::<V, FORMAT, 2, 4>(count),
                    (_, 2) => strip.run::<V, FORMAT, 1, 2>(count),
                    (_, 4) => strip.run::<V, FORMAT, 1, 4>(count),
                    _ => strip.run::<V, FORMAT, 1, 8>(count),
                }
            }
            match (spare, pass.finish) {
                (Some(spare), Some(finish)) => {
                    head_rows(isa, &finish.from(0, column), spare, output, left.rows, columns)
                }
                (Some(spare), None) => copy_sums::<V>(spare, output, left.rows, columns, false),
                (None, _) => {}
            }
            // The tail prefers long rows, so it waits for as many columns as stay in the first-level cache.
            let waiting = column + columns - finished;
            if let Some(finish) =
                pass.finish.filter(|_| columns == rest || waiting * left.rows >= TAIL_ELEMENTS)
            {
                finish.tail_at(isa, 0, finished, pass.output, left.rows, waiting);
                finished += waiting;
            }
        }
        column += columns;
    }
}

/// Copies the sums of a ragged strip. With `pad`, it fills each row to a panel's width with zeros.
#[inline(always)]
unsafe fn copy_sums<V: Vector>(from: Grid, to: Grid, rows: usize, columns: usize, pad: bool) {
    for row in 0..rows {
        for at in [0, V::LANES] {
            let count = columns.saturating_sub(at).min(V::LANES);
            // SAFETY: the caller vouches for both grids.
            unsafe {
                let sums = if count > 0 { V::load_some(from.at(row, at), count) } else { V::zero() };
                if pad || count > 0 {
                    sums.store_some(to.at(row, at), if pad { V::LANES } else { count });
                }
            }
        }
    }
}

impl Strip<'_> {
    /// Computes the next `count` tiles, each of `R` rows by `W` vectors.
    #[inline(always)]
    unsafe fn run<V: Vector, const FORMAT: u8, const R: usize, const W: usize>(&mut self, count: usize) {
        let (left, right, Stream { start: mut ahead, step: advance, stride }) = (self.left, *self.right, self.ahead);
        let columns = if V::LANES > 8 { self.columns } else { W * V::LANES };
        let residual = self.finish.map_or(Grid::ABSENT, |(finish, first)| finish.residual.from(0, first));
        for top in (self.row..).step_by(R).take(count) {
            let (mut sums, mut panel, output) = ([[V::zero(); W]; R], self.panel, self.output.at(top, 0));
            macro_rules! each_sum {
                (|$sum:ident, $place:ident, $count:ident| $body:expr) => {
                    let mut line = output;
                    for row in 0..R {
                        for vector in 0..W {
                            let ($sum, $place) = (&mut sums[row][vector], line.wrapping_add(vector * V::LANES));
                            let $count = live_lanes::<V, W>(columns, vector);
                            $body;
                        }
                        line = line.wrapping_add(self.output.stride);
                    }
                };
            }
            // SAFETY: the contract of `Pass::run` covers the table, the panels and the output.
            unsafe {
                if self.resume {
                    each_sum!(|sum, place, count| *sum = V::load_some(place, count));
                } else {
                    prefetch_tile::<V, R, W>(self.output.from(top, 0));
                }
                if residual.present() {
                    prefetch_tile::<V, R, W>(residual.from(top, 0));
                }
                for segment in 0..left.segments {
                    let rows = left.pointers.add(segment * left.rows + top).cast::<[*const f32; R]>().read();
                    macro_rules! step {
                        ($depth:expr) => {
                            multiply_add::<V, FORMAT, R, W>(&mut sums, &rows, $depth, panel, right.stride);
                            panel = panel.wrapping_add(right.step);
                        };
                    }
                    let mut depth = 0;
                    while depth + 2 <= left.run {
                        for index in 0..W.div_ceil(2) {
                            prefetch(ahead.wrapping_add(index * stride));
                            if R < TILE_ROWS && (V::LANES > 8 || !matches!(FORMAT, F16 | BF16 | I8_PAIRS)) {
                                prefetch(ahead.wrapping_add(index * stride + advance));
                            }
                        }
                        ahead = ahead.wrapping_add(2 * advance);
                        if FORMAT == I8_OCTETS {
                            multiply_add_octets(&mut sums, &rows, depth, panel, &right);
                            panel = panel.wrapping_add(2 * right.step);
                        } else {
                            step!(depth);
                            step!(depth + 1);
                        }
                        depth += 2;
                    }
                    if depth < left.run {
                        step!(depth);
                    }
                }
                if FORMAT < I8_PAIRS
                    && let Some((finish, first)) = self.finish
                {
                    finish.head(&mut sums, top, first, columns);
                }
                each_sum!(|sum, place, count| sum.store_some(place, count));
            }
        }
        (self.row, self.ahead.start) = (self.row + R * count, ahead);
    }
}

/// Asks for the cache lines in which the rows of a tile end, and those before that it fills.
#[inline(always)]
fn prefetch_tile<V: Vector, const R: usize, const W: usize>(tile: Grid) {
    for row in 0..R {
        for line in 0..(W * V::LANES).div_ceil(16) {
            prefetch(tile.at(row, W * V::LANES - 1 - 16 * line));
        }
    }
}

/// Adds the terms of one depth to a tile's sums.
#[inline(always)]
unsafe fn multiply_add<V: Vector, const FORMAT: u8, const R: usize, const W: usize>(
    sums: &mut [[V; W]; R],
    rows: &[*const f32; R],
    depth: usize,
    panel: *const u8,
    panel_stride: usize,
) {
    // SAFETY: the caller vouches for this depth of the rows and the panels.
    unsafe {
        let mut right = [V::zero(); W];
        for vector in 0..W {
            let (from, lane) = (panel.add(vector / 2 * panel_stride), vector % 2 * V::LANES);
            right[vector] = match FORMAT {
                F32 | I16_PAIRS | I8_QUADS | I8_OCTETS => V::load(from.cast::<f32>().add(lane)),
                F16 => V::load_f16(from.cast::<u16>().add(lane)),
                BF16 => V::load_bf16(from.cast::<u16>().add(lane)),
                _ => V::load_i8_pairs(from.cast::<i8>().add(2 * lane)),
            };
        }
        for row in 0..R {
            let left = V::splat(rows[row].add(depth).read_unaligned());
            for vector in 0..W {
                let sum = &mut sums[row][vector];
                *sum = match FORMAT {
                    I8_PAIRS | I16_PAIRS => sum.add_dot_i16(left, right[vector]),
                    I8_QUADS | I8_OCTETS => sum.add_dot_bytes(left, right[vector]),
                    _ => left.mul_add(right[vector], *sum),
                };
            }
        }
    }
}

/// Adds the terms of two depths of quads, the first of them even, to a tile's sums.
#[inline(always)]
unsafe fn multiply_add_octets<V: Vector, const R: usize, const W: usize>(
    sums: &mut [[V; W]; R],
    rows: &[*const f32; R],
    depth: usize,
    panel: *const u8,
    panels: &Panels,
) {
    // SAFETY: the caller vouches for these depths of the rows and the panels.
    unsafe {
        let mut right = [[V::zero(); 2]; W];
        for vector in 0..W {
            let from = panel.add(vector / 2 * panels.stride).cast::<f32>().add(vector % 2 * V::LANES);
            right[vector] = [V::load(from), V::load(from.byte_add(panels.step))];
        }
        for row in 0..R {
            let at = rows[row].add(depth);
            let left = [V::splat(at.read_unaligned()), V::splat(at.add(1).read_unaligned())];
            for vector in 0..W {
                sums[row][vector] = sums[row][vector].add_two_dots(left, right[vector]);
            }
        }
    }
}
