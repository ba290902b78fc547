//! Squeeze and Unsqueeze.

use sardonyx_ir::Error;
use sardonyx_ir::limits::MAX_RANK;

use super::describe_reshaped;
use crate::support::axes::{axes_operand, resolve_axis_set};
use crate::support::prelude::*;

/// Removes axes of size 1. Its geometry is those axes, in order.
pub struct Squeeze {
    axes: Option<Vec<i64>>,
}

impl Squeeze {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axes: attrs.get("axes")? })
    }
}

impl Op for Squeeze {
    type Geometry = Vec<usize>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<usize>> {
        cx.set(0, TensorDescriptor::unranked(cx.dtype(0)?));
        let shape = cx.shape(0)?;
        let mut axes = resolve_axis_set(&axes_operand(cx, 1, self.axes.as_deref())?, shape.len())?;
        if axes.is_empty() {
            for (axis, size) in shape.iter().enumerate() {
                let is_one = cx.prove(&size.equals(1));
                if is_one.ok_or_else(|| Error::deferred(format_args!("whether {size} is 1")))? {
                    axes.push(axis);
                }
            }
        }
        for &axis in &axes {
            cx.require(
                shape[axis].equals(1),
                format_args!("axis {axis} must have size 1, not {}", shape[axis]),
            )?;
        }
        let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
        describe_reshaped(cx, kept.map(|axis| shape[axis].clone()).collect())?;
        Ok(axes)
    }

    fn lower(&self, _: &Vec<usize>, _: &mut Lower) -> Result<Lowered> {
        Ok(Lowered::Alias(0))
    }
}

/// Inserts axes of size 1. Its geometry is their positions in the output, in order.
pub struct Unsqueeze {
    axes: Option<Vec<i64>>,
}

impl Unsqueeze {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let has_axes = attrs.node().attribute("axes").is_some() || attrs.node().inputs.len() == 2;
        ensure!(has_axes, InvalidModel, "the axes are missing");
        Ok(Self { axes: attrs.get("axes")? })
    }
}

impl Op for Unsqueeze {
    type Geometry = Vec<usize>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<usize>> {
        cx.set(0, TensorDescriptor::unranked(cx.dtype(0)?));
        let mut shape = cx.shape(0)?.to_vec();
        let axes = axes_operand(cx, 1, self.axes.as_deref())?;
        let rank = shape.len() + axes.len();
        ensure!(rank <= MAX_RANK, Limit, "rank {rank} is above the limit of {MAX_RANK}");
        let mut axes = resolve_axes(&axes, rank)?;
        axes.sort_unstable();
        axes.iter().for_each(|&axis| shape.insert(axis, Dim::ONE));
        describe_reshaped(cx, shape)?;
        Ok(axes)
    }

    fn lower(&self, _: &Vec<usize>, _: &mut Lower) -> Result<Lowered> {
        Ok(Lowered::Alias(0))
    }
}
