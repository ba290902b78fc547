//! TensorScatter.

use crate::support::indexed::{by_rows, output_from_input, scatter};
use crate::support::prelude::*;

/// Writes new steps into a cache of fixed length. Its geometry is the axis of the steps.
pub struct TensorScatter {
    axis: i64,
    /// Whether writing wraps around the end.
    pub circular: bool,
}

impl TensorScatter {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self {
            axis: attrs.or("axis", -2)?,
            circular: attrs.choice("mode", &[("linear", false), ("circular", true)])?,
        })
    }
}

impl Op for TensorScatter {
    type Geometry = usize;

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        let (dtype, cache, update) = (cx.same_dtype(0, [1])?, cx.shape(0)?, cx.shape(1)?);
        let axis = resolve_axis(self.axis, cache.len())?;
        ensure!(axis > 0, InvalidModel, "the steps cannot lie along the batch axis");
        ensure!(update.len() == cache.len(), InvalidModel, "the update and the cache differ in rank");
        for other in (0..cache.len()).filter(|&other| other != axis) {
            cx.require_equal(
                &cache[other],
                &update[other],
                format_args!("the update must match the cache on axis {other}"),
            )?;
        }
        cx.require(update[axis].le(&cache[axis]), "the update must fit in the cache")?;
        if cx.has(2) {
            cx.dtype_in(2, |dtype| dtype == DType::I64)?;
            cx.require_equal(
                &cx.shape_of_rank::<1>(2)?[0],
                &cache[0],
                "each sample must have a write index",
            )?;
        }
        cx.output(0, dtype, cache);
        Ok(axis)
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        let circular = self.circular;
        cx.may_overwrite(0);
        cx.kernel(move |io| {
            let (cache, update, starts) = (output_from_input(io)?, io.input(1)?, io.read_optional::<i64>(2)?);
            let (capacity, (_, steps, run)) = (cache.shape()[axis], around_axis(update.shape(), axis));
            let rows_per_sample: usize = update.shape()[1..axis].iter().product();
            for &start in starts.unwrap_or_default() {
                let fits = circular || (0..=(capacity - steps) as i64).contains(&start);
                ensure!(
                    fits,
                    InvalidInput,
                    "{steps} steps from index {start} do not fit in a cache of {capacity}"
                );
            }
            scatter(update, cache, run, &|first, places| {
                by_rows(first, places, steps, |row, steps, places| {
                    let start = starts.map_or(0, |starts| {
                        starts[row / rows_per_sample].rem_euclid(capacity as i64) as usize
                    });
                    steps.zip(places).for_each(|(step, place)| {
                        *place = (row * capacity + (start + step) % capacity) * run
                    });
                });
            })
        })
    }
}
