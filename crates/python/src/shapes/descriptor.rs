//! What is known about a value, in Python.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sardonyx::shapes::{self, Content, SequenceDescriptor, TensorDescriptor};

use crate::arrays::numpy_type;
use crate::dims::{Size, extract_dtype};

/// What is known about a value. `Descriptor()` knows nothing.
#[pyclass(frozen, module = "sardonyx.shapes")]
pub struct Descriptor(pub shapes::Descriptor);

#[pymethods]
impl Descriptor {
    #[new]
    fn new() -> Self {
        Self(shapes::Descriptor::Unknown)
    }

    /// A tensor. Without a `shape` its rank is unknown; `values` are the elements of a small integer one.
    #[staticmethod]
    #[pyo3(signature = (dtype, shape=None, values=None))]
    fn tensor(
        dtype: &Bound<'_, PyAny>,
        shape: Option<Vec<Size>>,
        values: Option<Vec<Size>>,
    ) -> PyResult<Self> {
        let mut tensor = TensorDescriptor::unranked(extract_dtype(dtype)?);
        tensor.shape = shape.map(|shape| shape.into_iter().map(|size| size.0).collect());
        if let Some(values) = values {
            if tensor.trackable_len() != Some(values.len()) {
                return Err(PyValueError::new_err("values must fill a small int64, int32 or bool tensor"));
            }
            tensor.content = Content::Dims(values.into_iter().map(|size| size.0).collect());
        }
        Ok(Self(shapes::Descriptor::from(tensor).map_dims(&mut |dim| Some(dim.clone()))))
    }

    /// A sequence of any number of tensors, with `None` for an axis on which they may differ.
    #[staticmethod]
    #[pyo3(signature = (dtype, shape=None, length=None))]
    fn sequence(
        dtype: &Bound<'_, PyAny>,
        shape: Option<Vec<Option<Size>>>,
        length: Option<Size>,
    ) -> PyResult<Self> {
        let mut sequence = SequenceDescriptor::default();
        sequence.dtype = Some(extract_dtype(dtype)?);
        sequence.shape = shape.map(|shape| shape.into_iter().map(|size| Some(size?.0)).collect());
        sequence.length = length.map(|length| length.0);
        Ok(Self(sequence.into()))
    }

    /// `tensor`, `sequence`, `map`, `optional` or `unknown`.
    #[getter]
    fn kind(&self) -> &'static str {
        match self.0 {
            shapes::Descriptor::Tensor(_) => "tensor",
            shapes::Descriptor::Sequence(_) => "sequence",
            shapes::Descriptor::Map(..) => "map",
            shapes::Descriptor::Opaque(_) => "opaque",
            shapes::Descriptor::Optional(_) => "optional",
            _ => "unknown",
        }
    }

    /// The element type of a tensor, or of a sequence's tensors.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let dtype = self.0.dtype().or_else(|| self.0.as_sequence()?.dtype);
        dtype.map(|dtype| Ok(numpy_type(py, dtype)?.into_any())).transpose()
    }

    /// The shape of a tensor, or the one that a sequence's tensors share.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let of_tensor = self.0.shape().map(|shape| shape.iter().cloned().map(Some).collect());
        let shape: Option<Vec<_>> = of_tensor.or_else(|| self.0.as_sequence()?.shape.clone());
        shape.map(|shape| PyTuple::new(py, shape.into_iter().map(|size| size.map(Size)))).transpose()
    }

    /// The elements of a small integer tensor, in row-major order.
    #[getter]
    fn values(&self) -> Option<Vec<Size>> {
        Some(self.0.as_tensor()?.values()?.into_iter().map(Size).collect())
    }

    /// The number of items in a sequence.
    #[getter]
    fn length(&self) -> Option<Size> {
        self.0.as_sequence()?.length.clone().map(Size)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<Descriptor {}>", self.0)
    }
}
