//! The conditions that a model puts on its inputs.

use std::collections::{HashMap, HashSet};
use std::fmt;

use sardonyx_dim::{Cond, Facts, Symbol};
use sardonyx_ir::{Name, Requirement};

use super::ShapesContext;
use super::ranges::as_ranges;

/// A condition that the inputs must meet, and the node that demands it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limit {
    /// The condition, such as `sequence_length <= 512`.
    pub condition: Cond,
    /// The empty inputs that need not meet it, such as `batch == 0`.
    pub unless: Option<Cond>,
    /// The name of the node, or else of its first output.
    pub node: Name,
    /// The node's operator.
    pub op_type: Name,
    /// Why the node needs it.
    pub reason: String,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt(f)?;
        self.unless.iter().try_for_each(|unless| write!(f, ", unless {unless}"))
    }
}

/// `condition` without any alternative that adds nothing to the others, as `b and a` does to `a`.
fn without_redundancy(condition: &Cond) -> Cond {
    let mut kept = condition.alternatives().to_vec();
    for index in (0..kept.len()).rev() {
        let (own, mut none_other) = (kept.remove(index), Facts::default());
        kept.iter().for_each(|other| none_other.learn(&!other));
        if none_other.prove(&own) != Some(false) {
            kept.push(own);
        }
    }
    kept.iter().fold(Cond::FALSE, |any, own| any.or(own))
}

/// `condition` without the alternatives which say that a size is 0, and those alternatives.
fn apart_from_empty(condition: &Cond) -> (Cond, Option<Cond>) {
    let is_empty = |own: &&Cond| {
        own.as_equality().is_some_and(|(size, n)| size.as_symbol().is_some_and(Symbol::is_size) && n == 0)
    };
    let (empty, others): (Vec<&Cond>, Vec<&Cond>) = condition.alternatives().iter().partition(is_empty);
    let any = |all: Vec<&Cond>| all.into_iter().cloned().reduce(|a, b| a.or(b));
    any(others).map_or((condition.clone(), None), |others| (others, any(empty)))
}

/// A reason without the middle of any formula that is too long to read.
fn abridged(reason: &str) -> String {
    const KEPT: usize = 70;
    let characters = Vec::from_iter(reason.chars());
    match characters.len() > 3 * KEPT {
        true => characters[..KEPT]
            .iter()
            .chain(&[' ', '…', ' '])
            .chain(&characters[characters.len() - KEPT / 2..])
            .collect(),
        false => reason.to_owned(),
    }
}

impl ShapesContext {
    /// The limits on the inputs, without those that later ones imply. An input that breaks one cannot run.
    /// One that meets them all may still fail on its data, or in a subgraph that its data chooses.
    pub fn limits(&self) -> Vec<Limit> {
        let of_inputs: HashSet<&Symbol> =
            self.inputs.iter().flat_map(|name| self.engine.origins(name)).map(|(symbol, _)| symbol).collect();
        let (mut later, mut limits) = (Facts::default(), Vec::new());
        // All that the later limits say of each size by itself.
        let mut alone = HashMap::new();
        for Requirement { condition, node, op_type, reason, .. } in self.engine.requirements().iter().rev() {
            let mut on_inputs = true;
            condition.for_each_symbol(&mut |x| on_inputs &= x.epoch() == 0 || of_inputs.contains(x));
            if !on_inputs || later.prove(condition) == Some(true) {
                continue;
            }
            let condition = &as_ranges(condition);
            if *condition != Cond::TRUE && later.prove(condition) != Some(true) {
                if let Some(size) = condition.only_size() {
                    let known = alone.entry(size).or_insert(Cond::TRUE);
                    if known.and(!condition).never_holds() {
                        continue;
                    }
                    *known = known.and(condition);
                }
                later.learn(condition);
                let (node, op_type, reason) = (node.clone(), op_type.clone(), abridged(reason));
                let (condition, unless) = apart_from_empty(&without_redundancy(condition).with_remainders());
                limits.push(Limit { condition, unless, node, op_type, reason });
            }
        }
        limits.reverse();
        // What the plain limits settle need not be spelled out in the long ones.
        let is_long = |limit: &Limit| limit.condition.to_string().len() > 80;
        let mut plain = Facts::default();
        limits
            .iter()
            .filter(|own| own.unless.is_none() && !is_long(own))
            .for_each(|own| plain.learn(&own.condition));
        for limit in limits.iter_mut().filter(|own| is_long(own)) {
            let simpler = as_ranges(&plain.simplify_cond(&limit.condition));
            if simpler.is_valid() && simpler.to_string().len() < limit.condition.to_string().len() {
                limit.condition = simpler;
            }
        }
        limits.retain(|limit| limit.condition != Cond::TRUE);
        limits
    }
}
