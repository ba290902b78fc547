//! The state behind `sardonyx.State`.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use crate::errors::raise;
use crate::options::RunOptions;
use crate::session::Session;
use crate::values::to_python;

#[pyclass(module = "sardonyx._native")]
pub struct State {
    session: Py<Session>,
    state: sardonyx::State,
}

#[pymethods]
impl State {
    #[new]
    fn new(py: Python<'_>, session: Py<Session>, pairs: Vec<(String, String)>) -> PyResult<Self> {
        let (inner, pairs) =
            (&*session.get().0, pairs.iter().map(|(output, input)| (output.as_str(), input.as_str())));
        Ok(Self { state: py.detach(|| inner.carry(pairs)).map_err(raise)?, session })
    }

    fn run<'py>(
        &mut self,
        feed: &Bound<'py, PyDict>,
        options: Option<RunOptions<'_>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let outputs = self
            .session
            .get()
            .run_on(feed, options, |inputs, limits| self.state.run_with(inputs, &limits))?;
        outputs.into_iter().map(|value| to_python(feed.py(), value)).collect()
    }

    fn get<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, self.state.get(name).map_err(raise)?)
    }

    fn set(&mut self, name: PyBackedStr, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let (name, input) = self.session.get().input(name, value)?;
        self.state.set(&name, input.view()?).map_err(raise)
    }

    fn truncate(&mut self, length: usize) -> PyResult<()> {
        self.state.truncate(length).map_err(raise)
    }

    fn reorder(&mut self, py: Python<'_>, order: Vec<usize>) -> PyResult<()> {
        py.detach(|| self.state.reorder(&order)).map_err(raise)
    }

    fn reset(&mut self) {
        self.state.reset();
    }

    fn copy(&self, py: Python<'_>) -> Self {
        Self { session: self.session.clone_ref(py), state: self.state.clone() }
    }

    fn planned_operators(&self) -> Vec<String> {
        self.state.planned_nodes().iter().map(|node| node.qualified_op_type()).collect()
    }
}
