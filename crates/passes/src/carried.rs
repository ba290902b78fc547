//! Appending to a cache in place.
//!
//! A stateful session keeps a growing value with its growing axis first, so that the old rows are a prefix of
//! the new ones, and gives the model a transpose of it. Attention then reads through that transpose.

use sardonyx_ir::{Builder, NodeRef, Rule};
use sardonyx_ops::standard::movement::Concat;

use crate::matching::{inverse, replace_with, transposed};

pub const RULES: &[Rule] = &[Rule("appending to carried state in place", extend_in_place)];

fn extend_in_place(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (&axis, old) = (root.geometry::<Concat>().filter(|_| root.node().inputs.len() == 2)?, root.input(0)?);
    let unmoved: Vec<usize> = (0..old.rank()?).collect();
    let (kept, perm) = transposed(old).unwrap_or((old, &unmoved));
    let state = kept.made_by("sardonyx.Carried").filter(|_| perm[axis] == 0)?.input(0)?;
    let extended =
        b.op("sardonyx.Extend", &[state.name(), &b.transpose(root.input(1)?.name(), &inverse(perm))]).out();
    replace_with(b, &b.transpose(&extended, perm))
}
