//! Appending to a cache: in place, or as attention reads it.
//!
//! A stateful session keeps a growing value with its growing axis first, so that the old rows are a prefix of
//! the new ones, and gives the model a transpose of it. Attention then reads through that transpose.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Inputs, Name, NodeRef, Rule, ShapedGraph, ShapedNode, Val};
use sardonyx_ops::fused::{
    Append, AppendInputs, Attention, Carried, Extend, GrowingAttention, GrowingInputs,
};
use sardonyx_ops::standard::cast::Cast;
use sardonyx_ops::standard::movement::Concat;
use sardonyx_tensor::DType;

use crate::matching::{inverse, made_as, replace_with, transposed};
use crate::operators::{MatchNode, MatchValue};

pub const RULES: &[Rule] = &[
    Rule("appending to carried state in place", extend_in_place),
    Rule("appending to a carried cache in place", append_in_place),
    Rule("appending to a 16-bit cache", append_halves),
    Rule("storing a 16-bit cache as it is", drop_round_trip),
];

/// For a cache that is not carried, once attention has its final form.
pub const LAST: &[Rule] = &[Rule("joining a cache while attending to it", join_while_attending)];

/// The input that a node's result starts with, and the axis along which it goes on, if the node appends.
fn appended(node: &ShapedNode) -> Option<(usize, usize)> {
    match node.op::<Append>() {
        Some(append) => (!append.rows_first).then_some((1, 2)),
        None => Some((0, *node.geometry::<Concat>().filter(|_| node.node.inputs.len() == 2)?)),
    }
}

/// The axis along which `output` is `input` with something appended, as these rules could do in place.
pub fn growing_axis(graph: &ShapedGraph, input: &Name, output: &Name) -> Option<usize> {
    let node = graph.nodes.iter().find(|node| node.results().any(|result| result == output))?;
    appended(node).filter(|&(old, _)| node.node.inputs.get(old) == Some(input)).map(|(_, axis)| axis)
}

/// The carried value that the root appends to, and the permutation through which it reads it, if the rows that it
/// adds come last in memory.
fn growing_state(root: NodeRef<'_>) -> Option<(Name, Vec<usize>)> {
    let (old, axis) = appended(root.shaped())?;
    let old = root.input(old)?;
    let unmoved = Vec::from_iter(0..old.rank()?);
    let (kept, perm) = transposed(old).unwrap_or((old, &unmoved));
    let state = made_as::<Carried>(kept).filter(|_| perm[axis] == 0)?.0.input(0)?;
    Some((state.name().clone(), perm.to_vec()))
}

fn extend_in_place(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (state, perm) = root.op::<Concat>().and_then(|_| growing_state(root))?;
    let new = b.transpose(root.input(1)?.name(), &inverse(&perm));
    replace_with(b, &b.transpose(&b.emit(Extend, [state, new]).out(), &perm))
}

fn append_in_place(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (past, perm) =
        root.op::<Append>().and_then(|_| growing_state(root)).filter(|(_, perm)| *perm == [2, 1, 0, 3])?;
    let appended = b.emit(Append { rows_first: true }, AppendInputs { past, ..Inputs::of(root.node()) });
    replace_with(b, &b.transpose(&appended.out(), &perm))
}

/// The 16-bit value that `value` is widened from.
fn halves_of(value: Val<'_>) -> Option<Val<'_>> {
    let source = value.made_by_op::<Cast>().filter(|_| value.dtype() == Some(DType::F32))?.input(0)?;
    (source.dtype() == Some(DType::F16)).then_some(source)
}

/// Rounds the new rows rather than widening the old ones.
fn append_halves(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (old, _) = appended(root.shaped())?;
    let halves = halves_of(root.input(old)?)?;
    made_as::<Carried>(transposed(halves).map_or(halves, |(kept, _)| kept))?.1.rounds.then_some(())?;
    let (mut inputs, new) = (root.node().inputs.clone(), 1 - old);
    (inputs[old], inputs[new]) = (halves.name().clone(), b.cast(&inputs[new], DType::F16));
    replace_with(b, &b.cast(&b.like(root.node(), &Vec::from_iter(&inputs)).out(), DType::F32))
}

fn drop_round_trip(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    root.only_op::<Cast>()?.output(0).filter(|output| output.dtype() == Some(DType::F16))?;
    replace_with(b, halves_of(root.input(0)?)?.name())
}

fn join_while_attending(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let attention = *root.op::<Attention>().filter(|op| op.axes[1..3] == [[0, 1, 2, 3]; 2])?;
    let mut inputs = GrowingInputs { attention: Inputs::of(root.node()), ..Default::default() };
    let (items, mut earlier) = (&root.input(0)?.shape()?[attention.axes[0][0]], None);
    for side in 0..2 {
        let present = root.input(1 + side).filter(|present| present.dtype() == Some(DType::F32))?;
        let join = present.made_by_op::<Concat>().filter(|join| appended(join.shaped()) == Some((0, 2)))?;
        let (past, new) = (join.input(0)?, join.input(1)?);
        let [_, heads, rows, size] = new.shape()? else { return None };
        let earlier = *earlier.get_or_insert(past.shape()?.get(2)?);
        // A Concat with a part that is always empty costs nothing as it is.
        let fits = [earlier, rows].iter().all(|rows| **rows != Dim::ZERO)
            && [(past, earlier), (new, rows)].iter().all(|(part, rows)| {
                let wanted = [items, heads, rows, size].map(Dim::clone);
                part.shape().is_some_and(|shape| root.same_shape(shape, &wanted))
            });
        (fits && present.users().all(|user| user == root)).then_some(())?;
        (inputs.past[side], inputs.attention.operands[1 + side]) = (past.name().clone(), new.name().clone());
    }
    (root.input(1) != root.input(2) && inputs.attention.tokens.positions.is_empty()).then_some(())?;
    let results = b.emit(GrowingAttention(attention), inputs).outs(3);
    (1..3).for_each(|side| b.redefine(&root.node().inputs[side], &results[side]));
    replace_with(b, &results[0])
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn state_grows_in_place_along_its_first_axis() {
        rule("appending to carried state in place")
            .turns(
                "(float[n, 3] state, float[3, 3] new) => (y) {
                    kept = Carried(state)  y = Concat<axis = 0>(kept, new)
                }",
            )
            .into("Extend")
            .but_not_with("axis = 0", "axis = 1")
            .but_not_with("(kept, new)", "(new, kept)");
    }

    #[test]
    fn new_rows_are_rounded_only_on_request() {
        rule("appending to a 16-bit cache")
            .turns(
                "(float16[n, 3] state, float16[3, 3] halves) => (y) {
                    kept = Carried<rounds = 1>(state)  old = Cast<to = 1>(kept)
                    new = Cast<to = 1>(halves)  y = Concat<axis = 0>(old, new)
                }",
            )
            .into("Extend Cast")
            .but_not_with("<rounds = 1>", "");
    }

    #[test]
    fn attention_joins_its_own_cache() {
        for (queries, past) in [(1, 3), (2, 70), (1, 300), (13, 40)] {
            rule("joining a cache while attending to it")
                .turns(&format!(
                    "(float[2, 4, {queries}, 16] q, float[2, 2, {past}, 16] pk, float[2, 2, {past}, 5] pv,
                      float[2, 2, {queries}, 16] nk, float[2, 2, {queries}, 5] nv) => (y, k, v) {{
                        k = Concat<axis = 2>(pk, nk)  v = Concat<axis = 2>(pv, nv)  y = Attention(q, k, v)
                    }}"
                ))
                .into("GrowingAttention")
                .but_not_with(
                    "(y, k, v) {\n                        k = Concat<axis = 2>(pk, nk)",
                    "(y, z) { k = Concat<axis = 2>(pk, nk)  z = Neg(k)",
                )
                .but_not_with("(pv, nv)", "(nv, pv)");
        }
    }

    #[test]
    fn narrowing_undoes_widening() {
        rule("storing a 16-bit cache as it is")
            .turns("(float16[n] x) => (y) { w = Cast<to = 1>(x)  h = Cast<to = 10>(w)  y = Concat<axis = 0>(h, x) }")
            .into("Concat")
            .but_not_with("to = 1>", "to = 6>");
    }

    #[test]
    fn a_cache_grows_in_place_if_its_rows_come_first() {
        rule("appending to a carried cache in place")
            .turns(
                "(float[1, 1, 8] q, float[3, 1, 1, 8] keys, float[1, 1, 3, 8] values) => (y, k, v)
                 <int32[1] last = {3}, int32 total = {4}> {
                    kept = Carried(keys)  past = Transpose<perm = [2, 1, 0, 3]>(kept)
                    y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
                    q, q, q, past, values, last, total)
                }",
            )
            .into("Append Append Attention")
            .but_not_with("2, 1, 0, 3", "1, 2, 0, 3");
    }
}
