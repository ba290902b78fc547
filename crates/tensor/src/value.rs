//! Everything that can flow between nodes: tensors, sequences, maps, opaque values and the empty optional.

use std::any::Any;
use std::fmt;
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
    /// A value of a type that a dialect defines.
    Opaque(Opaque),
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
        let vector = |own: Tensor| if own.shape() == shape { Ok(own) } else { own.reshaped(&shape) };
        Ok(Self(Arc::new([vector(keys)?, vector(values)?])))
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

/// Any Rust value, under the name of an opaque type. Clones share it, and only they are equal to it.
#[derive(Clone)]
pub struct Opaque(Arc<Named>);

struct Named {
    domain: Box<str>,
    name: Box<str>,
    content: Box<dyn Any + Send + Sync>,
}

impl Opaque {
    /// `content` as a value of the type that the dialect `domain` calls `name`.
    pub fn new(domain: &str, name: &str, content: impl Any + Send + Sync) -> Self {
        Self(Arc::new(Named { domain: domain.into(), name: name.into(), content: Box::new(content) }))
    }

    /// The domain and the name of its type.
    pub fn type_name(&self) -> (&str, &str) {
        (&self.0.domain, &self.0.name)
    }

    /// The content, which must be a `T`.
    pub fn get<T: Any>(&self) -> Result<&T, TensorError> {
        let wrong =
            TensorError::WrongKind { expected: std::any::type_name::<T>(), found: "another Rust type" };
        self.0.content.downcast_ref().ok_or(wrong)
    }
}

impl PartialEq for Opaque {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "opaque {}.{}", self.0.domain, self.0.name)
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
    /// A value of a type that a dialect defines.
    Opaque(&'a Opaque),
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
            Self::Opaque(opaque) => ValueRef::Opaque(opaque),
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
    /// What sort of value this is, in words such as "a tensor" or "nothing".
    pub fn kind(&self) -> &'static str {
        match self {
            Self::None => "nothing",
            Self::Tensor(_) => "a tensor",
            Self::Sequence(_) => "a sequence",
            Self::Map(_) => "a map",
            Self::Opaque(_) => "an opaque value",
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

    /// The opaque value that this is.
    pub fn opaque(self) -> Result<&'a Opaque, TensorError> {
        if let Self::Opaque(opaque) = self { Ok(opaque) } else { Err(self.is_not("an opaque value")) }
    }

    /// An owned value: it is shared, unless it is a view of borrowed memory.
    pub fn to_value(self) -> Result<Value, TensorError> {
        Ok(match self {
            Self::None => Value::None,
            Self::Tensor(tensor) => Value::Tensor(tensor.to_tensor()?),
            Self::Sequence(sequence) => Value::Sequence(sequence.clone()),
            Self::Map(map) => Value::Map(map.clone()),
            Self::Opaque(opaque) => Value::Opaque(opaque.clone()),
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

impl From<Opaque> for Value {
    fn from(opaque: Opaque) -> Self {
        Self::Opaque(opaque)
    }
}

impl<'a> From<&'a Opaque> for ValueRef<'a> {
    fn from(opaque: &'a Opaque) -> Self {
        Self::Opaque(opaque)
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
