//! A product whose columns are at once cut apart, as into Q, K and V, becomes a product for each part. Nothing is
//! then copied, and each part can take an epilogue of its own.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Inputs, NodeRef, Rule, Val};
use sardonyx_ops::fused::{MatMul, ProductInputs};
use sardonyx_ops::standard::movement::Split;

use crate::matching::{f32_result, made_as, reshaped, transposed};
use crate::selection::Selection;

pub const RULES: &[Rule] = &[Rule("multiplying by each part of the columns", split_columns)];

/// A narrower product would leave much of a tile empty.
const LEAST_COLUMNS: i64 = 32;
/// With more parts, reading the left factor for each would cost more than the copies.
const MOST_PARTS: usize = 6;

/// What each output of a node takes of its first input.
fn parts(node: NodeRef<'_>) -> Option<Vec<Selection>> {
    let Some(split) = node.geometry::<Split>() else {
        return Some(vec![Selection::made_by(
            node.shaped(),
            node.input(0)?.shape()?,
            node.input(1).and_then(Val::constant),
        )?]);
    };
    let part = |index| Selection::part_of(split, index);
    (split.lengths.len() <= MOST_PARTS).then(|| (0..split.lengths.len()).map(part).collect())
}

fn split_columns(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (own, whole) = (parts(root)?, root.input(0).filter(|whole| !whole.is_pinned())?);
    let unmoved = Vec::from_iter(0..whole.rank()?);
    let (grouped, perm) =
        transposed(whole).map_or(Some((whole, &unmoved[..])), |(x, perm)| Some((x.single_use()?, perm)))?;
    let (node, &product) = made_as::<MatMul>(reshaped(grouped).map_or(Some(grouped), Val::single_use)?)?;
    let (inputs, weights) = (ProductInputs::of(node.node()), node.input(1)?.constant()?.shape());
    let (columns, shape, axis) =
        (f32_result(node)?.shape()?.last()?.as_const()?, grouped.shape()?, perm[own[0].axis]);
    (weights.len() == 2 && !inputs.has_matrices()).then_some(())?;
    // The axes from here on are the product's columns.
    let first = (0..=axis).rfind(|&first| Dim::product(&shape[first..]) == columns)?;
    let (size, mut taken) = (shape[axis].as_const().filter(|&size| size > 0)?, Vec::new());
    for user in whole.users().take(MOST_PARTS + 1) {
        for part in parts(user).filter(|_| user.input(0) == Some(whole))? {
            let (start, length) = (part.start.as_const()?, part.length.as_const()?);
            let fits = part.axis == own[0].axis && start >= 0 && start + length <= size;
            taken.push(fits.then_some(length).filter(|length| columns / size * length >= LEAST_COLUMNS)?);
        }
    }
    (taken.len() <= MOST_PARTS && taken.iter().sum::<i64>() <= size).then_some(())?;

    let depth = Dim::from(weights[usize::from(product.transposed[1])]);
    for (output, part) in own.iter().enumerate().filter_map(|(index, part)| Some((root.output(index)?, part)))
    {
        let select = |value, before: &[Dim], after: &[Dim]| {
            let taken = part.of(
                &b.reshape(value, &[before, &shape[first..], after].concat()),
                before.len() + axis - first,
                b,
            );
            b.reshape(&taken, &[before, &[&part.length * (columns / size)], after].concat())
        };
        let depth = std::slice::from_ref(&depth);
        let right = if product.transposed[1] {
            select(&inputs.right, &[], depth)
        } else {
            select(&inputs.right, depth, &[])
        };
        let bias = if inputs.bias.is_empty() { inputs.bias.clone() } else { select(&inputs.bias, &[], &[]) };
        let narrower = b.revise(node.node(), product, ProductInputs { right, bias, ..inputs.clone() }).out();
        let mut sizes = shape.to_vec();
        sizes[axis] = part.length.clone();
        b.redefine(
            output.name(),
            &b.reshape(&b.transpose(&b.reshape(&narrower, &sizes), perm), output.shape()?),
        );
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_gate_and_its_value_are_products_of_their_own() {
        rule("multiplying by each part of the columns")
            .turns(
                "(float[n, 8] x, float[64, 8] W, float[64] B) => (y) {
                    p = Gemm<transB = 1>(x, W, B)  gate, value = Split<axis = 1, num_outputs = 2>(p)
                    s = Sigmoid(gate)  y = Mul(s, value)
                }",
            )
            .into("MatMuls")
            .but_not_with("64", "32")
            .but_not_with("(y)", "(y, p)")
            .but_not_with("y = Mul(s, value)", "m = Mul(s, value)  y = Concat<axis = 1>(m, p)");
    }

    #[test]
    fn the_parts_may_lie_between_the_heads() {
        rule("multiplying by each part of the columns")
            .turns(
                "(float[1, n, 8] x, float[8, 96] W) => (y)
                 <int64[5] heads = {1, -1, 2, 3, 16}, int64 first = {0}, int64 second = {1}, int64 third = {-1}> {
                    p = MatMul(x, W)  r = Reshape(p, heads)  t = Transpose<perm = [3, 0, 2, 1, 4]>(r)
                    q = Gather(t, first)  k = Gather(t, second)  v = Gather(t, third)  y = Attention(q, k, v)
                }",
            )
            .into("MatMuls Attention")
            .but_not_with("{1, -1, 2, 3, 16}", "{1, -1, 2, 12, 4}");
    }
}
