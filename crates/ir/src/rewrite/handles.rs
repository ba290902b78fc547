//! The views of nodes and values that rules match with.

use sardonyx_dim::{Cond, Dim};
use sardonyx_tensor::DType;

use super::editor::{Editor, NodeId};
use crate::elements::to_floats;
use crate::model::{Node, canonical_domain};
use crate::{Constant, Descriptor, Name, Op, ShapedNode};

/// A node of the graph being rewritten.
#[derive(Clone, Copy)]
pub struct NodeRef<'g> {
    pub(super) editor: &'g Editor,
    pub(super) id: NodeId,
    pub(super) shaped: &'g ShapedNode,
}

/// A value of the graph being rewritten.
#[derive(Clone, Copy)]
pub struct Val<'g> {
    editor: &'g Editor,
    name: &'g Name,
}

impl<'g> NodeRef<'g> {
    /// The node itself.
    #[inline]
    pub fn node(self) -> &'g Node {
        &self.shaped.node
    }

    /// The node with what inference made of it.
    #[inline]
    pub fn shaped(self) -> &'g ShapedNode {
        self.shaped
    }

    /// Whether the node's operator is `operator`, named as for [`Builder::op`](crate::Builder::op).
    #[inline]
    pub fn is(self, operator: &str) -> bool {
        let node = self.node();
        // Nearly every call fails, and the last letter mostly shows it.
        let may_match = operator.as_bytes().last() == node.op_type.as_bytes().last();
        let Some(domain) = may_match.then(|| operator.strip_suffix(node.op_type.as_str())).flatten() else {
            return false;
        };
        let own = canonical_domain(&node.domain);
        self.shaped.operator.is_some()
            && if own.is_empty() { domain.is_empty() } else { domain.strip_suffix('.') == Some(own) }
    }

    /// The node, if its operator is `operator`.
    #[inline]
    pub fn only(self, operator: &str) -> Option<Self> {
        self.is(operator).then_some(self)
    }

    /// The parsed operator, if it is a `T`. It means the same in every opset.
    pub fn op<T: 'static>(self) -> Option<&'g T> {
        self.shaped.op()
    }

    /// What the shape rule worked out, if the operator is a `T`.
    pub fn geometry<T: Op>(self) -> Option<&'g T::Geometry> {
        self.shaped.geometry::<T>()
    }

    #[inline]
    fn value(self, name: Option<&'g Name>) -> Option<Val<'g>> {
        name.filter(|name| !name.is_empty()).map(|name| Val { editor: self.editor, name })
    }

    /// The version of the node's domain that the model imports.
    pub fn opset(self) -> Option<u32> {
        self.editor.shapes.scope().opset(&self.node().domain)
    }

    /// The value called `name`, if a node of the same graph computes it.
    pub fn computed(self, name: &Name) -> Option<Val<'g>> {
        self.value(self.editor.producers.get_key_value(name).map(|(name, _)| name))
    }

    /// An input, if it is given.
    #[inline]
    pub fn input(self, index: usize) -> Option<Val<'g>> {
        self.value(self.node().inputs.get(index))
    }

    /// An output, if it is asked for.
    #[inline]
    pub fn output(self, index: usize) -> Option<Val<'g>> {
        self.value(self.node().outputs.get(index))
    }

    /// The first two inputs in both orders, for matching a commutative operator.
    pub fn either_way(self) -> impl Iterator<Item = (Val<'g>, Val<'g>)> {
        self.input(0).zip(self.input(1)).into_iter().flat_map(|(a, b)| [(a, b), (b, a)])
    }

    /// Whether `condition` is proved to hold.
    pub fn holds(self, condition: &Cond) -> bool {
        self.editor.shapes.facts().prove(condition) == Some(true)
    }

    /// Whether two shapes are proved to be equal.
    pub fn same_shape(self, a: &[Dim], b: &[Dim]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b || self.holds(&a.equals(b)))
    }

    /// Remarks on why a rule that nearly fits does not apply, and gives the `None` to return.
    pub fn decline<T>(self, reason: impl std::fmt::Display) -> Option<T> {
        self.editor.remark(self.node(), &reason);
        None
    }
}

impl PartialEq for NodeRef<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<'g> Val<'g> {
    /// The value's name.
    #[inline]
    pub fn name(self) -> &'g Name {
        self.name
    }

    /// All that is known about it.
    #[inline]
    pub fn descriptor(self) -> &'g Descriptor {
        self.editor.shapes.describe(self.name)
    }

    /// Its element type.
    #[inline]
    pub fn dtype(self) -> Option<DType> {
        self.descriptor().dtype()
    }

    /// Its shape.
    #[inline]
    pub fn shape(self) -> Option<&'g [Dim]> {
        self.descriptor().shape()
    }

    /// Its rank.
    #[inline]
    pub fn rank(self) -> Option<usize> {
        Some(self.shape()?.len())
    }

    /// Its contents, if they are fixed.
    #[inline]
    pub fn constant(self) -> Option<&'g Constant> {
        self.descriptor().constant()
    }

    /// Its one element, if it is a constant of any rank with exactly one.
    pub fn scalar(self) -> Option<f64> {
        let tensor = self.constant().filter(|constant| constant.len() == 1)?.load().ok()?;
        to_floats(tensor.view()).ok()?.pop()
    }

    /// The node that computes it. Large constants keep theirs, so that rules can see how they are made.
    #[inline]
    pub fn producer(self) -> Option<NodeRef<'g>> {
        self.editor.node(*self.editor.producers.get(self.name)?)
    }

    /// The node that computes it, if that is `operator`.
    #[inline]
    pub fn made_by(self, operator: &str) -> Option<NodeRef<'g>> {
        self.producer()?.only(operator)
    }

    /// The nodes that read it, once for each time that they do.
    pub fn users(self) -> impl Iterator<Item = NodeRef<'g>> {
        self.editor.users.get(self.name).into_iter().flatten().filter_map(move |&id| self.editor.node(id))
    }

    /// The value, if it is read once and is no output of the graph, so that fusing it away saves its work.
    pub fn single_use(self) -> Option<Self> {
        (!self.is_pinned() && self.users().take(2).count() == 1).then_some(self)
    }

    /// Whether something other than a node needs the value, as the caller does an output of the graph.
    pub fn is_pinned(self) -> bool {
        self.editor.is_pinned(self.name)
    }

    /// Whether the value is computed before the rule's root, so that the new nodes may read it.
    pub fn is_available(self) -> bool {
        self.editor.is_available(self.name)
    }
}

impl PartialEq for Val<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
