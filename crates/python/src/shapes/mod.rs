//! `sardonyx._shapes`. Symbolic shapes, input limits and forecasts.

mod context;
mod descriptor;
mod records;

use std::collections::HashMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use sardonyx::shapes::{InferOptions, ShapesContext};
use sardonyx::{Model, Result};
use sardonyx_onnx::{ExternalData, SaveOptions};

use crate::errors::raise;
use crate::session::Session;
use crate::values::to_bytes;

/// A model's bytes, or the path of its file.
struct Source(Model);

impl<'py> FromPyObject<'_, 'py> for Source {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let model = match object.cast::<PyBytes>() {
            Ok(bytes) => {
                let bytes = pyo3::pybacked::PyBackedBytes::from(bytes.to_owned());
                sardonyx_onnx::load_bytes(sardonyx::Bytes::from_owner(bytes), None)
            }
            Err(_) => sardonyx_onnx::load(object.extract::<PathBuf>()?),
        };
        model.map(Self).map_err(raise)
    }
}

/// Writes a model's shapes into it, and saves it at `output` or else gives its bytes.
#[pyfunction]
fn annotate(
    py: Python<'_>,
    model: Source,
    output: Option<PathBuf>,
    strict: bool,
) -> PyResult<Bound<'_, PyBytes>> {
    let annotate = |mut model: Model| -> Result<Vec<u8>> {
        let mut shapes = ShapesContext::new();
        shapes.infer_model(&model, InferOptions::new().use_declared(true).keep_going(!strict))?;
        shapes.write_model(&mut model);
        let Some(path) = output else { return sardonyx_onnx::to_bytes(&model) };
        sardonyx_onnx::save(&model, path, &SaveOptions::default().external_data(ExternalData::Keep))?;
        Ok(Vec::new())
    };
    to_bytes(py, &py.detach(|| annotate(model.0)).map_err(raise)?)
}

/// The forecast at `dims`, or with a `budget` at the largest value of the dimension that they leave free.
#[pyfunction]
fn forecast<'py>(
    session: &Bound<'py, Session>,
    dims: HashMap<String, usize>,
    budget: Option<u64>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, session) = (session.py(), &session.get().0);
    let dims: Vec<_> = dims.iter().map(|(name, size)| (name.as_str(), *size)).collect();
    let forecast = py.detach(|| match budget {
        Some(budget) => session.fit(&dims, budget).map(|(_, forecast)| forecast),
        None => session.forecast(&dims),
    });
    records::forecast(py, forecast.map_err(raise)?)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<context::ShapesContext>()?;
    module.add_class::<descriptor::Descriptor>()?;
    module.add_function(wrap_pyfunction!(annotate, module)?)?;
    module.add_function(wrap_pyfunction!(forecast, module)?)
}
