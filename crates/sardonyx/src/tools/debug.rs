//! Finding the node or the rewrite at which a run goes wrong.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::elements::to_floats;
use sardonyx_ir::{Action, ActionKind, Name, Result, bail, error};

use crate::{Cancel, Model, Optimization, Outputs, RunOptions, SessionOptions, ValueRef};

/// Outputs agree if they differ by no more than this share of the largest magnitude; 16-bit floats get more.
const TOLERANCE: f64 = 1e-3;
const HALF_TOLERANCE: f64 = 2e-2;

fn floats(value: ValueRef<'_>) -> Option<Vec<f64>> {
    to_floats(value.tensor().ok().filter(|tensor| tensor.dtype().is_float())?).ok()
}

fn has_nan(value: ValueRef<'_>) -> bool {
    match value {
        ValueRef::Sequence(items) => items.iter().any(|item| has_nan(item.view())),
        _ => floats(value).is_some_and(|all| all.iter().any(|x| x.is_nan())),
    }
}

/// Runs a model with no fusion, and fails at the first node whose output holds a NaN.
pub fn run_until_nan(
    model: &Model,
    options: &SessionOptions,
    inputs: &[(&str, ValueRef<'_>)],
) -> Result<Outputs> {
    if let Some((name, _)) = inputs.iter().find(|(_, value)| has_nan(*value)) {
        bail!(InvalidInput, "input `{name}` holds a NaN");
    }
    let (cancel, found) = (Cancel::new(), Arc::new(OnceLock::new()));
    let (stop, first) = (cancel.clone(), found.clone());
    let watching = options.clone().optimization(Optimization::None).action_handler(move |action| {
        let node = action.node();
        action.perform_and_inspect(|outputs| {
            if let Some(node) = node.filter(|_| outputs.iter().any(|output| has_nan(*output))) {
                first
                    .get_or_init(|| error!(InvalidInput, "this node is the first to produce a NaN").at(node));
                stop.cancel();
            }
        });
    });
    let session = watching.load_model(try_copy(model)?)?;
    let outputs = session.run_with(inputs.iter().copied(), &RunOptions::new().cancel(&cancel));
    found.get().cloned().map_or(outputs, Err)
}

/// How optimised execution departs from plain execution.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// What differs, in words.
    pub description: String,
    /// The rule after which it differs, and the node that the rule was applied at.
    pub rewrite: Option<(String, Name)>,
}

/// Runs a model with and without rewrites and, if the outputs differ, bisects to the rewrite at fault.
///
/// Floats may differ by 0.1% of an output's largest magnitude, or 2% for 16-bit ones.
pub fn find_difference(
    model: &Model,
    options: &SessionOptions,
    inputs: &[(&str, ValueRef<'_>)],
) -> Result<Option<Difference>> {
    let run = |options: SessionOptions| options.load_model(try_copy(model)?)?.run(inputs.iter().copied());
    let plain = run(options.clone().optimization(Optimization::None))?;
    // Gives what differs when only the first `limit` rewrites are applied, and those rewrites.
    let attempt = |limit: usize| {
        let applied = Arc::new(Mutex::new(Vec::new()));
        let log = applied.clone();
        let outputs =
            run(options.clone().optimization(Optimization::All).action_handler(move |action: Action<'_>| {
                let Some(node) = action.node().filter(|_| action.kind() == ActionKind::Rewrite) else {
                    action.perform();
                    return;
                };
                let (mut log, name) = (log.lock().unwrap_or_else(PoisonError::into_inner), action.name());
                if log.len() < limit && action.perform() {
                    log.push((name.to_owned(), node.label().clone()));
                }
            }));
        let difference = match outputs {
            Ok(outputs) => plain.iter().zip(outputs.iter()).find_map(|((name, want), (_, got))| {
                Some(format!("output `{name}` {}", compare(want.view(), got.view())?))
            }),
            Err(error) => Some(format!("the optimised run fails: {error}")),
        };
        let applied = std::mem::take(&mut *applied.lock().unwrap_or_else(PoisonError::into_inner));
        (difference, applied)
    };
    let (Some(description), applied) = attempt(usize::MAX) else { return Ok(None) };
    let limits: Vec<usize> = (0..applied.len()).collect();
    let first_bad = limits.partition_point(|&limit| attempt(limit).0.is_none());
    Ok(Some(Difference { description, rewrite: first_bad.checked_sub(1).map(|last| applied[last].clone()) }))
}

fn compare(want: ValueRef<'_>, got: ValueRef<'_>) -> Option<String> {
    match (want, got) {
        (ValueRef::Sequence(a), ValueRef::Sequence(b)) if a.len() == b.len() => {
            a.iter().zip(b.iter()).find_map(|(a, b)| compare(a.view(), b.view()))
        }
        (ValueRef::Map(a), ValueRef::Map(b)) if a.keys() == b.keys() => {
            compare(a.values().into(), b.values().into())
        }
        (ValueRef::Tensor(a), ValueRef::Tensor(b)) if a.shape() != b.shape() => {
            Some(format!("has shape {:?} instead of {:?}", b.shape(), a.shape()))
        }
        _ => {
            let Some((wanted, found)) = floats(want).zip(floats(got)) else {
                return (want.to_value().ok() != got.to_value().ok()).then(|| "differs".to_owned());
            };
            let share = if want.tensor().ok()?.dtype().is_half() { HALF_TOLERANCE } else { TOLERANCE };
            let scale = wanted.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
            let agree =
                |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= share * scale;
            let (index, (a, b)) =
                wanted.into_iter().zip(found).enumerate().find(|(_, (a, b))| !agree(*a, *b))?;
            Some(format!("has {} instead of {} at element {index}", b as f32, a as f32))
        }
    }
}
