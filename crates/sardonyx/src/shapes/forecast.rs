//! The memory and arithmetic of a run, without running.

use std::collections::HashMap;
use std::sync::Arc;

use sardonyx_dim::{Dim, Symbol};
use sardonyx_exec::{Plan, Usage, byte_formula};
use sardonyx_ir::model::ValueInfo;
use sardonyx_ir::{Assume, Descriptor, ErrorKind, Inference, Name, Origin, Result, name_stem};
use sardonyx_ir::{bail, ensure, error, is_internal, quoted, unknown_name};

use crate::Session;
use crate::session::plans::Signature;

/// The largest size that [`Session::fit`] considers.
const MOST_FITTED: usize = i32::MAX as usize;
/// The longest run of sizes that the model refuses which [`Session::fit`] looks past.
const WIDEST_GAP: usize = 256;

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
struct OpenInputs {
    shapes: Vec<Vec<Dim>>,
    dims: Vec<String>,
}

impl Session {
    /// Forecasts a run from the plan that would execute it. `dims` gives every input dimension by name; an
    /// axis without one is `INPUT_AXIS`, such as `x_0`. Sizes that depend on the data may be given too, and
    /// are otherwise taken at their bounds.
    pub fn forecast(&self, dims: &[(&str, usize)]) -> Result<Forecast> {
        let (inputs, given) = self.open_inputs(dims)?;
        self.forecast_with(&inputs, &given)
    }

    /// Forecasts the largest run that peaks within `budget_bytes` and meets the model's limits. `dims` gives
    /// every input dimension but one, whose name is returned; its size is among the forecast's `dims`.
    pub fn fit(&self, dims: &[(&str, usize)], budget_bytes: u64) -> Result<(String, Forecast)> {
        let (inputs, mut given) = self.open_inputs(dims)?;
        let free: Vec<&str> =
            inputs.dims.iter().map(String::as_str).filter(|x| !given.contains_key(*x)).collect();
        let free = match free[..] {
            [free] => free,
            [] => bail!(InvalidInput, "one dimension must be left free, but none is"),
            _ => bail!(InvalidInput, "one dimension must be left free, but {} are", quoted(free)),
        };
        // The forecast for the largest size in `low + 1..=high` that the model accepts.
        let mut nearest = |low: usize, high: usize| {
            let mut result = Err(error!(InvalidInput, "no size was tried"));
            for size in (low + 1..=high).rev().take(WIDEST_GAP) {
                given.insert(free.to_owned(), size as i64);
                result = self.forecast_with(&inputs, &given);
                if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidInput) {
                    break;
                }
            }
            result
        };
        let (mut best, mut refusal, mut low, mut high) = (None, None, 0, None);
        while high.unwrap_or(MOST_FITTED + 1) > low + 1 {
            let size = high.map_or((2 * low + 1).min(MOST_FITTED), |high| usize::midpoint(low, high));
            match nearest(low, size) {
                Ok(forecast) if forecast.peak_bytes <= budget_bytes => (best, low) = (Some(forecast), size),
                Ok(forecast) => {
                    let peak = forecast.peak_bytes;
                    refusal = Some(error!(InvalidInput, "the smallest run takes {peak} bytes"));
                    high = Some(size);
                }
                // Either all of these sizes are refused, or the model takes only larger ones.
                Err(error) if size - low <= WIDEST_GAP || (best.is_none() && high.is_none()) => {
                    refusal.get_or_insert(error);
                    low = size;
                }
                Err(_) => high = Some(size),
            }
        }
        best.map(|forecast| (free.to_owned(), forecast)).ok_or_else(|| {
            let cause = refusal.unwrap_or_else(|| error!(InvalidInput, "the model takes none"));
            cause.while_doing(format_args!("no {free} fits in {budget_bytes} bytes"))
        })
    }

    fn open_inputs(&self, dims: &[(&str, usize)]) -> Result<(OpenInputs, HashMap<String, i64>)> {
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

    fn forecast_with(&self, inputs: &OpenInputs, given: &HashMap<String, i64>) -> Result<Forecast> {
        let missing: Vec<&str> =
            inputs.dims.iter().map(String::as_str).filter(|x| !given.contains_key(*x)).collect();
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
