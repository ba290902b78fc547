//! Results as the data classes of `sardonyx.shapes`, whose fields are given here in their order.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};
use sardonyx::Name;
use sardonyx::shapes::{Dim, Event, Forecast, Limit};

use super::descriptor::Descriptor;
use crate::arrays::numpy_type;
use crate::dims::Size;

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("sardonyx.shapes")?.getattr(name)
}

pub fn sizes((a, b): &(Dim, Dim)) -> (Size, Size) {
    (Size(a.clone()), Size(b.clone()))
}

pub fn event<'py>(py: Python<'py>, event: &Event) -> PyResult<Bound<'py, PyAny>> {
    let (domain, op_type) = event.operator.as_ref().map(|(a, b)| (a.as_str(), b.as_str())).unzip();
    class(py, "Event")?.call1((
        event.kind.name(),
        event.name.as_deref(),
        event.dtype.map(|dtype| numpy_type(py, dtype)).transpose()?,
        event.shape.as_deref(),
        domain,
        op_type,
        PyTuple::new(py, event.inputs.iter().map(Name::as_str))?,
        event.operands.as_ref().map(sizes),
        event.node_index,
        event.enclosing.as_ref().map(|(index, attribute)| (*index, attribute.as_str())),
        event.dims.as_ref().map(|dims| Vec::from_iter(dims.iter().cloned().map(Size))),
    ))
}

pub fn limit<'py>(py: Python<'py>, limit: &Limit) -> PyResult<Bound<'py, PyAny>> {
    let (condition, unless) = (limit.condition.to_string(), limit.unless.as_ref().map(ToString::to_string));
    class(py, "Limit")?.call1((condition, limit.node.as_str(), limit.op_type.as_str(), &limit.reason, unless))
}

pub fn forecast(py: Python<'_>, forecast: Forecast) -> PyResult<Bound<'_, PyAny>> {
    let formula = |dim: Dim| dim.is_valid().then_some(Size(dim));
    let tensor_cost = class(py, "TensorCost")?;
    let tensors = forecast.tensors.into_iter().map(|tensor| {
        tensor_cost.call1((
            tensor.name.as_str(),
            Descriptor(tensor.descriptor),
            tensor.bytes,
            Size(tensor.formula),
        ))
    });
    let stopped_by = forecast.stopped_by.as_ref().map(|own| limit(py, own)).transpose()?;
    let fields = (
        forecast.dims.into_py_dict(py)?,
        forecast.bounded.into_py_dict(py)?,
        forecast.peak_bytes,
        forecast.weight_bytes,
        forecast.arena_bytes,
        forecast.output_bytes,
        formula(forecast.peak_formula),
        forecast.fullest_node.as_str(),
        forecast.operations,
        formula(forecast.operations_formula),
        tensors.collect::<PyResult<Vec<_>>>()?,
        Vec::from_iter(forecast.uncounted.iter().map(Name::as_str)),
    );
    class(py, "Forecast")?.call(fields, Some(&[("stopped_by", stopped_by)].into_py_dict(py)?))
}
