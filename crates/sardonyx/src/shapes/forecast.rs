//! The memory and arithmetic of a run, without running.

use std::collections::HashMap;
use std::sync::Arc;

use sardonyx_dim::{Dim, Symbol};
use sardonyx_exec::{Plan, Usage, byte_formula};
use sardonyx_ir::model::ValueInfo;
use sardonyx_ir::{Assume, Descriptor, ErrorKind, Inference, Name, Origin, Result, name_stem};
use sardonyx_ir::{bail, ensure, error, is_internal, quoted, unknown_name};

use super::Limit;
use crate::Session;
use crate::session::plans::Signature;

/// What one run takes at given sizes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Forecast {
    /// The size of each input dimension, in the order of the inputs.
    pub dims: Vec<(String, usize)>,
    /// The sizes that depend on the data and were taken at their upper bounds.
    pub bounded: Vec<(String, i64)>,
    /// The sum of the next three. The inputs belong to the caller, and are not part of it.
    pub peak_bytes: u64,
    /// The weights, as the kernels keep them.
    pub weight_bytes: u64,
    /// The arena, which holds the values between nodes and the kernels' scratch memory.
    pub arena_bytes: u64,
    /// The outputs, with any values whose size depends on the data.
    pub output_bytes: u64,
    /// The weights and the values that are live at [`fullest_node`](Self::fullest_node). It is a little below
    /// the peak, which also has the gaps between values.
    pub peak_formula: Dim,
    /// The node at which the most memory is live, at these sizes.
    pub fullest_node: Name,
    /// The arithmetic, counting a multiply-add as two operations and the body of a loop once.
    pub operations: u64,
    /// The arithmetic as a formula.
    pub operations_formula: Dim,
    /// The tensors that the run computes, largest first. Fusion removes some of the model's.
    pub tensors: Vec<TensorCost>,
    /// The values that are left out of the figures because their size is unknown.
    pub uncounted: Vec<Name>,
    /// From [`Session::fit`], the limit of the model that ended the search, if memory did not.
    pub stopped_by: Option<Limit>,
}

/// The memory of one tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorCost {
    /// Its name, or that of the node that it belongs to if the model has no such tensor.
    pub name: Name,
    /// Its type and shape.
    pub descriptor: Descriptor,
    /// Its size.
    pub bytes: u64,
    /// Its size as a formula.
    pub formula: Dim,
}

fn model_name(name: Name) -> Name {
    if is_internal(&name) { name_stem(&name).into() } else { name }
}

/// The shapes of a session's inputs, and the dimensions in them.
pub(super) struct OpenInputs {
    shapes: Vec<Vec<Dim>>,
    dims: Vec<String>,
}

impl OpenInputs {
    /// The dimensions that have no size in `given`.
    pub(super) fn missing(&self, given: &HashMap<String, i64>) -> Vec<&str> {
        self.dims.iter().map(String::as_str).filter(|name| !given.contains_key(*name)).collect()
    }
}

impl Session {
    /// Forecasts a run from the plan that would execute it. `dims` gives every input dimension by name, but for those
    /// that follow from others; an axis without a name is `INPUT_AXIS`, such as `x_0`. Sizes that depend on the data may
    /// be given too, and are otherwise taken at their bounds.
    pub fn forecast(&self, dims: &[(&str, usize)]) -> Result<Forecast> {
        let (inputs, mut given) = self.open_inputs(dims)?;
        let assumed = self.assume_sizes(&inputs.dims, dims);
        let chosen = Vec::from_iter(assumed.iter().filter(|own| !own.is_implied));
        if !chosen.is_empty() {
            let error = error!(
                InvalidInput,
                "no size is given for {}",
                quoted(chosen.iter().map(|own| own.name.as_str()))
            );
            let least = Vec::from_iter(chosen.iter().map(|own| format!("{}={}", own.name, own.size)));
            return Err(error.with_note(format!("the smallest run has {}", least.join(", "))));
        }
        given.extend(assumed.into_iter().map(|own| (own.name, own.size as i64)));
        self.forecast_with(&inputs, &given)
    }

    pub(super) fn open_inputs(&self, dims: &[(&str, usize)]) -> Result<(OpenInputs, HashMap<String, i64>)> {
        let mut engine = Inference::new(&self.plans.scope, Assume::Names);
        engine.declare_inputs(self.inputs())?;
        let mut inputs = OpenInputs { shapes: Vec::new(), dims: Vec::new() };
        for ValueInfo { name, .. } in self.inputs() {
            let Some(shape) = engine.describe(name).shape() else {
                bail!(Unsupported, "there is no forecast, as input `{name}` is not a tensor of declared rank")
            };
            for symbol in shape.iter().filter_map(Dim::as_symbol) {
                if !inputs.dims.iter().any(|dim| dim == symbol.name()) {
                    inputs.dims.push(symbol.name().to_owned());
                }
            }
            inputs.shapes.push(shape.to_vec());
        }
        let symbols = self.plans.find(&Signature::default(), &|_| false).map(|plan| plan.symbols());
        let late = symbols.iter().flatten().filter(|symbol| symbol.epoch() > 0).map(Symbol::name);
        let known = inputs.dims.iter().map(String::as_str).chain(late);
        if let Some((name, _)) = dims.iter().find(|(name, _)| !known.clone().any(|own| own == *name)) {
            return Err(unknown_name("dimension", name, known));
        }
        let given = dims.iter().map(|&(name, size)| (name.to_owned(), size.try_into().unwrap_or(i64::MAX)));
        Ok((inputs, given.collect()))
    }

    pub(super) fn forecast_with(
        &self,
        inputs: &OpenInputs,
        given: &HashMap<String, i64>,
    ) -> Result<Forecast> {
        let missing = inputs.missing(given);
        ensure!(missing.is_empty(), InvalidInput, "no size is given for {}", quoted(missing));
        let size = |dim: &Dim| dim.evaluate(&|symbol| given.get(symbol.name()).copied()).unwrap_or_default();
        let shapes: Vec<Vec<i64>> =
            inputs.shapes.iter().map(|shape| shape.iter().map(size).collect()).collect();
        let (plan, usage) = self.lay_out(&shapes, given).map_err(|error| match error.kind() {
            ErrorKind::NotFound => error.with_kind(ErrorKind::InvalidInput),
            _ => error,
        })?;

        let weight_bytes = plan.weight_bytes();
        let mut tensors =
            Vec::from_iter(usage.tensors.into_iter().filter_map(|(name, descriptor, bytes)| {
                Some(TensorCost {
                    name: model_name(name),
                    formula: byte_formula(&descriptor)?,
                    descriptor,
                    bytes,
                })
            }));
        tensors.sort_by_key(|tensor| std::cmp::Reverse(tensor.bytes));
        Ok(Forecast {
            dims: inputs.dims.iter().map(|name| (name.clone(), given[name] as usize)).collect(),
            bounded: usage.bounded.iter().map(|(symbol, size)| (symbol.name().to_owned(), *size)).collect(),
            peak_bytes: weight_bytes.saturating_add(usage.arena_bytes).saturating_add(usage.heap_bytes),
            weight_bytes,
            arena_bytes: usage.arena_bytes,
            output_bytes: usage.heap_bytes,
            peak_formula: usage.live_formula + weight_bytes as i64,
            fullest_node: model_name(usage.fullest_node),
            operations: usage.operations,
            operations_formula: usage.operations_formula,
            tensors,
            uncounted: usage.uncounted.into_iter().map(model_name).collect(),
            stopped_by: None,
        })
    }

    /// Finds or makes the plan that a run on these shapes would use, and lays that run out.
    fn lay_out(&self, shapes: &[Vec<i64>], given: &HashMap<String, i64>) -> Result<(Arc<Plan>, Usage)> {
        let sample = |engine: &Inference, declared: &[ValueInfo]| {
            let axes = declared.iter().zip(shapes).flat_map(|(input, shape)| {
                engine.origins(&input.name).iter().filter_map(move |(symbol, origin)| match origin {
                    Origin::Axis(axis) => Some((symbol.clone(), shape[*axis])),
                    Origin::Element(_) => None,
                })
            });
            axes.collect()
        };
        let (signature, mut unfit) = (Signature::default(), Vec::new());
        loop {
            ensure!(unfit.len() < 64, Internal, "no plan fits the sizes");
            let tried = |plan: &Arc<Plan>| unfit.iter().any(|other| Arc::ptr_eq(other, plan));
            let plan = self.plans.make_for(&self.inputs, &signature, &tried, &sample)?;
            match plan.forecast(shapes, given)? {
                Some(usage) => return Ok((plan, usage)),
                None => unfit.push(plan),
            }
        }
    }
}
