//! Concat.

use std::sync::Arc;

use sardonyx_ir::{Content, Error};

use crate::support::prelude::*;
use crate::support::strided::Mover;

/// How many inputs that may all be empty the formula of an output size chooses between.
const MOST_VANISHING: usize = 4;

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

/// The output's size on `axis` of `rank`, which is not the joined one. It is `a` for the inputs so far, whose lengths along
/// the joined axis are `earlier`, and `b` for the next, whose length is `length`.
///
/// The sizes must be equal, unless one side turns out to have no length and so takes no part. That exception
/// teaches the prover nothing, so it is made only where the sizes depend on the data or are known to differ.
fn common_size(
    cx: &mut Infer,
    (axis, rank): (usize, usize),
    (a, earlier): (&Dim, &[&Dim]),
    (b, length): (&Dim, &Dim),
) -> Result<Dim> {
    let reason = format_args!("the inputs must agree on axis {axis}");
    let may_vanish = |length: &Dim| cx.prove(&length.gt(0)) != Some(true);
    if a == b || earlier.is_empty() || !(may_vanish(length) || earlier.iter().copied().all(may_vanish)) {
        return cx.require_equal(a, b, reason);
    }
    let agree = a.equals(b);
    let may_differ = match agree.as_const() {
        // Two numbers that differ are a fault of the model, unless the data can leave one side empty.
        Some(_) => earlier.iter().chain([&length]).any(|own| own.equals(0).epoch() > 0),
        None => !cx.assume(agree.clone()) && (agree.epoch() > 0 || cx.assume(!&agree)),
    };
    if !may_differ {
        return cx.require_equal(a, b, reason);
    }
    // Each exception nests the formula of the size once more, so a long run of them is left to the late path.
    if earlier.len() > MOST_VANISHING && earlier.iter().all(|own| cx.prove(&own.gt(0)) != Some(true)) {
        let shape: Vec<Dim> = (0..rank).map(|_| cx.fresh("Concat_n", None)).collect();
        cx.output(0, cx.dtype(0)?, shape);
        return Err(Error::deferred("which inputs of a Concat are empty"));
    }
    let (is_first, is_empty) = (Dim::sum(earlier.iter().copied()).equals(0), length.equals(0));
    cx.require(agree.or(&is_first).or(&is_empty), format_args!("{reason} ({a} and {b}), or be empty"))?;
    Ok(cx.simplify(&Dim::select(&is_first.and(!&is_empty), b, a)))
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
                joined[other] = common_size(
                    cx,
                    (other, rank),
                    (&joined[other], &lengths),
                    (&shape[other], &shape[axis]),
                )?;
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
