//! Seeing that two nodes compute the same thing, so that a size which depends on the data has one symbol.
//!
//! Exporters repeat a mask and its NonZero for every tensor that it selects from. Only a context that inspects
//! needs this, since a plan merges such nodes.

use std::collections::HashMap;

use sardonyx_tensor::DType;

use super::Inference;
use crate::model::Node;
use crate::{ConstantId, Descriptor, Name, NameMap, NameSet, Operation};

/// The pure nodes so far that make a mask or a new symbol.
#[derive(Clone, Default)]
pub(super) struct Repeats {
    op_types: NameSet,
    outputs: HashMap<ConstantId, Vec<Name>>,
    /// The first value that is known to equal each later one.
    originals: NameMap<Name>,
}

impl Repeats {
    fn key(&self, node: &Node, inputs: &[Descriptor]) -> ConstantId {
        let identities = node.inputs.iter().zip(inputs).map(|(name, input)| {
            let constant = input.constant().map(|constant| constant.id());
            let values = input.as_tensor().filter(|_| constant.is_none()).and_then(|tensor| tensor.values());
            let name =
                (constant.is_none() && values.is_none()).then(|| self.originals.get(name).unwrap_or(name));
            (name, constant, values, input.shape(), input.dtype())
        });
        let wanted: Vec<bool> = node.outputs.iter().map(|name| name.is_empty()).collect();
        ConstantId::of(&(Operation(node), identities.collect::<Vec<_>>(), wanted))
    }
}

impl Inference {
    /// The outputs of an earlier node that computes what `node` does.
    pub(super) fn repeated_outputs(&mut self, node: &Node, inputs: &[Descriptor]) -> Option<Vec<Descriptor>> {
        let repeats = &mut self.inspection.as_mut()?.repeats;
        repeats.op_types.get(&node.op_type)?;
        let earlier = repeats.outputs.get(&repeats.key(node, inputs))?.clone();
        repeats.originals.extend(node.outputs.iter().cloned().zip(earlier.iter().cloned()));
        Some(earlier.iter().map(|name| self.describe(name).clone()).collect())
    }

    /// Remembers a pure node whose outputs are described, if its repeats are worth finding.
    pub(super) fn remember(&mut self, node: &Node, inputs: &[Descriptor], made_symbols: bool) {
        let makes_mask = |name: &Name| self.describe(name).dtype() == Some(DType::Bool);
        if self.inspection.is_some()
            && node.subgraphs().next().is_none()
            && (made_symbols || node.outputs.iter().any(makes_mask))
        {
            let repeats = &mut self.inspection_mut().repeats;
            repeats.op_types.insert(node.op_type.clone());
            repeats.outputs.insert(repeats.key(node, inputs), node.outputs.clone());
        }
    }
}
