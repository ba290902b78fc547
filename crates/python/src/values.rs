//! Python objects as the values of a run, and back.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};
use sardonyx::model::Type;
use sardonyx::{DType, Map, Tensor, Value, ValueRef};

use sardonyx_tensor::try_claim;

use crate::arrays::{LentArray, helpers, string_tensor, to_array};
use crate::errors::{collect, raise};

/// An input, held for the length of a run.
pub enum Input<'py> {
    Lent(LentArray<'py>),
    Owned(Value),
}

impl<'py> Input<'py> {
    /// Reads `object` as the `declared` type, which settles what a list means and what type its numbers get.
    pub fn new(object: &Bound<'py, PyAny>, declared: Option<&Type>) -> PyResult<Self> {
        if let Some(array) = LentArray::new(object) {
            return Ok(Self::Lent(array));
        }
        match declared {
            _ if object.is_none() => Ok(Self::Owned(Value::None)),
            Some(Type::Optional(content)) => Self::new(object, content.as_deref()),
            Some(Type::Sequence(item)) => {
                let items = object.try_iter()?.map(|own| Self::new(&own?, item.as_deref())?.into_value());
                Ok(Self::Owned(collect(items)?.into()))
            }
            Some(Type::Map(key, value)) => {
                let dict = object.cast::<PyDict>()?;
                let keys = Self::tensor(&dict.keys(), *key)?.into_tensor()?;
                let values = Self::tensor(&dict.values(), element_type(value.as_deref()))?.into_tensor()?;
                Ok(Self::Owned(Map::new(keys, values).map_err(raise)?.into()))
            }
            _ => Self::tensor(object, element_type(declared)),
        }
    }

    fn tensor(object: &Bound<'py, PyAny>, dtype: Option<DType>) -> PyResult<Self> {
        let array = helpers(object.py())?.call_method1("dense_array", (object, dtype.map(DType::name)))?;
        match LentArray::new(&array) {
            Some(array) => Ok(Self::Lent(array)),
            None => Ok(Self::Owned(string_tensor(&array, dtype == Some(DType::String))?.into())),
        }
    }

    pub fn view(&self) -> PyResult<ValueRef<'_>> {
        match self {
            Self::Lent(array) => Ok(array.view().map_err(raise)?.into()),
            Self::Owned(value) => Ok(value.view()),
        }
    }

    pub fn into_value(self) -> PyResult<Value> {
        if let Self::Owned(value) = self { Ok(value) } else { self.view()?.to_value().map_err(raise) }
    }

    pub fn into_tensor(self) -> PyResult<Tensor> {
        self.into_value()?.into_tensor().map_err(raise)
    }
}

fn element_type(declared: Option<&Type>) -> Option<DType> {
    if let Some(Type::Tensor(tensor)) = declared { tensor.dtype } else { None }
}

/// An array, a list, a dictionary or `None`.
pub fn to_python(py: Python<'_>, value: Value) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Value::Tensor(tensor) => to_array(py, tensor),
        Value::Sequence(items) => {
            let list = PyList::empty(py);
            // PyO3 panics if it cannot make a small object.
            let append = |item| try_claim(0).map_err(raise).and_then(|()| list.append(to_python(py, item)?));
            match Arc::try_unwrap(items) {
                Ok(own) => own.into_iter().try_for_each(append)?,
                Err(shared) => shared.iter().cloned().try_for_each(append)?,
            }
            Ok(list.into_any())
        }
        Value::Map(map) => {
            let [keys, values] =
                [map.keys(), map.values()].map(|side| to_array(py, side.clone())?.call_method0("tolist"));
            let dict = PyDict::new(py);
            keys?
                .try_iter()?
                .zip(values?.try_iter()?)
                .try_for_each(|(key, value)| dict.set_item(key?, value?))?;
            Ok(dict.into_any())
        }
        _ => Ok(py.None().into_bound(py)),
    }
}

/// A `bytes` object. Unlike PyO3's own conversion, this raises when there is no memory for it.
pub fn to_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, bytes.len(), |own| {
        own.copy_from_slice(bytes);
        Ok(())
    })
}
