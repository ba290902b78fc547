//! `sardonyx._tools`. Loading, checking, editing, optimising and saving models, and a context's callbacks.

mod changes;
mod declared;
pub mod handlers;
mod loan;
mod model;
mod node;
pub mod rewrites;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<handlers::Action>()?;
    module.add_class::<rewrites::Graph>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<declared::Declared>()?;
    changes::register(module)?;
    module.add_class::<node::Node>()
}
