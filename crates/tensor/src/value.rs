//! Everything that can flow between nodes: tensors, sequences, maps and the empty optional.

use std::sync::Arc;

use crate::{Tensor, TensorError, TensorView};

/// An input or output of a model. An optional is its content, or [`Value::None`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// An optional that holds nothing.
    #[default]
    None,
    /// A tensor.
    Tensor(Tensor),
    /// A list of values.
    Sequence(Sequence),
    /// A dictionary.
    Map(Map),
}

/// A list of values of one type. Clones share it.
pub type Sequence = Arc<Vec<Value>>;

/// A dictionary from integers or strings to scalars, as two vectors of one length.
#[derive(Clone, Debug, PartialEq)]
pub struct Map(Arc<[Tensor; 2]>);

impl Map {
    /// Pairs each key with the value at the same position.
    pub fn new(keys: Tensor, values: Tensor) -> Result<Self, TensorError> {
        let shape = [keys.len()];
        Ok(Self(Arc::new([keys.reshaped(&shape)?, values.reshaped(&shape)?])))
    }

    /// The keys.
    pub fn keys(&self) -> &Tensor {
        &self.0[0]
    }

    /// The values, in the order of the keys.
    pub fn values(&self) -> &Tensor {
        &self.0[1]
    }
}

/// A borrowed [`Value`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum ValueRef<'a> {
    /// An optional that holds nothing, or an input that was left out.
    #[default]
    None,
    /// A tensor.
    Tensor(TensorView<'a>),
    /// A list of values.
    Sequence(&'a Sequence),
    /// A dictionary.
    Map(&'a Map),
}

impl Value {
    /// Borrows the value.
    #[inline]
    pub fn view(&self) -> ValueRef<'_> {
        match self {
            Self::None => ValueRef::None,
            Self::Tensor(tensor) => ValueRef::Tensor(tensor.view()),
            Self::Sequence(sequence) => ValueRef::Sequence(sequence),
            Self::Map(map) => ValueRef::Map(map),
        }
    }

    /// The tensor that this is.
    pub fn tensor(&self) -> Result<&Tensor, TensorError> {
        if let Self::Tensor(tensor) = self { Ok(tensor) } else { Err(self.view().is_not("a tensor")) }
    }

    /// The tensor that this is.
    pub fn into_tensor(self) -> Result<Tensor, TensorError> {
        if let Self::Tensor(tensor) = self { Ok(tensor) } else { Err(self.view().is_not("a tensor")) }
    }
}

impl<'a> ValueRef<'a> {
    /// What sort of value this is, in words: "a tensor", "a sequence", "a map" or "nothing".
    pub fn kind(&self) -> &'static str {
        match self {
            Self::None => "nothing",
            Self::Tensor(_) => "a tensor",
            Self::Sequence(_) => "a sequence",
            Self::Map(_) => "a map",
        }
    }

    fn is_not(&self, expected: &'static str) -> TensorError {
        TensorError::WrongKind { expected, found: self.kind() }
    }

    /// The tensor that this is.
    #[inline]
    pub fn tensor(self) -> Result<TensorView<'a>, TensorError> {
        if let Self::Tensor(tensor) = self { Ok(tensor) } else { Err(self.is_not("a tensor")) }
    }

    /// The sequence that this is.
    pub fn sequence(self) -> Result<&'a Sequence, TensorError> {
        if let Self::Sequence(sequence) = self { Ok(sequence) } else { Err(self.is_not("a sequence")) }
    }

    /// The map that this is.
    pub fn map(self) -> Result<&'a Map, TensorError> {
        if let Self::Map(map) = self { Ok(map) } else { Err(self.is_not("a map")) }
    }

    /// An owned value: it is shared, unless it is a view of borrowed memory.
    pub fn to_value(self) -> Result<Value, TensorError> {
        Ok(match self {
            Self::None => Value::None,
            Self::Tensor(tensor) => Value::Tensor(tensor.to_tensor()?),
            Self::Sequence(sequence) => Value::Sequence(sequence.clone()),
            Self::Map(map) => Value::Map(map.clone()),
        })
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<crate::TensorBuf> for Value {
    fn from(tensor: crate::TensorBuf) -> Self {
        Self::Tensor(tensor.into())
    }
}

impl From<Vec<Value>> for Value {
    fn from(items: Vec<Value>) -> Self {
        Self::Sequence(Arc::new(items))
    }
}

impl From<Map> for Value {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

impl<'a> From<TensorView<'a>> for ValueRef<'a> {
    fn from(tensor: TensorView<'a>) -> Self {
        Self::Tensor(tensor)
    }
}

impl<'a> From<&'a Tensor> for ValueRef<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor.view())
    }
}

impl<'a> From<&'a Value> for ValueRef<'a> {
    fn from(value: &'a Value) -> Self {
        value.view()
    }
}
