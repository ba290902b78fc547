//! Making a model smaller and faster with fewer bits, by a fixed recipe or within an error.

mod calibrate;
mod choose;
mod encode;
mod form;
mod layers;
mod rewrite;
mod search;
mod survey;

use std::sync::Arc;

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::Model;
use sardonyx_ir::{Name, Result, Scope, check_cancelled, ensure, error, imported_version};
use sardonyx_kernels::{Gemm, IntegerGemm};
use sardonyx_rounding::Engine;

use self::calibrate::Calibration;
use self::encode::Encoder;
use self::form::{Form, Input, Processor};
use self::search::Search;
use self::survey::{LEAST_ELEMENTS, Role, Weight};
use super::compare::samples::runs;
use super::compare::tally::{run, shapes_of};
use super::emit::freeze_defaults;
use super::{CompareOptions, Comparison, Sample, compare};
use crate::SessionOptions;
use crate::session::contained;

/// A form for every weight, chosen without a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recipe {
    /// Weights are stored as `float16`. Inputs, outputs and arithmetic stay as they are.
    Float16,
    /// Weights take 8 bits, and so do the inputs of matrix products. With samples, so do those of convolutions.
    Int8,
    /// Matrix products take 4-bit blocks, but for the smallest, and all else is as for [`Int8`](Self::Int8).
    Int4,
}

/// What a search spends its error on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Goal {
    /// The shortest runs on this processor, for inputs like the samples.
    #[default]
    Speed,
    /// The smallest file.
    Size,
}

/// Is told the stage of the work, and how many of its steps are done, of how many.
type Progress = dyn Fn(&str, usize, usize) + Send + Sync;

/// How to [`quantize`].
#[derive(Clone, Default)]
pub struct QuantizeOptions {
    recipe: Option<Recipe>,
    max_error: Option<f64>,
    goal: Goal,
    session: SessionOptions,
    progress: Option<Arc<Progress>>,
}

impl QuantizeOptions {
    /// Options that still need a [`recipe`](Self::recipe), a [`max_error`](Self::max_error) or both.
    pub fn new() -> Self {
        Self::default()
    }

    /// Follows a recipe instead of searching.
    pub fn recipe(self, recipe: Recipe) -> Self {
        Self { recipe: Some(recipe), ..self }
    }

    /// The most that an output may differ from the original's, as relative RMS. A recipe that exceeds it fails.
    pub fn max_error(self, max_error: f64) -> Self {
        Self { max_error: Some(max_error), ..self }
    }

    /// What a search aims at.
    pub fn goal(self, goal: Goal) -> Self {
        Self { goal, ..self }
    }

    /// How the model is run on the samples.
    pub fn session(self, session: SessionOptions) -> Self {
        Self { session, ..self }
    }

    /// Calls `progress` with the stage of the work, the steps of it that are done, and their number.
    pub fn progress(self, progress: impl Fn(&str, usize, usize) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }

    fn report(&self, stage: &str, done: usize, total: usize) -> Result<()> {
        self.progress.iter().for_each(|progress| progress(stage, done, total));
        check_cancelled()
    }
}

/// What became of one weight.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QuantizedLayer {
    /// The name of the weight.
    pub weight: Name,
    /// The first node that uses it.
    pub node: Name,
    /// Its new form in words, such as `4-bit blocks of 32`; `None` if it was kept.
    pub form: Option<String>,
    /// Why it was kept.
    pub reason: Option<String>,
    /// Whether outlier channels of its input are evened out.
    pub is_smoothed: bool,
    /// Its size before and after.
    pub bytes: [u64; 2],
}

/// The result of [`quantize`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quantized {
    /// The new model.
    pub model: Model,
    /// Each weight of 1,024 floats or more.
    pub layers: Vec<QuantizedLayer>,
    /// The original beside the new model, on samples that it was not calibrated on. `None` without samples.
    pub comparison: Option<Comparison>,
}

/// A weight's new form, or why it has none.
type Verdict = Result<Form, String>;

/// Gives a model's weights fewer bits. The result runs on ONNX Runtime too.
///
/// A search needs `samples`, and a recipe is better with them. Batches are divided as needed, and a quarter is kept for
/// checking. If nothing fits the error, this fails with [`ErrorKind::Limit`](crate::ErrorKind::Limit).
pub fn quantize(model: &Model, samples: &[Sample], options: &QuantizeOptions) -> Result<Quantized> {
    let (recipe, max_error, scope) = (options.recipe, options.max_error, options.session.scope());
    ensure!(
        recipe.is_some() || max_error.is_some(),
        InvalidInput,
        "give the error that you accept, or a recipe"
    );
    let is_positive = max_error.is_none_or(|error| error > 0.0 && error.is_finite());
    ensure!(is_positive, InvalidInput, "the error must be a positive number, such as 0.05");
    ensure!(
        max_error.is_none() || !samples.is_empty(),
        InvalidInput,
        "sample inputs are needed to measure the error"
    );
    let options = &options.clone().session(options.session.clone().executor(scope.executor()));
    contained(|| {
        options.report("preparing", 0, 1)?;
        let prepared = prepared(model, options, &scope)?;
        let weights = survey::weights(&prepared.graph)?;
        ensure!(
            !weights.is_empty(),
            Unsupported,
            "the model has no matrix of {LEAST_ELEMENTS} floats or more to quantise"
        );
        let samples = usable_runs(&prepared, samples, options)?;
        ensure!(
            recipe.is_some() || samples.len() >= 2,
            InvalidInput,
            "a search needs at least 2 samples, so that it can be checked on one that it has not seen"
        );
        let [calibrating, tuning, checking] = divided(&samples, recipe.is_none());
        let shapes = shapes_of(&prepared, scope.context());
        let watched = if recipe == Some(Recipe::Float16) { &[] } else { &calibrating[..] };
        let calibration = Calibration::new((&prepared, &shapes), &weights, watched, options)?;
        let engine = Engine { executor: scope.executor(), gemm: Gemm::select(scope.target()) };
        let encoder = &Encoder::new(&weights, calibration, engine);
        let verdicts = match (recipe, max_error) {
            (Some(recipe), _) => {
                (0..weights.len()).map(|index| follow(recipe, encoder, index)).collect::<Result<_>>()?
            }
            (None, max_error) => {
                let processor =
                    Processor { has_byte_dot: IntegerGemm::select(scope.target()).has_byte_dot() };
                let search = Search { model: &prepared, shapes: &shapes, encoder, processor, options };
                search.run(max_error.unwrap_or_default(), &tuning, &checking)?
            }
        };
        let mut result = assemble(&prepared, encoder, verdicts, options)?;
        if !checking.is_empty() {
            options.report("comparing", 0, 1)?;
            let checking = Vec::from_iter(checking.into_iter().cloned());
            let how = CompareOptions::new().session(options.session.clone()).tolerance(f64::INFINITY);
            let comparison = compare(model, &result.model, &checking, &how)?;
            let (error, limit) = (comparison.error, max_error.unwrap_or(f64::INFINITY));
            ensure!(
                error <= limit,
                Limit,
                "the result has an error of {error:.3e}, above the {limit} that is accepted"
            );
            result.comparison = Some(comparison);
        }
        Ok(result)
    })
}

/// The model with its weights as plain initializers, its batch normalisations folded, and an opset that has all forms.
fn prepared(model: &Model, options: &QuantizeOptions, scope: &Scope) -> Result<Model> {
    let mut model = try_copy(model)?;
    let is_input = |name: &Name| model.graph.inputs.iter().any(|input| input.name == *name);
    if model.graph.initializers.iter().any(|own| own.value.len() >= LEAST_ELEMENTS && is_input(&own.name)) {
        freeze_defaults(&mut model.graph);
    }
    let simplified = super::optimize::simplified(model, scope.clone())?;
    let has_tables_of_bytes = options.recipe != Some(Recipe::Float16);
    let least = if has_tables_of_bytes { 13 } else { 7 };
    match imported_version(&simplified.opsets, "") {
        Some(opset) if opset < least => super::convert::to_opset(simplified, least, scope.context()),
        _ => Ok(simplified),
    }
}

/// The samples divided into runs, unless the model fails on such a part, as it may if the first axis is no batch.
fn usable_runs(model: &Model, samples: &[Sample], options: &QuantizeOptions) -> Result<Vec<Sample>> {
    let parts = runs(samples, &model.graph.inputs, true)?;
    let Some(first) = parts.first() else { return Ok(parts) };
    let session = options.session.load_model(try_copy(model)?)?;
    if run(&session, first).is_ok() {
        return Ok(parts);
    }
    let whole = runs(samples, &model.graph.inputs, false)?;
    run(&session, &whole[0]).map_err(|error| error.while_doing("the first sample"))?;
    Ok(whole)
}

/// The runs to calibrate on, to tune a search on, and to check on. They are dealt out in turn, since files are often sorted.
fn divided(runs: &[Sample], searches: bool) -> [Vec<&Sample>; 3] {
    let mut parts: [Vec<&Sample>; 3] = Default::default();
    for (index, run) in runs.iter().enumerate() {
        let is_last_of_few = runs.len() < 4 && index + 1 == runs.len();
        let is_tuning = searches && index % 4 == 1;
        parts[if index % 4 == 3 || is_last_of_few { 2 } else { usize::from(is_tuning) }].push(run);
    }
    if parts[1].is_empty() {
        parts[1] = parts[0].clone();
    }
    parts
}

/// Whether the matrices that are no larger than this one hold under a tenth of the weights of all products. A small
/// matrix, such as a shared projection of keys, does about as much harm as a large one, and costs little to spare.
fn is_minor(weight: &Weight, all: &[Weight]) -> bool {
    let products = all.iter().filter(|own| own.has(Role::Product) && !own.has(Role::Lookup));
    let sizes = products.map(|own| own.value.len());
    10 * sizes.clone().filter(|&size| size <= weight.value.len()).sum::<usize>() < sizes.sum()
}

fn follow(recipe: Recipe, encoder: &Encoder, index: usize) -> Result<Verdict> {
    /// The squared error of a layer above which a recipe leaves its input as floats.
    const MOST_NOISE: f64 = 0.05 * 0.05;
    let weight = &encoder.weights[index];
    let recipe =
        if recipe == Recipe::Int4 && is_minor(weight, encoder.weights) { Recipe::Int8 } else { recipe };
    for form in Form::of_recipe(weight, recipe).into_iter().filter(|&form| encoder.suits(index, form)) {
        if !matches!(form, Form::Bytes(Input::Calibrated, _))
            || encoder.forecast(index, form)?.0 <= MOST_NOISE
        {
            return Ok(Ok(form));
        }
    }
    Ok(Err(unsuited(
        weight,
        match recipe {
            Recipe::Float16 if weight.value.dtype().is_half() => "it has 16 bits already",
            Recipe::Float16 => "it has values beyond the range of float16",
            _ if weight.has(Role::Other) => {
                "it is not multiplied or looked up, so only a search may change it"
            }
            _ => "it would be no smaller",
        },
    )))
}

/// Why no form suits a weight.
fn unsuited(weight: &Weight, otherwise: &str) -> String {
    if weight.peak.is_finite() { otherwise } else { "it holds a NaN or an infinity" }.to_owned()
}

fn assemble(
    model: &Model,
    encoder: &Encoder,
    verdicts: Vec<Verdict>,
    options: &QuantizeOptions,
) -> Result<Quantized> {
    let (mut changes, mut layers) = (Vec::new(), Vec::new());
    for (index, (weight, verdict)) in encoder.weights.iter().zip(verdicts).enumerate() {
        options.report("rounding", index, encoder.weights.len())?;
        let form = verdict.as_ref().ok().copied();
        let encoded = form.map(|form| encoder.encode(index, form)).transpose()?;
        let layer = QuantizedLayer {
            weight: weight.name.clone(),
            node: weight.uses[0].node.label().clone(),
            form: form.map(|form| form.to_string()),
            reason: verdict.err(),
            is_smoothed: encoded.as_ref().is_some_and(|own| own.treatments[0].divisors.is_some()),
            bytes: [weight.bytes(), form.map_or(weight.bytes(), |form| form.bytes(weight))]
                .map(|size| size as u64),
        };
        layers.push((weight.uses[0].place, layer));
        changes.extend(encoded.map(|encoded| (weight, encoded)));
    }
    layers.sort_by_key(|(place, _)| *place);
    let layers = Vec::from_iter(layers.into_iter().map(|(_, layer)| layer));
    if let (true, [QuantizedLayer { weight, reason: Some(reason), .. }, ..]) =
        (changes.is_empty(), &layers[..])
    {
        return Err(
            error!(Unsupported, "no weight can take that form").with_note(format!("`{weight}`: {reason}"))
        );
    }
    Ok(Quantized { model: rewrite::rewritten(model, &changes)?, layers, comparison: None })
}
