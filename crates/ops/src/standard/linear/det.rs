//! Det.

use crate::support::prelude::*;

/// The determinant of each square matrix of a batch.
pub(super) struct Det;

impl Op for Det {
    type Geometry = Dim;

    fn infer(&self, cx: &mut Infer) -> Result<Dim> {
        let (dtype, batch, side) = square_matrices(cx)?;
        cx.output(0, dtype, batch);
        Ok(side)
    }

    fn lower(&self, side: &Dim, cx: &mut Lower) -> Result<Lowered> {
        let (scratch, side) = (cx.scratch(DType::F64, side * side), cx.param(side));
        by_real!(cx.dtype(0)?, T => cx.kernel(move |io| {
            let (mut matrices, matrix) = (io.read::<T>(0)?.iter(), io.scratch::<f64>(scratch)?);
            let mut cancel_check = CancelCheck::default();
            for result in io.write::<T>(0)? {
                matrix.iter_mut().zip(&mut matrices).for_each(|(to, from)| *to = from.as_f64());
                *result = T::from_f64(eliminate(matrix, io.param(side) as usize, &mut cancel_check));
            }
            Ok(())
        }))
    }
}

/// The type, the batch and the side of an input that must hold square matrices of floats.
pub(crate) fn square_matrices<'a>(cx: &mut Infer<'a>) -> Result<(DType, &'a [Dim], Dim)> {
    let dtype = cx.dtype_in(0, DType::is_float)?;
    let Some((batch, [rows, columns])) = cx.shape(0)?.split_last_chunk() else {
        bail!(InvalidModel, "the input must have a rank of at least 2")
    };
    Ok((dtype, batch, cx.require_equal(rows, columns, "the matrices must be square")?))
}

/// Brings the largest element of `column`, on or below the diagonal, onto it. True if that swapped two rows.
pub(crate) fn choose_pivot(matrix: &mut [f64], width: usize, column: usize) -> bool {
    let magnitude = |row: &usize| matrix[row * width + column].abs();
    let rows = column..matrix.len() / width;
    let best = rows.max_by(|a, b| magnitude(a).total_cmp(&magnitude(b))).unwrap_or(column);
    (0..width).for_each(|offset| matrix.swap(best * width + offset, column * width + offset));
    best != column
}

/// The determinant by Gaussian elimination with partial pivoting, which destroys `matrix`.
fn eliminate(matrix: &mut [f64], side: usize, cancel_check: &mut CancelCheck) -> f64 {
    let mut determinant = 1.0;
    for column in cancel_check.during(side * side, 0..side) {
        if choose_pivot(matrix, side, column) {
            determinant = -determinant;
        }
        let (pivot_row, below) = matrix[column * side..].split_at_mut(side);
        determinant *= pivot_row[column];
        for row in below.chunks_exact_mut(side).filter(|_| pivot_row[column] != 0.0) {
            let factor = row[column] / pivot_row[column];
            row.iter_mut()
                .zip(&*pivot_row)
                .skip(column)
                .for_each(|(element, above)| *element -= factor * above);
        }
    }
    determinant
}
