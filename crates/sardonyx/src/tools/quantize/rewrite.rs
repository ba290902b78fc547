//! Writing a model with its weights in their new forms.

use std::collections::HashMap;
use std::rc::Rc;

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::{Graph, Initializer, Model, Node, Opset};
use sardonyx_ir::{Name, Result, imported_version};

use super::encode::Encoded;
use super::layers::{Inputs, Layer, Stored};
use super::survey::{Role, Weight};
use crate::tools::emit::{Emitter, Names, hoist_constants, subgraphs_mut};

pub const MICROSOFT: &str = "com.microsoft";

/// `model` with these weights, which were found in it, encoded.
pub fn rewritten(model: &Model, changes: &[(&Weight, Rc<Encoded>)]) -> Result<Model> {
    let (mut model, names) = (try_copy(model)?, Names::of([&model.graph]));
    let stored = Vec::from_iter(changes.iter().map(|(weight, encoded)| Stored::new(weight, encoded, &names)));
    let mut layers = HashMap::new();
    for own in &stored {
        let uses = own.weight.uses.iter().zip(&own.encoded.treatments);
        let native = uses.filter(|(x, _)| matches!(x.role, Role::Product | Role::Convolution | Role::Lookup));
        layers.extend(native.map(|(x, treatment)| (x.place, (own, x, treatment))));
    }
    let opset = imported_version(&model.opsets, "").unwrap_or_default();
    Rewriter { names: &names, stored: &stored, layers, opset, graphs: 0, nodes: 0 }
        .graph(&mut model.graph)?;
    let mut nodes = model.graph.with_subgraphs().into_iter().flat_map(|graph| &graph.nodes);
    if nodes.any(|node| node.domain == MICROSOFT) && imported_version(&model.opsets, MICROSOFT).is_none() {
        model.opsets.push(Opset::new(MICROSOFT, 1));
    }
    Ok(model)
}

struct Rewriter<'a> {
    names: &'a Names,
    stored: &'a [Stored<'a>],
    /// By the place of their node.
    layers: HashMap<usize, (&'a Stored<'a>, &'a super::survey::Use, &'a Rc<sardonyx_rounding::Treatment>)>,
    opset: u32,
    graphs: usize,
    nodes: usize,
}

impl Rewriter<'_> {
    /// Walks in the order of the survey.
    fn graph(&mut self, graph: &mut Graph) -> Result<()> {
        let (mut nodes, mut inputs) = (Vec::<Node>::new(), Inputs::default());
        let mut replaced = Vec::<&Name>::new();
        for own in self.stored.iter().filter(|own| own.weight.graph == self.graphs) {
            replaced.push(&own.weight.name);
            graph.initializers.extend(own.parts().map(|(name, value)| Initializer::new(name, value.clone())));
            // Whatever still reads the old name gets floats. If nothing does, these nodes are tidied away.
            let emitter = Emitter::new(self.names, &own.weight.name);
            own.decoded(&emitter).inspect(|floats| emitter.define(&own.weight.name, floats));
            nodes.extend(emitter.finish());
        }
        graph.initializers.retain(|own| !replaced.contains(&&own.name));
        self.graphs += 1;
        for mut node in std::mem::take(&mut graph.nodes) {
            let layer = self.layers.get(&self.nodes).copied();
            self.nodes += 1;
            subgraphs_mut(&mut node).try_for_each(|body| self.graph(body))?;
            let emitter = Emitter::new(self.names, node.label());
            let result = layer.and_then(|(stored, own, treatment)| {
                Layer { e: &emitter, stored, node: &node, treatment, opset: self.opset }
                    .emit(own.role, &mut inputs)
            });
            match result {
                Some(result) => {
                    emitter.define(&node.outputs[0], &result);
                    let first = nodes.len();
                    nodes.extend(emitter.finish());
                    // Profiles then show the layer under its old name.
                    let is_main = |own: &&mut Node| {
                        ["MatMul", "Conv", "Gather"].iter().any(|x| own.op_type.starts_with(x))
                    };
                    nodes[first..]
                        .iter_mut()
                        .find(is_main)
                        .into_iter()
                        .for_each(|own| own.name = node.name.clone());
                }
                None => nodes.push(node),
            }
        }
        graph.nodes = nodes;
        hoist_constants(graph);
        graph.tidy()
    }
}
