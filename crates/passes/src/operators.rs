//! Telling which operator a node is.
//!
//! Rules go by the type of the parsed operator, never by its name. The type means the same in every opset and domain,
//! and internal operators have no name that a file could use. `clippy.toml` keeps it so.

use sardonyx_ir::{NodeRef, ShapedNode, Val};
use sardonyx_ops::standard::elementwise::{Binary, BinaryFunction};

/// Whether the operator of a [`NodeRef`] or a [`ShapedNode`] is one of these types: `is_op!(node, Slice | Split)`.
macro_rules! is_op {
    ($node:expr, $($operator:ty)|+) => {
        ($($node.op::<$operator>().is_some())||+)
    };
}
pub(crate) use is_op;

/// Whether a node applies `function` to its inputs.
pub fn computes(node: &ShapedNode, function: BinaryFunction) -> bool {
    node.op::<Binary>().is_some_and(|binary| binary.function == function)
}

/// Narrows a node to an operator.
pub trait MatchNode: Sized {
    /// The node, if its operator is a `T`.
    fn only_op<T: 'static>(self) -> Option<Self>;

    /// The node, if it [`computes`] `function`.
    fn binary(self, function: BinaryFunction) -> Option<Self>;
}

impl MatchNode for NodeRef<'_> {
    fn only_op<T: 'static>(self) -> Option<Self> {
        is_op!(self, T).then_some(self)
    }

    fn binary(self, function: BinaryFunction) -> Option<Self> {
        computes(self.shaped(), function).then_some(self)
    }
}

/// Finds the operator that made a value.
pub trait MatchValue<'g> {
    /// The value's producer, if its operator is a `T`.
    fn made_by_op<T: 'static>(self) -> Option<NodeRef<'g>>;

    /// The value's producer, if it [`computes`] `function`.
    fn made_by_binary(self, function: BinaryFunction) -> Option<NodeRef<'g>>;
}

impl<'g> MatchValue<'g> for Val<'g> {
    fn made_by_op<T: 'static>(self) -> Option<NodeRef<'g>> {
        self.producer()?.only_op::<T>()
    }

    fn made_by_binary(self, function: BinaryFunction) -> Option<NodeRef<'g>> {
        self.producer()?.binary(function)
    }
}
