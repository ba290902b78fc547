//! The inner loop that every microkernel is made from.
//!
//! The left-hand side is read in place through a table of row pointers, and the right-hand side comes
//! in panels. Each sum takes its terms strictly in order, whatever the tile's shape, so the way that work is divided
//! never changes a result.

#[cfg(target_arch = "aarch64")]
use super::lane_tile::add_four_depths;
use super::operands::{Format, Panels, RowTable, Stream};
use crate::epilogue::CheckedEpilogue;
use crate::simd::{Vector, live_lanes, prefetch, unrolled};
use crate::view::Grid;

/// A tile of fewer rows gets through its panels so quickly that it must prefetch at every step.
const SLOW_ROWS: usize = 6;

// The formats as constant parameters.
const F32: u8 = Format::F32 as u8;
const F16: u8 = Format::F16 as u8;
const BF16: u8 = Format::Bf16 as u8;
const I8_PAIRS: u8 = Format::I8Pairs as u8;
const I16_PAIRS: u8 = Format::I16Pairs as u8;
const I8_QUADS: u8 = Format::I8Quads as u8;
const I8_OCTETS: u8 = Format::I8Octets as u8;
const F64: u8 = Format::F64 as u8;

/// The tiles that go down some columns of a pass.
#[derive(Clone, Copy)]
pub(crate) struct Strip<'a> {
    pub left: RowTable,
    pub right: &'a Panels,
    pub panel: *const u8,
    pub resume: bool,
    pub ahead: Stream,
    pub columns: usize,
    /// Its origin is the strip's.
    pub output: Grid,
    /// The epilogue, with the strip's first column in it.
    pub epilogue: Option<(&'a CheckedEpilogue, usize)>,
    /// The first row of the next tile.
    pub row: usize,
}

impl Strip<'_> {
    /// Computes the next `count` tiles, each of `R` rows by `W` vectors, from panels that are `P` vectors wide.
    ///
    /// # Safety
    /// The table, the panels, the output and the epilogue must be valid for those tiles. Unless `V` has masks,
    /// so must all `W` vectors of the output.
    #[inline(always)]
    pub unsafe fn run<V: Vector, const FORMAT: u8, const P: usize, const R: usize, const W: usize>(
        &mut self,
        count: usize,
    ) {
        #[cfg(target_arch = "aarch64")]
        if const { FORMAT == Format::I8Eights as u8 } {
            // SAFETY: the same contract.
            return unsafe { self.run_matrices::<R, W>(count) };
        }
        let (left, right, Stream { start: mut ahead, step: advance, stride }) =
            (self.left, *self.right, self.ahead);
        let columns = if V::HAS_MASKS { self.columns } else { W * V::LANES };
        let residual =
            self.epilogue.map_or(Grid::ABSENT, |(epilogue, first)| epilogue.residual.from(0, first));
        for top in (self.row..).step_by(R).take(count) {
            let (mut sums, mut panel, output) = ([[V::zero(); W]; R], self.panel, self.output.from(top, 0));
            // SAFETY: the contract covers the table, the panels and the output.
            unsafe {
                if self.resume {
                    unrolled!(long row in 0..R => load_row(&mut sums[row], output.at(row, 0), columns));
                } else {
                    prefetch_tile::<V, R, W>(output);
                }
                if residual.present() {
                    prefetch_tile::<V, R, W>(residual.from(top, 0));
                }
                for segment in 0..left.segments {
                    let rows = left.pointers.add(segment * left.rows + top).cast::<[*const f32; R]>().read();
                    macro_rules! step {
                        ($depth:expr) => {
                            multiply_add::<V, FORMAT, P, R, W>(&mut sums, &rows, $depth, panel, right.stride);
                            panel = panel.wrapping_add(right.step);
                        };
                    }
                    let mut depth = 0;
                    #[cfg(target_arch = "aarch64")]
                    if const { V::IS_NEON && R == SLOW_ROWS && W == P && matches!(FORMAT, F32 | I8_QUADS) } {
                        while depth + 4 <= left.run {
                            prefetch(ahead);
                            prefetch(ahead.wrapping_add(2 * advance));
                            ahead = ahead.wrapping_add(4 * advance);
                            if FORMAT == I8_QUADS {
                                add_four_depths::<V, true, R, W>(&mut sums, &rows, depth, panel, right.step);
                            } else {
                                add_four_depths::<V, false, R, W>(&mut sums, &rows, depth, panel, right.step);
                            }
                            (panel, depth) = (panel.wrapping_add(4 * right.step), depth + 4);
                        }
                    }
                    while depth + 2 <= left.run {
                        for index in 0..W.div_ceil(P) {
                            prefetch(ahead.wrapping_add(index * stride));
                            if R < SLOW_ROWS
                                && (V::LANES * P >= 32 || !matches!(FORMAT, F16 | BF16 | I8_PAIRS | F64))
                            {
                                prefetch(ahead.wrapping_add(index * stride + advance));
                            }
                        }
                        ahead = ahead.wrapping_add(2 * advance);
                        if FORMAT == I8_OCTETS {
                            multiply_add_octets::<V, P, R, W>(&mut sums, &rows, depth, panel, &right);
                            panel = panel.wrapping_add(2 * right.step);
                        } else if FORMAT == F64 {
                            multiply_add_doubles::<V, P, R, W>(&mut sums, &rows, depth, panel, right.stride);
                            panel = panel.wrapping_add(2 * right.step);
                        } else {
                            step!(depth);
                            keep_loads_apart();
                            step!(depth + 1);
                        }
                        depth += 2;
                    }
                    if FORMAT != F64 && depth < left.run {
                        step!(depth);
                    }
                }
                if FORMAT < I8_PAIRS
                    && let Some((epilogue, first)) = self.epilogue
                {
                    epilogue.head(&mut sums, top, first, columns);
                }
                unrolled!(long row in 0..R => store_row(&sums[row], output.at(row, 0), columns));
            }
        }
        (self.row, self.ahead.start) = (self.row + R * count, ahead);
    }
}

/// # Safety
/// `from` must be readable for `columns` elements, which reach into the last two of the `W` vectors.
#[inline(always)]
unsafe fn load_row<V: Vector, const W: usize>(sums: &mut [V; W], from: *const f32, columns: usize) {
    // SAFETY: the caller's contract.
    unrolled!(at in 0..W => sums[at] = unsafe { V::load_some(from.wrapping_add(at * V::LANES), live_lanes::<V, W>(columns, at)) });
}

/// # Safety
/// That of [`load_row`], and `to` must be writable.
#[inline(always)]
unsafe fn store_row<V: Vector, const W: usize>(sums: &[V; W], to: *mut f32, columns: usize) {
    // SAFETY: the caller's contract.
    unrolled!(at in 0..W => unsafe { sums[at].store_some(to.wrapping_add(at * V::LANES), live_lanes::<V, W>(columns, at)) });
}

/// Stops the compiler from moving later loads before this point. On Arm it would load for several depths at once, for
/// which a full tile leaves no registers. It is no instruction.
#[inline(always)]
pub(super) fn keep_loads_apart() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it is empty.
    unsafe {
        std::arch::asm!("", options(nostack, preserves_flags))
    };
}

/// Asks for the cache lines in which the rows of a tile end, and those before that it fills.
#[inline(always)]
fn prefetch_tile<V: Vector, const R: usize, const W: usize>(tile: Grid) {
    unrolled!(long row in 0..R => {
        for line in 0..(W * V::LANES).div_ceil(16) {
            prefetch(tile.at(row, W * V::LANES - 1 - 16 * line));
        }
    });
}

/// Adds the terms of one depth to a tile's sums.
///
/// # Safety
/// Each row must be readable at `depth`. `panel` must point at that depth of the first of `W.div_ceil(P)` panels in
/// `FORMAT`, which are `panel_stride` bytes apart and readable at their full width.
#[inline(always)]
unsafe fn multiply_add<V: Vector, const FORMAT: u8, const P: usize, const R: usize, const W: usize>(
    sums: &mut [[V; W]; R],
    rows: &[*const f32; R],
    depth: usize,
    panel: *const u8,
    panel_stride: usize,
) {
    // SAFETY: the caller vouches for this depth of the rows and the panels.
    unsafe {
        let mut right = [V::zero(); W];
        unrolled!(vector in 0..W => {
            let (from, lane) = (panel.add(vector / P * panel_stride), vector % P * V::LANES);
            right[vector] = match FORMAT {
                F32 | I16_PAIRS | I8_QUADS | I8_OCTETS => V::load(from.cast::<f32>().add(lane)),
                F16 => V::load_f16(from.cast::<u16>().add(lane)),
                BF16 => V::load_bf16(from.cast::<u16>().add(lane)),
                _ => V::load_i8_pairs(from.cast::<i8>().add(2 * lane)),
            };
        });
        unrolled!(long row in 0..R => add_row::<V, FORMAT, W>(&mut sums[row], rows[row].add(depth).read_unaligned(), &right));
    }
}

/// Adds the products of one word of the left-hand side to a row of sums.
#[inline(always)]
fn add_row<V: Vector, const FORMAT: u8, const W: usize>(sums: &mut [V; W], word: f32, right: &[V; W]) {
    let left = V::splat(word);
    unrolled!(vector in 0..W => sums[vector] = match FORMAT {
        I8_PAIRS | I16_PAIRS => sums[vector].add_dot_i16(left, right[vector]),
        I8_QUADS | I8_OCTETS => sums[vector].add_dot_word(word, right[vector]),
        _ => left.mul_add(right[vector], sums[vector]),
    });
}

/// Adds the terms of two depths of quads, the first of them even, to a tile's sums.
///
/// # Safety
/// That of [`multiply_add`], for both `depth` and the next, with the step and the stride of `panels`.
#[inline(always)]
unsafe fn multiply_add_octets<V: Vector, const P: usize, const R: usize, const W: usize>(
    sums: &mut [[V; W]; R],
    rows: &[*const f32; R],
    depth: usize,
    panel: *const u8,
    panels: &Panels,
) {
    // SAFETY: the caller vouches for these depths of the rows and the panels.
    unsafe {
        let mut right = [[V::zero(); 2]; W];
        unrolled!(vector in 0..W => {
            let from = panel.add(vector / P * panels.stride).cast::<f32>().add(vector % P * V::LANES);
            right[vector] = [V::load(from), V::load(from.byte_add(panels.step))];
        });
        unrolled!(long row in 0..R => {
            let at = rows[row].add(depth);
            let left = [V::splat(at.read_unaligned()), V::splat(at.add(1).read_unaligned())];
            unrolled!(vector in 0..W => {
                sums[row][vector] = sums[row][vector].add_two_dots(left, right[vector]);
            });
        });
    }
}

/// Adds the terms of one `f64`, which starts at an even depth, to a tile's sums.
///
/// # Safety
/// That of [`multiply_add`], for this depth and the next.
#[inline(always)]
unsafe fn multiply_add_doubles<V: Vector, const P: usize, const R: usize, const W: usize>(
    sums: &mut [[V; W]; R],
    rows: &[*const f32; R],
    depth: usize,
    panel: *const u8,
    panel_stride: usize,
) {
    // SAFETY: the caller's contract.
    unsafe {
        let mut right = [V::zero(); W];
        unrolled!(vector in 0..W => {
            right[vector] = V::load(panel.add(vector / P * panel_stride).cast::<f32>().add(vector % P * V::LANES));
        });
        unrolled!(long row in 0..R => {
            let left = rows[row].add(depth).cast::<f64>().read_unaligned();
            unrolled!(vector in 0..W => sums[row][vector] = right[vector].mul_add_f64(left, sums[row][vector]));
        });
    }
}
