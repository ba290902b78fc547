//! Types as a file declares them. Declared shapes are hints, except on graph inputs.

use std::fmt;

use sardonyx_tensor::DType;

use super::Extra;
use crate::{Name, TypeKind, Uniqued};

/// A named value and its declared type.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ValueInfo {
    /// The value's name.
    pub name: Name,
    /// Its type, if the file gives one.
    pub r#type: Option<Type>,
    /// Documentation and metadata.
    pub extra: Extra,
}

impl ValueInfo {
    /// A declaration of `name`.
    pub fn new(name: impl Into<Name>, r#type: impl Into<Option<Type>>) -> Self {
        Self { name: name.into(), r#type: r#type.into(), extra: Extra::default() }
    }
}

/// The type of a value.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Type {
    /// A dense tensor.
    Tensor(TensorType),
    /// A sparse tensor.
    SparseTensor(TensorType),
    /// A list of values.
    Sequence(Option<Box<Type>>),
    /// A dictionary, with its key and value types.
    Map(Option<DType>, Option<Box<Type>>),
    /// A value or nothing.
    Optional(Option<Box<Type>>),
    /// A tensor, with its axes if they are declared, whose element type ONNX lacks. It cannot be saved or run.
    Extended(Uniqued<TypeKind>, Option<Vec<DeclaredDim>>),
    /// A type that a dialect defines.
    Opaque {
        /// The dialect.
        domain: Name,
        /// The type's name there.
        name: Name,
    },
}

impl Type {
    /// A tensor type with a shape, and elements of any type that a context can name.
    pub fn tensor_of(element: &Uniqued<TypeKind>, shape: impl IntoIterator<Item = DeclaredDim>) -> Self {
        match element.to_dtype() {
            Ok(dtype) => Self::tensor(dtype, shape),
            Err(_) => Self::Extended(element.clone(), Some(shape.into_iter().collect())),
        }
    }

    /// A tensor type with a shape.
    pub fn tensor(dtype: DType, shape: impl IntoIterator<Item = DeclaredDim>) -> Self {
        Self::Tensor(TensorType { dtype: Some(dtype), shape: Some(shape.into_iter().collect()) })
    }
}

/// What is declared about a tensor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TensorType {
    /// The element type, unless it is left undefined.
    pub dtype: Option<DType>,
    /// The axes, unless the rank is left open.
    pub shape: Option<Vec<DeclaredDim>>,
}

/// What is declared about one axis.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DeclaredDim {
    /// Nothing.
    #[default]
    Unknown,
    /// A number. Files write -1 for "any".
    Size(i64),
    /// A name, even if it looks like a formula.
    Named(Name),
}

impl DeclaredDim {
    /// The axis's name, unless it has none or one of those that stand for "any".
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Named(name) if !matches!(name.as_str(), "" | "?" | "-1" | "None") => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for DeclaredDim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size @ 0..) => size.fmt(f),
            _ => f.write_str(self.name().map_or("?", Name::as_str)),
        }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::descriptor::write_type(f, self.dtype, self.shape.as_ref().map(|shape| shape.iter().map(Some)))
    }
}

impl From<i64> for DeclaredDim {
    fn from(size: i64) -> Self {
        Self::Size(size)
    }
}

impl From<&str> for DeclaredDim {
    fn from(name: &str) -> Self {
        Self::Named(name.into())
    }
}
