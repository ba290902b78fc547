//! Pad and CenterCropPad.

use super::pad_kernel::lower_pad;
use crate::support::prelude::*;

/// What padding holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PadMode {
    /// The third input, or zero.
    Constant,
    /// The mirror image, without the edge.
    Reflect,
    /// The nearest element.
    Edge,
    /// The other end of the axis.
    Wrap,
}

/// Adds or removes positions at the ends of axes. Its geometry is the change at each end of every axis.
pub struct Pad {
    /// What the padding holds.
    pub mode: PadMode,
    /// The pads and the value, which are attributes before opset 11.
    pub attributes: Option<(Vec<i64>, f32)>,
}

impl Pad {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        use PadMode::*;
        let mode = attrs.choice(
            "mode",
            &[("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)],
        )?;
        let pads = if attrs.opset() < 2 { "paddings" } else { "pads" };
        let read = || -> Result<_> { Ok((attrs.require(pads)?, attrs.or("value", 0.0)?)) };
        Ok(Self { mode, attributes: (attrs.opset() < 11).then(read).transpose()? })
    }
}

impl Op for Pad {
    type Geometry = Vec<[Dim; 2]>;

    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        if let Some((pads, value)) = &self.attributes {
            let value = if value.to_bits() == 0 {
                Name::default()
            } else {
                builder.scalar((*value).into(), inputs.dtype(0)?)
            };
            let pad = builder.op("Pad", &[&inputs.name(0), &builder.ints(pads), &value]);
            builder.define(0, &pad.attrs_of(inputs.node(), &["mode"]).out());
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<Self::Geometry> {
        let dtype = cx.same_dtype(0, [2])?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        let shape = cx.shape(0)?;
        let axes =
            if cx.has(3) { resolve_axes(&cx.ints(3)?, shape.len())? } else { (0..shape.len()).collect() };
        cx.release(3);
        let given = cx.dims(1)?;
        ensure!(
            given.len() == 2 * axes.len(),
            InvalidModel,
            "there are {} pads for {} axes",
            given.len(),
            axes.len()
        );
        if cx.has(2) {
            cx.require(Dim::product(cx.shape(2)?).le(1), "the padding value must be a single element")?;
        }
        let mut pads = vec![[Dim::ZERO; 2]; shape.len()];
        for (index, &axis) in axes.iter().enumerate() {
            pads[axis] = [given[index].clone(), given[index + axes.len()].clone()];
        }
        let padded: Vec<Dim> =
            shape.iter().zip(&pads).map(|(size, [begin, end])| size + begin + end).collect();
        padded
            .iter()
            .try_for_each(|size| cx.require(size.ge(0), "padding cannot remove more than an axis has"))?;
        cx.output(0, dtype, padded);
        Ok(pads)
    }

    fn lower(&self, pads: &Self::Geometry, cx: &mut Lower) -> Result<Lowered> {
        lower_pad(self.mode, pads, cx)
    }
}

/// Crops or pads with zeros to a shape, keeping the centre. Its geometry is like [`Pad`]'s.
pub struct CenterCropPad {
    axes: Option<Vec<i64>>,
}

impl CenterCropPad {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axes: attrs.get("axes")? })
    }
}

impl Op for CenterCropPad {
    type Geometry = Vec<[Dim; 2]>;

    fn infer(&self, cx: &mut Infer) -> Result<Self::Geometry> {
        let (dtype, mut shape) = (cx.dtype(0)?, cx.shape(0)?.to_vec());
        let rank = shape.len();
        let axes =
            self.axes.as_ref().map_or_else(|| Ok((0..rank).collect()), |axes| resolve_axes(axes, rank))?;
        let sizes = cx.dims(1)?;
        ensure!(
            sizes.len() == axes.len(),
            InvalidModel,
            "there are {} sizes for {} axes",
            sizes.len(),
            axes.len()
        );
        let mut pads = vec![[Dim::ZERO; 2]; rank];
        for (axis, size) in axes.into_iter().zip(sizes) {
            cx.require(size.ge(0), "a size cannot be negative")?;
            let change = &size - &shape[axis];
            pads[axis] = [change.trunc_div(2), &change - change.trunc_div(2)];
            shape[axis] = size;
        }
        cx.output(0, dtype, shape);
        Ok(pads)
    }

    fn lower(&self, pads: &Self::Geometry, cx: &mut Lower) -> Result<Lowered> {
        lower_pad(PadMode::Constant, pads, cx)
    }
}
