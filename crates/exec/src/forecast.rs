//! The memory and arithmetic of a run, from the plan's own layout and without calling a kernel.

use std::collections::{BTreeMap, HashMap, HashSet};

use sardonyx_dim::{Dim, Symbol};
use sardonyx_ir::{Descriptor, ErrorKind, Name, Origin, Result, error};

use crate::Frame;
use crate::plan::{Action, Binding, BodyPlan, Plan, Step, Store, StoreId};

/// What one run of a plan takes, besides its inputs and weights.
#[derive(Clone, Default)]
pub struct Usage {
    /// The arena: values between steps, and the kernels' working memory.
    pub arena_bytes: u64,
    /// The most that is outside the arena at once: outputs, and values whose size depends on the data.
    pub heap_bytes: u64,
    /// The bytes that are live at the step where they are most.
    pub live_formula: Dim,
    /// The node of that step.
    pub fullest_node: Name,
    /// The arithmetic, with each loop body counted once.
    pub operations: u64,
    /// The same as a formula.
    pub operations_formula: Dim,
    /// Each value that a step computes, with its bytes.
    pub tensors: Vec<(Name, Descriptor, u64)>,
    /// The sizes that were taken at their upper bounds.
    pub bounded: Vec<(Symbol, i64)>,
    /// The values that are left out because their size is unknown.
    pub uncounted: Vec<Name>,
}

/// The bytes of a tensor, as a formula.
pub fn byte_formula(descriptor: &Descriptor) -> Option<Dim> {
    Some(Dim::product(descriptor.shape()?) * Dim::from(descriptor.dtype()?.size()))
}

/// The sizes that a forecast is for.
struct Known<'a> {
    given: &'a HashMap<String, i64>,
    found: HashMap<Symbol, i64>,
}

impl Known<'_> {
    fn evaluate(&self, dim: &Dim) -> Option<i64> {
        dim.evaluate(&|symbol| self.found.get(symbol).copied())
    }
}

impl Plan {
    /// Lays out a run on inputs of these shapes. Sizes that depend on the data are `given` by name, or else
    /// taken at their bounds. `None` means that the shapes break one of the plan's assumptions.
    pub fn forecast(&self, inputs: &[Vec<i64>], given: &HashMap<String, i64>) -> Result<Option<Usage>> {
        self.forecast_with(inputs, &mut Known { given, found: HashMap::new() })
    }

    /// The symbols that are bound while the plan runs, those of subgraphs included.
    pub fn symbols(&self) -> Vec<Symbol> {
        let own = self.schedule.segments.iter().flat_map(|segment| &segment.bindings);
        let inner = self.steps.iter().flat_map(Step::bodies).flat_map(Plan::symbols);
        own.map(|binding| binding.symbol.clone()).chain(inner).collect()
    }

    /// The bytes of the session's packed weights, and of the constants that steps read as they are.
    pub fn weight_bytes(&self) -> u64 {
        self.scope.weights().packed_bytes() as u64 + self.own_weight_bytes(&mut HashSet::new())
    }

    fn own_weight_bytes(&self, seen: &mut HashSet<*const u8>) -> u64 {
        let mut total = self.estimated_weight_bytes;
        for store in &self.stores {
            if let Store::Constant(value) = store
                && let Ok(tensor) = value.tensor()
                && seen.insert(tensor.as_bytes().as_ptr())
            {
                total += tensor.as_bytes().len();
            }
        }
        for step in &self.steps {
            if let Action::Late(constants, _) = &step.action {
                total += constants.iter().flatten().map(|x| x.len() * x.dtype().size()).sum::<usize>();
            }
        }
        let inner = self.steps.iter().flat_map(Step::bodies).map(|body| body.own_weight_bytes(seen));
        total as u64 + inner.sum::<u64>()
    }

    fn forecast_with(&self, inputs: &[Vec<i64>], known: &mut Known<'_>) -> Result<Option<Usage>> {
        let (mut sizes, mut usage) = (Frame::new(self).sizes, Usage::default());
        for (symbol, register) in &self.schedule.outer {
            known.found.get(symbol).into_iter().for_each(|&value| sizes.bind(0, *register, value));
        }
        for (index, segment) in self.schedule.segments.iter().enumerate() {
            for binding in &segment.bindings {
                let value = self.forecast_symbol(binding, inputs, known, &mut usage)?;
                known.found.insert(binding.symbol.clone(), value);
                sizes.bind(index, binding.register, value);
            }
            if !sizes.settle(self, index)? {
                return Ok(None);
            }
            usage.arena_bytes = usage.arena_bytes.saturating_add(sizes.extent_len(index) as u64);
        }
        self.tally_steps(known, &mut usage)?;
        Ok(Some(usage))
    }

    fn forecast_symbol(
        &self,
        Binding { symbol, slot, origin, value, .. }: &Binding,
        inputs: &[Vec<i64>],
        known: &Known<'_>,
        usage: &mut Usage,
    ) -> Result<i64> {
        let of_input = match (&self.stores[self.slots[*slot].store], origin) {
            (Store::Input(index), Origin::Axis(axis)) => {
                inputs.get(*index).and_then(|shape| shape.get(*axis))
            }
            _ => None,
        };
        if let Some(&size) = of_input.or(known.given.get(symbol.name())) {
            return Ok(size);
        }
        let guards = self.schedule.segments.iter().flat_map(|segment| &segment.guards);
        let required = guards.filter_map(|(_, requirement)| requirement.condition.as_upper_bound());
        let bounds = self.upper_bounds.iter().cloned().chain(required);
        let own = bounds.filter(|(small, _)| small.as_symbol() == Some(symbol));
        let bound = own.filter_map(|(_, large)| known.evaluate(&large)).min().ok_or_else(|| {
            error!(NotFound, "the size {symbol} depends on the data and has no bound, so it must be given")
                .with_note(format!("a run reads it off `{value}`"))
        })?;
        usage.bounded.push((symbol.clone(), bound));
        Ok(bound)
    }

    fn tally_steps(&self, known: &mut Known<'_>, usage: &mut Usage) -> Result<()> {
        let mut live: BTreeMap<StoreId, (u64, Dim)> = BTreeMap::new();
        let (mut in_arena, mut on_heap, mut most_live, mut inner_arena) = (0u128, 0u128, 0, 0);
        for step in &self.steps {
            for (index, (slot, descriptor)) in step.outputs.iter().zip(&step.described).enumerate() {
                let (Some(slot), name) = (slot, step.node.outputs.get(index)) else { continue };
                let sized = byte_formula(descriptor).and_then(|x| Some((known.evaluate(&x)? as u64, x)));
                let Some((bytes, formula)) = sized else {
                    usage.uncounted.extend(name.cloned());
                    continue;
                };
                usage.tensors.extend(name.map(|name| (name.clone(), descriptor.clone(), bytes)));
                let store = self.slots[*slot].store;
                if live.insert(store, (bytes, formula)).is_none() {
                    *if self.is_in_arena(store) { &mut in_arena } else { &mut on_heap } += u128::from(bytes);
                }
            }
            let inner = step.costliest_body(known, usage)?;
            inner_arena = inner.arena_bytes.max(inner_arena);
            let heap_bytes = u64::try_from(on_heap + u128::from(inner.heap_bytes)).unwrap_or(u64::MAX);
            usage.heap_bytes = usage.heap_bytes.max(heap_bytes);
            let all_live = in_arena + u128::from(heap_bytes) + u128::from(inner.arena_bytes);
            if all_live > most_live {
                most_live = all_live;
                usage.fullest_node = step.node.label().clone();
                usage.live_formula = Dim::sum(live.values().map(|(_, x)| x)) + &inner.live_formula;
            }
            let own = step.work_formula.as_ref().and_then(|work| known.evaluate(work)).unwrap_or(0) as u64;
            usage.operations = usage.operations.saturating_add(own).saturating_add(inner.operations);
            usage.operations_formula = &usage.operations_formula
                + step.work_formula.clone().unwrap_or_default()
                + inner.operations_formula;
            usage.tensors.extend(inner.tensors);
            usage.bounded.extend(inner.bounded);
            usage.uncounted.extend(inner.uncounted);
            for &store in &step.frees {
                let bytes = live.remove(&store).map_or(0, |(bytes, _)| bytes);
                *if self.is_in_arena(store) { &mut in_arena } else { &mut on_heap } -= u128::from(bytes);
            }
        }
        usage.arena_bytes = usage.arena_bytes.saturating_add(inner_arena);
        Ok(())
    }
}

impl Step {
    fn bodies(&self) -> impl Iterator<Item = &Plan> {
        let bodies: &[BodyPlan] = if let Action::Kernel(_, bodies) = &self.action { bodies } else { &[] };
        bodies.iter().filter_map(|body| body.plan.as_ref().ok())
    }

    /// The usage of the subgraph that takes the most memory, among those that can run at these sizes.
    fn costliest_body(&self, known: &mut Known<'_>, outer: &mut Usage) -> Result<Usage> {
        let mut all = Vec::new();
        for body in self.bodies() {
            match body.forecast_with(&[], known) {
                Ok(usage) => all.extend(usage),
                Err(error) if error.kind() == ErrorKind::InvalidInput => {}
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    outer.uncounted.extend(body.steps.iter().map(|step| step.node.outputs[0].clone()))
                }
                Err(error) => return Err(error),
            }
        }
        let bytes = |usage: &Usage| usage.arena_bytes.saturating_add(usage.heap_bytes);
        Ok(all.into_iter().max_by_key(bytes).unwrap_or_default())
    }
}
