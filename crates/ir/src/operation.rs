//! The identity of what a node computes.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::model::{AttributeValue, Node};

/// Hashes a node's operator and attributes, but not the names of its inputs and outputs.
pub struct Operation<'a>(pub &'a Node);

impl Hash for Operation<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Node { domain, op_type, overload, opset, attributes, inputs, outputs, .. } = self.0;
        (domain, op_type, overload, opset, attributes.len(), inputs.len(), outputs.len()).hash(state);
        inputs.iter().chain(outputs).for_each(|name| name.is_empty().hash(state));
        for attribute in attributes {
            (&attribute.name, std::mem::discriminant(&attribute.value)).hash(state);
            match &attribute.value {
                AttributeValue::Float(x) => x.to_bits().hash(state),
                AttributeValue::Int(x) => x.hash(state),
                AttributeValue::String(x) => x.hash(state),
                AttributeValue::Tensor(x) => x.id().hash(state),
                AttributeValue::Graph(x) => Arc::as_ptr(x).hash(state),
                AttributeValue::Floats(x) => x.iter().map(|x| x.to_bits()).collect::<Vec<_>>().hash(state),
                AttributeValue::Ints(x) => x.hash(state),
                AttributeValue::Strings(x) => x.hash(state),
                AttributeValue::Tensors(x) => x.iter().map(|x| x.id()).collect::<Vec<_>>().hash(state),
                AttributeValue::Graphs(x) => x.iter().map(Arc::as_ptr).collect::<Vec<_>>().hash(state),
                rare => format!("{rare:?}").hash(state),
            }
        }
    }
}
