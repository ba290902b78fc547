//! The native part of the `sardonyx` Python package. The package's own modules give it its public form.

mod arrays;
mod errors;
mod session;
mod values;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<session::Session>()
}
