//! Models, graphs and functions.

use super::{Attribute, Extra, Node, ValueInfo};
use crate::{Constant, Name};

/// A model: a graph, and what gives its nodes their meaning.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Model {
    /// The version of the file format.
    pub ir_version: i64,
    /// The version of each operator domain that the nodes use.
    pub opsets: Vec<Opset>,
    /// The tool that wrote the model.
    pub producer_name: String,
    /// That tool's version.
    pub producer_version: String,
    /// The model's namespace.
    pub domain: String,
    /// The model's own version.
    pub model_version: i64,
    /// The computation.
    pub graph: Graph,
    /// Operators that the model defines for itself.
    pub functions: Vec<Function>,
    /// Documentation and metadata.
    pub extra: Extra,
}

/// The version of an operator domain.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Opset {
    /// The domain; empty or `ai.onnx` for the standard one.
    pub domain: Name,
    /// The version.
    pub version: i64,
    /// What is kept only for saving.
    pub extra: Extra,
}

impl Opset {
    /// An import of `domain`.
    pub fn new(domain: impl Into<Name>, version: i64) -> Self {
        Self { domain: domain.into(), version, extra: Extra::default() }
    }
}

/// Nodes, and the values that they start from and end in.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Graph {
    /// The graph's name.
    pub name: Name,
    /// The nodes, in the file's order, which need not be the order of execution.
    pub nodes: Vec<Node>,
    /// Weights and other constants, sparse ones included. One that is also an input is that input's default.
    pub initializers: Vec<Initializer>,
    /// The values that the caller gives.
    pub inputs: Vec<ValueInfo>,
    /// The values that the caller gets.
    pub outputs: Vec<ValueInfo>,
    /// Declared types of other values.
    pub value_info: Vec<ValueInfo>,
    /// Documentation and metadata.
    pub extra: Extra,
}

/// A named constant.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Initializer {
    /// The value's name.
    pub name: Name,
    /// Its contents.
    pub value: Constant,
    /// Documentation and metadata.
    pub extra: Extra,
}

impl Initializer {
    /// A constant called `name`.
    pub fn new(name: impl Into<Name>, value: impl Into<Constant>) -> Self {
        Self { name: name.into(), value: value.into(), extra: Extra::default() }
    }
}

/// An operator that a model defines by a list of nodes.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Function {
    /// The operator's domain.
    pub domain: Name,
    /// The operator's name.
    pub name: Name,
    /// Tells apart functions of one name.
    pub overload: Name,
    /// The names that the body gives the inputs.
    pub inputs: Vec<Name>,
    /// The names that the body gives the outputs.
    pub outputs: Vec<Name>,
    /// Attributes without a default.
    pub attributes: Vec<Name>,
    /// Attributes with their defaults.
    pub defaults: Vec<Attribute>,
    /// The body.
    pub nodes: Vec<Node>,
    /// The version of each domain that the body uses.
    pub opsets: Vec<Opset>,
    /// Declared types of the body's values.
    pub value_info: Vec<ValueInfo>,
    /// Documentation and metadata.
    pub extra: Extra,
}
