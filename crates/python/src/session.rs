//! The session behind `sardonyx.InferenceSession`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyDict, PyList};
use sardonyx::{Bytes, Optimization, Outputs, RunOptions, SessionOptions, Value, ValueRef};

use crate::context::Context;
use crate::declarations::{Declaration, declarations};
use crate::errors::{invalid, raise};
use crate::limits::{Limits, interruptibly};
use crate::values::{Input, to_python};

#[pyclass(frozen, module = "sardonyx._native")]
pub struct Session(pub sardonyx::Session);

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (model, *, threads, optimize, strict, copy, timeout, context))]
    fn new(
        model: &Bound<'_, PyAny>,
        threads: usize,
        optimize: bool,
        strict: bool,
        copy: bool,
        timeout: Option<f64>,
        context: Option<&Context>,
    ) -> PyResult<Self> {
        let optimization = if optimize { Optimization::All } else { Optimization::None };
        let mut options = SessionOptions::new()
            .threads(threads)
            .optimization(optimization)
            .strict_dim_names(strict)
            .copy_files(copy);
        if let Some(context) = context {
            options = options.context(&context.0);
        }
        let session = if let Ok(bytes) = model.cast::<PyBytes>() {
            let bytes = Bytes::from_owner(PyBackedBytes::from(bytes.clone()));
            interruptibly(model.py(), None, timeout, |cancel| {
                options.cancel_loading(cancel).load_bytes(bytes)
            })
        } else {
            let path: PathBuf = model.extract()?;
            interruptibly(model.py(), None, timeout, |cancel| options.cancel_loading(cancel).load(path))
        };
        session.map(Self)
    }

    fn run<'py>(
        &self,
        names: Option<Vec<PyBackedStr>>,
        feed: &Bound<'py, PyDict>,
        limits: Option<Limits<'_>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = feed.py();
        let wanted = names.iter().flatten().map(|name| self.0.output_index(name));
        let wanted: Vec<usize> = wanted.collect::<Result<_, _>>().map_err(raise)?;
        let mut values = self.run_on(feed, limits, |inputs, options| self.0.run_with(inputs, options))?;
        if !wanted.is_empty() {
            values = wanted.into_iter().map(|index| values[index].clone()).collect::<Vec<Value>>();
        }
        PyList::new(py, values.into_iter().map(|value| to_python(py, value)).collect::<PyResult<Vec<_>>>()?)
    }

    fn inputs(&self) -> Vec<Declaration> {
        declarations(self.0.inputs())
    }

    fn overridable_inputs(&self) -> Vec<Declaration> {
        declarations(self.0.overridable_inputs())
    }

    fn outputs(&self) -> Vec<Declaration> {
        declarations(self.0.outputs())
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
        limits: Option<Limits<'_>>,
        run: impl for<'a> FnOnce(Vec<(&'a str, ValueRef<'a>)>, &RunOptions) -> sardonyx::Result<Outputs> + Send,
    ) -> PyResult<Vec<Value>> {
        let inputs: Vec<_> = feed
            .iter()
            // As in ONNX Runtime, `None` is the same as leaving the name out.
            .filter(|(_, object)| !object.is_none())
            .map(|(name, object)| self.input(name.extract()?, &object))
            .collect::<PyResult<_>>()?;
        let views: Vec<_> =
            inputs.iter().map(|(name, input)| Ok((&**name, input.view()?))).collect::<PyResult<_>>()?;
        let Limits(cancel, timeout, memory_limit) = limits.unwrap_or_default();
        let options = memory_limit.into_iter().fold(RunOptions::new(), RunOptions::memory_limit);
        let outputs = interruptibly(feed.py(), cancel.as_deref(), timeout, |cancel| {
            run(views, &options.cancel(cancel))
        });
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
