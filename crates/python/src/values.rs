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
    convert(py, value, &mut None)
}

/// The keys of the map that was last converted, which a classifier's maps all share.
type LastKeys<'py> = Option<(Tensor, Vec<Bound<'py, PyAny>>)>;

fn convert<'py>(py: Python<'py>, value: Value, last_keys: &mut LastKeys<'py>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Tensor(tensor) => to_array(py, tensor),
        Value::Sequence(items) => {
            let list = PyList::empty(py);
            // PyO3 panics if it cannot make a small object.
            let append =
                |item| try_claim(0).map_err(raise).and_then(|()| list.append(convert(py, item, last_keys)?));
            match Arc::try_unwrap(items) {
                Ok(own) => own.into_iter().try_for_each(append)?,
                Err(shared) => shared.iter().cloned().try_for_each(append)?,
            }
            Ok(list.into_any())
        }
        Value::Map(map) => {
            let (_, keys) = match last_keys.take().filter(|(keys, _)| keys == map.keys()) {
                Some(same) => last_keys.insert(same),
                None => last_keys.insert((map.keys().clone(), elements(py, map.keys())?)),
            };
            let dict = PyDict::new(py);
            match map.values().as_slice::<f32>() {
                Ok(scores) => {
                    try_claim(keys.len() * FLOAT_BYTES).map_err(raise)?;
                    keys.iter().zip(scores).try_for_each(|(key, score)| dict.set_item(key, score))?
                }
                Err(_) => keys
                    .iter()
                    .zip(elements(py, map.values())?)
                    .try_for_each(|(key, own)| dict.set_item(key, own))?,
            }
            Ok(dict.into_any())
        }
        _ => Ok(py.None().into_bound(py)),
    }
}

/// The memory of a Python float.
const FLOAT_BYTES: usize = 32;

fn elements<'py>(py: Python<'py>, vector: &Tensor) -> PyResult<Vec<Bound<'py, PyAny>>> {
    collect(to_array(py, vector.clone())?.call_method0("tolist")?.try_iter()?)
}

/// A `bytes` object. Unlike PyO3's own conversion, this raises when there is no memory for it.
pub fn to_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, bytes.len(), |own| {
        own.copy_from_slice(bytes);
        Ok(())
    })
}
