//! `OrtValue`, and converting it to and from the values of a run.

mod containers;
mod memory;
mod strings;
mod tensors;

use std::sync::Arc;

pub use memory::Memory;
use sardonyx::model::{DeclaredDim, TensorType, Type};
use sardonyx::ort::Destination;
use sardonyx::{Bytes, DType, Error, ErrorKind, Tensor, TensorView, ValueRef};
use sardonyx_cpu::Lock;
use sardonyx_ir::{Descriptor, bail};
use sardonyx_tensor::{Buffer, Shape, element_count, try_collect, try_collect_results, try_filled};

use crate::boundary::{Entry, Result};

/// Clones share the contents, as a binding does with its caller.
#[derive(Clone)]
pub struct Value(Arc<Content>);

objects!(Value = "OrtValue");

enum Content {
    Tensor(Dense),
    /// A sequence, a map, or nothing.
    Other(Lock<sardonyx::Value>),
}

/// A tensor that C may write.
struct Dense {
    dtype: DType,
    shape: Shape,
    /// The shape again, as C reads it.
    dims: Box<[i64]>,
    elements: Elements,
}

enum Elements {
    /// Those narrower than a byte are packed, as in a file.
    Numbers(Memory),
    /// Any bytes, until a run needs them to be UTF-8.
    Strings(Lock<Vec<Vec<u8>>>),
}

/// A value as a run reads it.
pub enum Input<'a> {
    InPlace(TensorView<'a>),
    Converted(sardonyx::Value),
}

impl Input<'_> {
    pub fn view(&self) -> ValueRef<'_> {
        match self {
            Self::InPlace(tensor) => (*tensor).into(),
            Self::Converted(value) => value.view(),
        }
    }
}

/// The sizes that C gives as a shape.
pub fn shape_of(dims: &[i64]) -> Result<Shape> {
    let size = |&size: &i64| size.try_into().map_err(|_| invalid!("a tensor cannot have the shape {dims:?}"));
    dims.iter().map(size).collect()
}

/// The bytes that a tensor of numbers takes in C.
fn packed_len(dtype: DType, shape: &[usize]) -> Result<usize> {
    Ok(sardonyx_onnx::packed_len(dtype, element_count(shape)?) as usize)
}

impl Default for Value {
    fn default() -> Self {
        Self(Arc::new(Content::Other(Lock::default())))
    }
}

impl Value {
    fn tensor(dtype: DType, shape: &[usize], elements: Elements) -> Self {
        let dims = shape.iter().map(|&size| size as i64).collect();
        Self(Arc::new(Content::Tensor(Dense { dtype, shape: shape.into(), dims, elements })))
    }

    /// A tensor of empty strings, or of numbers in the memory that `allocate` gives for their bytes.
    pub fn allocated(
        dtype: DType,
        shape: &[usize],
        allocate: impl FnOnce(usize) -> Result<Memory>,
    ) -> Result<Self> {
        let elements = match dtype {
            DType::String => Elements::Strings(Lock::new(try_filled(Vec::new(), element_count(shape)?)?)),
            _ => Elements::Numbers(allocate(packed_len(dtype, shape)?)?),
        };
        Ok(Self::tensor(dtype, shape, elements))
    }

    /// Takes over a value of a run. A tensor is copied only if something else shares it, since C may write to it.
    pub fn new(value: sardonyx::Value) -> Result<Self> {
        let sardonyx::Value::Tensor(tensor) = value else {
            return Ok(Self(Arc::new(Content::Other(Lock::new(value)))));
        };
        let (dtype, shape) = (tensor.dtype(), Shape::from(tensor.shape()));
        let elements = match tensor.as_slice::<String>() {
            Ok(strings) => {
                Elements::Strings(Lock::new(try_collect(strings.iter().cloned().map(String::into_bytes))?))
            }
            Err(_) => {
                let own =
                    sardonyx_onnx::pack(tensor)?.into_buffer().or_else(|shared| Buffer::copy_of(&shared))?;
                Elements::Numbers(own.into())
            }
        };
        Ok(Self::tensor(dtype, &shape, elements))
    }

    /// A value of a run for a custom operator to read, in place if it can be.
    ///
    /// # Safety
    /// The result must not be written, nor used once `value` is gone.
    pub unsafe fn borrowing(value: ValueRef<'_>) -> Result<Self> {
        match value {
            ValueRef::Tensor(tensor) if tensor.dtype().bits() >= 8 => {
                let bytes = tensor.as_bytes();
                // SAFETY: by the caller's contract.
                let memory = unsafe { Memory::foreign(bytes.as_ptr().cast_mut(), bytes.len(), None) };
                Ok(Self::tensor(tensor.dtype(), tensor.shape(), Elements::Numbers(memory)))
            }
            other => Self::new(other.to_value()?),
        }
    }

    fn dense(&self) -> Result<&Dense> {
        match &*self.0 {
            Content::Tensor(dense) => Ok(dense),
            Content::Other(value) => Err(invalid!("expected a tensor, found {}", value.lock().view().kind())),
        }
    }

    /// The value for a run to read. Numbers are read in place unless they are packed or misaligned.
    pub fn lend(&self) -> sardonyx::Result<Input<'_>> {
        let Dense { dtype, shape, elements, .. } = match &*self.0 {
            Content::Tensor(dense) => dense,
            Content::Other(value) => return Ok(Input::Converted(value.lock().clone())),
        };
        let tensor = match elements {
            Elements::Numbers(memory) => match TensorView::from_bytes(*dtype, shape, memory.bytes()) {
                Ok(view) if dtype.bits() >= 8 => return Ok(Input::InPlace(view)),
                _ => sardonyx_onnx::unpack(*dtype, shape, Bytes::from(Buffer::copy_of(memory.bytes())?))?,
            },
            Elements::Strings(strings) => {
                let text = |(index, bytes): (usize, &Vec<u8>)| {
                    let wrong =
                        |_| Error::new(ErrorKind::InvalidInput, format!("string {index} is not UTF-8"));
                    String::from_utf8(bytes.clone()).map_err(wrong)
                };
                Tensor::new(shape, try_collect_results(strings.lock().iter().enumerate().map(text))?)?
            }
        };
        Ok(Input::Converted(tensor.into()))
    }

    /// A copy that no later write changes.
    pub fn to_owned_value(&self) -> sardonyx::Result<sardonyx::Value> {
        Ok(self.lend()?.view().to_value()?)
    }

    /// The value's memory for a run to write into, if kernels can write it as it is.
    ///
    /// # Safety
    /// As for [`Destination::new`].
    pub unsafe fn destination(&self) -> Option<Destination<'_>> {
        match &*self.0 {
            Content::Tensor(Dense { dtype, shape, elements: Elements::Numbers(memory), .. })
                if dtype.bits() >= 8 =>
            {
                // SAFETY: the memory has this tensor's bytes, and the rest is the caller's contract.
                unsafe { Destination::new(*dtype, shape, memory.start()) }.ok()
            }
            _ => None,
        }
    }

    /// Overwrites the contents with `value`. A tensor keeps its type and shape.
    pub fn assign(&self, value: sardonyx::Value) -> sardonyx::Result<()> {
        match (&*self.0, value) {
            (Content::Tensor(own), sardonyx::Value::Tensor(new))
                if (own.dtype, &own.shape[..]) == (new.dtype(), new.shape()) =>
            {
                match &own.elements {
                    Elements::Numbers(memory) => memory.write(&sardonyx_onnx::pack(new)?),
                    Elements::Strings(strings) => {
                        *strings.lock() =
                            try_collect(new.as_slice::<String>()?.iter().cloned().map(String::into_bytes))?;
                    }
                }
            }
            (Content::Other(own), new) if new.tensor().is_err() => *own.lock() = new,
            (_, new) => {
                let given = self.declared_type().map_or("empty value".into(), |own| own.to_string());
                bail!(InvalidInput, "{} does not fit the {given} given for it", Descriptor::of(new.view()))
            }
        }
        Ok(())
    }

    fn declared_type(&self) -> Option<Type> {
        match &*self.0 {
            Content::Tensor(dense) => Some(Type::Tensor(dense.declared_type())),
            Content::Other(value) => containers::type_of(&value.lock()),
        }
    }
}

impl Dense {
    fn declared_type(&self) -> TensorType {
        TensorType {
            dtype: Some(self.dtype),
            shape: Some(self.dims.iter().copied().map(DeclaredDim::Size).collect()),
        }
    }
}

pub fn entries() -> Vec<Entry> {
    [containers::entries(), strings::entries(), tensors::entries()].into_iter().flatten().collect()
}
