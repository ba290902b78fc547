//! OneHot.

use crate::support::number::{convert, is_number};
use crate::support::prelude::*;

/// Marks one position for each index along a new axis, which is its geometry.
pub struct OneHot {
    axis: i64,
}

impl OneHot {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axis: attrs.or("axis", -1)? })
    }
}

impl Op for OneHot {
    type Geometry = usize;

    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let types = [inputs.dtype_in(0, is_number)?, inputs.dtype_in(1, is_number)?];
        if types != [DType::I64; 2] {
            let [indices, depth] =
                [0, 1].map(|index| convert(builder, &inputs.name(index), types[index], DType::I64));
            builder.define(0, &builder.like(inputs.node(), &[&indices, &depth, &inputs.name(2)]).out());
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        let dtype = cx.dtype(2)?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        let (mut shape, depth) = (cx.shape(0)?.to_vec(), cx.dim(1)?);
        let axis = resolve_axis(self.axis, shape.len() + 1)?;
        cx.require(depth.ge(0), "the depth must not be negative")?;
        cx.require_equal(Dim::product(cx.shape(2)?), 2, "the values must be a pair")?;
        shape.insert(axis, depth);
        cx.output(0, dtype, shape);
        Ok(axis)
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        by_size!(cx.dtype(2)?, T => cx.kernel(move |io| one_hot::<T>(io, axis)))
    }
}

fn one_hot<T: Item>(io: &mut Io, axis: usize) -> Result<()> {
    let (values, y) = (io.input(2)?.items::<T>()?, io.output(0)?);
    let ((_, depth, inner), y) = (around_axis(y.shape(), axis), y.into_items::<T>()?);
    y.fill(values[0].clone());
    for (at, &index) in io.read::<i64>(0)?.iter().enumerate() {
        let index = if index < 0 { index + depth as i64 } else { index };
        if (0..depth as i64).contains(&index) {
            y[(at / inner * depth + index as usize) * inner + at % inner] = values[1].clone();
        }
    }
    Ok(())
}
