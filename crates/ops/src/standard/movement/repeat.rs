//! Expand and Tile.

use crate::support::prelude::*;
use crate::support::strided::{Mover, into_dense, keep_extremes, strides};

/// Broadcasts a tensor against a shape.
pub struct Expand;

/// Repeats a tensor along each axis.
pub struct Tile;

impl Op for Expand {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let dtype = cx.dtype(0)?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        let (shape, target) = (cx.shape(0)?, cx.dims(1)?);
        target.iter().try_for_each(|size| cx.require(size.ge(0), "a size cannot be negative"))?;
        let shape = cx.broadcast(shape, &target)?;
        cx.output(0, dtype, shape);
        keep_extremes(cx);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        lower_repeat(cx)
    }
}

impl Op for Tile {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let dtype = cx.dtype(0)?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        let (shape, repeats) = (cx.shape(0)?, cx.dims(1)?);
        ensure!(
            repeats.len() == shape.len(),
            InvalidModel,
            "there are {} repeats for {} axes",
            repeats.len(),
            shape.len()
        );
        repeats.iter().try_for_each(|count| cx.require(count.ge(0), "a repeat count cannot be negative"))?;
        cx.output(0, dtype, shape.iter().zip(repeats).map(|(size, count)| size * count));
        keep_extremes(cx);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        lower_repeat(cx)
    }
}

/// Repeats the input along each axis until it fills the output. Broadcasting is the same thing.
fn lower_repeat(cx: &mut Lower) -> Result<Lowered> {
    let repeated = cx.output(0).shape().unwrap_or_default();
    if cx.holds(&Dim::product(repeated).equals(Dim::product(cx.shape(0)?))) {
        return Ok(Lowered::Alias(0));
    }
    let mover = Mover::new(cx);
    cx.kernel(move |io| {
        let (x, y) = (io.input(0)?, io.output(0)?);
        let (new_axes, old_axes) = y.shape().split_at(y.shape().len() - x.rank());
        let strides = strides(x.shape());
        let old_axes = old_axes.iter().zip(x.shape()).zip(&strides);
        let old_axes = old_axes
            .flat_map(|((&total, &size), &stride)| [(total / size.max(1), 0), (size, stride as isize)]);
        let axes = into_dense(std::iter::once((new_axes.iter().product(), 0)).chain(old_axes));
        mover.copy(io.executor(), &axes, (x, 0), (y, 0))
    })
}
