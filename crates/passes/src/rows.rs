//! Not computing rows that nothing reads, as when a classifier takes only the first token.
//!
//! A selection of rows moves up through the operators that treat each row alone, and through attention's queries.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Name, NodeRef, Rule, Val};
use sardonyx_ops::fused::{Attention, Norm, attention, epilogue_of};

use crate::matching::{inputs_of, is_reshape, rebuilt, replace_with};
use crate::operators::is_op;
use crate::rowwise::{is_elementwise, row_inputs};
use crate::selection::Selection;

pub const RULES: &[Rule] = &[Rule("selecting rows early", select_early)];

/// The inputs of `node` that have a row for each of its output's on `axis`, each with its own axis of rows.
fn inputs_to_select(node: NodeRef<'_>, axis: usize) -> Option<Vec<(usize, usize)>> {
    let output = node.output(0)?.shape()?;
    let mut inputs = if let Some(attention) = node.op::<Attention>() {
        let ignores_positions = attention.look_back.is_none() && attention.look_ahead.is_none();
        (ignores_positions && attention.axes[3][2] == axis).then_some(())?;
        let rows_of = |mask: usize| Some((mask, node.input(mask)?.rank()?.checked_sub(2)?));
        [attention::MASK, attention::KEPT]
            .into_iter()
            .filter_map(rows_of)
            .chain([(0, attention.axes[0][2])])
            .collect()
    } else {
        let is_worthwhile = epilogue_of(node.shaped()).is_some()
            || is_op!(node, Norm)
            || is_reshape(node)
            || is_elementwise(node.shaped());
        let shape_of = |name: &Name| {
            (0..node.node().inputs.len())
                .filter_map(|index| node.input(index))
                .chain(node.output(0))
                .find(|value| value.name() == name)?
                .shape()
        };
        row_inputs(node.shaped(), axis, &shape_of).filter(|_| is_worthwhile)?
    };
    let size = |&(position, own): &(usize, usize)| {
        node.input(position).and_then(Val::shape).map(|shape| &shape[own])
    };
    inputs.retain(|input| size(input) != Some(&Dim::ONE));
    // Selecting from several operands would cost as much as the arithmetic that it saves.
    let is_cheap = is_elementwise(node.shaped()) && inputs.len() > 1;
    (!inputs.is_empty() && !is_cheap && inputs.iter().all(|input| size(input) == Some(&output[axis])))
        .then_some(inputs)
}

fn select_early(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (selection, whole) = (
        Selection::made_by(root.shaped(), root.input(0)?.shape()?, root.input(1).and_then(Val::constant))?,
        root.input(0)?.single_use()?,
    );
    let node =
        whole.producer().filter(|node| whole.constant().is_none() && node.shaped().results().count() == 1)?;
    let mut inputs = inputs_of(node, 0);
    for (position, axis) in inputs_to_select(node, selection.axis)? {
        node.input(position)
            .into_iter()
            .for_each(|input| inputs[position] = selection.of(input.name(), axis, b));
    }
    let selected = if is_reshape(node) { inputs.swap_remove(0) } else { rebuilt(b, node, &inputs).out() };
    // An index beyond the axis must stay an error, where a Slice would give nothing.
    root.holds(
        &selection
            .start
            .ge(0)
            .and((&selection.start + &selection.length).le(&whole.shape()?[selection.axis])),
    )
    .then_some(())?;
    replace_with(b, &b.reshape(&selected, root.output(0)?.shape()?))
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn one_row_of_a_product_is_computed_alone() {
        rule("selecting rows early")
            .turns(
                "(float[n, 5, 8] x, float[8, 8] W) => (y) <int64 first = {0}> {
                    p = MatMul(x, W)  y = Gather<axis = 1>(p, first)
                }",
            )
            .into("Slice MatMul")
            .but_not_with("axis = 1", "axis = 2")
            .but_not_with("(y)", "(y, p)");
    }

    #[test]
    fn rows_that_are_normalised_together_stay_together() {
        rule("selecting rows early")
            .turns(
                "(float[n, 5, 8] x, float[5, 8] Wide, float[8] Gain) => (y) <int64 last = {-1}> {
                    p = LayerNormalization(x, Gain)  y = Gather<axis = 1>(p, last)
                }",
            )
            .into("Slice Norm")
            .but_not_with("(x, Gain)", "<axis = 1>(x, Wide)");
    }
}
