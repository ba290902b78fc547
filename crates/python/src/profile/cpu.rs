//! What `sardonyx.cpu` is made of.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use sardonyx::cpu::{self, Collector, Feature, Processor, Selector};
use serde_json::json;

const MOST_REGIONS: usize = 1 << 22;

fn invalid(cause: serde_json::Error) -> PyErr {
    PyValueError::new_err(cause.to_string())
}

#[pyfunction]
fn processor(afresh: bool) -> String {
    json!(if afresh { Processor::detect() } else { Processor::current().clone() }).to_string()
}

/// The names, in the order of their bits.
#[pyfunction]
fn feature_names() -> Vec<&'static str> {
    Feature::ALL.iter().map(|feature| feature.name()).collect()
}

#[pyfunction]
fn matches(selector: &str, processor: &str, threads: Option<usize>) -> PyResult<bool> {
    let selector: Selector = serde_json::from_str(selector).map_err(invalid)?;
    Ok(selector.matches(&serde_json::from_str(processor).map_err(invalid)?, threads))
}

#[pyfunction]
fn specificity(selector: &str) -> PyResult<u32> {
    Ok(serde_json::from_str::<Selector>(selector).map_err(invalid)?.specificity())
}

#[pyfunction]
fn kernels() -> String {
    cpu::kernels_json()
}

#[pyfunction]
fn counting() -> bool {
    cpu::counting()
}

#[pyfunction]
fn set_counting(on: bool) {
    cpu::set_counting(on);
}

/// Calls `work`, and gives the regions that it ran on this thread and the number that did not fit.
#[pyfunction]
fn collect(work: &Bound<'_, PyAny>, capacity: usize) -> PyResult<(String, usize)> {
    if capacity > MOST_REGIONS {
        return Err(PyValueError::new_err(format!("the capacity may be at most {MOST_REGIONS}")));
    }
    let mut collector = Collector::new(capacity);
    let scope = collector.install();
    work.call0()?;
    drop(scope);
    Ok((json!(collector.events()).to_string(), collector.dropped_events()))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(processor, module)?)?;
    module.add_function(wrap_pyfunction!(feature_names, module)?)?;
    module.add_function(wrap_pyfunction!(matches, module)?)?;
    module.add_function(wrap_pyfunction!(specificity, module)?)?;
    module.add_function(wrap_pyfunction!(kernels, module)?)?;
    module.add_function(wrap_pyfunction!(counting, module)?)?;
    module.add_function(wrap_pyfunction!(set_counting, module)?)?;
    module.add_function(wrap_pyfunction!(collect, module)?)
}
