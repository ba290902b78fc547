//! Not computing rows that nothing reads, as when a classifier takes only the first token.
//!
//! A selection of rows moves up through the operators that treat each row alone, and through attention's queries.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Name, NodeRef, Rule, Val};
use sardonyx_ops::fused::epilogue::{ADDEND, GATE, RESIDUAL};
use sardonyx_ops::fused::{Attention, BlockMatMul, MatMul, Norm, attention, norm};
use sardonyx_ops::standard::index::Gather;
use sardonyx_ops::standard::movement::Slice;

use crate::matching::{inputs_of, is_reshape, rebuilt, replace_with};

pub const RULES: &[Rule] = &[Rule("selecting rows early", select_early)];

/// Consecutive positions on one axis.
struct Selection {
    axis: usize,
    start: Dim,
    length: Dim,
}

impl Selection {
    fn made_by(node: NodeRef<'_>) -> Option<Self> {
        let shape = node.input(0)?.shape()?;
        if let Some(&axis) = node.geometry::<Gather>() {
            let index = node.input(1)?.scalar()? as i64;
            return Some(Self {
                axis,
                start: if index < 0 { &shape[axis] + index } else { index.into() },
                length: Dim::ONE,
            });
        }
        let mut cut = node
            .geometry::<Slice>()?
            .iter()
            .enumerate()
            .filter(|(axis, own)| own.length != shape[*axis] || own.step != 1);
        let (axis, own) = cut.next().filter(|(_, own)| own.step == 1 && cut.next().is_none())?;
        Some(Self { axis, start: own.start.clone(), length: own.length.clone() })
    }

    fn of(&self, value: Val<'_>, axis: usize, b: &Builder<'_>) -> Name {
        let [start, end] = [self.start.clone(), &self.start + &self.length].map(|bound| b.dims(&[bound]));
        b.apply("Slice", &[value.name(), &start, &end, &b.ints(&[axis as i64])])
    }
}

/// The inputs of `node` that have a row for each of its output's on `axis`, each with its own axis of rows.
fn row_inputs(node: NodeRef<'_>, axis: usize) -> Option<Vec<(usize, usize)>> {
    let (input, output) = (node.input(0)?.shape()?, node.output(0)?.shape()?);
    if let Some(attention) = node.op::<Attention>() {
        let ignores_positions = attention.look_back.is_none() && attention.look_ahead.is_none();
        (ignores_positions && attention.axes[3][2] == axis).then_some(())?;
        let mut inputs = vec![(0, attention.axes[0][2])];
        for position in [attention::MASK, attention::KEPT] {
            let mask = node.input(position).map_or(Some(&[][..]), Val::shape)?;
            if let Some(rows) = mask.len().checked_sub(2).filter(|&rows| mask[rows] != 1) {
                (mask[rows] == output[axis]).then(|| inputs.push((position, rows)))?;
            }
        }
        return Some(inputs);
    }
    let is_product = node.op::<BlockMatMul>().is_some()
        || node
            .op::<MatMul>()
            .is_some_and(|op| !op.transposed[0] && node.input(1).and_then(Val::rank) == Some(2));
    let positions: &[usize] = match node.geometry::<Norm>() {
        Some(&first_normalised) if axis < first_normalised => &[0, norm::RESIDUAL],
        None if is_product && axis + 1 < output.len() => &[0, RESIDUAL, GATE, ADDEND],
        None if is_reshape(node) && input.get(..=axis) == output.get(..=axis) => &[0],
        _ => return None,
    };
    Some(positions.iter().map(|&position| (position, axis)).collect())
}

fn select_early(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (selection, whole) = (Selection::made_by(root)?, root.input(0)?.single_use()?);
    let node =
        whole.producer().filter(|node| whole.constant().is_none() && node.shaped().results().count() == 1)?;
    let mut inputs = inputs_of(node, 0);
    for (position, axis) in row_inputs(node, selection.axis)? {
        node.input(position).into_iter().for_each(|input| inputs[position] = selection.of(input, axis, b));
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
