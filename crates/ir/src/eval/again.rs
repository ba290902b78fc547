//! Running a late node again without lowering it again, while its operands keep their types and shapes.

use std::sync::Arc;

use sardonyx_cpu::Lock;
use sardonyx_tensor::{DType, Shape, Value, ValueRef};

use super::{Evaluator, Operand, Ready, Subgraphs, fault_of};
use crate::model::{AttributeValue, Node};
use crate::{Descriptor, Inference, NameMap, Operands, Result};

/// The longest integer tensor whose elements may be sizes or axes.
const MOST_SIZES: usize = 16;

/// What an [`Evaluator`] last made of one node.
#[derive(Default)]
pub struct LastLowering(Lock<Memory>);

#[derive(Clone, Default)]
enum Memory {
    #[default]
    Empty,
    Holds(Arc<(Vec<Key>, Ready)>),
    /// Lowering depends on more than a key tells.
    Useless,
}

/// All that lowering is shown of an operand that is no constant: its type, its shape and any sizes in it.
#[derive(PartialEq)]
struct Key(DType, Shape, Vec<u8>);

/// The operand, if its elements may be sizes or axes.
fn sizes<'a>(operand: &'a Operand<'_>) -> ValueRef<'a> {
    let has_sizes = |own: sardonyx_tensor::TensorView| {
        matches!(own.dtype(), DType::I64 | DType::I32) && own.len() <= MOST_SIZES
    };
    Some(operand.view()).filter(|view| view.tensor().is_ok_and(has_sizes)).unwrap_or(ValueRef::None)
}

fn keys(node: &Node, inputs: &[Operand<'_>]) -> Option<Vec<Key>> {
    let varying = node.inputs.iter().zip(inputs);
    let varying = varying.filter(|(name, input)| !name.is_empty() && !matches!(input, Operand::Constant(_)));
    let key = |(_, input): (_, &Operand<'_>)| {
        let (tensor, sizes) = (input.view().tensor().ok()?, sizes(input).tensor());
        Some(Key(
            tensor.dtype(),
            tensor.shape().into(),
            sizes.map_or(Vec::new(), |own| own.as_bytes().to_vec()),
        ))
    };
    varying.map(key).collect()
}

impl Evaluator<'_> {
    /// [`run`](Self::run), for a node that is always given `last` and the same constants.
    pub fn run_again(
        &self,
        node: &Node,
        inputs: Vec<Operand<'_>>,
        last: &LastLowering,
    ) -> Result<Vec<Value>> {
        let memory = last.0.lock().clone();
        let keys = if matches!(memory, Memory::Useless) { None } else { keys(node, &inputs) };
        let Some(keys) = keys else { return self.run(node, inputs) };
        let held = match memory {
            Memory::Holds(held) if held.0 == keys => held,
            _ => {
                let Some(ready) = self.lower_from_keys(node, &inputs) else {
                    // A run that fails says nothing about the next.
                    return self.run(node, inputs).inspect(|_| *last.0.lock() = Memory::Useless);
                };
                let held = Arc::new((keys, ready));
                *last.0.lock() = Memory::Holds(held.clone());
                held
            }
        };
        let mut no_bodies = Subgraphs { evaluator: *self, node, outer: &NameMap::default() };
        let outputs =
            self.execute(&held.1, node, &inputs, &mut no_bodies).map_err(|error| fault_of(node, error))?;
        outputs.into_iter().map(|output| output.into_value(self.scope)).collect()
    }

    /// Lowers a node that needs to see no more of its operands than their keys.
    fn lower_from_keys(&self, node: &Node, inputs: &[Operand<'_>]) -> Option<Ready> {
        let is_graph = |value: &AttributeValue| matches!(value, AttributeValue::Graph(_));
        (!node.attributes.iter().any(|attribute| is_graph(&attribute.value))).then_some(())?;
        let descriptors: Vec<Descriptor> = inputs.iter().map(Operand::describe).collect();
        let operands =
            Operands { node, descriptors: &descriptors, runtime: &Vec::from_iter(inputs.iter().map(sizes)) };
        let analysis = Inference::nested(self.scope, self.depth).analyse(operands, &[]).ok()?;
        self.lower(&analysis.direct?, operands, analysis.outputs).ok()
    }
}
