//! Symbolic sizes and tensor types in Python.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sardonyx::DType;
use sardonyx::ops::{self, TensorDescriptor};

use crate::arrays::{helpers, numpy_type};
use crate::errors::InvalidArgument;

/// A size that is a formula of other sizes. A size that is a number is a plain `int` instead.
#[pyclass(frozen, module = "sardonyx")]
pub struct Dim(pub ops::Dim);

/// An `int`, a `Dim`, or the text of a formula.
pub struct Size(pub ops::Dim);

impl<'py> FromPyObject<'_, 'py> for Size {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(dim) = object.cast::<Dim>() {
            return Ok(Self(dim.get().0.clone()));
        }
        match object.extract::<String>() {
            Ok(text) => {
                ops::Dim::parse(&text).map(Self).map_err(|cause| PyValueError::new_err(cause.to_string()))
            }
            Err(_) => Ok(Self(object.extract::<i64>()?.into())),
        }
    }
}

impl<'py> IntoPyObject<'py> for Size {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self.0.as_const() {
            Some(number) => Ok(number.into_pyobject(py)?.into_any()),
            None if self.0.is_valid() => Ok(Bound::new(py, Dim(self.0))?.into_any()),
            None => Err(PyOverflowError::new_err("the size is too large or intricate to follow")),
        }
    }
}

#[pymethods]
impl Dim {
    #[new]
    fn new(formula: Size) -> Self {
        Self(formula.0)
    }

    /// The value for these sizes of the symbols; `None` if one is missing.
    fn evaluate(&self, sizes: std::collections::HashMap<String, i64>) -> Option<i64> {
        self.0.evaluate(&|symbol| sizes.get(symbol.name()).copied())
    }

    /// The smaller of two sizes.
    #[staticmethod]
    fn min(a: Size, b: Size) -> Size {
        Size(a.0.min(b.0))
    }

    /// The larger of two sizes.
    #[staticmethod]
    fn max(a: Size, b: Size) -> Size {
        Size(a.0.max(b.0))
    }

    fn __add__(&self, other: Size) -> Size {
        Size(&self.0 + other.0)
    }

    fn __radd__(&self, other: Size) -> Size {
        self.__add__(other)
    }

    fn __sub__(&self, other: Size) -> Size {
        Size(&self.0 - other.0)
    }

    fn __rsub__(&self, other: Size) -> Size {
        Size(other.0 - &self.0)
    }

    fn __mul__(&self, other: Size) -> Size {
        Size(&self.0 * other.0)
    }

    fn __rmul__(&self, other: Size) -> Size {
        self.__mul__(other)
    }

    fn __floordiv__(&self, other: Size) -> Size {
        Size(self.0.floor_div(other.0))
    }

    fn __rfloordiv__(&self, other: Size) -> Size {
        Size(other.0.floor_div(&self.0))
    }

    fn __mod__(&self, other: Size) -> Size {
        Size(self.0.modulo(other.0))
    }

    fn __rmod__(&self, other: Size) -> Size {
        Size(other.0.modulo(&self.0))
    }

    fn __neg__(&self) -> Size {
        Size(-&self.0)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn __hash__(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.0)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("Dim({:?})", self.0.to_string())
    }
}

/// A tensor's element type and shape, for a shape rule. `None` is a size that depends on the data.
#[pyclass(frozen, module = "sardonyx")]
pub struct TensorSpec {
    pub dtype: DType,
    pub shape: Vec<Option<ops::Dim>>,
}

impl TensorSpec {
    pub fn new_known(dtype: DType, shape: &[ops::Dim]) -> Self {
        Self { dtype, shape: shape.iter().cloned().map(Some).collect() }
    }

    /// The descriptor, with a symbol from `fresh` for each size that depends on the data.
    pub fn descriptor(&self, mut fresh: impl FnMut() -> ops::Dim) -> TensorDescriptor {
        TensorDescriptor::new(
            self.dtype,
            self.shape.iter().map(|size| size.clone().unwrap_or_else(&mut fresh)),
        )
    }
}

/// The element type of anything that `numpy.dtype` takes.
pub fn extract_dtype(dtype: &Bound<'_, PyAny>) -> PyResult<DType> {
    let name: String = helpers(dtype.py())?.call_method1("type_name", (dtype,))?.extract()?;
    DType::from_name(&name)
        .ok_or_else(|| InvalidArgument::new_err(format!("`{name}` is no element type of ONNX")))
}

#[pymethods]
impl TensorSpec {
    #[new]
    fn new(dtype: &Bound<'_, PyAny>, shape: Vec<Option<Size>>) -> PyResult<Self> {
        Ok(Self {
            dtype: extract_dtype(dtype)?,
            shape: shape.into_iter().map(|size| Some(size?.0)).collect(),
        })
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(numpy_type(py, self.dtype)?.into_any())
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.shape.iter().map(|size| size.clone().map(Size)))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("TensorSpec('{}', {})", self.dtype, self.shape(py)?))
    }
}
