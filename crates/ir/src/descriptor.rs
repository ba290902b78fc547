//! What is known about a value before the model runs.

use std::fmt;
use std::sync::Arc;

use sardonyx_dim::{Dim, Symbol};
use sardonyx_tensor::{DType, Shape, TensorView, ValueRef, claim_table};

use crate::elements::{self, MAX_VALUES};
use crate::{Constant, Name};

/// What is known about a value.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Descriptor {
    /// Nothing, not even its kind.
    #[default]
    Unknown,
    /// A tensor.
    Tensor(TensorDescriptor),
    /// A sequence.
    Sequence(Box<SequenceDescriptor>),
    /// A map, with its key and value types.
    Map(Option<DType>, Option<DType>),
    /// Either the value described, or nothing.
    Optional(Box<Descriptor>),
    /// A value of an opaque type, with that type's domain and name.
    Opaque(Box<(Name, Name)>),
}

/// What is known about a tensor.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TensorDescriptor {
    /// The element type.
    pub dtype: Option<DType>,
    /// The size of each axis; `None` if even the rank is unknown.
    pub shape: Option<Arc<[Dim]>>,
    /// The elements.
    pub content: Content,
}

/// What is known about a tensor's elements.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Content {
    /// Nothing.
    #[default]
    Unknown,
    /// They are fixed.
    Constant(Constant),
    /// Each is a formula. Only small `int64`, `int32` and `bool` tensors are tracked so.
    Dims(Arc<[Dim]>),
    /// The smallest and the largest of them, both of which occur unless the tensor is empty.
    Extremes(Dim, Dim),
    /// The [extremes](Self::Extremes) at each position of the last axis, as of a list of coordinates.
    Columns(Arc<[(Dim, Dim)]>),
}

/// What is known about a sequence.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SequenceDescriptor {
    /// The element type of its tensors.
    pub dtype: Option<DType>,
    /// The shape that its tensors share, with `None` for an axis on which they may differ.
    pub shape: Option<Vec<Option<Dim>>>,
    /// The number of items.
    pub length: Option<Dim>,
    /// Each item, where their number is fixed.
    pub items: Option<Vec<TensorDescriptor>>,
}

impl TensorDescriptor {
    /// A tensor of known type and shape.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        let shape = Some(shape.into_iter().map(Into::into).collect());
        Self { dtype: Some(dtype), shape, content: Content::Unknown }
    }

    /// A tensor of unknown rank.
    pub fn unranked(dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), ..Self::default() }
    }

    /// The shape, if every size is a number.
    pub fn fixed_shape(&self) -> Option<Shape> {
        self.shape.as_ref()?.iter().map(|dim| usize::try_from(dim.as_const()?).ok()).collect()
    }

    /// The number of elements, if it is fixed and small enough for each to be tracked as a formula.
    pub fn trackable_len(&self) -> Option<usize> {
        let len = sardonyx_tensor::element_count(&self.fixed_shape()?).ok()?;
        (elements::is_trackable(self.dtype?) && len <= MAX_VALUES).then_some(len)
    }

    /// The contents, if they are fixed.
    pub fn constant(&self) -> Option<&Constant> {
        if let Content::Constant(constant) = &self.content { Some(constant) } else { None }
    }

    /// Each element as a formula, if the tensor is small, of a tracked type, and they are all known.
    pub fn values(&self) -> Option<Vec<Dim>> {
        match &self.content {
            Content::Dims(dims) => Some(dims.to_vec()),
            Content::Constant(constant) => {
                self.trackable_len()?;
                Some(
                    elements::to_ints(constant.load().ok()?.view())
                        .ok()?
                        .into_iter()
                        .map(Dim::from)
                        .collect(),
                )
            }
            _ => None,
        }
    }

    /// The same type and shape, with nothing known of the elements.
    pub fn without_content(&self) -> Self {
        Self { dtype: self.dtype, shape: self.shape.clone(), content: Content::Unknown }
    }

    /// Applies `change` to every formula; what it rejects becomes unknown.
    fn map_dims(&self, change: &mut dyn FnMut(&Dim) -> Option<Dim>) -> Self {
        let mut change_all = |dims: &Arc<[Dim]>| match dims.iter().all(|dim| dim.as_const().is_some()) {
            true => Some(dims.clone()),
            false => dims.iter().map(&mut *change).collect(),
        };
        let shape = self.shape.as_ref().and_then(&mut change_all);
        let content = match &self.content {
            Content::Dims(dims) => change_all(dims).map(Content::Dims),
            Content::Extremes(min, max) => change(min).zip(change(max)).map(|(a, b)| Content::Extremes(a, b)),
            Content::Columns(columns) => {
                let columns = columns.iter().map(|(min, max)| change(min).zip(change(max)));
                columns.collect::<Option<_>>().map(Content::Columns)
            }
            other => Some(other.clone()),
        };
        let mut result = Self { dtype: self.dtype, shape, content: content.unwrap_or_default() };
        if let Some(constant) = result.values_as_constant() {
            result.content = Content::Constant(constant);
        }
        result
    }

    fn values_as_constant(&self) -> Option<Constant> {
        let Content::Dims(dims) = &self.content else { return None };
        let ints: Vec<i64> = dims.iter().map(Dim::as_const).collect::<Option<_>>()?;
        Some(elements::from_ints(self.dtype?, &self.fixed_shape()?, &ints).ok()?.into())
    }
}

impl SequenceDescriptor {
    /// A sequence of exactly these tensors.
    pub fn of(items: Vec<TensorDescriptor>) -> Self {
        let mut shape: Option<Vec<Option<Dim>>> = None;
        for (position, item) in items.iter().enumerate() {
            let own = item.shape.as_ref().map(|dims| dims.iter().cloned().map(Some).collect());
            shape = if position == 0 { own } else { Self::common_shape(shape.as_deref(), own.as_deref()) };
        }
        let dtype = items.iter().find_map(|item| item.dtype);
        Self { dtype, shape, length: Some(items.len().into()), items: Some(items) }
    }

    /// What two item shapes have in common.
    pub fn common_shape(a: Option<&[Option<Dim>]>, b: Option<&[Option<Dim>]>) -> Option<Vec<Option<Dim>>> {
        let (a, b) = a.zip(b).filter(|(a, b)| a.len() == b.len())?;
        Some(a.iter().zip(b).map(|(a, b)| a.clone().filter(|_| a == b)).collect())
    }
}

impl Descriptor {
    /// A value of the type that the dialect `domain` calls `name`.
    pub fn opaque(domain: &str, name: &str) -> Self {
        Self::Opaque(Box::new((domain.into(), name.into())))
    }

    /// The type and shape of a real value, without its elements.
    pub fn of(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Tensor(tensor) => TensorDescriptor::from(tensor).into(),
            ValueRef::Sequence(items) => {
                claim_table::<(TensorDescriptor, [Dim; 4])>(items.len());
                let tensors = items.iter().map(|item| Some(item.tensor().ok()?.view().into()));
                let unknown = SequenceDescriptor { length: Some(items.len().into()), ..Default::default() };
                tensors.collect::<Option<_>>().map_or(unknown, SequenceDescriptor::of).into()
            }
            ValueRef::Map(map) => Self::Map(Some(map.keys().dtype()), Some(map.values().dtype())),
            ValueRef::Opaque(opaque) => Self::opaque(opaque.type_name().0, opaque.type_name().1),
            _ => Self::Optional(Box::default()),
        }
    }

    /// What is known about the value as a tensor, if it is known to be one.
    pub fn as_tensor(&self) -> Option<&TensorDescriptor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// What is known about the value as a sequence, if it is known to be one.
    pub fn as_sequence(&self) -> Option<&SequenceDescriptor> {
        if let Self::Sequence(sequence) = self { Some(sequence) } else { None }
    }

    /// The element type of a tensor.
    pub fn dtype(&self) -> Option<DType> {
        self.as_tensor()?.dtype
    }

    /// The shape of a tensor.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.as_tensor()?.shape.as_deref()
    }

    /// The contents of a tensor, if they are fixed.
    pub fn constant(&self) -> Option<&Constant> {
        self.as_tensor()?.constant()
    }

    /// Whether every element is a constant or a formula, so that no kernel need compute the value.
    pub fn is_known(&self) -> bool {
        self.as_tensor()
            .is_some_and(|tensor| matches!(tensor.content, Content::Constant(_) | Content::Dims(_)))
    }

    /// Applies `change` to every formula; what it rejects becomes unknown. Elements that all turn out to be
    /// numbers become a constant.
    pub fn map_dims(&self, change: &mut dyn FnMut(&Dim) -> Option<Dim>) -> Self {
        match self {
            Self::Tensor(tensor) => tensor.map_dims(change).into(),
            Self::Sequence(sequence) => {
                let mut change_one = |dim: &Option<Dim>| dim.as_ref().and_then(&mut *change);
                let shape = sequence.shape.as_ref().map(|shape| shape.iter().map(&mut change_one).collect());
                let length = change_one(&sequence.length);
                let items =
                    sequence.items.as_ref().map(|all| all.iter().map(|one| one.map_dims(change)).collect());
                SequenceDescriptor { dtype: sequence.dtype, shape, length, items }.into()
            }
            Self::Optional(content) => Self::Optional(Box::new(content.map_dims(change))),
            other => other.clone(),
        }
    }
}

/// Whether any symbol in `dim` satisfies `test`.
pub fn mentions(dim: &Dim, mut test: impl FnMut(&Symbol) -> bool) -> bool {
    let mut found = false;
    dim.for_each_symbol(&mut |symbol| found |= test(symbol));
    found
}

impl From<TensorView<'_>> for TensorDescriptor {
    fn from(tensor: TensorView<'_>) -> Self {
        Self::new(tensor.dtype(), tensor.shape().iter().copied())
    }
}

impl From<Constant> for Descriptor {
    fn from(constant: Constant) -> Self {
        let tensor = TensorDescriptor::new(constant.dtype(), constant.shape().iter().copied());
        Self::Tensor(TensorDescriptor { content: Content::Constant(constant), ..tensor })
    }
}

impl From<TensorDescriptor> for Descriptor {
    fn from(tensor: TensorDescriptor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<SequenceDescriptor> for Descriptor {
    fn from(sequence: SequenceDescriptor) -> Self {
        Self::Sequence(Box::new(sequence))
    }
}

pub(crate) fn write_type<T: fmt::Display>(
    f: &mut fmt::Formatter<'_>,
    dtype: Option<DType>,
    shape: Option<impl Iterator<Item = Option<T>>>,
) -> fmt::Result {
    let axis = |dim: Option<T>| dim.map_or("?".to_owned(), |dim| dim.to_string());
    let axes = shape.map_or("...".to_owned(), |shape| shape.map(axis).collect::<Vec<_>>().join(", "));
    write!(f, "{}[{axes}]", dtype.map_or("?", DType::name))
}

impl fmt::Display for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("?"),
            Self::Tensor(tensor) => {
                write_type(f, tensor.dtype, tensor.shape.as_ref().map(|s| s.iter().map(Some)))
            }
            Self::Sequence(sequence) => {
                f.write_str("sequence of ")?;
                write_type(f, sequence.dtype, sequence.shape.as_ref().map(|s| s.iter().map(Option::as_ref)))
            }
            Self::Map(key, value) => {
                write!(f, "map from {} to {}", key.map_or("?", DType::name), value.map_or("?", DType::name))
            }
            Self::Optional(content) => write!(f, "optional {content}"),
            Self::Opaque(named) => write!(f, "opaque {}.{}", named.0, named.1),
        }
    }
}
