//! `sardonyx._tools`. Loading, checking, editing, optimising and saving models.

use pyo3::prelude::*;

pub fn register(_module: &Bound<'_, PyModule>) -> PyResult<()> {
    Ok(())
}
