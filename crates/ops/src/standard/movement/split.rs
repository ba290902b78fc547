//! Split.

use crate::support::prelude::*;
use crate::support::strided::Mover;

/// Cuts a tensor into consecutive parts along an axis.
pub struct Split {
    axis: i64,
    lengths: Option<Vec<i64>>,
    /// Whether, with no lengths given, the last part may be shorter than the others.
    uneven: bool,
}

/// Where a [`Split`] cuts.
pub struct SplitGeometry {
    /// The axis.
    pub axis: usize,
    /// The length of each part.
    pub lengths: Vec<Dim>,
}

impl Split {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let outputs = attrs.node().outputs.len();
        let declared = attrs.or("num_outputs", outputs)?;
        ensure!(
            declared == outputs,
            InvalidModel,
            "num_outputs is {declared}, but there are {outputs} outputs"
        );
        Ok(Self { axis: attrs.or("axis", 0)?, lengths: attrs.get("split")?, uneven: attrs.opset() >= 18 })
    }
}

/// Requires `lengths` to divide up an axis of `size`.
pub(crate) fn require_parts(cx: &mut Infer, lengths: &[Dim], size: &Dim) -> Result<()> {
    lengths.iter().try_for_each(|length| cx.require(length.ge(0), "a part's length cannot be negative"))?;
    cx.require_equal(Dim::sum(lengths), size, "the parts must add up to the axis").map(drop)
}

impl Op for Split {
    type Geometry = SplitGeometry;

    fn infer(&self, cx: &mut Infer) -> Result<SplitGeometry> {
        let (dtype, count) = (cx.dtype(0)?, cx.output_count());
        (0..count).for_each(|index| cx.set(index, TensorDescriptor::unranked(dtype)));
        let mut shape = cx.shape(0)?.to_vec();
        let axis = resolve_axis(self.axis, shape.len())?;
        let size = shape[axis].clone();
        let mut lengths =
            if cx.has(1) { cx.dims(1)? } else { self.lengths.iter().flatten().map(|&x| x.into()).collect() };
        if lengths.is_empty() {
            if !self.uneven {
                cx.require(
                    size.modulo(count).equals(0),
                    format_args!("size {size} must split into {count} equal parts"),
                )?;
            }
            let length = cx.simplify(&size.ceil_div(count));
            lengths = vec![length.clone(); count];
            if self.uneven {
                lengths[count - 1] = &size - length * (count as i64 - 1);
                cx.require(
                    lengths[count - 1].ge(0),
                    format_args!("size {size} must split into {count} parts"),
                )?;
            }
        } else {
            ensure!(
                lengths.len() == count,
                InvalidModel,
                "there are {} lengths for {count} outputs",
                lengths.len()
            );
            require_parts(cx, &lengths, &size)?;
        }
        for (index, length) in lengths.iter().enumerate() {
            shape[axis] = length.clone();
            cx.output(index, dtype, &shape);
        }
        Ok(SplitGeometry { axis, lengths })
    }

    fn lower(&self, geometry: &SplitGeometry, cx: &mut Lower) -> Result<Lowered> {
        if geometry.lengths.len() == 1 {
            return Ok(Lowered::Alias(0));
        }
        let (axis, lengths, mover) = (geometry.axis, cx.params(&geometry.lengths), Mover::new(cx));
        cx.may_view(move |x, output| {
            let (outer, _, inner) = around_axis(x.shape, axis);
            (outer == 1).then(|| x.params(lengths)[..output].iter().sum::<i64>() as usize * inner)
        });
        cx.kernel(move |io| {
            let (x, mut start) = (io.input(0)?, 0);
            for (index, &length) in io.params(lengths).iter().enumerate() {
                let range = start..start + length as usize;
                start = range.end;
                if io.wants(index) {
                    mover.take(io.executor(), x, axis, range, io.output(index)?)?;
                }
            }
            Ok(())
        })
    }
}
