//! Shape inference: what is known about every value of a graph, and what its inputs must satisfy.

mod analysis;
mod conditions;
mod constraints;
mod effort;
mod events;
mod faults;
mod fold;
mod graph;
mod inspection;
mod node;
mod repeats;
mod shaped;
mod symbols;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use analysis::Analysis;
pub use conditions::{Assume, Requirement};
use constraints::Pairs;
pub(crate) use effort::Precision;
pub use events::{Event, EventCallback, EventKind, EventLog};
pub use graph::{declared_descriptor, declared_shape};
pub use inspection::{Inspection, ShapeFunction, is_internal};
use sardonyx_dim::{Cond, Dim, Facts, Symbol};
pub use shaped::{Body, Direct, Form, ShapedGraph, ShapedNode};
pub use symbols::Origin;

use crate::{Content, Descriptor, Error, Name, NameMap, Scope};

/// The descriptors of one graph's values, and what has been learned about the sizes in them.
#[derive(Clone)]
pub struct Inference {
    scope: Scope,
    values: NameMap<Descriptor>,
    facts: Facts,
    requirements: Vec<Requirement>,
    required: HashSet<Cond>,
    /// Each size that depends on the data, with the most that it can be.
    upper_bounds: Pairs,
    equalities: Pairs,
    inspection: Option<Box<Inspection>>,
    /// Present if inference goes on after a node that cannot run.
    faults: Option<Vec<Error>>,
    /// The symbols that are read off each value during a run.
    origins: NameMap<Vec<(Symbol, Origin)>>,
    /// How many subgraphs and expansions enclose the node being inferred.
    depth: usize,
    /// Set while a rewrite's nodes are inferred: they may rely only on what is already known.
    on_trial: bool,
    /// Whether this subgraph, or one around it, has been inferred before.
    is_repeat: bool,
    shared: Arc<Mutex<Shared>>,
}

/// What a graph has in common with its subgraphs.
#[derive(Default)]
struct Shared {
    policy: Assume,
    assumptions: Vec<Cond>,
    symbol_names: symbols::SymbolNames,
    effort: effort::Effort,
}

impl Inference {
    /// A context that knows no value yet.
    pub fn new(scope: &Scope, policy: Assume) -> Self {
        Self::sharing(
            scope,
            Facts::default(),
            0,
            Arc::new(Mutex::new(Shared { policy, ..Shared::default() })),
        )
    }

    fn sharing(scope: &Scope, facts: Facts, depth: usize, shared: Arc<Mutex<Shared>>) -> Self {
        let (values, requirements, required, upper_bounds, equalities, origins) = Default::default();
        let scope = scope.clone();
        Self {
            scope,
            values,
            facts,
            requirements,
            required,
            upper_bounds,
            equalities,
            inspection: None,
            faults: None,
            origins,
            depth,
            on_trial: false,
            is_repeat: false,
            shared,
        }
    }

    /// A context for inferring one node on real values, `depth` expansions and subgraphs down.
    pub(crate) fn nested(scope: &Scope, depth: usize) -> Self {
        Self::sharing(scope, Facts::default(), depth, Arc::default())
    }

    /// A context for a subgraph. It starts from this one's facts, and what it learns stays in it.
    fn child(&self, attribute: &Name, is_repeat: bool) -> Self {
        let inspection = self.inspection().map(|own| Box::new(own.for_subgraph(attribute)));
        Self {
            inspection,
            is_repeat: self.is_repeat || is_repeat,
            faults: self.faults.as_ref().map(|_| Vec::new()),
            ..Self::sharing(&self.scope, self.facts.clone(), self.depth + 1, self.shared.clone())
        }
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The opsets, functions and operators that nodes are read with.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// What is known to hold about the symbols.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// The descriptor of a value.
    pub fn get(&self, name: &Name) -> Option<&Descriptor> {
        self.values.get(name)
    }

    /// The descriptor of a value, which is [`Descriptor::Unknown`] if there is none.
    pub fn describe(&self, name: &Name) -> &Descriptor {
        self.get(name).unwrap_or(&Descriptor::Unknown)
    }

    /// Sets the descriptor of a value.
    pub fn set(&mut self, name: Name, descriptor: Descriptor) {
        if !name.is_empty() {
            self.log_value(&name, &descriptor);
            self.values.insert(name, descriptor);
        }
    }

    /// Every descriptor, those of [internal](is_internal) values included.
    pub fn values(&self) -> &NameMap<Descriptor> {
        &self.values
    }

    /// Forgets a value, and gives its descriptor.
    pub fn remove(&mut self, name: &Name) -> Option<Descriptor> {
        self.origins.remove(name);
        self.inspection.iter_mut().for_each(|inspection| inspection.repeats = Default::default());
        self.values.remove(name)
    }

    /// Forgets every value, symbol, condition and subgraph. The scope and the settings stay.
    pub fn reset(&mut self) {
        let policy = self.shared().policy.clone();
        *self = Self { inspection: self.inspection.take(), ..Self::new(&self.scope, policy) };
        if let Some(inspection) = &mut self.inspection {
            (inspection.children, inspection.skipped, inspection.repeats) = Default::default();
            inspection.promised.clear();
        }
    }

    /// `descriptor` in the simplest form that the facts allow.
    fn simplified(&self, descriptor: &Descriptor) -> Descriptor {
        // Most shapes are as simple as they can be already, and are then shared rather than built again.
        if let Descriptor::Tensor(tensor) = descriptor
            && matches!(tensor.content, Content::Unknown | Content::Constant(_))
            && descriptor
                .shape()
                .unwrap_or_default()
                .iter()
                .all(|dim| dim.as_const().is_some() || (dim.is_valid() && self.facts.simplify(dim) == *dim))
        {
            return descriptor.clone();
        }
        descriptor.map_dims(&mut |dim| Some(self.facts.simplify(dim)).filter(Dim::is_valid))
    }

    /// Restates every descriptor under all that has been learned since it was made.
    pub fn simplify_all(&mut self) {
        self.proofs_for(0, self.values.len()).during(|| self.restate(&Self::simplified));
    }

    fn restate(&mut self, change: &dyn Fn(&Self, &Descriptor) -> Descriptor) {
        // The order is fixed, since it decides what is left as it is if the steps run out.
        let mut symbolic = Vec::from_iter(self.values.iter().filter(|(_, old)| old.constant().is_none()));
        symbolic.sort_unstable_by_key(|&(name, _)| name);
        let restated = symbolic.into_iter().map(|(name, old)| (name, old, change(self, old)));
        let changed: Vec<_> =
            restated.filter(|(_, old, new)| *old != new).map(|(name, _, new)| (name.clone(), new)).collect();
        changed.into_iter().for_each(|(name, descriptor)| self.set(name, descriptor));
    }
}
