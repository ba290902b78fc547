//! The conditions that a model puts on its inputs.

use std::collections::HashSet;
use std::fmt;

use sardonyx_dim::{Cond, Facts, Symbol};
use sardonyx_ir::{Name, Requirement};

use super::ShapesContext;

/// A condition that the inputs must meet, and the node that demands it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limit {
    /// The condition, such as `sequence_length <= 512`.
    pub condition: Cond,
    /// The name of the node, or else of its first output.
    pub node: Name,
    /// The node's operator.
    pub op_type: Name,
    /// Why the node needs it.
    pub reason: String,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt(f)
    }
}

impl ShapesContext {
    /// The limits on the inputs, without those that later ones imply. An input that breaks one cannot run.
    /// One that meets them all may still fail on its data, or inside a subgraph.
    pub fn limits(&self) -> Vec<Limit> {
        let of_inputs: HashSet<&Symbol> =
            self.inputs.iter().flat_map(|name| self.engine.origins(name)).map(|(symbol, _)| symbol).collect();
        let (mut later, mut limits) = (Facts::default(), Vec::new());
        for Requirement { condition, node, op_type, reason, .. } in self.engine.requirements().iter().rev() {
            let mut on_inputs = true;
            condition.for_each_symbol(&mut |x| on_inputs &= x.epoch() == 0 || of_inputs.contains(x));
            if on_inputs && later.prove(condition) != Some(true) {
                later.learn(condition);
                let (node, op_type, reason) = (node.clone(), op_type.clone(), reason.clone());
                limits.push(Limit { condition: condition.clone(), node, op_type, reason });
            }
        }
        limits.reverse();
        limits
    }
}
