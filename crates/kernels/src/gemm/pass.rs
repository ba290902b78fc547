//! Covers a block of the output with tiles, and chooses what they prefetch.

use super::operands::{Format, Panels, RowTable, Stream};
use super::tile::{BF16, F16, F32, I8_OCTETS, I8_PAIRS, I8_QUADS, I16_PAIRS, Strip, TILE_ROWS, WIDEST_TILE};
use crate::epilogue::{Finish, head_rows};
use crate::isa::Isa;
use crate::scratch::Scratch;
use crate::simd::{Vector, vectorized};
use crate::view::Grid;

/// How far ahead a tile prefetches a panel that nothing else will read.
const STREAM_AHEAD: usize = 1024;

/// The size of panels that stay in cache from one block of rows to the next.
const CACHED_BYTES: usize = 80 << 10;

/// How many outputs are worth a pass of the epilogue's tail.
const TAIL_ELEMENTS: usize = 4 << 10;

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
            let own = |offset: usize| Stream {
                start: panel.wrapping_add(offset),
                step: right.step,
                stride: right.stride,
            };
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
