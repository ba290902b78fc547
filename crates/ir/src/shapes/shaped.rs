//! Graphs whose nodes have been through their shape rules.

use std::sync::Arc;

use sardonyx_dim::{Dim, Facts};

use super::Inference;
use super::effort::proof_budget;
use crate::context::Definition;
use crate::model::Node;
use crate::op::{Geometry, Instance};
use crate::{Descriptor, Lower, Lowered, Name, Op, Operands, Prepared, Result, Scope};

/// A graph in execution order, with everything that is known about its values.
#[derive(Clone)]
pub struct ShapedGraph {
    /// The values that a run supplies: the graph's inputs, then any that it captures.
    pub inputs: Vec<Name>,
    /// The values that a run yields.
    pub outputs: Vec<Name>,
    /// The nodes. Constants and formulas need none.
    pub nodes: Vec<ShapedNode>,
    /// The descriptors and conditions.
    pub shapes: Inference,
}

/// A node, and what inference made of it.
#[derive(Clone)]
pub struct ShapedNode {
    /// The node.
    pub node: Node,
    /// The outer values that its subgraphs read.
    pub captures: Vec<Name>,
    /// How it will run.
    pub form: Form,
    pub(crate) operator: Option<(Arc<Definition>, Arc<dyn Instance>)>,
}

/// How a node will run.
#[derive(Clone)]
pub enum Form {
    /// By its own kernel.
    Direct(Direct),
    /// As these other nodes.
    Expanded(Vec<ShapedNode>),
    /// Through the late path: its shape rule needs real values.
    Late,
}

/// The results of a shape rule that lowering needs.
#[derive(Clone)]
pub struct Direct {
    pub(crate) instance: Arc<dyn Instance>,
    pub(crate) geometry: Geometry,
    /// The inputs that the kernel does not read.
    pub released: Vec<usize>,
    /// The node's subgraphs.
    pub bodies: Vec<Body>,
    /// The node's arithmetic, where its rule gives it.
    pub work: Option<Dim>,
}

/// A subgraph of a control-flow node.
#[derive(Clone)]
pub struct Body {
    /// The attribute that holds it.
    pub attribute: Name,
    /// The inferred graph, or the error that running it gives.
    pub graph: Result<ShapedGraph>,
}

impl ShapedNode {
    /// The node's inputs followed by its captures; skipped inputs have empty names.
    pub fn operands(&self) -> impl Iterator<Item = &Name> {
        self.node.inputs.iter().chain(&self.captures)
    }

    /// The names of the outputs that are asked for.
    pub fn results(&self) -> impl Iterator<Item = &Name> {
        self.node.outputs.iter().filter(|name| !name.is_empty())
    }

    /// The parsed operator, if it is a `T`.
    pub fn op<T: 'static>(&self) -> Option<&T> {
        self.operator.as_ref()?.1.as_any().downcast_ref()
    }

    /// What the shape rule worked out, if the operator is a `T` that runs by its own kernel.
    pub fn geometry<T: Op>(&self) -> Option<&T::Geometry> {
        self.op::<T>()?;
        if let Form::Direct(direct) = &self.form { direct.geometry.downcast_ref() } else { None }
    }

    /// Whether it runs by a kernel of its own, with its shapes known beforehand.
    pub fn is_direct(&self) -> bool {
        matches!(self.form, Form::Direct(_))
    }

    /// Whether equal inputs are known to give equal outputs.
    pub fn is_pure(&self) -> bool {
        let registered_pure = self.operator.as_ref().is_some_and(|(definition, _)| definition.schema.pure);
        registered_pure && self.node.subgraphs().next().is_none()
    }
}

impl Direct {
    /// Has the operator of `node` choose its kernel.
    pub fn lower(&self, node: &Node, shapes: &Inference) -> Result<(Lowered, Prepared)> {
        let describe =
            |names: &[Name]| names.iter().map(|name| shapes.describe(name).clone()).collect::<Vec<_>>();
        let operands = Operands { node, descriptors: &describe(&node.inputs), runtime: &[] };
        // Nodes are lowered in parallel, so they share no steps and no answers: the order would change the plan.
        let (outputs, facts) = (describe(&node.outputs), shapes.facts().detached());
        proof_budget().during(|| self.lower_with(operands, &outputs, &facts, shapes.scope()))
    }

    pub(crate) fn lower_with(
        &self,
        operands: Operands<'_>,
        outputs: &[Descriptor],
        facts: &Facts,
        scope: &Scope,
    ) -> Result<(Lowered, Prepared)> {
        let prepared = Prepared { released: self.released.clone(), ..Prepared::default() };
        let mut cx = Lower { operands, outputs, facts, scope, prepared };
        let lowered = self.instance.lower(&self.geometry, &mut cx)?;
        Ok((lowered, cx.prepared))
    }
}
