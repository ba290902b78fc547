//! CausalConvWithState: a depthwise convolution over time that carries its history between runs.

use crate::support::prelude::*;

pub(super) struct CausalConv {
    dilation: i64,
    silu: bool,
}

impl CausalConv {
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        let silu = attrs.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
        Ok(Self { dilation: attrs.or("dilation", 1)?, silu })
    }
}

impl Composite for CausalConv {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let ([_, _, length], [channels, _, taps]) = (inputs.shape_of_rank(0)?, inputs.shape_of_rank(1)?);
        let groups =
            channels.as_const().ok_or_else(|| sardonyx_ir::Error::deferred("the number of channels"))?;
        let history = (taps - 1) * self.dilation;
        let pad = |x: &Name, before: Dim, after: Dim| {
            b.apply("Pad", &[x, &b.dims(&[before, after]), &Name::default(), &b.ints(&[2])])
        };
        let part = |x: &Name, start: Dim, end: Dim| {
            b.apply("Slice", &[x, &b.dims(&[start]), &b.dims(&[end]), &b.ints(&[2])])
        };
        let samples = match inputs.has(3) {
            true => b.op("Concat", &[&inputs.name(3), &inputs.name(0)]).attr("axis", 2).out(),
            false => pad(&inputs.name(0), history.clone(), Dim::ZERO),
        };
        // A convolution must have an output, so where there may be no new sample it gets one too many.
        let spare = i64::from(length.range().min.is_none_or(|least| least < 1));
        let conv = b.op("Conv", &[&samples, &inputs.name(1), &inputs.name(2)]).attr("group", groups.max(1));
        let y = part(
            &conv.attr("dilations", vec![self.dilation]).attr("pads", vec![0, spare]).out(),
            Dim::ZERO,
            length.clone(),
        );
        b.define(0, &if self.silu { b.apply("Swish", &[&y]) } else { y });
        b.define(1, &part(&samples, length.clone(), length + history));
        Ok(())
    }
}
