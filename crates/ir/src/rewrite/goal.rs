//! What a graph is being rewritten for.

use super::NodeRef;
use crate::{Form, Inference, LATEST_OPSET, ShapedNode};

/// Decides which nodes the rules see, and which they may emit.
#[derive(Clone, Copy)]
pub enum Goal {
    /// Running: every composite operator is taken apart, and formulas need no nodes.
    Kernels,
    /// Running, but with operators left as the model writes them.
    AsWritten,
    /// Saving: operators stay as written, new ones are of the model's opsets, and formulas keep their nodes.
    File {
        /// Whether a node whose outputs are all constant gives way to them.
        folds: fn(NodeRef<'_>) -> bool,
    },
}

impl Goal {
    pub(super) fn is_file(self) -> bool {
        matches!(self, Self::File { .. })
    }

    /// `nodes` with those replaced by their expansions that rules should not see whole.
    #[expect(clippy::vec_box, reason = "nodes are large, and the editor keeps them boxed")]
    pub(super) fn opened(self, nodes: Vec<ShapedNode>, shapes: &Inference) -> Vec<Box<ShapedNode>> {
        let mut opened = Vec::with_capacity(nodes.len());
        for node in nodes {
            let opens = self.opens(&node, shapes);
            match node.form {
                Form::Expanded(parts) if opens => opened.extend(self.opened(parts, shapes)),
                _ => opened.push(Box::new(node)),
            }
        }
        opened
    }

    fn opens(self, node: &ShapedNode, shapes: &Inference) -> bool {
        let Form::Expanded(parts) = &node.form else { return false };
        let is_inlining = node.operator.is_none() || node.node.op_type == "If";
        let keeps_meaning = |part: &ShapedNode| {
            let own = part.node.opset.filter(|&opset| opset != LATEST_OPSET);
            own.is_none() || own == shapes.scope().opset(&part.node.domain)
        };
        match self {
            Self::Kernels => true,
            Self::File { .. } => is_inlining && parts.iter().all(keeps_meaning),
            Self::AsWritten => is_inlining || binds_symbols(node, shapes),
        }
    }
}

/// Whether a run reads a size off one of the node's values, which must then not be hidden in it.
fn binds_symbols(node: &ShapedNode, shapes: &Inference) -> bool {
    match &node.form {
        Form::Expanded(parts) => parts.iter().any(|part| binds_symbols(part, shapes)),
        _ => node.results().any(|name| !shapes.origins(name).is_empty()) || !node.captures.is_empty(),
    }
}
