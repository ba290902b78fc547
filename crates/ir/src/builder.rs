//! Writing the nodes that stand in for another.

use std::cell::RefCell;

use sardonyx_dim::Dim;
use sardonyx_tensor::{DType, Tensor};

use crate::model::{AttributeValue, Function, Graph, Node};
use crate::rename::Renamer;
use crate::{
    Constant, Content, Descriptor, Internal, LATEST_OPSET, Mark, Name, NameMap, NameSet, Result, Scope,
    TensorDescriptor,
};

/// Emits the nodes that replace one node, for an expansion or a rewrite.
///
/// ```text
/// let negated = builder.apply("Neg", &[&x]);
/// builder.define(0, &builder.op("Softmax", &[&negated]).attr("axis", -1).out());
/// ```
pub struct Builder<'a> {
    scope: &'a Scope,
    replaced: &'a Node,
    patch: RefCell<Patch>,
    results: RefCell<Vec<(Name, Name)>>,
}

/// What a [`Builder`] has emitted.
#[derive(Default)]
pub(crate) struct Patch {
    /// Constants and formulas, which need no node.
    pub known: Vec<(Name, Descriptor)>,
    pub nodes: Vec<Node>,
    /// The existing names that the nodes define.
    pub defined: Vec<Name>,
}

/// A node that is emitted once its outputs are asked for.
#[must_use = "the node is emitted by `out` or `outs`"]
pub struct PendingNode<'a> {
    builder: &'a Builder<'a>,
    node: Node,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(scope: &'a Scope, replaced: &'a Node) -> Self {
        Self { scope, replaced, patch: RefCell::default(), results: RefCell::default() }
    }

    /// Starts a node in the latest opset. An operator outside the standard domain is named with its domain,
    /// as in `com.microsoft.Gelu`.
    pub fn op(&self, operator: &str, inputs: &[&Name]) -> PendingNode<'_> {
        let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
        let mut node = Node::new(op_type, inputs.iter().copied(), [""; 0]).in_domain(domain);
        node.opset = Some(LATEST_OPSET);
        node.name = self.replaced.label().clone();
        PendingNode { builder: self, node }
    }

    /// Adds an [operator](Self::op) that needs no attributes, and gives its one output.
    pub fn apply(&self, operator: &str, inputs: &[&Name]) -> Name {
        self.op(operator, inputs).out()
    }

    /// Starts a node with the name, operator, opset and attributes of `original`.
    pub fn like(&self, original: &Node, inputs: &[&Name]) -> PendingNode<'_> {
        let inputs = inputs.iter().copied().cloned().collect();
        PendingNode {
            builder: self,
            node: Node { name: original.label().clone(), inputs, ..original.clone() },
        }
    }

    /// Starts a node of an internal operator.
    #[doc(hidden)]
    pub fn emit<T: Internal>(&self, op: T, inputs: T::Inputs) -> PendingNode<'_> {
        self.revise(self.replaced, op, inputs)
    }

    /// The same under the name of `original`, which profiles then show.
    #[doc(hidden)]
    pub fn revise<T: Internal>(&self, original: &Node, op: T, inputs: T::Inputs) -> PendingNode<'_> {
        PendingNode { builder: self, node: Node { name: original.label().clone(), ..op.into_node(inputs) } }
    }

    fn fresh_name(&self) -> Name {
        self.scope.fresh_name(self.replaced.label())
    }

    fn known(&self, descriptor: Descriptor) -> Name {
        let name = self.fresh_name();
        self.patch.borrow_mut().known.push((name.clone(), descriptor));
        name
    }

    /// A constant.
    pub fn constant(&self, constant: impl Into<Constant>) -> Name {
        self.known(constant.into().into())
    }

    /// A constant `int64` vector.
    pub fn ints(&self, values: &[i64]) -> Name {
        self.constant(Tensor::vector(values.to_vec()))
    }

    /// A constant of rank 0, cast to `dtype`.
    pub fn scalar(&self, value: f64, dtype: DType) -> Name {
        match dtype {
            DType::F32 => self.constant(Tensor::scalar(value as f32)),
            _ => self.cast(&self.constant(Tensor::scalar(value)), dtype),
        }
    }

    /// An `int64` vector of formulas.
    pub fn dims(&self, dims: &[Dim]) -> Name {
        let vector = TensorDescriptor::new(DType::I64, [dims.len()]);
        self.known(TensorDescriptor { content: Content::Dims(dims.into()), ..vector }.into())
    }

    /// `value` as another element type.
    pub fn cast(&self, value: &Name, dtype: DType) -> Name {
        self.op("Cast", &[value]).attr("to", dtype).out()
    }

    /// `value` under exactly this shape.
    pub fn reshape(&self, value: &Name, shape: &[Dim]) -> Name {
        self.op("Reshape", &[value, &self.dims(shape)]).attr("allowzero", true).out()
    }

    /// `value` with its axes in the order `perm`.
    pub fn transpose(&self, value: &Name, perm: &[usize]) -> Name {
        self.op("Transpose", &[value]).attr("perm", perm.to_vec()).out()
    }

    /// Makes `value` an output of the node being replaced. One that the node does not have is ignored.
    pub fn define(&self, output: usize, value: &Name) {
        self.replaced.outputs.get(output).into_iter().for_each(|name| self.redefine(name, value));
    }

    /// [Defines](Self::define) the outputs in order.
    pub fn define_all(&self, values: &[Name]) {
        values.iter().enumerate().for_each(|(output, value)| self.define(output, value));
    }

    /// Makes `value` stand for `existing`, which no node before the one being replaced may read.
    pub fn redefine(&self, existing: &Name, value: &Name) {
        if !existing.is_empty() {
            self.results.borrow_mut().push((existing.clone(), value.clone()));
        }
    }

    /// Emits a subgraph's nodes with its inputs bound to `inputs`, and gives its outputs.
    pub fn inline(&self, graph: &Graph, inputs: &[Name]) -> Result<Vec<Name>> {
        let mut renamer = Renamer::fresh(self.scope);
        for initializer in &graph.initializers {
            renamer.bind(&initializer.name, self.constant(initializer.value.clone()));
        }
        graph
            .inputs
            .iter()
            .zip(inputs)
            .for_each(|(formal, actual)| renamer.bind(&formal.name, actual.clone()));
        self.patch.borrow_mut().nodes.extend(renamer.copy_nodes(&graph.nodes)?);
        Ok(graph.outputs.iter().map(|output| renamer.get(&output.name)).collect())
    }

    /// Emits the body of the function that the node being replaced calls.
    pub(crate) fn call(&self, function: &Function) -> Result<()> {
        let call = self.replaced;
        let (inputs, outputs) = (function.inputs.len(), function.outputs.len());
        let fits = call.inputs.len() <= inputs && call.outputs.len() <= outputs;
        crate::ensure!(fits, InvalidModel, "the function has only {inputs} inputs and {outputs} outputs");
        let mut renamer = Renamer::for_call(self.scope, function, call);
        for (index, formal) in function.inputs.iter().enumerate() {
            renamer.bind(formal, call.inputs.get(index).cloned().unwrap_or_default());
        }
        self.patch.borrow_mut().nodes.extend(renamer.copy_nodes(&function.nodes)?);
        function
            .outputs
            .iter()
            .enumerate()
            .for_each(|(index, formal)| self.define(index, &renamer.get(formal)));
        Ok(())
    }

    /// Whether nothing has been emitted or defined.
    #[inline]
    pub(crate) fn is_empty(&mut self) -> bool {
        let patch = self.patch.get_mut();
        patch.nodes.is_empty() && patch.known.is_empty() && self.results.get_mut().is_empty()
    }

    /// What was emitted, with the results under the names that they stand for; `None` if nothing was defined.
    pub(crate) fn finish(self) -> Option<Patch> {
        let (mut patch, results) = (self.patch.into_inner(), self.results.into_inner());
        if results.is_empty() {
            return None;
        }
        let computed: NameSet = patch.nodes.iter().flat_map(|node| &node.outputs).cloned().collect();
        let mut renames = NameMap::default();
        for (existing, value) in results {
            patch.defined.push(existing.clone());
            if computed.contains(&value) && !renames.contains_key(&value) {
                renames.insert(value, existing);
            } else {
                let (name, opset) = (self.replaced.label().clone(), Some(LATEST_OPSET));
                patch.nodes.push(Node { name, opset, ..Node::new("Identity", [value], [existing]) });
            }
        }
        let renamer = Renamer::only(renames);
        patch.nodes.iter_mut().for_each(|node| renamer.rename(node));
        Some(patch)
    }
}

impl PendingNode<'_> {
    /// Sets an attribute.
    pub fn attr(self, name: &str, value: impl Into<AttributeValue>) -> Self {
        Self { node: self.node.with(name, value), ..self }
    }

    /// Sets an attribute if there is a value for it.
    pub fn optional_attr(self, name: &str, value: Option<impl Into<AttributeValue>>) -> Self {
        value.into_iter().fold(self, |pending, value| pending.attr(name, value))
    }

    /// Copies those of the attributes `names` that `original` has.
    pub fn attrs_of(self, original: &Node, names: &[&str]) -> Self {
        names
            .iter()
            .fold(self, |pending, name| pending.optional_attr(name, original.attribute(name).cloned()))
    }

    /// Notes a fact on the node.
    #[doc(hidden)]
    pub fn marked(mut self, mark: Mark) -> Self {
        self.node.marks |= mark as u8;
        self
    }

    /// Gives the node the meaning that it has in `opset`; `None` is the model's own.
    pub fn opset(mut self, opset: Option<u32>) -> Self {
        self.node.opset = opset;
        self
    }

    /// Emits the node with one output.
    pub fn out(self) -> Name {
        self.outs(1).swap_remove(0)
    }

    /// Emits the node with `count` outputs.
    pub fn outs(self, count: usize) -> Vec<Name> {
        self.outs_where((0..count).map(|_| true))
    }

    /// Emits the node with the outputs that are `wanted`; the others' names are empty.
    pub fn outs_where(mut self, wanted: impl IntoIterator<Item = bool>) -> Vec<Name> {
        let name = |wanted| if wanted { self.builder.fresh_name() } else { Name::default() };
        let outputs: Vec<Name> = wanted.into_iter().map(name).collect();
        self.node.outputs.clone_from(&outputs);
        self.builder.patch.borrow_mut().nodes.push(self.node);
        outputs
    }
}
