//! `SessionOptions` and `RunOptions` as Python gives them. `sardonyx::ort` decides what they mean.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use sardonyx::ort::{self, Entries, Level, Logger, Sink};
use sardonyx::{Bytes, Tensor};

use crate::context::Context;
use crate::errors::raise;
use crate::limits::Cancel;
use crate::values::Input;

/// The items of `SessionOptions._resolved()`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct SessionOptions<'py> {
    threads: usize,
    disables_rewrites: bool,
    optimized_model_path: Option<PathBuf>,
    profile_prefix: Option<PathBuf>,
    entries: Entries,
    sizes_by_name: Vec<(String, i64)>,
    sizes_by_denotation: Vec<(String, i64)>,
    shared_initializers: Vec<(String, Bound<'py, PyAny>)>,
    external_initializers: Vec<(String, Bound<'py, PyAny>)>,
    external_files: Vec<(String, PyBackedBytes)>,
    seed: Option<i64>,
    libraries: Vec<PathBuf>,
    context: Option<PyRef<'py, Context>>,
    log_level: Level,
    log_id: String,
    log_callback: Option<Py<PyAny>>,
    pub timeout: Option<f64>,
}

fn copies(arrays: Vec<(String, Bound<'_, PyAny>)>) -> PyResult<Vec<(String, Tensor)>> {
    arrays.into_iter().map(|(name, array)| Ok((name, Input::new(&array, None)?.into_tensor()?))).collect()
}

fn sink(callback: Py<PyAny>) -> Sink {
    Arc::new(move |level, id, place, message| {
        Python::try_attach(|py| {
            if let Err(error) = callback.call1(py, (level, "onnxruntime", id, place, message)) {
                error.write_unraisable(py, Some(callback.bind(py)));
            }
        });
    })
}

impl SessionOptions<'_> {
    pub fn resolve(self) -> PyResult<ort::Options> {
        let files =
            self.external_files.into_iter().map(|(name, contents)| (name, Bytes::from_owner(contents)));
        let mut options = ort::Options {
            threads: self.threads,
            disables_rewrites: self.disables_rewrites,
            optimized_model_path: self.optimized_model_path,
            profile_prefix: self.profile_prefix,
            entries: self.entries,
            sizes_by_name: self.sizes_by_name,
            sizes_by_denotation: self.sizes_by_denotation,
            shared_initializers: copies(self.shared_initializers)?,
            external_initializers: copies(self.external_initializers)?,
            external_files: files.collect(),
            seed: self.seed,
            context: self.context.map(|context| context.0.clone()),
            logger: Logger { level: self.log_level, id: self.log_id, sink: self.log_callback.map(sink) },
            ..ort::Options::default()
        };
        onnxruntime::add_custom_operators(&self.libraries, &mut options).map_err(raise)?;
        Ok(options)
    }
}

/// A run's flag, timeout in seconds, memory limit, configuration entries and adapters.
#[derive(Default, FromPyObject)]
pub struct RunOptions<'py>(
    pub Option<PyRef<'py, Cancel>>,
    pub Option<f64>,
    pub Option<usize>,
    Entries,
    Vec<PyRef<'py, Adapter>>,
);

impl RunOptions<'_> {
    pub fn shared(&self) -> ort::RunOptions {
        let adapters = self.4.iter().map(|adapter| adapter.0.clone()).collect();
        ort::RunOptions { entries: self.3.clone(), adapters, ..ort::RunOptions::default() }
    }
}

#[pyclass(frozen, module = "sardonyx._native")]
pub struct Adapter(ort::Adapter);

#[pymethods]
impl Adapter {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        ort::Adapter::load(&path).map(Self).map_err(raise)
    }
}

/// Raises unless the file is a library of custom operators that can be loaded.
#[pyfunction]
fn check_library(path: PathBuf) -> PyResult<()> {
    onnxruntime::add_custom_operators(&[path], &mut ort::Options::default()).map_err(raise)
}

#[pyfunction]
fn misspelling(key: &str) -> Option<String> {
    ort::misspelling(key)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("ORT_VERSION", ort::VERSION)?;
    module.add("BUILD_INFO", ort::build_info())?;
    module.add("OWN_OPTIONS", Vec::from_iter(ort::own_options()))?;
    module.add_function(wrap_pyfunction!(check_library, module)?)?;
    module.add_function(wrap_pyfunction!(misspelling, module)?)?;
    module.add_class::<Adapter>()
}
