//! Measuring how two models differ on the same inputs.

pub(super) mod samples;
pub(super) mod tally;

use std::time::{Duration, Instant};

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::{Model, Type, ValueInfo};
use sardonyx_ir::{Name, NameSet, Result, ensure, error};

pub use self::samples::Sample;
use self::samples::{Padding, runs};
use self::tally::{Tally, run, shapes_of};
use super::{Summary, cast};
use crate::shapes::ShapesContext;
use crate::{Session, SessionOptions};

/// How to [`compare`].
#[derive(Clone)]
pub struct CompareOptions {
    session: SessionOptions,
    tolerance: f64,
}

impl Default for CompareOptions {
    fn default() -> Self {
        Self { session: SessionOptions::new(), tolerance: 1e-4 }
    }
}

impl CompareOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How both models are run.
    pub fn session(self, session: SessionOptions) -> Self {
        Self { session, ..self }
    }

    /// The error above which two tensors have parted. The default is 0.0001, and infinity looks at outputs alone.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }
}

/// How far a value of the second model is from that of the first.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Deviation {
    /// The value's name in the first model.
    pub name: Name,
    /// For floats, the root mean square of the difference over that of the first model's value; for other types, the
    /// share of elements that differ. It is infinite if the shapes differ, or only one has a NaN or an infinity.
    pub error: f64,
    /// The largest difference of one float.
    pub max_difference: Option<f64>,
    /// The mean cosine between vectors of floats along the last axis.
    pub cosine: Option<f64>,
    /// The share of those vectors whose largest element is in the same place.
    pub top1_agreement: Option<f64>,
    /// Whether the two had the same shape in every run.
    pub same_shape: bool,
}

impl Deviation {
    fn new(name: &Name, tally: &Tally) -> Self {
        let (cosine, top1_agreement) = tally.distance.cosine_and_top().unzip();
        let max_difference = tally.has_floats.then(|| tally.distance.largest());
        let (error, same_shape) = (tally.error(), !tally.is_mismatched);
        Self { name: name.clone(), error, max_difference, cosine, top1_agreement, same_shape }
    }
}

/// The result of [`compare`]. Each pair has the first model's figure first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The largest error of an output of floats, or of any output if none has floats.
    pub error: f64,
    /// The outputs that both models have.
    pub outputs: Vec<Deviation>,
    /// The first few tensors of one name and shape in both models that are beyond the tolerance, in the first run.
    pub first_differences: Vec<Deviation>,
    /// The number of runs.
    pub runs: usize,
    /// The mean time of a warm run.
    pub times: [Duration; 2],
    /// The size of the weights.
    pub weight_bytes: [u64; 2],
}

/// Runs two models on `samples`, and measures how far the second is from the first.
///
/// Inputs and outputs are matched by name, or by position if the names differ. Samples have the first model's names.
/// Positions that an attention mask marks as padding are left out.
pub fn compare(
    first: &Model,
    second: &Model,
    samples: &[Sample],
    options: &CompareOptions,
) -> Result<Comparison> {
    ensure!(options.tolerance >= 0.0, InvalidInput, "the tolerance must not be negative");
    let load = |model, which: &str| {
        options.session.load_model(try_copy(model)?).map_err(|cause| cause.while_doing(which))
    };
    let sessions = [load(first, "the first model")?, load(second, "the second model")?];
    let samples = runs(samples, sessions[0].inputs(), false)?;
    ensure!(!samples.is_empty(), InvalidInput, "there are no samples to compare on");
    let pairs = matched(sessions[0].outputs(), sessions[1].outputs());
    ensure!(!pairs.is_empty(), InvalidInput, "the models have no output in common");
    let shapes = shapes_of(first, sessions[0].plans.scope.context());

    let (mut tallies, mut times) = (vec![Tally::default(); pairs.len()], [Duration::ZERO; 2]);
    for (index, sample) in samples.iter().enumerate() {
        let feeds = [sample, &adapted(sample, &sessions)?];
        let mut timed = |side: usize| {
            let doing = format!("the {} model, on sample {}", ["first", "second"][side], index + 1);
            let (outputs, time) = timed_run(&sessions[side], feeds[side], index == 0, samples.len())
                .map_err(|cause| cause.while_doing(doing))?;
            times[side] += time / samples.len() as u32;
            Result::<_>::Ok(outputs)
        };
        let (want, got, padding) = (timed(0)?, timed(1)?, Padding::of(sample, &first.graph.inputs));
        for (tally, (a, b)) in tallies.iter_mut().zip(&pairs) {
            tally.add(
                want.get(a)?,
                got.get(b)?,
                padding.as_ref(),
                shapes.get(a).and_then(|own| own.shape()),
            )?;
        }
    }
    let first_differences = match tallies.iter().any(|tally| tally.error() > options.tolerance) {
        true => first_differences(&sessions, &samples[0], &shapes, options)?,
        false => Vec::new(),
    };
    Ok(Comparison {
        error: Tally::worst(&tallies),
        outputs: pairs.iter().zip(&tallies).map(|((name, _), tally)| Deviation::new(name, tally)).collect(),
        first_differences,
        runs: samples.len(),
        times,
        weight_bytes: [first, second].map(|model| Summary::of(model).weight_bytes()),
    })
}

/// The outputs, and the least time of as many runs as are quickly made.
fn timed_run(
    session: &Session,
    sample: &Sample,
    is_cold: bool,
    samples: usize,
) -> Result<(crate::Outputs, Duration)> {
    const MOST_RUNS: usize = 5;
    let (start, patience) = (Instant::now(), Duration::from_millis(500) / samples as u32);
    let outputs = run(session, sample)?;
    let mut least = start.elapsed();
    for _ in (1..MOST_RUNS).take_while(|&done| start.elapsed() < patience || (is_cold && done == 1)) {
        let again = Instant::now();
        run(session, sample)?;
        least = least.min(again.elapsed());
    }
    Ok((outputs, least))
}

/// The names that two lists share, or if there are none and the lists are equally long, the names at each position.
fn matched<'a>(first: &'a [ValueInfo], second: &'a [ValueInfo]) -> Vec<(&'a Name, &'a Name)> {
    let shared = first.iter().filter(|a| second.iter().any(|b| a.name == b.name));
    match Vec::from_iter(shared.map(|own| (&own.name, &own.name))) {
        none if none.is_empty() && first.len() == second.len() => {
            first.iter().zip(second).map(|(a, b)| (&a.name, &b.name)).collect()
        }
        shared => shared,
    }
}

/// A sample of the first model under the names and types of the second.
fn adapted(sample: &Sample, [first, second]: &[Session; 2]) -> Result<Sample> {
    let value_for = |(position, input): (usize, &ValueInfo)| {
        let named = |name: &Name| sample.iter().find(|(own, _)| *name == own.as_str());
        let twin = first.inputs().get(position).filter(|twin| {
            first.inputs().len() == second.inputs().len() && second.input(&twin.name).is_err()
        });
        let missing = || {
            error!(InvalidInput, "the samples have nothing for input `{}` of the second model", input.name)
        };
        let (_, tensor) = named(&input.name).or_else(|| named(&twin?.name)).ok_or_else(missing)?;
        let wanted = if let Some(Type::Tensor(declared)) = &input.r#type { declared.dtype } else { None };
        let wanted = wanted.filter(|wanted| wanted.is_float() == tensor.dtype().is_float());
        Ok((input.name.to_string(), cast(tensor, wanted.unwrap_or(tensor.dtype()))?))
    };
    let is_override =
        |(name, _): &&(String, _)| second.overridable_inputs().iter().any(|own| own.name == **name);
    let overrides = sample.iter().filter(is_override).cloned().map(Ok);
    second.inputs().iter().enumerate().map(value_for).chain(overrides).collect()
}

fn first_differences(
    sessions: &[Session; 2],
    sample: &Sample,
    shapes: &ShapesContext,
    options: &CompareOptions,
) -> Result<Vec<Deviation>> {
    const MOST_LISTED: usize = 5;
    /// Fetched tensors are all in memory at once.
    const FETCHED_TOGETHER: usize = 64;
    let [mut first, mut second] = sessions.each_ref().map(|session| session.model().graph.clone());
    first.tidy().and(second.tidy())?;
    let theirs: NameSet = second.nodes.iter().flat_map(|node| &node.outputs).cloned().collect();
    let is_data = |name: &Name| shapes.get(name).is_none_or(|own| !own.is_known());
    let ours = first.nodes.iter().flat_map(|node| &node.outputs);
    let shared =
        Vec::from_iter(ours.filter(|name| !name.is_empty() && theirs.contains(name) && is_data(name)));
    let (feeds, padding) = ([sample, &adapted(sample, sessions)?], Padding::of(sample, &first.inputs));
    let mut found = Vec::new();
    for names in shared.chunks(FETCHED_TOGETHER) {
        let fetch = |side: usize| {
            let mut model = try_copy(sessions[side].model())?;
            model.graph.outputs = names.iter().map(|name| ValueInfo::new(*name, None)).collect();
            run(&options.session.load_model(model)?, feeds[side])
        };
        let (want, got) = (fetch(0)?, fetch(1)?);
        for name in names {
            let (mut tally, dims) = (Tally::default(), shapes.get(name).and_then(|own| own.shape()));
            tally.add(want.get(name)?, got.get(name)?, padding.as_ref(), dims)?;
            // Exporters number their values, so one name may mean two things.
            if !tally.is_mismatched && tally.error() > options.tolerance {
                found.push(Deviation::new(name, &tally));
            }
            if found.len() == MOST_LISTED {
                return Ok(found);
            }
        }
    }
    Ok(found)
}
