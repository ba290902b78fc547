//! The native part of the `sardonyx` Python package. The package's own modules give it its public form.

mod arrays;
mod errors;
mod session;
mod values;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `sardonyx` command, and gives its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| sardonyx_cli::main(arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_class::<session::Session>()
}
