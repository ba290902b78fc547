//! Which constants are better stored than computed.

use sardonyx_ir::{Constant, NodeRef, Val};
use sardonyx_ops::standard::quantize::DequantizeLinear;
use sardonyx_ops::standard::shape::{Literal, ShapeOf, Size};

use crate::operators::is_op;

/// How much folding may add to a file for one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    /// A mebibyte, in return for the node.
    Modest,
    /// No more than the node itself takes.
    None,
}

impl Growth {
    pub(super) fn folds(self) -> fn(NodeRef<'_>) -> bool {
        match self {
            Self::Modest => |node| is_worth_storing(node, 1 << 20),
            Self::None => |node| is_worth_storing(node, 64),
        }
    }
}

/// Constants up to this length are computed at once, so that equal ones merge and a failure keeps its node.
pub const EAGER_LEN: usize = 4096;

/// Whether a node with constant outputs gives way to them. Weights that are stored narrow stay narrow.
fn is_worth_storing(node: NodeRef<'_>, free_bytes: usize) -> bool {
    let inputs = || (0..node.node().inputs.len()).filter_map(|index| node.input(index));
    let outputs = || (0..node.node().outputs.len()).filter_map(|index| node.output(index)?.constant());
    let bytes = |constant: &Constant| constant.len().saturating_mul(constant.dtype().size());
    let follows_kept = inputs().any(|input| input.constant().is_some() && input.producer().is_some());
    // An input that other nodes read too leaves the file only if all of them are folded.
    let share = |input: Val<'_>| Some(bytes(input.constant()?) / input.users().take(64).count().max(1));
    let budget = inputs().filter_map(share).fold(free_bytes, usize::saturating_add);
    let is_free = is_op!(node, Literal | ShapeOf | Size);
    let is_compact = || outputs().map(bytes).fold(0, usize::saturating_add) <= budget;
    (is_free || !(is_op!(node, DequantizeLinear) || follows_kept) && is_compact())
        && outputs().all(|constant| constant.len() > EAGER_LEN || constant.load().is_ok())
}
