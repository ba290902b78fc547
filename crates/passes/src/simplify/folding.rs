//! Which constants are better stored than computed.

use sardonyx_ir::{Constant, NodeRef, Val};

/// Folding may add this much to a file for one node.
const FREE_BYTES: usize = 1 << 20;

/// Constants up to this length are computed at once, so that equal ones merge and a failure keeps its node.
pub const EAGER_LEN: usize = 4096;

/// Whether a node with constant outputs gives way to them. Weights that are stored narrow stay narrow.
pub fn is_worth_storing(node: NodeRef<'_>) -> bool {
    let inputs = || (0..node.node().inputs.len()).filter_map(|index| node.input(index));
    let outputs = || (0..node.node().outputs.len()).filter_map(|index| node.output(index)?.constant());
    let bytes = |constant: &Constant| constant.len().saturating_mul(constant.dtype().size());
    let follows_kept = inputs().any(|input| input.constant().is_some() && input.producer().is_some());
    let budget = inputs().filter_map(Val::constant).map(bytes).fold(FREE_BYTES, usize::saturating_add);
    let is_free = ["Constant", "Shape", "Size"].iter().any(|operator| node.is(operator));
    let is_compact = || outputs().map(bytes).fold(0, usize::saturating_add) <= budget;
    (is_free || !(node.is("DequantizeLinear") || follows_kept) && is_compact())
        && outputs().all(|constant| constant.len() > EAGER_LEN || constant.load().is_ok())
}
