//! The declarations of a model's inputs and outputs.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sardonyx::Name;
use sardonyx::model::{DeclaredDim, TensorType, Type, ValueInfo};

use super::model::Model;
use crate::arrays::numpy_type;
use crate::declarations::Axis;
use crate::dims::extract_dtype;
use crate::errors::{invalid, raise};

pub type Axes<'py> = Option<Vec<Bound<'py, PyAny>>>;

fn declared_shape(shape: Axes<'_>) -> PyResult<Option<Vec<DeclaredDim>>> {
    let axis = |dim: &Bound<'_, PyAny>| match dim {
        _ if dim.is_none() => Ok(DeclaredDim::Unknown),
        _ if dim.hasattr("__index__")? => dim.extract().map(DeclaredDim::Size),
        _ => Ok(dim.str()?.to_cow()?.as_ref().into()),
    };
    shape.map(|shape| shape.iter().map(axis).collect()).transpose()
}

pub fn declaration(name: &str, dtype: &Bound<'_, PyAny>, shape: Axes<'_>) -> PyResult<ValueInfo> {
    let (dtype, shape) = (Some(extract_dtype(dtype)?), declared_shape(shape)?);
    Ok(ValueInfo::new(name, Type::Tensor(TensorType { dtype, shape })))
}

/// An input or an output of a model. Assigning to its `name`, `dtype` or `shape` changes the model.
#[pyclass(name = "ValueInfo", module = "sardonyx.models")]
pub struct Declared {
    model: Py<Model>,
    name: Name,
    is_output: bool,
}

impl Declared {
    pub fn all<'py>(model: &Bound<'py, Model>, is_output: bool) -> PyResult<Bound<'py, PyTuple>> {
        let graph = &model.borrow().model.graph;
        let one =
            |info: &ValueInfo| Self { model: model.clone().unbind(), name: info.name.clone(), is_output };
        PyTuple::new(model.py(), if is_output { &graph.outputs } else { &graph.inputs }.iter().map(one))
    }

    fn gone(&self) -> PyErr {
        invalid(format!("the model no longer has `{}`", self.name))
    }

    fn info(&self, py: Python<'_>) -> PyResult<ValueInfo> {
        let graph = &self.model.try_borrow(py)?.model.graph;
        let all = if self.is_output { &graph.outputs } else { &graph.inputs };
        all.iter().find(|own| own.name == self.name).cloned().ok_or_else(|| self.gone())
    }

    fn tensor(&self, py: Python<'_>) -> PyResult<TensorType> {
        Ok(if let Some(Type::Tensor(tensor)) = self.info(py)?.r#type {
            tensor
        } else {
            TensorType::default()
        })
    }

    fn change(&self, py: Python<'_>, change: impl FnOnce(&mut TensorType)) -> PyResult<()> {
        let graph = &mut self.model.try_borrow_mut(py)?.model.graph;
        let all = if self.is_output { &mut graph.outputs } else { &mut graph.inputs };
        let info = all.iter_mut().find(|own| own.name == self.name).ok_or_else(|| self.gone())?;
        match info.r#type.get_or_insert_with(|| Type::Tensor(TensorType::default())) {
            Type::Tensor(tensor) => change(tensor),
            other => return Err(invalid(format!("`{}` is a {other}, not a tensor", self.name))),
        }
        Ok(())
    }
}

#[pymethods]
impl Declared {
    #[getter]
    fn name(&self) -> &str {
        &self.name
    }

    #[setter]
    fn set_name(&mut self, py: Python<'_>, name: &str) -> PyResult<()> {
        let model = &mut self.model.try_borrow_mut(py)?.model;
        *model =
            sardonyx::tools::convert(model, &sardonyx::tools::ConvertOptions::new().rename(&self.name, name))
                .map_err(raise)?;
        self.name = name.into();
        Ok(())
    }

    /// The whole type in words, such as `float32[batch, 3]`.
    #[getter]
    fn r#type(&self, py: Python<'_>) -> PyResult<Option<String>> {
        Ok(self.info(py)?.r#type.as_ref().map(ToString::to_string))
    }

    /// The element type of a tensor.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.tensor(py)?.dtype.map(|dtype| Ok(numpy_type(py, dtype)?.into_any())).transpose()
    }

    #[setter]
    fn set_dtype(&self, dtype: &Bound<'_, PyAny>) -> PyResult<()> {
        let new = extract_dtype(dtype)?;
        self.change(dtype.py(), |tensor| tensor.dtype = Some(new))
    }

    /// A number, a name or `None` for each axis; `None` if the rank is open.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let axis = |dim: &DeclaredDim| match dim {
            DeclaredDim::Size(size @ 0..) => Some(Axis::Size(*size)),
            _ => dim.name().map(|name| Axis::Name(name.to_string())),
        };
        self.tensor(py)?.shape.map(|shape| PyTuple::new(py, shape.iter().map(axis))).transpose()
    }

    #[setter]
    fn set_shape(&self, py: Python<'_>, shape: Axes<'_>) -> PyResult<()> {
        let new = declared_shape(shape)?;
        self.change(py, |tensor| tensor.shape = new)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.info(py)?.to_string())
    }
}
