//! Chains of reshapes and transposes. Reshapes move up, so that transposes meet and cancel.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, NodeRef, Rule};

use crate::matching::{inverse, is_reshape, replace_with, reshaped, transposed};

pub const RULES: &[Rule] = &[
    Rule("merging reshapes", merge_reshapes),
    MERGE_TRANSPOSES,
    Rule("reshaping before transposing", reshape_first),
];

pub const MERGE_TRANSPOSES: Rule = Rule("merging transposes", merge_transposes);

fn merge_reshapes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let source = reshaped(reshaped(root.output(0)?)?)?;
    replace_with(b, &b.reshape(source.name(), root.output(0)?.shape()?))
}

fn merge_transposes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (middle, second) = transposed(root.output(0)?)?;
    let (source, first) = transposed(middle)?;
    replace_with(b, &b.transpose(source.name(), &second.iter().map(|&axis| first[axis]).collect::<Vec<_>>()))
}

/// A reshape can come before a transpose if the axes that it merges are neighbours there too.
fn reshape_first(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let middle = root.input(0).filter(|_| is_reshape(root))?.single_use()?;
    let (source, perm) = transposed(middle)?;
    let (from, to) = (middle.shape()?, root.output(0)?.shape()?);
    let long_axes = |shape: &[Dim]| (0..shape.len()).filter(|&axis| shape[axis] != 1).collect::<Vec<_>>();
    let (source_axes, from_axes, to_axes) = (long_axes(source.shape()?), long_axes(from), long_axes(to));
    let place_in_source = |axis: usize| source_axes.iter().position(|&other| other == perm[axis]);

    // For each output axis, where its group starts in the source.
    let mut places: Vec<Option<usize>> = vec![None; to.len()];
    let (mut from_rest, mut to_rest) = (from_axes.as_slice(), to_axes.as_slice());
    while !from_rest.is_empty() || !to_rest.is_empty() {
        let size = |shape: &[Dim], axes: &[usize]| Dim::product(axes.iter().map(|&axis| &shape[axis]));
        let mut lengths = (1..=from_rest.len()).flat_map(|m| (1..=to_rest.len()).map(move |n| (m, n)));
        let (m, n) = lengths.find(|&(m, n)| size(from, &from_rest[..m]) == size(to, &to_rest[..n]))?;
        let start = place_in_source(from_rest[0])?;
        (0..m).all(|offset| place_in_source(from_rest[offset]) == Some(start + offset)).then_some(())?;
        to_rest[..n].iter().for_each(|&axis| places[axis] = Some(start));
        (from_rest, to_rest) = (&from_rest[m..], &to_rest[n..]);
    }
    // Equal products say nothing about the other axes if one is zero, but then there are no elements.
    // A unit axis stays in front if it is there, and otherwise with the next long axis, or else the last.
    for axis in (1..to.len()).rev() {
        places[axis] = places[axis].or(places.get(axis + 1).copied().flatten());
    }
    for axis in 1..to.len() {
        places[axis] = places[axis].or(places[axis - 1]);
    }
    let mut order: Vec<usize> = (0..to.len()).collect();
    order.sort_by_key(|&axis| places[axis]);
    let shape: Vec<Dim> = order.iter().map(|&axis| to[axis].clone()).collect();
    replace_with(b, &b.transpose(&b.reshape(source.name(), &shape), &inverse(&order)))
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn two_reshapes_are_one() {
        rule("merging reshapes")
            .turns(
                "(float[4, 6] x) => (y) <int64[2] first = {2, 12}, int64[2] second = {3, 8}> {
                    a = Reshape(x, first)  b = Reshape(a, second)  y = Softmax(b)
                }",
            )
            .into("Softmax")
            .but_not_with("Reshape(x, first)", "Transpose(x)");
    }

    #[test]
    fn two_transposes_are_one() {
        rule("merging transposes")
            .turns(
                "(float[2, 3, 4] x) => (y) {
                    a = Transpose<perm = [1, 0, 2]>(x)  y = Transpose<perm = [0, 2, 1]>(a)
                }",
            )
            .into("Transpose")
            .but_not_with("Transpose<perm = [1, 0, 2]>", "Softmax");
    }

    #[test]
    fn a_reshape_moves_up_if_the_axes_that_it_merges_were_neighbours() {
        rule("reshaping before transposing")
            .turns(
                "(float[2, 4, 4] x) => (y) <int64[2] shape = {16, 2}> {
                    t = Transpose<perm = [1, 2, 0]>(x)  y = Reshape(t, shape)
                }",
            )
            .into("Transpose")
            .but_not_with("1, 2, 0", "2, 1, 0");
    }
}
