//! Nodes that change nothing, or that undo the one before.

use sardonyx_ir::{Builder, NodeRef, Rule, is_narrowing_back};
use sardonyx_ops::standard::movement::{Slice, Transpose};

use crate::matching::{
    f32_result, inputs_of, is_reshape, is_rounding_of, rebuilt, replace_with, scaled, shifted, times,
};

pub const RULES: &[Rule] = &[
    Rule("dropping a no-op", drop_no_op),
    Rule("staying wide", stay_wide),
    Rule("narrowing after moving", narrow_later),
    Rule("merging scale factors", merge_factors),
];

fn drop_no_op(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let output = root.output(0)?;
    let keeps_order = is_reshape(root)
        || ["Expand", "Tile", "Cast"].iter().any(|operator| root.is(operator))
        || (root.is("Concat") && root.node().inputs.len() == 1)
        || root.geometry::<Transpose>().is_some_and(|perm| perm.is_sorted())
        || root.geometry::<Slice>().is_some_and(|axes| axes.iter().all(|axis| axis.step == 1));
    let source = match (keeps_order, scaled(output), shifted(output)) {
        (true, ..) => root.input(0)?,
        (_, Some((x, 1.0)), _) | (_, _, Some((x, 0.0))) => x,
        _ => return None,
    };
    (source.dtype()? == output.dtype()? && root.same_shape(source.shape()?, output.shape()?)).then_some(())?;
    replace_with(b, source.name())
}

/// Skips the rounding between two operators that both compute in `float32` for a 16-bit model.
fn stay_wide(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    f32_result(root.only("Cast")?)?;
    let narrowing = root.input(0)?.made_by("Cast").filter(|cast| is_narrowing_back(cast.node()))?;
    replace_with(b, narrowing.input(0)?.name())
}

/// Moves that rounding below a node that only rearranges elements, towards the operator that would undo it.
fn narrow_later(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    root.input(0)?.made_by("Cast")?;
    let moves_first = is_reshape(root)
        || ["Transpose", "Slice", "Split", "Expand"].iter().any(|operator| root.is(operator));
    let count = if moves_first { 1 } else { root.only("Concat")?.node().inputs.len() };
    let (mut inputs, mut narrowing) = (inputs_of(root, count), None);
    for (index, input) in inputs[..count].iter_mut().enumerate() {
        let cast = root
            .input(index)
            .filter(|x| x.constant().is_none())?
            .made_by("Cast")
            .filter(|cast| is_narrowing_back(cast.node()))?;
        (*input, narrowing) = (cast.input(0)?.name().clone(), Some(cast));
    }
    for (index, moved) in rebuilt(b, root, &inputs).outs(root.node().outputs.len()).into_iter().enumerate() {
        b.define(index, &rebuilt(b, narrowing?, &[moved]).out());
    }
    Some(())
}

/// Merges two factors where one is a power of two, so that the result is the same to the bit; and removes the
/// one that recognising HardSwish leaves behind. A Floor or a Cast that follows could magnify any other change.
fn merge_factors(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (inner, second) = scaled(f32_result(root)?)?;
    let (x, first) = scaled(inner.single_use()?.made_by("Mul")?.output(0)?)?;
    let is_exact = root.is("Mul") && [first, second].iter().any(|factor| factor.abs().log2().fract() == 0.0);
    let cancels = x.made_by("HardSwish").is_some() && is_rounding_of(first * second, 1.0);
    (is_exact || cancels)
        .then(|| b.define(0, &times(b, x.name(), if cancels { 1.0 } else { first * second })))
}
