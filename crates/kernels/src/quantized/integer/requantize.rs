//! Rounding the results of an 8-bit product to bytes again, and adding a shortcut's bytes to them.

use std::mem::take;
use std::ops::Range;

use super::sink::Tables;
use crate::math::ROUNDER;
use crate::quantized::Codes;
use crate::simd::{Vector, unrolled, vectorized};
use crate::view::{Grid, Rows, RowsMut};

/// A quantised tensor that is added to a quantised result, as in a residual network. Scales must be positive.
#[derive(Clone, Copy, Debug)]
pub struct Shortcut<'a> {
    /// Its bytes, with the output's rows and columns.
    pub rows: Rows<'a, u8>,
    /// Their quantisation.
    pub codes: Codes,
    /// The least and the greatest value that the sum is limited to.
    pub clip: (f32, f32),
    /// The quantisation of the sum, which is the output.
    pub sum: Codes,
}

/// A checked [`Shortcut`], in steps of the sum.
#[derive(Clone, Copy)]
struct Addition {
    rows: Grid<u8>,
    codes: Codes,
    /// The range of the result's own steps.
    limits: (f32, f32),
    /// For a step of the result, and one of the shortcut.
    factors: [f32; 2],
    clip: (f32, f32),
}

/// A checked output of bytes.
#[derive(Clone, Copy)]
pub(super) struct Requantization {
    output: Grid<u8>,
    /// The step of the result, before any addition.
    scale: f32,
    stored: Codes,
    addition: Option<Addition>,
}

impl Requantization {
    #[track_caller]
    pub fn new(
        output: RowsMut<u8>,
        [rows, columns]: [usize; 2],
        codes: Codes,
        shortcut: Option<Shortcut>,
    ) -> Self {
        let addition = shortcut.map(|shortcut| Addition {
            rows: shortcut.rows.checked(rows, columns),
            codes: shortcut.codes,
            limits: (-f32::from(codes.zero()), f32::from(255 - codes.zero())),
            factors: [codes.scale, shortcut.codes.scale].map(|scale| scale / shortcut.sum.scale),
            clip: (shortcut.clip.0 / shortcut.sum.scale, shortcut.clip.1 / shortcut.sum.scale),
        });
        let stored = shortcut.map_or(codes, |shortcut| shortcut.sum);
        Self { output: output.checked(rows, columns), scale: codes.scale, stored, addition }
    }

    /// The same for the block whose origin is the given element.
    pub fn from(&self, row: usize, column: usize) -> Self {
        let addition = self.addition.map(|all| Addition { rows: all.rows.from(row, column), ..all });
        Self { output: self.output.from(row, column), addition, ..*self }
    }
}

impl Addition {
    /// Rounds a result's steps, and adds `count` bytes of the shortcut.
    ///
    /// # Safety
    /// `count` must be at most `V::LANES`, and `bytes` readable for that many.
    #[inline(always)]
    unsafe fn apply<V: Vector>(&self, steps: V, bytes: *const u8, count: usize) -> V {
        let (low, rounder) = (V::splat(self.limits.0), V::splat(ROUNDER));
        let own = low.less(steps).select(steps, low).at_most(V::splat(self.limits.1)) + rounder - rounder;
        // SAFETY: the caller vouches for the bytes.
        let other = unsafe { self.codes.load::<V>(bytes, count) };
        own.mul_add(V::splat(self.factors[0]), other * V::splat(self.factors[1]))
            .clamp(self.clip.0, self.clip.1)
    }
}

vectorized! {
    /// Writes a block of the output: of raw sums, whose steps the tables give and `clip` limits, or without tables of
    /// floats.
    ///
    /// # Safety
    /// A block of `size` must be within the checked extent of `target`, and no other thread may touch it. Each row of
    /// `values`, and each table, must be readable for the block's columns rounded up to whole vectors.
    pub(super) unsafe fn requantize<V>(target: &Requantization, tables: Option<Tables>, clip: Option<(f32, f32)>, values: Grid, size: [usize; 2]) {
        let ([rows, columns], width) = (size, 4 * V::LANES);
        let other = target.addition.map_or(Grid::new(std::ptr::null(), columns), |addition| addition.rows);
        // Dense rows are taken two or four as one, so that short ones fill vectors of bytes too.
        let is_dense = [values.stride, target.output.stride, other.stride] == [columns; 3] && columns.is_multiple_of(V::LANES);
        let joined = if is_dense { 4 >> (columns / V::LANES).trailing_zeros().min(2) } else { 1 };
        let (whole_rows, rest, mut column) = (rows / joined, rows % joined * columns, 0);
        for first in (0..joined * columns).step_by(width) {
            let mut band = Band {
                target,
                terms: [[V::zero(); 3]; 4],
                clip,
                values: Grid::new(values.at(0, first), joined * values.stride),
                output: Grid::new(target.output.at(0, first), joined * target.output.stride),
                other: Grid::new(other.at(0, first), joined * other.stride),
            };
            let count = width.min(joined * columns - first);
            // SAFETY: the caller vouches for the block, and the tables hold whole vectors.
            unsafe {
                if let Some(Tables { biases, factors, offsets }) = tables {
                    unrolled!(vector in 0..4 => if vector * V::LANES < count {
                        band.terms[vector] = [V::load(biases.at(0, column)), V::load(factors.at(0, column)), V::load(offsets.at(0, column))];
                        column = if column + V::LANES == columns { 0 } else { column + V::LANES };
                    });
                }
                let mut parts = [(0..whole_rows, count), (whole_rows..whole_rows + 1, rest.saturating_sub(first).min(width))];
                match (tables.is_some() && count == width, &target.addition) {
                    (true, None) if clip.is_none() => Band { clip: None, ..band }.write(true, None, take(&mut parts[0].0), width),
                    (true, Some(addition)) => band.write(true, Some(*addition), take(&mut parts[0].0), width),
                    _ => {}
                }
                for (rows, count) in parts.into_iter().filter(|part| part.1 > 0) {
                    band.write(tables.is_some(), target.addition, rows, count);
                }
            }
        }
    }
}

/// The columns of a block that one vector of bytes holds.
#[derive(Clone, Copy)]
struct Band<'a, V> {
    target: &'a Requantization,
    /// The entries of the three [`Tables`], for each vector of sums.
    terms: [[V; 3]; 4],
    clip: Option<(f32, f32)>,
    values: Grid,
    output: Grid<u8>,
    /// The shortcut's bytes.
    other: Grid<u8>,
}

impl<V: Vector> Band<'_, V> {
    /// Writes `count` bytes of some rows. The usual cases pass constants, which make their loops free of branches.
    ///
    /// # Safety
    /// That of [`requantize`]. `count` must be at most `4 * V::LANES`, and those bytes of `rows` must be within the
    /// block. `addition` must be the target's.
    #[inline(always)]
    unsafe fn write(&self, has_sums: bool, addition: Option<Addition>, rows: Range<usize>, count: usize) {
        let Requantization { scale, stored, .. } = *self.target;
        for row in rows {
            let mut steps = [V::zero(); 4];
            // SAFETY: the contract of `requantize`.
            unsafe {
                unrolled!(vector in 0..4 => if vector * V::LANES < count {
                    let (at, [bias, factor, offset]) = (vector * V::LANES, self.terms[vector]);
                    let value = V::load(self.values.at(row, at));
                    let mut own = if has_sums { value.add_i32(bias).i32_to_f32().mul_add(factor, offset) } else { value.steps_of(scale) };
                    if let Some((low, high)) = self.clip {
                        own = own.clamp(low, high);
                    }
                    if let Some(addition) = &addition {
                        own = addition.apply(own, self.other.at(row, at), V::LANES.min(count - at));
                    }
                    steps[vector] = own;
                });
                stored.store(steps, self.output.at(row, 0), count)
            }
        }
    }
}
