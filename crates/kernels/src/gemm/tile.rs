//! The register tile that every matrix product, convolution and attention runs on.
//!
//! The left-hand side is read in place through a table of row pointers, and the right-hand side comes
//! in panels two vectors wide. Each sum takes its terms strictly in order, whatever the tile's shape,
//! so the way that work is divided never changes a result.

use super::operands::{Format, Panels, RowTable, Stream};
use crate::epilogue::Finish;
use crate::isa::InstructionSet;
use crate::simd::{Vector, live_lanes, unrolled};
use crate::view::Grid;

/// The rows of a full tile.
pub(crate) const TILE_ROWS: usize = 6;
/// The panels that the tile of a single row spans, to have enough independent sums.
pub(crate) const WIDEST_TILE: usize = 4;
/// The rows and the vectors of a full tile.
pub(crate) fn shape(set: InstructionSet) -> (usize, usize) {
    (TILE_ROWS, set.tile_vectors())
}

// The formats as constant parameters.
pub(super) const F32: u8 = Format::F32 as u8;
pub(super) const F16: u8 = Format::F16 as u8;
pub(super) const BF16: u8 = Format::Bf16 as u8;
pub(super) const I8_PAIRS: u8 = Format::I8Pairs as u8;
pub(super) const I16_PAIRS: u8 = Format::I16Pairs as u8;
pub(super) const I8_QUADS: u8 = Format::I8Quads as u8;
pub(super) const I8_OCTETS: u8 = Format::I8Octets as u8;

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
pub(super) struct Strip<'a> {
    pub left: RowTable,
    pub right: &'a Panels,
    pub panel: *const u8,
    pub resume: bool,
    pub ahead: Stream,
    pub columns: usize,
    /// Its origin is the strip's.
    pub output: Grid,
    /// The epilogue, with the strip's first column in it.
    pub finish: Option<(&'a Finish, usize)>,
    /// The first row of the next tile.
    pub row: usize,
}

impl Strip<'_> {
    /// Computes the next `count` tiles, each of `R` rows by `W` vectors.
    #[inline(always)]
    pub unsafe fn run<V: Vector, const FORMAT: u8, const R: usize, const W: usize>(&mut self, count: usize) {
        V::apart(
            #[inline(always)]
            // SAFETY: the caller's contract.
            || unsafe { self.tiles::<V, FORMAT, R, W>(count) },
        )
    }

    #[inline(always)]
    unsafe fn tiles<V: Vector, const FORMAT: u8, const R: usize, const W: usize>(&mut self, count: usize) {
        let (left, right, Stream { start: mut ahead, step: advance, stride }) =
            (self.left, *self.right, self.ahead);
        let columns = if V::LANES > 8 { self.columns } else { W * V::LANES };
        let residual = self.finish.map_or(Grid::ABSENT, |(finish, first)| finish.residual.from(0, first));
        for top in (self.row..).step_by(R).take(count) {
            let (mut sums, mut panel, output) = ([[V::zero(); W]; R], self.panel, self.output.at(top, 0));
            macro_rules! each_sum {
                (|$sum:ident, $place:ident, $count:ident| $body:expr) => {
                    let mut line = output;
                    unrolled!(row in 0..R => {
                        unrolled!(vector in 0..W => {
                            let ($sum, $place) =
                                (&mut sums[row][vector], line.wrapping_add(vector * V::LANES));
                            let $count = live_lanes::<V, W>(columns, vector);
                            $body;
                        });
                        line = line.wrapping_add(self.output.stride);
                    });
                    let _ = line;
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
    unrolled!(row in 0..R => {
        for line in 0..(W * V::LANES).div_ceil(16) {
            prefetch(tile.at(row, W * V::LANES - 1 - 16 * line));
        }
    });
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
        unrolled!(vector in 0..W => {
            let (from, lane) = (panel.add(vector / 2 * panel_stride), vector % 2 * V::LANES);
            right[vector] = match FORMAT {
                F32 | I16_PAIRS | I8_QUADS | I8_OCTETS => V::load(from.cast::<f32>().add(lane)),
                F16 => V::load_f16(from.cast::<u16>().add(lane)),
                BF16 => V::load_bf16(from.cast::<u16>().add(lane)),
                _ => V::load_i8_pairs(from.cast::<i8>().add(2 * lane)),
            };
        });
        unrolled!(row in 0..R => {
            let left = V::splat(rows[row].add(depth).read_unaligned());
            unrolled!(vector in 0..W => {
                let sum = &mut sums[row][vector];
                *sum = match FORMAT {
                    I8_PAIRS | I16_PAIRS => sum.add_dot_i16(left, right[vector]),
                    I8_QUADS | I8_OCTETS => sum.add_dot_bytes(left, right[vector]),
                    _ => left.mul_add(right[vector], *sum),
                };
            });
        });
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
        unrolled!(vector in 0..W => {
            let from = panel.add(vector / 2 * panels.stride).cast::<f32>().add(vector % 2 * V::LANES);
            right[vector] = [V::load(from), V::load(from.byte_add(panels.step))];
        });
        unrolled!(row in 0..R => {
            let at = rows[row].add(depth);
            let left = [V::splat(at.read_unaligned()), V::splat(at.add(1).read_unaligned())];
            unrolled!(vector in 0..W => {
                sums[row][vector] = sums[row][vector].add_two_dots(left, right[vector]);
            });
        });
    }
}
