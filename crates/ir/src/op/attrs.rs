//! Reading a node's attributes.

use std::sync::Arc;

use sardonyx_tensor::DType;

use crate::model::{AttributeValue, Graph, Node, Type};
use crate::{Attr, Constant, Result, Scope, Uniqued, error};

/// A node's attributes, and the opset that gives them their meaning.
#[derive(Clone, Copy)]
pub struct Attrs<'a> {
    pub(crate) node: &'a Node,
    pub(crate) opset: u32,
    pub(crate) scope: &'a Scope,
}

impl<'a> Attrs<'a> {
    /// The version of the operator's domain.
    pub fn opset(&self) -> u32 {
        self.opset
    }

    /// The node itself.
    pub fn node(&self) -> &'a Node {
        self.node
    }

    /// An attribute that may be absent.
    pub fn get<T: FromAttribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let wrong = || error!(InvalidModel, "attribute `{name}` must be {}", T::EXPECTED);
        self.node.attribute(name).map(|value| T::from_attribute(value).ok_or_else(wrong)).transpose()
    }

    /// An attribute as a handle of the context; see [`Uniquer::attribute_of`](crate::Uniquer::attribute_of).
    pub fn handle(&self, name: &str) -> Option<Uniqued<Attr>> {
        self.scope.context().uniquer().attribute_of(self.node, name)
    }

    /// An attribute that the model as a whole implies for the node's domain; see [`Survey`](crate::Survey).
    #[doc(hidden)]
    pub fn implied<T: FromAttribute<'a>>(&self, name: &str) -> Option<T> {
        let survey = self.scope.imports.surveys.get(self.node.domain.as_str())?;
        T::from_attribute(&survey.attributes.iter().find(|own| own.name == name)?.value)
    }

    /// An attribute with a default.
    pub fn or<T: FromAttribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    /// An attribute that must be present.
    pub fn require<T: FromAttribute<'a>>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| error!(InvalidModel, "attribute `{name}` is missing"))
    }

    /// A string attribute that names one of `choices`, the first by default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given: Option<&str> = self.get(name)?;
        let found = choices.iter().find(|(text, _)| given.is_none_or(|given| given == *text));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            let known = choices.iter().map(|(text, _)| *text).collect::<Vec<_>>().join(", ");
            error!(InvalidModel, "attribute `{name}` is `{}`, not one of {known}", given.unwrap_or_default())
        })
    }
}

/// A type that an attribute can be read as.
pub trait FromAttribute<'a>: Sized {
    /// What the attribute must be, for an error message.
    const EXPECTED: &'static str;

    /// The value, or `None` if the attribute is something else.
    fn from_attribute(value: &'a AttributeValue) -> Option<Self>;
}

macro_rules! readers {
    ($($type:ty, $expected:literal, $variant:ident($value:ident) => $result:expr;)*) => {$(
        impl<'a> FromAttribute<'a> for $type {
            const EXPECTED: &'static str = $expected;

            fn from_attribute(value: &'a AttributeValue) -> Option<Self> {
                if let AttributeValue::$variant($value) = value { $result } else { None }
            }
        }
    )*};
}

readers! {
    i64, "an integer", Int(x) => Some(*x);
    usize, "an integer that is not negative", Int(x) => usize::try_from(*x).ok();
    bool, "0 or 1", Int(x) => Some(*x != 0);
    DType, "the code of an element type", Int(x) => DType::from_code(*x);
    f32, "a float", Float(x) => Some(*x);
    &'a str, "UTF-8 text", String(x) => std::str::from_utf8(x).ok();
    Vec<i64>, "a list of integers", Ints(x) => Some(x.to_vec());
    Vec<usize>, "a list of integers that are not negative", Ints(x) => x.iter().map(|&x| x.try_into().ok()).collect();
    Vec<f32>, "a list of floats", Floats(x) => Some(x.to_vec());
    Vec<&'a str>, "a list of UTF-8 texts", Strings(x) => x.iter().map(|x| std::str::from_utf8(x).ok()).collect();
    Vec<String>, "a list of UTF-8 texts", Strings(x) => x.iter().map(|x| String::from_utf8(x.clone()).ok()).collect();
    Constant, "a tensor", Tensor(x) => Some(x.clone());
    Arc<Graph>, "a graph", Graph(x) => Some(x.clone());
    Type, "a type", Type(x) => Some(x.clone());
}
