//! Counting what a model holds, without reading its weights.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sardonyx_ir::Constant;
use sardonyx_ir::model::{AttributeValue, Model, Node};

/// The operators and weights of a model, with those of its subgraphs and functions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The number of nodes of each operator, named with its domain unless that is the standard one.
    pub operators: BTreeMap<String, usize>,
    /// The initializers and tensor attributes, by the name of their element type.
    pub weights: BTreeMap<&'static str, WeightTotal>,
    /// The files of external data that the model refers to.
    pub external_files: Vec<PathBuf>,
}

/// The weights of one element type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WeightTotal {
    /// How many tensors there are.
    pub tensors: u64,
    /// How many elements they have.
    pub elements: u64,
    /// Their size when dense and packed; strings count as nothing.
    pub bytes: u64,
}

impl Summary {
    /// Counts what `model` holds.
    pub fn of(model: &Model) -> Self {
        let mut summary = Self { external_files: sardonyx_onnx::external_files(model), ..Self::default() };
        model.graph.initializers.iter().for_each(|own| summary.add_weight(&own.value));
        let bodies = model.functions.iter().flat_map(|function| &function.nodes);
        let mut pending: Vec<&Node> = model.graph.nodes.iter().chain(bodies).collect();
        while let Some(node) = pending.pop() {
            *summary.operators.entry(node.qualified_op_type()).or_default() += 1;
            for attribute in &node.attributes {
                match &attribute.value {
                    AttributeValue::Tensor(tensor) => summary.add_weight(tensor),
                    AttributeValue::Tensors(all) => all.iter().for_each(|tensor| summary.add_weight(tensor)),
                    _ => {}
                }
            }
            for graph in node.subgraphs() {
                graph.initializers.iter().for_each(|own| summary.add_weight(&own.value));
                pending.extend(&graph.nodes);
            }
        }
        summary
    }

    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.operators.values().sum()
    }

    /// The size of all weights.
    pub fn weight_bytes(&self) -> u64 {
        self.weights.values().fold(0, |sum, total| sum.saturating_add(total.bytes))
    }

    fn add_weight(&mut self, weight: &Constant) {
        let (dtype, len) = (weight.dtype(), weight.len() as u64);
        let bits = if dtype == crate::DType::String { 0 } else { dtype.bits() as u64 };
        let total = self.weights.entry(dtype.name()).or_default();
        total.tensors += 1;
        total.elements = total.elements.saturating_add(len);
        total.bytes = total.bytes.saturating_add(len.saturating_mul(bits).div_ceil(8));
    }
}
