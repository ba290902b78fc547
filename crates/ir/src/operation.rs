//! The identity of what a node computes.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::constant::this_process;
use crate::model::{AttributeValue, List, Node};

/// Hashes a node's operator and attributes, but not the names of its inputs and outputs.
pub struct Operation<'a>(pub &'a Node);

fn list<'a, T, K: Hash>(list: &'a List<T>, state: &mut impl Hasher, key: impl Fn(&'a T) -> K) {
    list.id().hash(state);
    if list.id().is_none() {
        list.len().hash(state);
        list.iter().for_each(|item| key(item).hash(state));
    }
}

impl Hash for Operation<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Node { domain, op_type, overload, opset, attributes, inputs, outputs, internal, marks, .. } =
            self.0;
        internal.as_ref().map(|op| format!("{op:?}")).hash(state);
        // A name's own hash differs between processes.
        [domain, op_type, overload].map(|name| name.as_str()).hash(state);
        (opset, marks, attributes.len(), inputs.len(), outputs.len()).hash(state);
        inputs.iter().chain(outputs).for_each(|name| name.is_empty().hash(state));
        for attribute in attributes {
            (attribute.name.as_str(), std::mem::discriminant(&attribute.value)).hash(state);
            match &attribute.value {
                AttributeValue::Float(x) => x.to_bits().hash(state),
                AttributeValue::Int(x) => x.hash(state),
                AttributeValue::String(x) => x.hash(state),
                AttributeValue::Tensor(x) => x.id().hash(state),
                AttributeValue::Graph(x) => (this_process(), Arc::as_ptr(x)).hash(state),
                AttributeValue::Floats(x) => list(x, state, |x| x.to_bits()),
                AttributeValue::Ints(x) => list(x, state, |x| x),
                AttributeValue::Strings(x) => list(x, state, |x| x),
                AttributeValue::Tensors(x) => x.iter().map(|x| x.id()).collect::<Vec<_>>().hash(state),
                AttributeValue::Graphs(x) => {
                    (this_process(), Vec::from_iter(x.iter().map(Arc::as_ptr))).hash(state)
                }
                // An address may be used again once its attribute is freed, so the contents count too.
                AttributeValue::Uniqued(x) => {
                    (this_process(), x.handle(), x.handle().to_string()).hash(state)
                }
                rare => format!("{rare:?}").hash(state),
            }
        }
    }
}
