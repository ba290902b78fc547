//! Quantising, comparing, converting and merging models. Results are the data classes of `sardonyx.quantization`,
//! whose fields are given here in their order.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sardonyx::SessionOptions;
use sardonyx::tools::{
    self, CompareOptions, Comparison, ConvertOptions, Deviation, Goal, QuantizeOptions, Recipe, Sample,
};

use super::model::{Model, or_built_in, tensor};
use crate::context::Context;
use crate::errors::{invalid, raise};
use crate::limits::interruptibly;

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("sardonyx.quantization")?.getattr(name)
}

fn samples(given: Vec<Bound<'_, PyDict>>) -> PyResult<Vec<Sample>> {
    let sample = |feed: &Bound<'_, PyDict>| {
        feed.iter().map(|(name, array)| Ok((name.extract()?, tensor(&array)?))).collect()
    };
    given.iter().map(sample).collect()
}

fn session(threads: usize, context: Option<&Context>) -> SessionOptions {
    SessionOptions::new().context(&or_built_in(context)).threads(threads)
}

fn comparison<'py>(py: Python<'py>, result: &Comparison) -> PyResult<Bound<'py, PyAny>> {
    let deviation = |own: &Deviation| {
        class(py, "Deviation")?.call1((
            &*own.name,
            own.error,
            own.max_difference,
            own.cosine,
            own.top1_agreement,
            own.same_shape,
        ))
    };
    let list = |all: &[Deviation]| all.iter().map(deviation).collect::<PyResult<Vec<_>>>();
    let seconds = <(f64, f64)>::from(result.times.map(|time| time.as_secs_f64()));
    let (outputs, first_differences) = (list(&result.outputs)?, list(&result.first_differences)?);
    let bytes = <(u64, u64)>::from(result.weight_bytes);
    class(py, "Comparison")?.call1((result.error, outputs, first_differences, result.runs, seconds, bytes))
}

#[pyfunction]
fn compare<'py>(
    py: Python<'py>,
    models: (PyRef<'py, Model>, PyRef<'py, Model>),
    feeds: Vec<Bound<'py, PyDict>>,
    tolerance: f64,
    threads: usize,
    context: Option<&Context>,
) -> PyResult<Bound<'py, PyAny>> {
    let (feeds, options) =
        (samples(feeds)?, CompareOptions::new().session(session(threads, context)).tolerance(tolerance));
    let (first, second) = (&models.0.model, &models.1.model);
    let result = interruptibly(py, None, None, |cancel| {
        let _scope = cancel.install();
        tools::compare(first, second, &feeds, &options)
    });
    comparison(py, &result?)
}

/// The new model, the layers and the comparison.
type Quantized<'py> = (Model, Vec<Bound<'py, PyAny>>, Option<Bound<'py, PyAny>>);

#[pyfunction]
fn quantize<'py>(
    model: PyRef<'py, Model>,
    feeds: Vec<Bound<'py, PyDict>>,
    how: (Option<f64>, Option<String>, String),
    progress: Option<Py<PyAny>>,
    threads: usize,
    context: Option<&Context>,
) -> PyResult<Quantized<'py>> {
    let (max_error, to, goal) = how;
    let (py, feeds, model) = (model.py(), samples(feeds)?, &model.model);
    let options = QuantizeOptions::new().session(session(threads, context)).goal(match goal.as_str() {
        "speed" => Goal::Speed,
        "size" => Goal::Size,
        other => return Err(invalid(format!("the goal is 'speed' or 'size', not {other:?}"))),
    });
    let options = match to.as_deref() {
        None => options,
        Some("fp16") => options.recipe(Recipe::Float16),
        Some("int8") => options.recipe(Recipe::Int8),
        Some("int4") => options.recipe(Recipe::Int4),
        Some(other) => {
            return Err(invalid(format!("the recipes are 'fp16', 'int8' and 'int4', not {other:?}")));
        }
    };
    let (options, raised) =
        (max_error.into_iter().fold(options, QuantizeOptions::max_error), Arc::new(OnceLock::new()));
    let result = interruptibly(py, None, None, |cancel| {
        let (_scope, stop, raised) = (cancel.install(), cancel.clone(), raised.clone());
        let options = options.progress(move |stage, done, total| {
            let call =
                |callback: &Py<PyAny>| Python::attach(|py| callback.call1(py, (stage, done, total)).err());
            if let Some(error) = progress.as_ref().and_then(call) {
                raised.get_or_init(|| error);
                stop.cancel();
            }
        });
        tools::quantize(model, &feeds, &options)
    });
    let result = raised.get().map_or(result, |error: &PyErr| Err(error.clone_ref(py)))?;
    let layers = result.layers.iter().map(|own| {
        let bytes = <(u64, u64)>::from(own.bytes);
        class(py, "Layer")?.call1((&*own.weight, &*own.node, &own.form, &own.reason, own.is_smoothed, bytes))
    });
    let (layers, compared) =
        (layers.collect::<PyResult<_>>()?, result.comparison.map(|own| comparison(py, &own)));
    Ok((result.model.into(), layers, compared.transpose()?))
}

#[pyfunction]
fn convert(
    model: PyRef<'_, Model>,
    opset: Option<u32>,
    dims: BTreeMap<String, usize>,
    dynamic: Vec<(String, usize, String)>,
    renames: BTreeMap<String, String>,
    context: Option<&Context>,
) -> PyResult<Model> {
    let options =
        opset.into_iter().fold(ConvertOptions::new().context(&or_built_in(context)), ConvertOptions::opset);
    let options = dims.iter().fold(options, |all, (name, size)| all.dim(name, *size));
    let options = dynamic.iter().fold(options, |all, (input, axis, name)| all.dynamic(input, *axis, name));
    let options = renames.iter().fold(options, |all, (old, new)| all.rename(old, new));
    let (py, model) = (model.py(), &model.model);
    py.detach(|| tools::convert(model, &options)).map(Model::from).map_err(raise)
}

#[pyfunction]
fn merge(
    first: &Model,
    second: &Model,
    connections: Vec<(String, String)>,
    context: Option<&Context>,
) -> PyResult<Model> {
    let connections =
        Vec::from_iter(connections.iter().map(|(output, input)| (output.as_str(), input.as_str())));
    tools::merge(&first.model, &second.model, &connections, &or_built_in(context))
        .map(Model::from)
        .map_err(raise)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(compare, module)?)?;
    module.add_function(wrap_pyfunction!(quantize, module)?)?;
    module.add_function(wrap_pyfunction!(convert, module)?)?;
    module.add_function(wrap_pyfunction!(merge, module)?)
}
