//! Operators that only move data: merging chains of them, and making their computed arguments constant.

use sardonyx_dim::Dim;
use sardonyx_ir::elements::to_ints;
use sardonyx_ir::model::AttributeValue;
use sardonyx_ir::{Builder, NodeRef, Rule, Val};
use sardonyx_ops::standard::elementwise::{Binary, Formula};
use sardonyx_ops::standard::movement::{Concat, Expand, Pad, Slice, Split};
use sardonyx_ops::standard::shape::{Dropout, Reshape, Unsqueeze};

use crate::matching::{is_reshape, replace_with, reshaped};
use crate::operators::{MatchNode, MatchValue, is_op};

pub const RULES: &[Rule] = &[
    Rule("dropping a no-op", drop_idle),
    Rule("merging unsqueezes", merge_unsqueezes),
    Rule("reshaping to a constant shape", reshape_directly),
    Rule("expanding to a constant shape", expand_directly),
    Rule("merging slices", merge_slices),
    Rule("merging concatenations", merge_concats),
];

fn ints(value: Val<'_>) -> Option<Vec<i64>> {
    to_ints(value.constant()?.load().ok()?.view()).ok()
}

/// A list that older opsets give as an attribute and newer ones as an input.
fn list_argument(node: NodeRef<'_>, attribute: &str, input: usize) -> Option<Vec<i64>> {
    match node.node().attribute(attribute) {
        Some(AttributeValue::Ints(values)) => Some(values.to_vec()),
        _ => ints(node.input(input)?),
    }
}

fn drop_idle(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let is_variadic = matches!(root.op(), Some(Formula::Sum { .. })) || is_op!(root, Binary);
    let is_idle = if is_op!(root, Dropout) {
        root.opset()? >= 7 && root.input(2).is_none_or(|training| training.scalar() == Some(0.0))
    } else if is_op!(root, Pad) {
        list_argument(root, "pads", 1)?.iter().all(|&pad| pad == 0)
    } else if is_op!(root, Split) {
        root.node().outputs.len() == 1
    } else {
        is_variadic && root.node().inputs.len() == 1
    };
    is_idle.then_some(())?;
    replace_with(b, root.input(0)?.name())
}

fn merge_unsqueezes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let added = |node: NodeRef<'_>| {
        let rank = node.output(0)?.rank()? as i64;
        Some(list_argument(node, "axes", 1)?.iter().map(|axis| axis.rem_euclid(rank)).collect::<Vec<_>>())
    };
    let first = root.only_op::<Unsqueeze>()?.input(0)?.made_by_op::<Unsqueeze>()?;
    let mut axes = added(root)?;
    let kept: Vec<i64> = (0..root.output(0)?.rank()? as i64).filter(|axis| !axes.contains(axis)).collect();
    axes.extend(added(first)?.into_iter().map(|axis| kept[axis as usize]));
    axes.sort_unstable();
    let x = first.input(0)?.name();
    let merged = match root.input(1) {
        Some(_) => b.op("Unsqueeze", &[x, &b.ints(&axes)]),
        None => b.op("Unsqueeze", &[x]).attr("axes", axes),
    };
    replace_with(b, &merged.out())
}

/// The entries with which Reshape takes `from` to `to`: numbers, 0 for a copied axis and at most one -1.
fn constant_target(root: NodeRef<'_>, from: &[Dim], to: &[Dim]) -> Option<Vec<i64>> {
    let entry = |(axis, size): (usize, &Dim)| match size.as_const() {
        Some(size @ 1..) => size,
        _ if from.get(axis).is_some_and(|own| own == size || root.holds(&own.equals(size))) => 0,
        _ => -1,
    };
    let target: Vec<i64> = to.iter().enumerate().map(entry).collect();
    let others = || to.iter().zip(&target).filter(|(_, entry)| **entry != -1).map(|(size, _)| size);
    // A -1 has no value if the other axes hold no elements.
    let is_determined =
        || others().all(|size| root.holds(&size.ge(1))) || root.holds(&Dim::product(others()).ge(1));
    match to.len() - others().count() {
        0 => Some(target),
        1 if is_determined() => Some(target),
        _ => None,
    }
}

fn reshape_directly(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (input, to) = (root.input(0).filter(|_| is_reshape(root))?, root.output(0)?.shape()?);
    let is_computed = is_op!(root, Reshape) && root.input(1)?.constant().is_none();
    reshaped(input).into_iter().chain(is_computed.then_some(input)).find_map(|source| {
        let target = constant_target(root, source.shape()?, to)?;
        replace_with(b, &b.apply("Reshape", &[source.name(), &b.ints(&target)]))
    })
}

fn expand_directly(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    root.only_op::<Expand>()?.input(1).filter(|shape| shape.constant().is_none())?;
    let (x, to) = (root.input(0)?, root.output(0)?.shape()?);
    let (from, added) = (x.shape()?, to.len().checked_sub(x.rank()?)?);
    let entry = |(axis, size): (usize, &Dim)| {
        size.as_const().or_else(|| (from[axis.checked_sub(added)?] == *size).then_some(1))
    };
    let target: Vec<i64> = to.iter().enumerate().map(entry).collect::<Option<_>>()?;
    replace_with(b, &b.apply("Expand", &[x.name(), &b.ints(&target)]))
}

/// Two slices of different axes are one.
fn merge_slices(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let first = root.only_op::<Slice>()?.input(0)?.single_use()?.made_by_op::<Slice>()?;
    let rank = root.output(0)?.rank().filter(|&rank| rank > 0)? as i64;
    let arguments = |node: NodeRef<'_>| {
        let (starts, ends) = (ints(node.input(1)?)?, ints(node.input(2)?)?);
        let axes = node.input(3).map_or_else(|| Some((0..starts.len() as i64).collect()), ints)?;
        let steps = node.input(4).map_or_else(|| Some(vec![1; starts.len()]), ints)?;
        Some([starts, ends, axes.iter().map(|axis| axis.rem_euclid(rank)).collect(), steps])
    };
    let (earlier, later) = (arguments(first)?, arguments(root)?);
    earlier[2].iter().all(|axis| !later[2].contains(axis)).then_some(())?;
    let [starts, ends, axes, steps] = [0, 1, 2, 3].map(|i| b.ints(&[&earlier[i][..], &later[i]].concat()));
    replace_with(b, &b.apply("Slice", &[first.input(0)?.name(), &starts, &ends, &axes, &steps]))
}

/// A tree of Concats along one axis is one. It is merged once, from its last node, so that the work is linear.
fn merge_concats<'g>(root: NodeRef<'g>, b: &Builder<'_>) -> Option<()> {
    let axis = root.geometry::<Concat>()?;
    let is_alike = |node: &NodeRef<'_>| node.geometry::<Concat>() == Some(axis);
    let is_inner = root.output(0)?.single_use().is_some_and(|own| own.users().all(|user| is_alike(&user)));
    (!is_inner).then_some(())?;
    let last_first =
        |node: NodeRef<'g>| (0..node.node().inputs.len()).rev().filter_map(move |index| node.input(index));
    let (mut pending, mut inputs) = (Vec::from_iter(last_first(root)), Vec::new());
    while let Some(input) = pending.pop() {
        match input.single_use().and_then(Val::producer).filter(is_alike) {
            Some(inner) => pending.extend(last_first(inner)),
            None => inputs.push(input.name()),
        }
    }
    (inputs.len() > root.node().inputs.len()).then_some(())?;
    replace_with(b, &b.like(root.node(), &inputs).out())
}

#[cfg(test)]
mod tests {
    use crate::testing::file_rule;

    #[test]
    fn padding_by_nothing_is_dropped() {
        file_rule("dropping a no-op")
            .turns("(float[4] x) => (y) <int64[2] pads = {0, 0}> { p = Pad(x, pads)  y = Relu(p) }")
            .into("Relu")
            .but_not_with("{0, 0}", "{1, -1}");
    }

    #[test]
    fn two_unsqueezes_are_one() {
        file_rule("merging unsqueezes")
            .turns(
                "(float[n, m] x) => (y) <int64[1] first = {0}, int64[1] second = {2}> {
                    a = Unsqueeze(x, first)  y = Unsqueeze(a, second)
                }",
            )
            .into("Unsqueeze")
            .but_not_with("Unsqueeze(x, first)", "Relu(x)");
    }

    #[test]
    fn a_computed_shape_becomes_a_constant_if_one_can_say_it() {
        file_rule("reshaping to a constant shape")
            .turns(
                "(float[n, m, 4] x) => (y) <int64[2] halves = {2, 2}> {
                    sizes = Shape<end = 2>(x)  shape = Concat<axis = 0>(sizes, halves)  y = Reshape(x, shape)
                }",
            )
            .into("Reshape")
            .but_not_with("(sizes, halves)", "(halves, sizes)");
    }

    #[test]
    fn sizes_that_an_input_has_already_need_no_expanding() {
        file_rule("expanding to a constant shape")
            .turns(
                "(float[n, 1] x, float[m, 1] z) => (y) <int64[1] width = {4}> {
                    rows = Shape<end = 1>(x)  shape = Concat<axis = 0>(rows, width)  y = Expand(x, shape)
                }",
            )
            .into("Expand")
            .but_not_with("1>(x)", "1>(z)");
    }

    #[test]
    fn slices_of_different_axes_are_one() {
        file_rule("merging slices")
            .turns(
                "(float[6, 6] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] four = {4}> {
                    a = Slice(x, one, four, zero)  y = Slice(a, one, four, one)
                }",
            )
            .into("Slice")
            .but_not_with("four, one)", "four, zero)");
    }

    #[test]
    fn concatenations_along_one_axis_are_one() {
        file_rule("merging concatenations")
            .turns(
                "(float[2, 2] x, float[4, 2] z) => (y) {
                    a = Concat<axis = 0>(x, x)  y = Concat<axis = 0>(a, z)
                }",
            )
            .into("Concat")
            .but_not_with("<axis = 0>(a, z)", "<axis = 1>(a, z)");
    }
}
