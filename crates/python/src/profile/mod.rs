//! `sardonyx._profile`. The processor, its kernels, and where a run's time goes.

use pyo3::prelude::*;

pub fn register(_module: &Bound<'_, PyModule>) -> PyResult<()> {
    Ok(())
}
