//! `sardonyx._tools`. Loading, checking, editing, optimising and saving models.

mod model;
mod node;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<model::Model>()?;
    module.add_class::<node::Node>()
}
