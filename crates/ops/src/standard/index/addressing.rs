//! The two ways in which indices name elements. A gather and its scatter share the rule and the arithmetic.
//! The data is input 0 and the indices are input 1.

use sardonyx_ir::Content;

use crate::support::indexed::{Indices, Places, by_rows, is_index};
use crate::support::prelude::*;
use crate::support::strided::strides;

/// How indices name runs of the data.
#[derive(Clone, Copy, Debug)]
pub enum Addressing {
    /// Each index replaces its own coordinate on this axis.
    Elements { axis: usize },
    /// Each row of indices gives the coordinates that follow this many batch axes.
    Tuples { batch_axes: usize },
}

impl Addressing {
    /// Checks the inputs, and gives the shape of what is named.
    pub fn infer(self, cx: &mut Infer) -> Result<Vec<Dim>> {
        cx.dtype_in(1, is_index)?;
        let (data, indices) = (cx.shape(0)?, cx.shape(1)?);
        match self {
            Self::Elements { axis } => {
                ensure!(
                    indices.len() == data.len(),
                    InvalidModel,
                    "the indices must have the rank of the data"
                );
                for other in (0..data.len()).filter(|&other| other != axis) {
                    cx.require(
                        indices[other].le(&data[other]),
                        format_args!("the indices must fit the data on axis {other}"),
                    )?;
                }
                require_in_range(cx, &data[axis])?;
                Ok(indices.to_vec())
            }
            Self::Tuples { batch_axes } => {
                let has_axes = batch_axes < indices.len() && batch_axes <= data.len();
                ensure!(has_axes, InvalidModel, "the indices need a last axis after {batch_axes} batch axes");
                let (length, rows) = (&indices[indices.len() - 1], &indices[..indices.len() - 1]);
                let length = length
                    .as_const()
                    .ok_or_else(|| sardonyx_ir::Error::deferred("the length of an index"))?;
                let slice = data[batch_axes..].get(length as usize..);
                let slice = slice.ok_or_else(|| {
                    error!(InvalidModel, "an index of {length} coordinates has too many for the data")
                })?;
                for axis in 0..batch_axes {
                    cx.require_equal(&data[axis], &indices[axis], "the batch sizes must match")?;
                }
                if let Content::Columns(columns) = &cx.tensor(1)?.content {
                    for (extremes, size) in columns.iter().zip(&data[batch_axes..]) {
                        require_between(cx, extremes.clone(), size)?;
                    }
                }
                Ok([rows, slice].concat())
            }
        }
    }

    /// Checks the indices, and calls `apply` with the length of a run and the places of the runs.
    pub fn resolve(
        self,
        data: &[usize],
        indices: TensorView,
        apply: &mut dyn FnMut(usize, Places) -> Result<()>,
    ) -> Result<()> {
        let (values, strides) = (Indices::new(indices)?, strides(data));
        let (columns, rows) = (indices.shape()[indices.rank() - 1], &indices.shape()[..indices.rank() - 1]);
        match self {
            Self::Elements { axis } => {
                let (size, stride, column_stride) =
                    (data[axis], strides[axis], usize::from(axis < rows.len()));
                values.check(&[size])?;
                apply(1, &|first, places| {
                    by_rows(first, places, columns, |row, range, places| {
                        let (mut base, mut rest) = (0, row);
                        for (other, &length) in rows.iter().enumerate().rev() {
                            base += if other == axis { 0 } else { rest % length * strides[other] };
                            rest /= length;
                        }
                        let steps = [base + range.start * column_stride, column_stride, stride];
                        values.place(row * columns + range.start, size, steps, places);
                    });
                })
            }
            Self::Tuples { batch_axes } => {
                let (sizes, strides) = (&data[batch_axes..][..columns], &strides[batch_axes..][..columns]);
                let product = |sizes: &[usize]| sizes.iter().product::<usize>();
                let (batch_len, rows_per_batch) =
                    (product(&data[batch_axes..]), product(&rows[batch_axes..]));
                values.check(sizes)?;
                apply(product(&data[batch_axes + columns..]), &|first, places| {
                    by_rows(first, places, rows_per_batch, |batch, range, places| {
                        if let (&[size], &[stride]) = (sizes, strides) {
                            let at = batch * rows_per_batch + range.start;
                            return values.place(at, size, [batch * batch_len, 0, stride], places);
                        }
                        for (row, place) in range.zip(places) {
                            let coordinates =
                                ((batch * rows_per_batch + row) * columns..).zip(sizes).zip(strides);
                            let within =
                                coordinates.map(|((at, &size), stride)| values.position(at, size) * stride);
                            *place = batch * batch_len + within.sum::<usize>();
                        }
                    });
                })
            }
        }
    }
}

/// Requires the indices to fit an axis, where their extremes are known. That is how the length of a table of
/// positions becomes a limit on a model's inputs.
pub fn require_in_range(cx: &mut Infer, size: &Dim) -> Result<()> {
    cx.extremes(1).map_or(Ok(()), |extremes| require_between(cx, extremes, size))
}

fn require_between(cx: &mut Infer, (min, max): (Dim, Dim), size: &Dim) -> Result<()> {
    let data = cx.name(0);
    for (index, fits, is_upper) in [(&max, max.lt(size), true), (&min, min.ge(-size), false)] {
        // An axis that the indices count along needs no exception for being empty: they then fit anyway.
        let axes = cx.shape(1)?.iter().filter(|&length| !(is_upper && max == length - 1));
        let is_empty = axes.fold(Cond::FALSE, |empty, length| empty.or(length.equals(0)));
        // The kernel checks anyway, so a condition that cannot be followed is no reason to defer.
        if let Some(condition) = Some(is_empty.or(fits)).filter(Cond::is_valid) {
            cx.require(
                condition,
                format_args!("index {index} must be within the {size} entries of `{data}`"),
            )?;
        }
    }
    Ok(())
}
