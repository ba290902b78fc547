//! ReverseSequence.

use crate::support::indexed::gather;
use crate::support::prelude::*;

/// Reverses the first steps of each sequence of a batch.
pub struct ReverseSequence {
    time_axis: usize,
}

impl ReverseSequence {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let axes: [usize; 2] = [attrs.or("time_axis", 0)?, attrs.or("batch_axis", 1)?];
        ensure!(
            matches!(axes, [0, 1] | [1, 0]),
            InvalidModel,
            "time_axis and batch_axis must be 0 and 1, in either order"
        );
        Ok(Self { time_axis: axes[0] })
    }
}

impl Op for ReverseSequence {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let (dtype, shape, [lengths]) = (cx.dtype(0)?, cx.shape(0)?, cx.shape_of_rank(1)?);
        ensure!(shape.len() >= 2, InvalidModel, "the input must have a time axis and a batch axis");
        cx.dtype_in(1, |dtype| dtype == DType::I64)?;
        cx.require_equal(lengths, &shape[1 - self.time_axis], "each sequence must have a length")?;
        cx.output(0, dtype, shape);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let time_axis = self.time_axis;
        cx.kernel(move |io| {
            let (x, lengths) = (io.input(0)?, io.read::<i64>(1)?);
            let (steps, (_, columns, run)) = (x.shape()[time_axis], around_axis(x.shape(), 1));
            for length in lengths {
                ensure!(
                    (0..=steps as i64).contains(length),
                    InvalidInput,
                    "length {length} is outside 0..={steps}"
                );
            }
            gather(io.executor(), x, io.output(0)?, run, &|first, places| {
                for (index, place) in (first..).zip(places) {
                    let mut at = [index / columns, index % columns];
                    let length = lengths[at[1 - time_axis]] as usize;
                    at[time_axis] = length.checked_sub(at[time_axis] + 1).unwrap_or(at[time_axis]);
                    *place = (at[0] * columns + at[1]) * run;
                }
            })
        })
    }
}
