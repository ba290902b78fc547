//! Concat.

use std::sync::Arc;

use sardonyx_ir::Content;

use crate::support::prelude::*;
use crate::support::strided::Mover;

/// Joins tensors along an axis. Its geometry is that axis.
pub struct Concat {
    axis: i64,
}

impl Concat {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axis: if attrs.opset() < 4 { attrs.or("axis", 1)? } else { attrs.require("axis")? } })
    }
}

/// The extremes of each input, if all are single columns. That is how exporters stack coordinates.
fn columns(cx: &Infer) -> Option<Arc<[(Dim, Dim)]>> {
    let column = |index| {
        let shape = cx.shape(index).ok()?;
        (shape.last() == Some(&Dim::ONE) && !shape.contains(&Dim::ZERO)).then(|| cx.extremes(index))?
    };
    (0..cx.input_count()).map(column).collect()
}

impl Op for Concat {
    type Geometry = usize;

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        let dtype = cx.same_dtype(0, 1..cx.input_count())?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        let shapes = (0..cx.input_count()).map(|index| cx.shape(index)).collect::<Result<Vec<_>>>()?;
        // Exporters start a growing tensor from an empty one of any shape, which then takes no part.
        let is_empty = |shape: &[Dim]| shape.contains(&Dim::ZERO);
        let fullest = shapes.iter().rev().max_by_key(|shape| (!is_empty(shape), shape.len()));
        let mut joined = fullest.unwrap_or(&shapes[0]).to_vec();
        let (rank, axis) = (joined.len(), resolve_axis(self.axis, joined.len())?);
        let mut lengths = Vec::new();
        for shape in shapes {
            if is_empty(shape) && (shape.len() != rank || shape[axis] == 0) {
                continue;
            }
            ensure!(
                shape.len() == rank,
                InvalidModel,
                "inputs of ranks {rank} and {} cannot be joined",
                shape.len()
            );
            for other in (0..rank).filter(|&other| other != axis) {
                let reason = format_args!("the inputs must agree on axis {other}");
                joined[other] = cx.require_equal(&joined[other], &shape[other], reason)?;
            }
            lengths.push(&shape[axis]);
        }
        joined[axis] = Dim::sum(lengths);
        let mut output = TensorDescriptor::new(dtype, joined);
        if axis + 1 == rank && rank > 1 {
            output.content = columns(cx).map(Content::Columns).unwrap_or_default();
        }
        cx.set(0, output);
        Ok(axis)
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        let may_have_elements =
            |&index: &usize| !cx.shape(index).is_ok_and(|shape| shape.contains(&Dim::ZERO));
        let parts: Vec<usize> = (0..cx.input_count()).filter(may_have_elements).collect();
        if let [only] = parts[..] {
            return Ok(Lowered::Alias(only));
        }
        let mover = Mover::new(cx);
        cx.kernel(move |io| {
            let y = io.output(0)?;
            mover.join(io.executor(), &mut parts.iter().filter_map(|&index| io.optional(index)), axis, y)
        })
    }
}
