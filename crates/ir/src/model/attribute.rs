//! Attributes of nodes.

use std::sync::Arc;

use sardonyx_tensor::{DType, Tensor};

use super::{Extra, Graph, List, Type};
use crate::{Attr, Constant, Name, Result, Uniqued};

/// A named attribute.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Attribute {
    /// The attribute's name.
    pub name: Name,
    /// Its value.
    pub value: AttributeValue,
    /// Documentation.
    pub extra: Extra,
}

impl Attribute {
    /// An attribute called `name`.
    pub fn new(name: impl Into<Name>, value: impl Into<AttributeValue>) -> Self {
        Self { name: name.into(), value: value.into(), extra: Extra::default() }
    }
}

/// The value of an attribute. Strings are bytes, as in the file, and a sparse tensor loads as a dense one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants mirror `AttributeProto.AttributeType`")]
pub enum AttributeValue {
    Float(f32),
    Int(i64),
    String(Vec<u8>),
    Tensor(Constant),
    Graph(Arc<Graph>),
    Type(Type),
    Floats(List<f32>),
    Ints(List<i64>),
    Strings(List<Vec<u8>>),
    Tensors(Vec<Constant>),
    Graphs(Vec<Arc<Graph>>),
    Types(Vec<Type>),
    /// In a function's body, the caller's attribute of this name.
    Reference(Name),
    /// An attribute of a context. Operators and files see its [plain](Self::plain) form.
    Uniqued(UniquedValue),
    /// No value, or one of a kind that this version does not know.
    Undefined,
}

/// An attribute of a context as a node holds it. Two are equal if their handles are.
#[derive(Clone, Debug)]
pub struct UniquedValue {
    handle: Uniqued<Attr>,
    plain: Arc<Result<AttributeValue>>,
}

impl UniquedValue {
    /// The handle.
    pub fn handle(&self) -> &Uniqued<Attr> {
        &self.handle
    }
}

impl PartialEq for UniquedValue {
    fn eq(&self, other: &Self) -> bool {
        self.handle == other.handle
    }
}

impl AttributeValue {
    /// The value as a file holds it. It is an error if ONNX cannot express it.
    pub fn plain(&self) -> Result<&Self> {
        match self {
            Self::Uniqued(own) => (*own.plain).as_ref().map_err(Clone::clone),
            plain => Ok(plain),
        }
    }

    /// The graphs that this holds.
    pub fn graphs(&self) -> &[Arc<Graph>] {
        match self {
            Self::Graph(graph) => std::slice::from_ref(graph),
            Self::Graphs(graphs) => graphs,
            _ => &[],
        }
    }

    /// The graphs that this holds, for editing.
    pub fn graphs_mut(&mut self) -> &mut [Arc<Graph>] {
        match self {
            Self::Graph(graph) => std::slice::from_mut(graph),
            Self::Graphs(graphs) => graphs,
            _ => &mut [],
        }
    }
}

macro_rules! conversions {
    ($($type:ty => |$value:ident| $result:expr;)*) => {$(
        impl From<$type> for AttributeValue {
            fn from($value: $type) -> Self {
                $result
            }
        }
    )*};
}

conversions! {
    f32 => |value| Self::Float(value);
    i64 => |value| Self::Int(value);
    i32 => |value| Self::Int(value.into());
    usize => |value| Self::Int(value as i64);
    bool => |value| Self::Int(value.into());
    DType => |value| Self::Int(value.code());
    &str => |value| Self::String(value.into());
    Vec<f32> => |value| Self::Floats(value.into());
    Vec<i64> => |value| Self::Ints(value.into());
    Vec<usize> => |value| Self::Ints(value.into_iter().map(|item| item as i64).collect());
    Vec<&str> => |value| Self::Strings(value.into_iter().map(Vec::from).collect());
    Constant => |value| Self::Tensor(value);
    Tensor => |value| Self::Tensor(value.into());
    Graph => |value| Self::Graph(Arc::new(value));
    Type => |value| Self::Type(value);
    Uniqued<Attr> => |handle| Self::Uniqued(UniquedValue { plain: Arc::new(handle.to_onnx()), handle });
}
