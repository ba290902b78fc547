//! Requirements, which the model needs, and assumptions, which only make its plan better.

use std::collections::HashMap;
use std::fmt::Display;

use sardonyx_dim::{Cond, Symbol};

use super::Inference;
use crate::model::Node;
use crate::{Error, Name, Result, bail, check_cancelled, ensure};

/// Something that must hold for a node to run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Requirement {
    /// The condition on the symbols.
    pub condition: Cond,
    /// The name of the node that needs it.
    pub node: Name,
    /// That node's operator.
    pub op_type: Name,
    /// Why it is needed.
    pub reason: String,
}

/// What inference may take for granted.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Assume {
    /// Nothing.
    #[default]
    Nothing,
    /// That input axes of one name have one size.
    Names,
    /// Whatever makes a plan faster and holds for these sample sizes, where there are any: equal names, no
    /// empty input, no broadcasting between symbols.
    Typical(HashMap<Symbol, i64>),
}

impl Assume {
    pub(super) fn allows(&self, condition: &Cond) -> bool {
        match self {
            Self::Typical(sample) if sample.is_empty() => true,
            Self::Typical(sample) => condition.evaluate(&|symbol| sample.get(symbol).copied()) == Some(true),
            Self::Nothing | Self::Names => false,
        }
    }
}

impl Inference {
    /// What must be checked before the graph's nodes run, in the order in which they asked.
    pub fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }

    /// What has been assumed about the inputs' sizes, here and in subgraphs.
    pub fn assumptions(&self) -> Vec<Cond> {
        self.shared().assumptions.clone()
    }

    pub(crate) fn require(&mut self, condition: &Cond, node: &Node, reason: &dyn Display) -> Result<()> {
        self.require_for(condition, (node.label(), &node.op_type), reason)
    }

    /// Requires `condition` on behalf of the node with this name and operator.
    pub(crate) fn require_for(
        &mut self,
        condition: &Cond,
        (node, op_type): (&Name, &Name),
        reason: &dyn Display,
    ) -> Result<()> {
        let simplest = self.facts.simplify_cond(condition);
        if !simplest.is_valid() {
            return Err(Error::deferred("a size too large or intricate to follow"));
        }
        match self.facts.prove(&simplest) {
            Some(true) => return Ok(()),
            Some(false) => bail!(InvalidModel, "{reason}"),
            None if self.required.contains(condition) || self.required.contains(&simplest) => return Ok(()),
            None => {}
        }
        ensure!(!self.on_trial, InvalidModel, "it cannot be proved that {simplest}: {reason}");
        // One node can have any number of requirements.
        check_cancelled()?;
        self.facts.learn(&simplest);
        if self.inspection.is_some() {
            self.list_requirement(&simplest);
        }
        self.required.extend([condition.clone(), simplest.clone()]);
        self.requirements.push(Requirement {
            condition: simplest,
            node: node.clone(),
            op_type: op_type.clone(),
            reason: reason.to_string(),
        });
        Ok(())
    }

    pub(crate) fn assume(&mut self, condition: &Cond) -> bool {
        let condition = self.facts.simplify_cond(condition);
        if let Some(answer) = self.facts.prove(&condition) {
            return answer;
        }
        // Assumptions choose the plan, so they must be decidable before the run starts.
        if self.on_trial
            || !condition.is_valid()
            || condition.epoch() > 0
            || !self.shared().policy.allows(&condition)
        {
            return false;
        }
        self.facts.learn(&condition);
        self.shared().assumptions.push(condition);
        true
    }
}
