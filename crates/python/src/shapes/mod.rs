//! `sardonyx._shapes`. Symbolic shapes, input limits and forecasts.

use pyo3::prelude::*;

pub fn register(_module: &Bound<'_, PyModule>) -> PyResult<()> {
    Ok(())
}
