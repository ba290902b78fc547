//! Not rounding between the operators of a 16-bit model, which compute in `float32`.
//!
//! The engine rounds each result back with a Cast. That Cast is skipped for all readers of a value or for none, since
//! otherwise `x` could differ from a copy of `x`. The first rule decides, and marks it; the others act on the mark.

use sardonyx_ir::{Builder, Mark, Name, NodeRef, Rule, Val};
use sardonyx_kernels::Unary;
use sardonyx_ops::fused::{Attention, BlockMatMul, Conv, MatMul, Norm, Pool, Rotary};
use sardonyx_ops::standard::cast::Cast;
use sardonyx_ops::standard::elementwise::BinaryFunction::{FloorMod, TruncMod};
use sardonyx_ops::standard::elementwise::{Binary, Clip, Pow, Where};
use sardonyx_ops::standard::image::Resize;
use sardonyx_ops::standard::index::Gather;
use sardonyx_ops::standard::movement::{Concat, Expand, Pad, Slice, Split, Tile, Transpose};
use sardonyx_ops::standard::normalize::Softmax;
use sardonyx_ops::standard::reduce::Reduce;
use sardonyx_ops::standard::shape::Identity;
use sardonyx_tensor::DType;

use crate::matching::{f32_result, function, inputs_of, is_reshape, rebuilt, replace_with};
use crate::operators::{MatchNode, MatchValue, is_op};

pub const RULES: &[Rule] = &[
    Rule("finding a rounding that no reader needs", mark_rounding),
    Rule("staying wide", stay_wide),
    Rule("narrowing after moving", narrow_later),
];

/// How many nodes each search looks at.
const MOST_VISITED: usize = 64;

/// How many of its first inputs a node only rearranges.
fn moved_inputs(node: NodeRef<'_>) -> Option<usize> {
    let moves_first = is_reshape(node) || is_op!(node, Transpose | Slice | Split | Expand | Identity);
    node.shaped().is_direct().then_some(())?;
    if moves_first { Some(1) } else { Some(node.only_op::<Concat>()?.node().inputs.len()) }
}

fn outputs(node: NodeRef<'_>) -> impl Iterator<Item = Val<'_>> {
    (0..node.node().outputs.len()).filter_map(move |index| node.output(index))
}

/// Whether every reader of `value`, perhaps after moving it, begins by widening it.
fn is_only_widened(value: Val<'_>) -> bool {
    let mut pending = vec![value];
    for _ in 0..MOST_VISITED {
        let Some(value) = pending.pop() else { return true };
        if value.is_pinned() {
            return false;
        }
        for user in value.users() {
            match moved_inputs(user) {
                Some(_) => pending.extend(outputs(user)),
                None if user.only_op::<Cast>().and_then(f32_result).is_some_and(|wide| !wide.is_pinned()) => {
                }
                None => return false,
            }
        }
    }
    false
}

/// Whether a node's result is a sum of so many rounded terms that one more rounding does not show in it.
fn blends(node: NodeRef<'_>) -> bool {
    is_op!(node, MatMul | Conv | BlockMatMul | Attention | Norm | Softmax)
}

/// Whether a small change in a node's inputs is known to make only a small change in its results.
fn is_continuous(node: NodeRef<'_>) -> bool {
    let is_smooth = |function| !matches!(function, Unary::Floor | Unary::Ceil | Unary::Round);
    let is_known = moved_inputs(node).is_some()
        || function(node).is_some_and(is_smooth)
        || node.op::<Binary>().is_some_and(|binary| !matches!(binary.function, FloorMod | TruncMod))
        || is_op!(node, Reduce | Pool | Rotary | Cast | Clip | Pow | Resize | Pad | Gather | Where | Tile);
    is_known && outputs(node).all(|output| output.dtype().is_some_and(DType::is_float))
}

/// Whether `value` soon reaches a comparison, a rounding, a test for overflow or the like.
fn decides_something(value: Val<'_>) -> bool {
    let (mut reached, mut next) = (vec![value], 0);
    while let Some(value) = reached.get(next).filter(|_| next < MOST_VISITED) {
        for user in value.users().filter(|user| !blends(*user)) {
            if !is_continuous(user) {
                return true;
            }
            reached.extend(Vec::from_iter(outputs(user).filter(|output| !reached.contains(output))));
        }
        next += 1;
    }
    false
}

fn mark_rounding(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let rounded = root.only_op::<Cast>().filter(|cast| cast.node().has_mark(Mark::NarrowsBack))?.output(0)?;
    (skippable(rounded).is_none() && is_only_widened(rounded) && !decides_something(rounded)).then_some(())?;
    replace_with(b, &rebuilt(b, root, &inputs_of(root, 1)).marked(Mark::Skippable).out())
}

/// The marked Cast that makes `value`.
fn skippable(value: Val<'_>) -> Option<NodeRef<'_>> {
    value.made_by_op::<Cast>().filter(|cast| cast.node().has_mark(Mark::Skippable))
}

fn stay_wide(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    f32_result(root.only_op::<Cast>()?)?;
    replace_with(b, skippable(root.input(0)?)?.input(0)?.name())
}

/// Moves a marked rounding below a node that only rearranges elements, towards the Cast that undoes it.
fn narrow_later(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let count = moved_inputs(root)?;
    let narrowing = (0..count).find_map(|index| skippable(root.input(index)?))?;
    let mut inputs = inputs_of(root, count);
    for (index, input) in inputs[..count].iter_mut().enumerate() {
        let wide: Option<&Name> =
            root.input(index).and_then(skippable).and_then(|cast| Some(cast.input(0)?.name()));
        *input = wide.cloned().unwrap_or_else(|| b.cast(input, DType::F32));
    }
    for (index, moved) in rebuilt(b, root, &inputs).outs(root.node().outputs.len()).into_iter().enumerate() {
        b.define(index, &rebuilt(b, narrowing, &[moved]).out());
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_rounding_is_kept_where_it_decides_something() {
        rule("finding a rounding that no reader needs")
            .turns("(float16[n, 8] x, float16[8, 8] W) => (y) { p = MatMul(x, W)  y = Tanh(p) }")
            .into("Cast MatMul Cast")
            .but_not_with("Tanh", "Floor")
            .but_not_with("(y)", "(y, p)");
    }

    #[test]
    fn a_value_stays_wide_for_all_its_readers_or_none() {
        rule("staying wide")
            .turns(
                "(float16[n, 8] x, float16[8, 8] W) => (y) {
                    p = MatMul(x, W)  q = MatMul(p, W)  y = Concat<axis = 0>(q, x)
                }",
            )
            .into("Cast MatMul MatMul Cast Concat")
            .but_not_with("(q, x)", "(q, p)");
    }

    #[test]
    fn a_value_is_moved_while_it_is_wide() {
        rule("narrowing after moving")
            .turns(
                "(float16[8, 8] x, float16[8, 8] W) => (y) {
                    p = MatMul(x, W)  t = Transpose(p)  y = MatMul(t, W)
                }",
            )
            .into("Cast MatMul MatMul Cast")
            .but_not_with("(y)", "(y, t)");
    }
}
