//! Rotary position embedding, in the ways that exporters write it.
//!
//! The elements of a head make pairs `(x₁, x₂)`, of neighbours or of one from each half. A model writes either
//! `x·cos + join(−x₂, x₁)·sin`, or `join(x₁·cos − x₂·sin, x₂·cos + x₁·sin)`, perhaps on only the first part of a head.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Inputs, NodeRef, Rule, Val};
use sardonyx_kernels::Unary;
use sardonyx_ops::fused::rotary::TWIN;
use sardonyx_ops::fused::{Rotary, RotaryInputs};
use sardonyx_ops::standard::elementwise::BinaryFunction::{Add, Mul, Sub};
use sardonyx_ops::standard::index::Gather;
use sardonyx_ops::standard::movement::{Concat, Slice, Split};

use crate::matching::{applied, f32_result, made_as, replace_with, reshaped, transposed, with_rank};
use crate::operators::{MatchNode, MatchValue};

pub const RULES: &[Rule] = &[
    Rule("fusing a rotary embedding", fuse_rotary),
    Rule("fusing a rotary embedding of pairs", fuse_pairs),
    Rule("rotating part of a head in place", absorb_rest),
    Rule("rotating before transposing", rotate_first),
];

/// For when no other rule needs to see each by itself.
pub const LAST: &[Rule] = &[Rule("rotating the queries with the keys", join_twins)];

/// How many readers of a table are looked through.
const MOST_READERS: usize = 1024;

/// Evenly spaced elements of each row of `whole`.
struct Part<'g> {
    whole: Val<'g>,
    start: i64,
    step: i64,
    length: i64,
}

impl<'g> Part<'g> {
    fn of(value: Val<'g>) -> Option<Self> {
        let (node, (length, leading)) = (value.producer()?, value.shape()?.split_last()?);
        let (mut whole, last) = (node.input(0)?, leading.len());
        let (start, step) = if let Some(axes) = node.geometry::<Slice>() {
            axes[..last]
                .iter()
                .all(|axis| axis.step == 1)
                .then_some((axes[last].start.clone(), axes[last].step.as_const()?))?
        } else if let Some(split) = node.geometry::<Split>() {
            let index = (0..split.lengths.len()).find(|&index| node.output(index) == Some(value))?;
            (Dim::sum(&split.lengths[..index]), 1)
        } else {
            // One of each pair, where the pairs have an axis of their own.
            (*node.geometry::<Gather>()? == last + 1 && whole.shape()?[last + 1..] == [Dim::from(2)])
                .then_some(())?;
            whole = reshaped(whole)?;
            (Dim::from(node.input(1)?.scalar()? as i64), 2)
        };
        let part = Self { whole, start: start.as_const()?, step, length: length.as_const()? };
        (whole.shape()?.split_last()?.1 == leading).then_some(part)
    }
}

/// `x`, and whether its pairs are neighbours, if the two values are the first and the second elements of its pairs.
fn pairs<'g>(first: Val<'g>, second: Val<'g>) -> Option<(Val<'g>, bool)> {
    let (a, b) = (Part::of(first)?, Part::of(second)?);
    let is_all = a.whole == b.whole
        && (a.step, a.length) == (b.step, b.length)
        && *a.whole.shape()?.last()? == 2 * a.length;
    let interleaved = (a.step, b.start) == (2, 1);
    (is_all && a.start == 0 && (interleaved || (a.step, b.start) == (1, a.length)))
        .then_some((a.whole, interleaved))
}

/// The two values that `value` is joined from, and whether their elements take turns.
fn joined(value: Val<'_>) -> Option<([Val<'_>; 2], bool)> {
    let stacked =
        reshaped(value).filter(|own| own.shape().is_some_and(|shape| shape.len() == 5 && shape[4] == 2));
    let join = stacked.unwrap_or(value).producer().filter(|join| join.node().inputs.len() == 2)?;
    (join.geometry::<Concat>()? + 1 == join.output(0)?.rank()?).then_some(())?;
    let side = |index| if stacked.is_some() { reshaped(join.input(index)?) } else { join.input(index) };
    let (sides, leading) = ([side(0)?, side(1)?], value.shape()?.split_last()?.1);
    let fits = |own: &[Dim]| own.len() == 4 && own.starts_with(leading);
    (fits(sides[0].shape()?)
        && sides[0].shape() == sides[1].shape()
        && join.output(0)?.shape()?.starts_with(leading))
    .then_some((sides, stacked.is_some()))
}

/// Emits the rotation of `x`, if the tables are the same for all heads.
fn emit(
    x: Val<'_>,
    tables: [Val<'_>; 2],
    interleaved: bool,
    per_element: bool,
    b: &Builder<'_>,
) -> Option<()> {
    let shape = x.shape().filter(|shape| shape.len() == 4)?;
    [1, 2].into_iter().find_map(|head_axis| {
        let [cosines, sines] = tables.map(|table| {
            let mut own = with_rank(table.shape().filter(|own| own.len() <= 4)?, 4);
            let is_shared = own.remove(head_axis) == 1 && own[1] == shape[3 - head_axis];
            (is_shared && &own[2] * (2 - i64::from(per_element)) == shape[3])
                .then(|| b.reshape(table.name(), &own))
        });
        let inputs =
            RotaryInputs { x: x.name().clone(), cosines: cosines?, sines: sines?, ..Default::default() };
        replace_with(
            b,
            &b.emit(Rotary { heads_first: head_axis == 1, interleaved, per_element }, inputs).out(),
        )
    })
}

/// The other factor, if `value` is a product with `factor`.
fn cofactor<'g>(value: Val<'g>, factor: Val<'g>) -> Option<Val<'g>> {
    value.made_by_binary(Mul)?.either_way().find(|(own, _)| *own == factor).map(|(_, other)| other)
}

fn fuse_rotary(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    f32_result(root.binary(Add)?)?;
    root.either_way().find_map(|(straight, crossed)| {
        crossed.made_by_binary(Mul)?.either_way().find_map(|(turned, sines)| {
            let ([negated, first], interleaved) = joined(turned)?;
            let (x, _) = pairs(first, applied(negated).filter(|(function, _)| *function == Unary::Neg)?.1)
                .filter(|&(_, own)| own == interleaved)?;
            emit(x, [cofactor(straight, x)?, sines], interleaved, true, b)
        })
    })
}

fn fuse_pairs(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let ([difference, sum], interleaved) = joined(f32_result(root)?)?;
    let (difference, sum) = (difference.made_by_binary(Sub)?, sum.made_by_binary(Add)?);
    let (minuend, subtrahend) =
        (difference.input(0)?.made_by_binary(Mul)?, difference.input(1)?.made_by_binary(Mul)?);
    minuend.either_way().find_map(|(first, cosines)| {
        let is_pair = |&(second, _): &(Val<'_>, Val<'_>)| {
            pairs(first, second).is_some_and(|(_, own)| own == interleaved)
        };
        let (second, sines) = subtrahend.either_way().find(is_pair)?;
        sum.either_way()
            .find(|&(p, q)| cofactor(p, second) == Some(cosines) && cofactor(q, first) == Some(sines))?;
        emit(pairs(first, second)?.0, [cosines, sines], interleaved, false, b)
    })
}

/// The operator leaves alone what its tables do not reach.
fn absorb_rest(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (node, &rotary) =
        made_as::<Rotary>(root.input(0).filter(|_| root.geometry::<Concat>() == Some(&3))?.single_use()?)?;
    let (turned, rest) = (Part::of(node.input(0)?)?, Part::of(root.input(1)?)?);
    let follows = (turned.start, turned.step, rest.start, rest.step) == (0, 1, turned.length, 1);
    (follows && turned.whole == rest.whole && root.node().inputs.len() == 2).then_some(())?;
    let inputs = RotaryInputs { x: turned.whole.name().clone(), ..Inputs::of(node.node()) };
    replace_with(b, &b.revise(node.node(), rotary, inputs).out())
}

/// Attention can then read the result through the transpose.
fn rotate_first(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let rotary = root.op::<Rotary>().filter(|rotary| rotary.heads_first)?;
    let (x, perm) = transposed(root.input(0)?.single_use()?).filter(|(_, perm)| *perm == [0, 2, 1, 3])?;
    let inputs = RotaryInputs { x: x.name().clone(), ..Inputs::of(root.node()) };
    replace_with(b, &b.transpose(&b.emit(Rotary { heads_first: false, ..*rotary }, inputs).out(), perm))
}

/// Takes in the rotation that last read the same tables, if nothing has needed its result yet.
fn join_twins(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (rotary, own) = (*root.op::<Rotary>()?, RotaryInputs::of(root.node()));
    let is_twin = |node: &NodeRef<'_>| {
        node.op::<Rotary>() == Some(&rotary)
            && node.input(TWIN).is_none()
            && (1..TWIN).all(|table| node.input(table) == root.input(table))
    };
    let has_run = |node: &NodeRef<'_>| node.output(0).is_some_and(Val::is_available);
    let can_wait = |node: &NodeRef<'_>| {
        node.output(0).is_some_and(|result| !result.users().any(|user| user == root || has_run(&user)))
    };
    let mut earlier = root.input(1).filter(|_| is_twin(&root))?.users().take(MOST_READERS).filter(has_run);
    let twin = earlier.find(|node| is_twin(node) && can_wait(node))?;
    let inputs = RotaryInputs { x: twin.input(0)?.name().clone(), twin: own.x.clone(), ..own };
    let results = b.emit(rotary, inputs).outs(2);
    b.redefine(twin.output(0)?.name(), &results[0]);
    replace_with(b, &results[1])
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn halves_that_are_swapped_and_negated_are_a_rotation() {
        rule("fusing a rotary embedding")
            .turns(
                "(float[1, 2, n, 8] x, float[n, 8] cosines, float[n, 8] sines) => (y) {
                    first, second = Split<axis = 3, num_outputs = 2>(x)  negated = Neg(second)
                    turned = Concat<axis = 3>(negated, first)
                    a = Mul(x, cosines)  b = Mul(turned, sines)  y = Add(a, b)
                }",
            )
            .into("Rotary")
            .but_not_with("first, second =", "second, first =")
            .but_not_with("float[n, 8] sines", "float[2, n, 8] sines");
    }

    #[test]
    fn so_are_neighbours() {
        rule("fusing a rotary embedding")
            .turns(
                "(float[1, n, 2, 8] x, float[n, 1, 8] cosines, float[n, 1, 8] sines) => (y)
                 <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] end = {8}, int64[1] last = {-1},
                  int64[4] merged = {0, 0, 0, -1}> {
                    even = Slice(x, zero, end, last, two)  odd = Slice(x, one, end, last, two)  negated = Neg(odd)
                    p = Unsqueeze(negated, last)  q = Unsqueeze(even, last)  stacked = Concat<axis = -1>(p, q)
                    turned = Reshape(stacked, merged)  a = Mul(x, cosines)  b = Mul(turned, sines)  y = Add(a, b)
                }",
            )
            .into("Rotary")
            .but_not_with("(p, q)", "(q, p)")
            .but_not_with("axis = -1", "axis = -2");
    }

    #[test]
    fn each_half_may_be_computed_on_its_own() {
        rule("fusing a rotary embedding of pairs")
            .turns(
                "(float[1, 2, n, 8] x, float[n, 4] cosines, float[n, 4] sines) => (y) {
                    p, q = Split<axis = 3, num_outputs = 2>(x)
                    pc = Mul(p, cosines)  qs = Mul(sines, q)  qc = Mul(q, cosines)  ps = Mul(p, sines)
                    first = Sub(pc, qs)  second = Add(ps, qc)  y = Concat<axis = 3>(first, second)
                }",
            )
            .into("Rotary")
            .but_not_with("Mul(p, sines)", "Mul(p, cosines)")
            .but_not_with("Sub(pc, qs)", "Sub(qs, pc)");
    }

    #[test]
    fn what_is_not_rotated_is_not_copied_apart() {
        rule("rotating part of a head in place")
            .turns(
                "(float[1, 2, n, 16] x, float[1, n, 4] cosines, float[1, n, 4] sines) => (y) {
                    front, back = Split<axis = 3, num_outputs = 2>(x)
                    turned = RotaryEmbedding(front, cosines, sines)  y = Concat<axis = 3>(turned, back)
                }",
            )
            .into("Rotary")
            .but_not_with("front, back =", "back, front =");
    }

    #[test]
    fn a_transpose_moves_below_a_rotation() {
        rule("rotating before transposing")
            .turns(
                "(float[1, n, 2, 8] x, float[1, n, 4] cosines, float[1, n, 4] sines) => (y) {
                    t = Transpose<perm = [0, 2, 1, 3]>(x)  y = RotaryEmbedding(t, cosines, sines)
                }",
            )
            .into("Rotary Transpose")
            .but_not_with("(y)", "(y, t)");
    }

    #[test]
    fn queries_and_keys_turn_in_one_step() {
        rule("rotating the queries with the keys")
            .turns(
                "(float[2, 3, n, 8] q, float[2, 1, n, 8] k, float[2, n, 4] cos, float[2, n, 4] sin) => (y, z) {
                    y = RotaryEmbedding(q, cos, sin)  z = RotaryEmbedding(k, cos, sin)
                }",
            )
            .into("Rotary")
            .but_not_with("(k, cos, sin)", "(k, cos, cos)")
            .but_not_with("(k, cos", "(y, cos")
            .but_not_with("z = RotaryEmbedding", "z = RotaryEmbedding<interleaved = 1>")
            .but_not_with("z = RotaryEmbedding(k", "t = Neg(y)  z = RotaryEmbedding(t");
    }
}
