//! Types and attributes of which a context holds one copy, so that comparing them compares handles.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use sardonyx_tensor::DType;

use crate::model::{AttributeValue, Node};
use crate::{Name, Names, Result, bail, error};

/// A handle that is equal only to those for the same value from the same context.
#[derive(Clone, Debug)]
pub struct Uniqued<T>(Arc<T>);

impl<T> Deref for Uniqued<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Uniqued<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Uniqued<T> {}

impl<T> Hash for Uniqued<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// How an integer's bits are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Signedness {
    /// As two's complement.
    Signed,
    /// As a number that is not negative.
    Unsigned,
    /// As each operator decides.
    Signless,
}

/// A scalar type: those of ONNX, and others that can be named but not saved or run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TypeKind {
    /// An element type of ONNX.
    Element(DType),
    /// An integer of any width in bits.
    Integer(u32, Signedness),
    /// TensorFloat-32.
    Tf32,
    /// The 80-bit float of x87.
    F80,
    /// IEEE quadruple precision.
    F128,
    /// The 8-bit float with 4 exponent bits and infinities.
    F8E4M3,
    /// The 8-bit float with 3 exponent bits.
    F8E3M4,
    /// The 8-bit float with 4 exponent bits, a bias of 11, no infinity and one zero.
    F8E4M3B11Fnuz,
    /// An integer as wide as an address.
    Index,
    /// The type with no value.
    None,
}

impl TypeKind {
    /// The element type that a file stores for this one, or an error if ONNX has none.
    pub fn to_dtype(&self) -> Result<DType> {
        let named = match self {
            Self::Element(dtype) => Some(*dtype),
            Self::Integer(..) => DType::from_name(&self.to_string()),
            _ => None,
        };
        named.ok_or_else(|| error!(Unsupported, "ONNX cannot express the type {self}"))
    }
}

impl fmt::Display for TypeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Element(dtype) => dtype.fmt(f),
            Self::Integer(width, Signedness::Signed) => write!(f, "int{width}"),
            Self::Integer(width, Signedness::Unsigned) => write!(f, "uint{width}"),
            Self::Integer(width, Signedness::Signless) => write!(f, "i{width}"),
            named => f.write_str(&format!("{named:?}").to_lowercase()),
        }
    }
}

/// A constant that describes something.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Attr {
    /// Mere presence.
    Unit,
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A float by [its bits](f32::to_bits), so that a NaN equals itself.
    Float(u32),
    /// Text.
    String(Name),
    /// A type.
    Type(Uniqued<TypeKind>),
    /// A list.
    Array(Vec<Uniqued<Attr>>),
    /// Attributes by name.
    Dictionary(BTreeMap<Name, Uniqued<Attr>>),
    /// No place in particular.
    UnknownLocation,
}

impl Attr {
    /// The value that a node stores for this one, or an error if ONNX has none.
    pub fn to_onnx(&self) -> Result<AttributeValue> {
        use AttributeValue::{Float, Floats, Int, Ints, String, Strings};
        let items = match self {
            Self::Bool(value) => return Ok((*value).into()),
            Self::Int(value) => return Ok(Int(*value)),
            Self::Float(bits) => return Ok(Float(f32::from_bits(*bits))),
            Self::String(text) => return Ok(text.as_str().into()),
            Self::Type(kind) => return Ok(kind.to_dtype()?.into()),
            Self::Array(items) => items,
            other => bail!(Unsupported, "ONNX cannot express the attribute {other}"),
        };
        let (mut ints, mut floats, mut strings) = (Vec::new(), Vec::new(), Vec::new());
        for item in items {
            match item.to_onnx()? {
                Int(one) => ints.push(one),
                Float(one) => floats.push(one),
                String(one) => strings.push(one),
                _ => bail!(Unsupported, "ONNX cannot express the nested list {self}"),
            }
        }
        Ok(match items.len() {
            len if len == ints.len() => Ints(ints.into()),
            len if len == floats.len() => Floats(floats.into()),
            len if len == strings.len() => Strings(strings.into()),
            _ => bail!(Unsupported, "ONNX cannot express the mixed list {self}"),
        })
    }
}

impl fmt::Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit => f.write_str("unit"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(bits) => write!(f, "{:?}", f32::from_bits(*bits)),
            Self::String(text) => write!(f, "{text:?}"),
            Self::Type(kind) => (**kind).fmt(f),
            Self::Array(items) => {
                write!(f, "[{}]", Vec::from_iter(items.iter().map(|item| item.to_string())).join(", "))
            }
            Self::Dictionary(entries) => {
                let entries = entries.iter().map(|(name, value)| format!("{name}: {}", **value));
                write!(f, "{{{}}}", Vec::from_iter(entries).join(", "))
            }
            Self::UnknownLocation => f.write_str("unknown location"),
        }
    }
}

/// One copy of each value. Those with no handle left are freed whenever the table would have to grow.
fn intern<T: Hash + Eq>(table: &Mutex<HashSet<Arc<T>>>, value: T) -> Uniqued<T> {
    let mut table = table.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(found) = table.get(&value) {
        return Uniqued(found.clone());
    }
    if table.len() == table.capacity() {
        table.retain(|entry| Arc::strong_count(entry) > 1);
        let live = table.len();
        table.reserve(live);
    }
    let entry = Arc::new(value);
    table.insert(entry.clone());
    Uniqued(entry)
}

/// A context's types, attributes and names.
#[derive(Default)]
pub struct Uniquer {
    types: Mutex<HashSet<Arc<TypeKind>>>,
    attributes: Mutex<HashSet<Arc<Attr>>>,
    names: Mutex<Names>,
}

impl Uniquer {
    /// The context's one copy of a name.
    pub fn name(&self, text: &str) -> Name {
        let mut names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        names.make_room();
        names.intern(text)
    }

    /// The handle of a node's attribute: the one that it was set to, or else the one for its value. Tensors,
    /// graphs and declared types belong to their model, and have none.
    pub fn attribute_of(&self, node: &Node, name: &str) -> Option<Uniqued<Attr>> {
        if let Some(handle) = node.handle(name) {
            return Some(handle.clone());
        }
        let int = |value: &i64| Some(self.attribute(Attr::Int(*value)));
        let float = |value: &f32| Some(self.attribute(Attr::Float(value.to_bits())));
        let text =
            |bytes: &Vec<u8>| Some(self.attribute(Attr::String(self.name(str::from_utf8(bytes).ok()?))));
        let items: Option<Vec<_>> = match node.attribute(name)? {
            AttributeValue::Int(value) => return int(value),
            AttributeValue::Float(value) => return float(value),
            AttributeValue::String(value) => return text(value),
            AttributeValue::Ints(values) => values.iter().map(int).collect(),
            AttributeValue::Floats(values) => values.iter().map(float).collect(),
            AttributeValue::Strings(values) => values.iter().map(text).collect(),
            _ => None,
        };
        Some(self.attribute(Attr::Array(items?)))
    }

    /// The handle of a type. An integer that ONNX has is the same as that element type.
    pub fn r#type(&self, kind: TypeKind) -> Uniqued<TypeKind> {
        intern(&self.types, kind.to_dtype().map_or(kind, TypeKind::Element))
    }

    /// The handle of an attribute.
    pub fn attribute(&self, attribute: Attr) -> Uniqued<Attr> {
        intern(&self.attributes, attribute)
    }

    /// A handle that is equal only to its own clones.
    pub fn distinct(&self, attribute: Attr) -> Uniqued<Attr> {
        Uniqued(Arc::new(attribute))
    }

    /// An element type of ONNX.
    pub fn element_type(&self, dtype: DType) -> Uniqued<TypeKind> {
        self.r#type(TypeKind::Element(dtype))
    }

    /// True or false.
    pub fn boolean(&self, value: bool) -> Uniqued<Attr> {
        self.attribute(Attr::Bool(value))
    }

    /// The unit attribute.
    pub fn unit(&self) -> Uniqued<Attr> {
        self.attribute(Attr::Unit)
    }

    /// The empty string.
    pub fn empty_string(&self) -> Uniqued<Attr> {
        self.attribute(Attr::String(Name::default()))
    }

    /// The empty dictionary.
    pub fn empty_dictionary(&self) -> Uniqued<Attr> {
        self.attribute(Attr::Dictionary(BTreeMap::new()))
    }

    /// The unknown location.
    pub fn unknown_location(&self) -> Uniqued<Attr> {
        self.attribute(Attr::UnknownLocation)
    }
}
