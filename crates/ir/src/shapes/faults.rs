//! Going on after a node that cannot run, so that a check finds every fault.

use super::{Form, Inference, ShapedNode};
use crate::model::Node;
use crate::{Descriptor, Error, ErrorKind, Result, captures};

impl Inference {
    /// From now on, a node that cannot run in a subgraph or a function leaves its outputs unknown and is
    /// listed among the [`faults`](Self::faults) of its graph. The results cannot be run.
    pub fn collect_faults(&mut self) {
        self.faults.get_or_insert_default();
    }

    /// Why nodes of this graph, and of what is inlined in it, cannot run.
    pub fn faults(&self) -> &[Error] {
        self.faults.as_deref().unwrap_or_default()
    }

    /// Lists the `error` of `node` if faults are collected, and otherwise passes it on.
    pub(super) fn recover(&mut self, node: &Node, error: Error) -> Result<ShapedNode> {
        let is_local =
            !matches!(error.kind(), ErrorKind::Limit | ErrorKind::OutOfMemory | ErrorKind::Cancelled);
        let Some(faults) = self.faults.as_mut().filter(|_| is_local) else { return Err(error) };
        faults.push(error);
        node.outputs.iter().for_each(|name| self.set(name.clone(), Descriptor::Unknown));
        Ok(ShapedNode { node: node.clone(), captures: captures(node), form: Form::Late, operator: None })
    }
}
