//! Appending to a cache in place.
//!
//! A stateful session keeps a growing value with its growing axis first, so that the old rows are a prefix of
//! the new ones, and gives the model a transpose of it. Attention then reads through that transpose.

use sardonyx_ir::{Builder, NodeRef, Rule};
use sardonyx_ops::standard::movement::Concat;

use crate::matching::{inputs_of, inverse, rebuilt, replace_with, transposed};

pub const RULES: &[Rule] = &[
    Rule("appending to carried state in place", extend_in_place),
    Rule("appending to a carried cache in place", append_in_place),
];

fn extend_in_place(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (&axis, old) = (root.geometry::<Concat>().filter(|_| root.node().inputs.len() == 2)?, root.input(0)?);
    let unmoved: Vec<usize> = (0..old.rank()?).collect();
    let (kept, perm) = transposed(old).unwrap_or((old, &unmoved));
    let state = kept.made_by("sardonyx.Carried").filter(|_| perm[axis] == 0)?.input(0)?;
    let extended =
        b.apply("sardonyx.Extend", &[state.name(), &b.transpose(root.input(1)?.name(), &inverse(perm))]);
    replace_with(b, &b.transpose(&extended, perm))
}

fn append_in_place(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (kept, perm) =
        transposed(root.only("sardonyx.Append")?.input(1)?).filter(|(_, perm)| *perm == [2, 1, 0, 3])?;
    let mut inputs = inputs_of(root, 2);
    inputs[1] = kept.made_by("sardonyx.Carried")?.input(0)?.name().clone();
    replace_with(b, &b.transpose(&rebuilt(b, root, &inputs).attr("rows_first", true).out(), perm))
}
