//! Element-wise work on the parts of a Split or a Slice reads them where they lie, as the gates of an LSTM or a GLU do.
//!
//! The planner already skips the copy of a part that is contiguous. These are the parts that have gaps between rows.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, NameSet, NodeRef, Rule, ShapedGraph, ShapedNode, Val};
use sardonyx_ops::fused::chain::{Chain, Parts};
use sardonyx_ops::standard::movement::{Slice, Split};

use crate::chain::{NARROWEST, Program};
use crate::operators::{MatchValue, is_op};
use crate::rowwise::is_elementwise;
use crate::selection::Selection;

pub const RULES: &[Rule] = &[
    Rule("taking each part of a split by itself", slice_each_part),
    Rule("reading parts in place", read_in_place),
];

/// How many parts, and how many readers of one, are looked at.
const MOST_VISITED: usize = 8;

/// Whether the rules are worth a sweep over the graph.
pub fn may_apply(graph: &ShapedGraph) -> bool {
    let selections = graph.nodes.iter().filter(|node| is_op!(node, Slice | Split));
    let parts = NameSet::from_iter(selections.flat_map(ShapedNode::results).cloned());
    let reads_part = |node: &ShapedNode| node.node.inputs.iter().any(|name| parts.contains(name));
    !parts.is_empty() && graph.nodes.iter().any(|node| is_elementwise(node) && reads_part(node))
}

/// Whether nothing needs a copy of `part`: only element-wise nodes read it, and none broadcasts it.
fn is_read_by_chains(part: Val<'_>) -> bool {
    let is_chain = |user: NodeRef<'_>| {
        let shapes = part.shape().zip(user.output(0).and_then(Val::shape));
        shapes.is_some_and(|(own, result)| user.same_shape(own, result))
            && (Program::of(user).is_some() || is_op!(user, Chain))
    };
    !part.is_pinned() && part.users().nth(MOST_VISITED).is_none() && part.users().all(is_chain)
}

/// The axis, the start and the length of a selection, if they are numbers and its rows are wide enough for vectors.
fn fixed(selection: &Selection, whole: Val<'_>) -> Option<[usize; 3]> {
    let [start, length] =
        [&selection.start, &selection.length].map(|dim| usize::try_from(dim.as_const()?).ok());
    let row = &selection.length * Dim::product(&whole.shape()?[selection.axis + 1..]);
    let is_wide = row.as_const().is_none_or(|row| row >= NARROWEST);
    (is_wide && whole.constant().is_none()).then_some([
        selection.axis,
        start?,
        length.filter(|&length| length > 1)?,
    ])
}

fn slice_each_part(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (split, whole) =
        (root.geometry::<Split>().filter(|own| own.lengths.len() <= MOST_VISITED)?, root.input(0)?);
    let parts = || {
        (0..split.lengths.len())
            .filter_map(|index| Some((root.output(index)?, Selection::part_of(split, index))))
    };
    parts().any(|(part, own)| fixed(&own, whole).is_some() && is_read_by_chains(part)).then_some(())?;
    parts().for_each(|(part, own)| b.redefine(part.name(), &own.of(whole.name(), own.axis, b)));
    Some(())
}

fn read_in_place(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let part = |value: &Val<'_>| {
        let slice = value.made_by_op::<Slice>().filter(|_| is_read_by_chains(*value))?;
        fixed(&Selection::made_by(slice.shaped(), slice.input(0)?.shape()?, None)?, slice.input(0)?)
    };
    let program = Program::of(root)?;
    let found = Vec::from_iter(program.inputs.iter().map(part));
    let [axis, _, length] = *found.iter().flatten().next()?;
    let starts =
        found.iter().map(|own| own.filter(|own| own[0] == axis).map(|[_, start, _]| start)).collect();
    program.emit(root, root.output(0)?.shape()?, Some(Parts { axis, length, starts }), b)
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_gate_is_read_beside_its_value() {
        rule("taking each part of a split by itself")
            .turns(
                "(float[n, 5, 48] x, float[24] B) => (y) {
                    value, gate = Split<axis = 2, num_outputs = 2>(x)  a = Add(gate, B)  s = Sigmoid(a)  y = Mul(value, s)
                }",
            )
            .into("Chain")
            .but_not_with("(y)", "(y, value, gate)")
            .but_not_with("48] x, float[24]", "4] x, float[2]");
    }

    #[test]
    fn a_part_may_be_whole_planes() {
        rule("reading parts in place")
            .turns(
                "(float[n, 6, 7] x, float[n, 1, 1] f) => (y) <int64[1] start = {1}, int64[1] end = {4}, int64[1] step = {1}> {
                    p = Slice(x, start, end, start, step)  t = Mul(p, f)  y = Tanh(t)
                }",
            )
            .into("Chain")
            .but_not_with("step = {1}", "step = {2}")
            .but_not_with("[n, 1, 1]", "[n, 1, 7]")
            .but_not_with("(y)", "(y, p)");
    }
}
