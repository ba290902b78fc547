//! The session behind `sardonyx.InferenceSession`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyDict, PyList};
use sardonyx::ort::{self, Request, Source, TraceForm};
use sardonyx::{Bytes, Outputs, Value, ValueRef};

use crate::arrays::LentArray;
use crate::declarations::{Declaration, declarations};
use crate::errors::{invalid, raise};
use crate::limits::{Cancel, interruptibly};
use crate::options::{RunOptions, SessionOptions};
use crate::values::{Input, to_python};

#[pyclass(frozen, module = "sardonyx._native")]
pub struct Session(pub ort::Session);

#[pymethods]
impl Session {
    #[new]
    fn new(model: &Bound<'_, PyAny>, options: SessionOptions<'_>, flag: Option<&Cancel>) -> PyResult<Self> {
        let path: PathBuf;
        let source = match model.cast::<PyBytes>() {
            Ok(bytes) => Source::Bytes(Bytes::from_owner(PyBackedBytes::from(bytes.clone()))),
            Err(_) => {
                path = model.extract()?;
                Source::Path(&path)
            }
        };
        let (timeout, options) = (options.timeout, options.resolve()?);
        let load = |cancel: &sardonyx::Cancel| {
            ort::Session::new(source, &ort::Options { cancel: Some(cancel.clone()), ..options })
        };
        interruptibly(model.py(), flag, timeout, load).map(Self)
    }

    /// Each of `targets` that is an array of numbers has its output written into it, and gives `None`.
    #[pyo3(signature = (names, feed, options, targets = Vec::new()))]
    fn run<'py>(
        &self,
        names: Option<Vec<PyBackedStr>>,
        feed: &Bound<'py, PyDict>,
        options: Option<RunOptions<'_>>,
        targets: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (py, names) = (feed.py(), Vec::from_iter(names.iter().flatten().map(|name| &**name)));
        let targets = Vec::from_iter(targets.iter().map(LentArray::new));
        let destinations = Vec::from_iter(targets.iter().map(|array| array.as_ref()?.destination()));
        let shared = options.as_ref().map(RunOptions::shared);
        let names = Some(&names[..]).filter(|names| !names.is_empty());
        let request = Request { names, destinations: &destinations, options: shared.as_ref() };
        let values = self.run_on(feed, options, |inputs, limits| self.0.serve(inputs, &request, limits))?;
        PyList::new(py, values.into_iter().map(|value| to_python(py, value)).collect::<PyResult<Vec<_>>>()?)
    }

    fn inputs(&self) -> Vec<Declaration> {
        declarations(self.0.inputs())
    }

    fn overridable_inputs(&self) -> Vec<Declaration> {
        declarations(self.0.overridable_inputs())
    }

    fn outputs(&self, py: Python<'_>) -> Vec<Declaration> {
        declarations(py.detach(|| self.0.inferred_outputs()))
    }

    /// The fields of `ModelMetadata`.
    fn metadata(&self) -> (&str, &str, &str, &str, &str, i64, BTreeMap<&str, &str>) {
        let (model, graph) = (self.0.model(), &self.0.model().graph);
        let entries =
            model.extra.metadata().iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        (
            &model.producer_name,
            &graph.name,
            &model.domain,
            model.extra.doc(),
            graph.extra.doc(),
            model.model_version,
            entries,
        )
    }

    fn profiling_start_ns(&self) -> u64 {
        self.0.profiling_start_ns()
    }

    fn end_profiling(&self, as_array: bool) -> PyResult<Option<PathBuf>> {
        self.0.end_profiling(if as_array { TraceForm::Array } else { TraceForm::Object }).map_err(raise)
    }

    fn release_memory(&self) {
        self.0.release_memory();
    }

    /// The operator of each step of the plan for typical inputs.
    fn planned_operators(&self) -> Vec<String> {
        self.0.planned_nodes().iter().map(|node| node.qualified_op_type()).collect()
    }
}

impl Session {
    /// Calls `run` on the values of `feed`, letting other Python threads work meanwhile.
    pub fn run_on(
        &self,
        feed: &Bound<'_, PyDict>,
        options: Option<RunOptions<'_>>,
        run: impl for<'a> FnOnce(Vec<(&'a str, ValueRef<'a>)>, sardonyx::RunOptions) -> sardonyx::Result<Outputs>
        + Send,
    ) -> PyResult<Vec<Value>> {
        let inputs: Vec<_> = feed
            .iter()
            // As in ONNX Runtime, `None` is the same as leaving the name out.
            .filter(|(_, object)| !object.is_none())
            .map(|(name, object)| self.input(name.extract()?, &object))
            .collect::<PyResult<_>>()?;
        let views: Vec<_> =
            inputs.iter().map(|(name, input)| Ok((&**name, input.view()?))).collect::<PyResult<_>>()?;
        let RunOptions { 0: cancel, 1: timeout, 2: memory_limit, .. } = options.unwrap_or_default();
        let limits = memory_limit.into_iter().fold(Default::default(), sardonyx::RunOptions::memory_limit);
        let outputs =
            interruptibly(feed.py(), cancel.as_deref(), timeout, |cancel| run(views, limits.cancel(cancel)));
        Ok(outputs?.into_values())
    }

    pub fn input<'py>(
        &self,
        name: PyBackedStr,
        object: &Bound<'py, PyAny>,
    ) -> PyResult<(PyBackedStr, Input<'py>)> {
        let py = object.py();
        match Input::new(object, self.0.input(&name).map_err(raise)?.r#type.as_ref()) {
            Ok(input) => Ok((name, input)),
            Err(cause)
                if cause.is_instance_of::<PyException>(py) && !cause.is_instance_of::<PyMemoryError>(py) =>
            {
                Err(invalid(format!("input `{name}`: {}", cause.value(py))))
            }
            Err(interruption) => Err(interruption),
        }
    }
}
