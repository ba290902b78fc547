//! [Claiming](claim) memory for a model's own structures, so that running out of it is an error.

use sardonyx_tensor::{claim, try_claim};

use crate::Result;
use crate::model::{Attribute, AttributeValue, Graph, Model, Node};

const BYTES_PER_NODE: usize = 1 << 10;

/// Claims what one stage of loading, or a copy, takes for a graph of this many nodes.
pub fn claim_nodes(count: usize) {
    claim(count.saturating_mul(BYTES_PER_NODE));
}

/// [`claim_nodes`] for a whole model.
pub fn try_claim_model(model: &Model) -> Result<()> {
    fn size(graph: &Graph) -> usize {
        let values = [&graph.inputs, &graph.outputs, &graph.value_info].map(Vec::len);
        count(&graph.nodes) + graph.initializers.len() + values.iter().sum::<usize>()
    }
    fn count(nodes: &[Node]) -> usize {
        nodes.len() + nodes.iter().flat_map(Node::subgraphs).map(size).sum::<usize>()
    }
    let in_functions: usize = model.functions.iter().map(|function| 1 + count(&function.nodes)).sum();
    Ok(try_claim((size(&model.graph) + in_functions).saturating_mul(BYTES_PER_NODE))?)
}

/// A copy of a model, claimed first.
pub fn try_copy(model: &Model) -> Result<Model> {
    try_claim_model(model).map(|()| model.clone())
}

/// Claims what an operator may build from a node's lists: copies, hash tables or trees.
pub(crate) fn claim_attributes(node: &Node) {
    let room = |attribute: &Attribute| match &attribute.value {
        AttributeValue::Ints(list) => 48 * list.extent(|_| 0).0,
        AttributeValue::Floats(list) => 48 * list.extent(|_| 0).0,
        AttributeValue::Strings(list) => {
            let (len, text) = list.extent(Vec::len);
            192 * len + 4 * text
        }
        AttributeValue::String(text) => 4 * text.len(),
        _ => 0,
    };
    claim(node.attributes.iter().map(room).sum());
}
