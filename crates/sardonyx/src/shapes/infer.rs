//! Inferring nodes, graphs and models.

use sardonyx_ir::claims::try_claim_model;
use sardonyx_ir::model::{Graph, Model, Node, ValueInfo};
use sardonyx_ir::{Descriptor, ErrorKind, Inference, Name, Result, execution_order};

use super::ShapesContext;
use super::declared::Declarations;
use crate::session::inputs::Inputs;

/// How to infer a graph or a model.
#[derive(Clone, Copy, Debug, Default)]
pub struct InferOptions {
    use_declared: bool,
    keep_going: bool,
}

impl InferOptions {
    /// The defaults: declarations are ignored, and a node that cannot run is an error.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes from the graph's `value_info` and outputs the shapes that cannot be inferred, and names for
    /// the sizes that depend on the data. A declaration never overrides an inferred size.
    pub fn use_declared(self, use_declared: bool) -> Self {
        Self { use_declared, ..self }
    }

    /// Leaves the outputs of a node that cannot run unknown, and lists it as [skipped](ShapesContext::skipped).
    pub fn keep_going(self, keep_going: bool) -> Self {
        Self { keep_going, ..self }
    }
}

impl ShapesContext {
    /// Describes a node's outputs. It is an error for an input not to be described, or for an output to be
    /// described already. Nodes are numbered in the order in which they are given.
    pub fn infer_node(&mut self, node: &Node) -> Result<()> {
        self.infer_nodes(std::slice::from_ref(node))
    }

    /// [Infers](Self::infer_node) several nodes, which need not be in order.
    pub fn infer_nodes(&mut self, nodes: &[Node]) -> Result<()> {
        self.sorted_constraints.take();
        let first = self.next_index;
        for index in execution_order(nodes, &|name| self.engine.get(name).is_some(), None)? {
            self.engine.infer_node_at(first + index, &nodes[index])?;
        }
        self.next_index += nodes.len();
        self.adopt_children();
        Ok(())
    }

    /// Infers a graph from its initializers and inputs. An input that is described already keeps its
    /// descriptor; any other that has an initializer takes that value.
    pub fn infer_graph(&mut self, graph: &Graph, options: InferOptions) -> Result<()> {
        self.sorted_constraints.take();
        let engine = &mut self.engine;
        let inputs = Inputs::of(graph);
        let is_given = |input: &ValueInfo| engine.get(&input.name).is_some();
        let required = &inputs.declared[..inputs.required];
        let defaulted = inputs.declared[inputs.required..].iter().filter(|input| is_given(input));
        self.inputs = required.iter().chain(defaulted).map(|input| input.name.clone()).collect();
        let undescribed: Vec<_> = required.iter().filter(|input| !is_given(input)).cloned().collect();
        engine.declare_inputs(&undescribed)?;
        engine.declare_initializers(graph, &self.inputs)?;

        let outputs: Vec<Name> = graph.outputs.iter().map(|output| output.name.clone()).collect();
        let given = |name: &Name| engine.get(name).is_some();
        let needed = execution_order(&graph.nodes, &given, Some(&outputs))?;
        let mut unneeded = Vec::new();
        if needed.len() < graph.nodes.len() {
            let is_needed: std::collections::HashSet<_> = needed.iter().collect();
            unneeded = execution_order(&graph.nodes, &given, None)?;
            unneeded.retain(|index| !is_needed.contains(index));
        }

        let mut declarations =
            if options.use_declared { Declarations::of(graph) } else { Default::default() };
        let mut infer = |engine: &mut Inference, order: &[usize], keep_going: bool| {
            order.iter().try_for_each(|&index| {
                infer_or_skip(engine, index, &graph.nodes[index], keep_going)?;
                declarations.fill_in(engine, index, &graph.nodes[index]);
                Ok(())
            })
        };
        let result: Result<()> = infer(engine, &needed, options.keep_going);
        result?;
        engine.simplify_all();
        // No run executes these, so what they need is no limit.
        if !unneeded.is_empty() {
            engine.without_learning(|engine| infer(engine, &unneeded, true))?;
        }
        declarations.lend_names(engine);
        self.next_index = graph.nodes.len();
        self.adopt_children();
        Ok(())
    }

    /// Takes on a model's opsets and functions, and [infers](Self::infer_graph) its graph. Only the small
    /// constants that decide shapes are read, so external weights need not be present.
    pub fn infer_model(&mut self, model: &Model, options: InferOptions) -> Result<()> {
        try_claim_model(model)?;
        self.engine.scope_mut().import(model);
        self.infer_graph(&model.graph, options)
    }
}

fn infer_or_skip(engine: &mut Inference, index: usize, node: &Node, keep_going: bool) -> Result<()> {
    match engine.infer_node_at(index, node) {
        Err(error) if keep_going && error.kind() == ErrorKind::InvalidModel => {
            engine.inspection_mut().skipped.push(error);
            node.outputs.iter().for_each(|name| engine.set(name.clone(), Descriptor::Unknown));
            Ok(())
        }
        other => other.map(drop),
    }
}
