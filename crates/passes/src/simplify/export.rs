//! Turning a rewritten graph back into what a file holds.

use std::collections::HashMap;
use std::sync::Arc;

use sardonyx_ir::model::{AttributeValue, Graph, Initializer, Node, canonical_domain};
use sardonyx_ir::{
    Constant, Form, Name, NameMap, NameSet, Result, ShapedGraph, ShapedNode, Source, error, reads,
};
use sardonyx_tensor::Tensor;

use super::folding::EAGER_LEN;
use super::names;

/// Hides how a constant was encoded, since a sparse attribute must become a dense initializer.
struct Dense(Constant);

impl Source for Dense {
    fn load(&self) -> Result<Tensor> {
        self.0.load()
    }
}

/// `original` with the nodes of `shaped`, and an initializer for each constant that they read.
pub fn graph(original: &Graph, shaped: ShapedGraph) -> Result<Graph> {
    let mut graph = original.clone();
    graph.nodes = shaped.nodes.into_iter().map(node).collect::<Result<_>>()?;
    let outer: NameSet = shaped.inputs.into_iter().collect();
    let mut defined: NameSet = graph.defined_names().chain(&outer).cloned().collect();
    let needed: Vec<Name> =
        graph.nodes.iter().flat_map(reads).chain(shaped.outputs.iter().cloned()).collect();
    for name in needed.into_iter().filter(|name| defined.insert(name.clone())) {
        let constant = shaped.shapes.describe(&name).constant();
        let constant = constant.ok_or_else(|| error!(Internal, "`{name}` has lost its node"))?;
        let stored = match constant.len() {
            0..=EAGER_LEN => constant.load()?.into(),
            _ => Constant::lazy(constant.dtype(), constant.shape(), Dense(constant.clone())),
        };
        graph.initializers.push(Initializer::new(name, stored));
    }
    graph.tidy()?;
    let mut taken = names::nested_in(&graph);
    taken.extend(outer.into_iter().chain(shaped.outputs));
    merge_equal_initializers(&mut graph, &taken);
    bypass_captured_copies(&mut graph);
    absorb_output_copies(&mut graph, &taken);
    graph.tidy()?;
    Ok(graph)
}

fn node(shaped: ShapedNode) -> Result<Node> {
    let mut node = shaped.node;
    node.opset = None;
    let Form::Direct(direct) = shaped.form else { return Ok(node) };
    for body in direct.bodies {
        let attribute = node.attributes.iter_mut().find(|attribute| attribute.name == body.attribute);
        if let (Some(AttributeValue::Graph(own)), Ok(shaped)) =
            (attribute.map(|own| &mut own.value), body.graph)
        {
            *own = Arc::new(graph(own, shaped)?);
        }
    }
    Ok(node)
}

fn merge_equal_initializers(graph: &mut Graph, fixed: &NameSet) {
    let (mut first, mut renames) = (HashMap::new(), Vec::new());
    graph.initializers.retain(|Initializer { name, value, .. }| {
        let small = (value.len() <= EAGER_LEN && !fixed.contains(name)).then(|| value.load().ok());
        let Some(tensor) = small.flatten() else { return true };
        let twin: &mut Name = first.entry(Constant::from(tensor).id()).or_insert_with(|| name.clone());
        renames.extend((twin != name).then(|| (name.clone(), twin.clone())));
        twin == name
    });
    rename(graph, renames.into_iter().collect());
}

/// The input and the output of an Identity.
fn as_copy(node: &Node) -> Option<(&Name, &Name)> {
    let is_copy = node.op_type == "Identity" && canonical_domain(&node.domain).is_empty();
    node.inputs.first().zip(node.outputs.first()).filter(|_| is_copy)
}

/// Lets subgraphs read a value itself, rather than through an Identity.
fn bypass_captured_copies(graph: &mut Graph) {
    let (nested, mut renames) = (names::nested_in(graph), NameMap::<Name>::default());
    let outputs: NameSet = graph.outputs.iter().map(|output| output.name.clone()).collect();
    graph.nodes.retain(|node| {
        let copy = as_copy(node).filter(|(from, to)| !outputs.contains(to) && !nested.contains(from));
        let Some((from, to)) = copy else { return true };
        renames.insert(to.clone(), renames.get(from).unwrap_or(from).clone());
        false
    });
    rename(graph, renames);
}

/// Lets a node define an output itself, rather than through an Identity.
fn absorb_output_copies(graph: &mut Graph, fixed: &NameSet) {
    let computed: NameSet = graph.nodes.iter().flat_map(|node| &node.outputs).cloned().collect();
    let (nested, mut renames) = (names::nested_in(graph), NameMap::default());
    let outputs: NameSet = graph.outputs.iter().map(|output| output.name.clone()).collect();
    graph.nodes.retain(|node| {
        let Some((from, to)) = as_copy(node) else { return true };
        let is_absorbed = outputs.contains(to)
            && computed.contains(from)
            && !(fixed.contains(from) || nested.contains(to) || renames.contains_key(from));
        renames.extend(is_absorbed.then(|| (from.clone(), to.clone())));
        !is_absorbed
    });
    rename(graph, renames);
}

fn rename(graph: &mut Graph, renames: NameMap<Name>) {
    graph.value_info.retain(|info| !renames.contains_key(&info.name));
    graph.rename(renames);
}
