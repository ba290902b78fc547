//! The session behind `sardonyx.InferenceSession`.

use std::path::PathBuf;

use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyDict, PyList};
use sardonyx::{Bytes, Optimization, SessionOptions, Value};

use crate::context::Context;
use crate::errors::{InvalidArgument, raise};
use crate::values::{Input, to_python};

#[pyclass(frozen, module = "sardonyx._native")]
pub struct Session(pub sardonyx::Session);

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (model, *, threads, optimize, strict, context))]
    fn new(
        model: &Bound<'_, PyAny>,
        threads: usize,
        optimize: bool,
        strict: bool,
        context: Option<&Context>,
    ) -> PyResult<Self> {
        let optimization = if optimize { Optimization::All } else { Optimization::None };
        let mut options =
            SessionOptions::new().threads(threads).optimization(optimization).strict_dim_names(strict);
        if let Some(context) = context {
            options = options.context(&context.0);
        }
        let session = if let Ok(bytes) = model.cast::<PyBytes>() {
            let bytes = Bytes::from_owner(PyBackedBytes::from(bytes.clone()));
            model.py().detach(|| options.load_bytes(bytes))
        } else {
            let path: PathBuf = model.extract()?;
            model.py().detach(|| options.load(path))
        };
        session.map(Self).map_err(raise)
    }

    fn run<'py>(
        &self,
        names: Option<Vec<PyBackedStr>>,
        feed: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = feed.py();
        let wanted = names.iter().flatten().map(|name| self.0.output_index(name));
        let wanted: Vec<usize> = wanted.collect::<Result<_, _>>().map_err(raise)?;
        let inputs: Vec<_> = feed
            .iter()
            .map(|(name, object)| self.input(name.extract()?, &object))
            .collect::<PyResult<_>>()?;
        let views: Vec<_> =
            inputs.iter().map(|(name, input)| Ok((&**name, input.view()?))).collect::<PyResult<_>>()?;
        let mut values = py.detach(|| self.0.run(views)).map_err(raise)?.into_values();
        if !wanted.is_empty() {
            values = wanted.into_iter().map(|index| values[index].clone()).collect::<Vec<Value>>();
        }
        PyList::new(py, values.into_iter().map(|value| to_python(py, value)).collect::<PyResult<Vec<_>>>()?)
    }

    /// The operator of each step of the plan for typical inputs.
    fn planned_operators(&self) -> Vec<String> {
        self.0.planned_nodes().iter().map(|node| node.qualified_op_type()).collect()
    }
}

impl Session {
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
                Err(InvalidArgument::new_err(format!("input `{name}`: {}", cause.value(py))))
            }
            Err(interruption) => Err(interruption),
        }
    }
}
