//! Writing new nodes into a model, under names that it does not use yet.

use std::cell::RefCell;
use std::sync::Arc;

use sardonyx_ir::model::{
    AttributeValue, Graph, Initializer, Model, Node, Opset, ValueInfo, canonical_domain,
};
use sardonyx_ir::{Constant, Name, NameMap, NameSet, Result};
use sardonyx_tensor::{DType, Tensor};

use crate::SessionOptions;

/// The names in use, each with the last suffix that was tried for it.
#[derive(Clone, Default)]
pub(super) struct Names(RefCell<NameMap<usize>>);

impl Names {
    /// The names of the values and nodes of these graphs and their subgraphs.
    pub fn of<'a>(graphs: impl IntoIterator<Item = &'a Graph>) -> Self {
        let graphs = graphs.into_iter().flat_map(Graph::with_subgraphs);
        let names = graphs.flat_map(|own| own.defined_names().chain(own.nodes.iter().map(|node| &node.name)));
        Self(RefCell::new(names.map(|name| (name.clone(), 1)).collect()))
    }

    /// `stem`, with a number after it if it is taken.
    pub fn fresh(&self, stem: &str) -> Name {
        let (mut taken, stem) = (self.0.borrow_mut(), Name::from(stem));
        let mut name = stem.clone();
        while taken.contains_key(&name) {
            let suffix = taken.entry(stem.clone()).or_default();
            *suffix += 1;
            name = format!("{stem}_{suffix}").into();
        }
        taken.insert(name.clone(), 1);
        name
    }
}

/// Collects the nodes that take the place of one, and names their outputs after it.
pub(super) struct Emitter<'a> {
    names: &'a Names,
    stem: Name,
    nodes: RefCell<Vec<Node>>,
}

impl<'a> Emitter<'a> {
    pub fn new(names: &'a Names, stem: &Name) -> Self {
        Self { names, stem: stem.clone(), nodes: RefCell::default() }
    }

    pub fn push(&self, node: Node) {
        self.nodes.borrow_mut().push(node);
    }

    /// Adds `node` with one new output.
    pub fn add(&self, mut node: Node) -> Name {
        let output = self.names.fresh(&format!("{}/{}", self.stem, node.op_type));
        (node.name, node.outputs) = (Name::default(), vec![output.clone()]);
        self.push(node);
        output
    }

    pub fn op(&self, op_type: &str, inputs: &[&Name]) -> Name {
        self.add(node(op_type, inputs))
    }

    pub fn op_with(
        &self,
        op_type: &str,
        inputs: &[&Name],
        name: &str,
        value: impl Into<AttributeValue>,
    ) -> Name {
        self.add(node(op_type, inputs).with(name, value))
    }

    pub fn cast(&self, value: &Name, to: DType) -> Name {
        self.op_with("Cast", &[value], "to", to)
    }

    pub fn constant(&self, value: impl Into<Constant>) -> Name {
        self.op_with("Constant", &[], "value", value.into())
    }

    pub fn ints(&self, values: &[i64]) -> Name {
        self.constant(Tensor::vector(values.to_vec()))
    }

    pub fn float(&self, value: f32) -> Name {
        self.constant(Tensor::scalar(value))
    }

    /// Gives the value `result`, which was made here, the name `name`.
    pub fn define(&self, name: &Name, result: &Name) {
        for node in self.nodes.borrow_mut().iter_mut() {
            let names = node.inputs.iter_mut().chain(&mut node.outputs);
            names.filter(|own| *own == result).for_each(|own| *own = name.clone());
        }
    }

    pub fn finish(self) -> Vec<Node> {
        self.nodes.into_inner()
    }
}

/// A node that has no outputs yet.
pub(super) fn node(op_type: &str, inputs: &[&Name]) -> Node {
    Node::new(op_type, inputs.iter().copied(), Vec::<Name>::new())
}

pub(super) fn is_standard(node: &Node) -> bool {
    canonical_domain(&node.domain).is_empty()
}

/// The value of a whole-number attribute.
pub(super) fn int(node: &Node, name: &str) -> Option<i64> {
    if let AttributeValue::Int(value) = node.attribute(name)? { Some(*value) } else { None }
}

pub(super) fn float(node: &Node, name: &str) -> Option<f32> {
    if let AttributeValue::Float(value) = node.attribute(name)? { Some(*value) } else { None }
}

pub(super) fn ints<'a>(node: &'a Node, name: &str) -> Option<&'a [i64]> {
    if let AttributeValue::Ints(values) = node.attribute(name)? { Some(values) } else { None }
}

pub(super) fn text<'a>(node: &'a Node, name: &str) -> Option<&'a str> {
    if let AttributeValue::String(value) = node.attribute(name)? { str::from_utf8(value).ok() } else { None }
}

/// An input, unless it is left out.
pub(super) fn given(node: &Node, index: usize) -> Option<&Name> {
    node.inputs.get(index).filter(|name| !name.is_empty())
}

pub(super) fn subgraphs_mut(node: &mut Node) -> impl Iterator<Item = &mut Graph> {
    node.attributes.iter_mut().flat_map(|attribute| attribute.value.graphs_mut()).map(Arc::make_mut)
}

/// Turns the Constant nodes that hold a tensor into initializers, but for those that are outputs.
pub(super) fn hoist_constants(graph: &mut Graph) {
    let Graph { nodes, initializers, outputs, .. } = graph;
    nodes.retain(|node| match (node.attribute("value"), &node.outputs[..]) {
        (Some(AttributeValue::Tensor(value)), [name])
            if is_standard(node)
                && node.op_type == "Constant"
                && outputs.iter().all(|own| own.name != *name) =>
        {
            initializers.push(Initializer::new(name, value.clone()));
            false
        }
        _ => true,
    });
}

/// Takes away the inputs that have an initializer, which makes those constants.
pub(super) fn freeze_defaults(graph: &mut Graph) {
    let defaults: NameSet = graph.initializers.iter().map(|own| own.name.clone()).collect();
    graph.inputs.retain(|input| !defaults.contains(&input.name));
}

/// Runs one node of the standard domain, and gives its first output. An input that is `None` is left out.
#[doc(hidden)]
pub fn apply(mut node: Node, inputs: &[Option<&Tensor>]) -> Result<Tensor> {
    let name = |(index, input): (usize, &Option<_>)| {
        input.map_or_else(Name::default, |_| format!("x{index}").into())
    };
    let names = Vec::from_iter(inputs.iter().enumerate().map(name));
    (node.inputs, node.outputs) = (names.clone(), vec!["y".into()]);
    let mut model = Model::default();
    model.opsets.push(Opset::new("", 25));
    model.graph.initializers.extend(
        names.iter().zip(inputs).skip(1).filter_map(|(name, x)| Some(Initializer::new(name, (*x)?.clone()))),
    );
    model.graph.inputs.push(ValueInfo::new("x0", None));
    model.graph.outputs.push(ValueInfo::new("y", None));
    model.graph.nodes.push(node);
    let first = inputs.first().copied().flatten().map(|x| ("x0", x));
    SessionOptions::new().threads(1).load_model(model)?.run(first)?.tensor("y").cloned()
}

/// `tensor` in another element type, as Cast gives it.
#[doc(hidden)]
pub fn cast(tensor: &Tensor, to: DType) -> Result<Tensor> {
    if tensor.dtype() == to {
        Ok(tensor.clone())
    } else {
        apply(node("Cast", &[]).with("to", to), &[Some(tensor)])
    }
}
