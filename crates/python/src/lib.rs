//! The native part of the `sardonyx` Python package. The package's own modules give it its public form.

mod arrays;
mod context;
mod declarations;
mod dims;
mod errors;
mod limits;
mod operators;
mod options;
mod profile;
mod session;
mod shapes;
mod state;
mod tools;
mod values;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `sardonyx` command, and gives its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| sardonyx_cli::main(arguments))
}

/// Makes a family of classes and functions importable as a module of its own.
fn add_module(
    py: Python<'_>,
    name: &str,
    register: fn(&Bound<'_, PyModule>) -> PyResult<()>,
) -> PyResult<()> {
    let module = PyModule::new(py, name)?;
    register(&module)?;
    py.import("sys")?.getattr("modules")?.set_item(name, module)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    add_module(module.py(), "sardonyx._profile", profile::register)?;
    add_module(module.py(), "sardonyx._shapes", shapes::register)?;
    add_module(module.py(), "sardonyx._tools", tools::register)?;
    module.add_function(wrap_pyfunction!(declarations::element_types, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::array_at, module)?)?;
    options::register(module)?;
    module.add_class::<limits::Cancel>()?;
    module.add_class::<state::State>()?;
    module.add_class::<context::Context>()?;
    module.add_class::<dims::Dim>()?;
    module.add_class::<dims::TensorSpec>()?;
    module.add_class::<session::Session>()
}
