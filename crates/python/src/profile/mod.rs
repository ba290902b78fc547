//! `sardonyx._profile`. The processor, its kernels, and where a run's time goes.
//!
//! Records cross as JSON, in the form that the command line prints, and Python makes classes of them.

mod cpu;

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sardonyx::profile::{ProfileOptions, Tuned, Tuner};
use sardonyx::{Executor, ValueRef};

use crate::errors::{InvalidArgument, raise};
use crate::session::Session;

/// Calls `work` on the values of `feed`, while other Python threads run.
fn with_inputs<T: Send>(
    session: &Session,
    feed: &Bound<'_, PyDict>,
    work: impl FnOnce(Vec<(&str, ValueRef<'_>)>) -> sardonyx::Result<T> + Send,
) -> PyResult<T> {
    let inputs = feed.iter().map(|(name, object)| session.input(name.extract()?, &object));
    let inputs = inputs.collect::<PyResult<Vec<_>>>()?;
    let views = inputs.iter().map(|(name, input)| Ok((&**name, input.view()?))).collect::<PyResult<_>>()?;
    feed.py().detach(|| work(views)).map_err(raise)
}

#[pyclass(frozen, module = "sardonyx._profile")]
struct Profile(sardonyx::profile::Profile);

#[pymethods]
impl Profile {
    #[new]
    fn new(session: &Session, feed: &Bound<'_, PyDict>, runs: usize, capacity: usize) -> PyResult<Self> {
        let options = ProfileOptions::new().runs(runs).capacity(capacity);
        with_inputs(session, feed, |inputs| session.0.profile_with(inputs, &options)).map(Self)
    }

    fn text(&self) -> String {
        self.0.to_string()
    }

    fn json(&self) -> String {
        self.0.to_json()
    }

    fn trace(&self) -> String {
        self.0.to_trace()
    }

    fn html(&self) -> String {
        self.0.to_html()
    }
}

/// The thread count, the speed-up, and each setting's name, default and best value.
type Found = (usize, f64, Vec<(&'static str, usize, usize)>);

fn stored(tuned: &Tuned, path: Option<PathBuf>) -> PyResult<Found> {
    let path = path.or_else(Tuned::default_path);
    tuned
        .save(path.ok_or_else(|| InvalidArgument::new_err("there is no tuning file: give a path"))?)
        .map_err(raise)?;
    Ok((tuned.threads, tuned.speedup, tuned.settings()))
}

#[pyfunction]
fn tune_model(session: &Session, feed: &Bound<'_, PyDict>, path: Option<PathBuf>) -> PyResult<Found> {
    stored(&with_inputs(session, feed, |inputs| Tuner::new().tune_model(&session.0, inputs))?, path)
}

#[pyfunction]
fn tune_kernels(py: Python<'_>, threads: usize, path: Option<PathBuf>) -> PyResult<Found> {
    stored(&py.detach(|| Tuner::new().tune_kernels(&Executor::new(threads))).map_err(raise)?, path)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Profile>()?;
    module.add_function(wrap_pyfunction!(tune_model, module)?)?;
    module.add_function(wrap_pyfunction!(tune_kernels, module)?)?;
    cpu::register(module)
}
