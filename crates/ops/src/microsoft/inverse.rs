//! Inverse.

use sardonyx_kernels::Temporary;

use crate::standard::linear::{choose_pivot, square_matrices};
use crate::support::indexed::copy_grain;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("Inverse").widens(), |_| Ok(Inverse));
}

/// The inverse of each square matrix of a batch. That of a singular matrix has infinities or NaN.
struct Inverse;

impl Op for Inverse {
    type Geometry = Dim;

    fn infer(&self, cx: &mut Infer) -> Result<Dim> {
        let (dtype, batch, side) = square_matrices(cx)?;
        cx.output(0, dtype, batch.iter().chain([&side, &side]));
        Ok(side)
    }

    fn lower(&self, side: &Dim, cx: &mut Lower) -> Result<Lowered> {
        let side = cx.param(side);
        by_real!(cx.dtype(0)?, T => cx.kernel(move |io| {
            let (side, x, y) = (io.param(side) as usize, io.read::<T>(0)?, io.write::<T>(0)?);
            let size = side * side;
            io.executor().parallel_chunks("inverse", y, size, copy_grain(size * side), |first, y| {
                invert(&x[first * size..], side, y)
            });
            Ok(())
        }))
    }
}

fn invert<T: Real>(x: &[T], side: usize, y: &mut [T]) {
    let (mut pair, mut cancel_check) = (Temporary::<f64>::zeros(2 * side * side), CancelCheck::default());
    for (x, y) in x.chunks_exact(side * side).zip(y.chunks_exact_mut(side * side)) {
        pair.fill(0.0);
        for (index, (row, x)) in pair.chunks_exact_mut(2 * side).zip(x.chunks_exact(side)).enumerate() {
            row.iter_mut().zip(x).for_each(|(to, from)| *to = from.as_f64());
            row[side + index] = 1.0;
        }
        eliminate(&mut pair, side, &mut cancel_check);
        for (row, y) in pair.chunks_exact(2 * side).zip(y.chunks_exact_mut(side)) {
            y.iter_mut().zip(&row[side..]).for_each(|(to, &from)| *to = T::from_f64(from));
        }
    }
}

/// Gauss-Jordan elimination with partial pivoting: turns the rows `[A | I]` into `[I | A⁻¹]`.
fn eliminate(pair: &mut [f64], side: usize, cancel_check: &mut CancelCheck) {
    let width = 2 * side;
    for column in cancel_check.during(side * width, 0..side) {
        choose_pivot(pair, width, column);
        let (above, rest) = pair.split_at_mut(column * width);
        let (pivot_row, below) = rest.split_at_mut(width);
        let pivot = pivot_row[column];
        pivot_row[column..].iter_mut().for_each(|element| *element /= pivot);
        for row in above.chunks_exact_mut(width).chain(below.chunks_exact_mut(width)) {
            let factor = row[column];
            row[column..]
                .iter_mut()
                .zip(&pivot_row[column..])
                .for_each(|(element, own)| *element -= factor * own);
        }
    }
}
