//! Working out the elements of outputs before the run, always by the operator's ordinary kernel.

use once_cell::race::OnceBox;
use sardonyx_dim::Dim;
use sardonyx_tensor::{DType, Tensor, Value, byte_count};

use super::Inference;
use crate::elements::MAX_VALUES;
use crate::limits::{FOLD_BYTES, FOLD_GROWTH};
use crate::model::Node;
use crate::scope::Meaning;
use crate::{Constant, ConstantId, Content, Descriptor, Evaluator, Moves, Operand, Operands};
use crate::{Result, Schema, Scope, Source};

/// A constant computed through more nodes than this is computed at once, which bounds the recursion and
/// the repeated work of loading it.
const MAX_LAZY_NODES: usize = 24;

/// A computed constant up to this many elements is kept once it has been loaded.
const MAX_KEPT_LEN: usize = 4096;

/// One output of a node whose inputs are all constant. It is computed only if a kernel needs it and has no
/// packed form of it, so a transposed or widened weight never outlives its packing.
struct Folded {
    scope: Scope,
    node: Node,
    inputs: Vec<Option<Constant>>,
    output: usize,
    node_count: usize,
    kept: OnceBox<Tensor>,
}

fn compute(scope: &Scope, node: &Node, inputs: &[Option<Constant>]) -> Result<Vec<Value>> {
    let tensors = inputs.iter().map(|input| input.as_ref().map(Constant::load).transpose());
    let tensors: Vec<Option<Tensor>> = tensors.collect::<Result<_>>()?;
    let operands =
        tensors.iter().map(|tensor| Operand::Owned(tensor.clone().map_or(Value::None, Value::from)));
    let outputs = Evaluator::new(&scope.detached()).run(node, operands.collect());
    tensors.iter().flatten().filter(|tensor| tensor.len() > MAX_KEPT_LEN).for_each(Tensor::release_pages);
    outputs
}

impl Source for Folded {
    fn load(&self) -> Result<Tensor> {
        if let Some(tensor) = self.kept.get() {
            return Ok(tensor.clone());
        }
        let tensor =
            compute(&self.scope, &self.node, &self.inputs)?.swap_remove(self.output).into_tensor()?;
        Ok(if tensor.len() <= MAX_KEPT_LEN {
            self.kept.get_or_init(|| Box::new(tensor)).clone()
        } else {
            tensor
        })
    }
}

fn data_inputs(moves: Moves, node: &Node) -> usize {
    match moves {
        Moves::Nothing => 0,
        Moves::First => 1,
        Moves::All => node.inputs.len(),
    }
}

impl Inference {
    /// Before small vectors are joined, gives the unknown ones symbols so that the known ones stay known.
    /// Returns whether it did.
    pub(super) fn read_moved_values(&mut self, node: &Node, inputs: &[Descriptor]) -> bool {
        let small_vector = |input: &Descriptor| {
            let tensor = input.as_tensor().filter(|tensor| tensor.dtype == Some(DType::I64));
            tensor.and_then(|tensor| tensor.trackable_len()).is_some_and(|len| len <= 8)
                && input.shape().is_some_and(|s| s.len() == 1)
        };
        let mixed = inputs.iter().any(Descriptor::is_known) && !inputs.iter().all(Descriptor::is_known);
        let joins = || matches!(self.scope.resolve(node), Ok(Meaning::Operator(op, _)) if op.schema.moves == Moves::All);
        if !(mixed && inputs.iter().all(small_vector) && joins()) {
            return false;
        }
        node.inputs.iter().for_each(|name| drop(self.read_at_run_time(name, name)));
        true
    }

    pub(super) fn propagate_values(
        &self,
        schema: &Schema,
        operands: Operands<'_>,
        outputs: &mut [Descriptor],
    ) {
        let wanted: Vec<usize> = (0..outputs.len()).filter(|&index| operands.wants(index)).collect();
        let is_settled = wanted.iter().all(|&index| outputs[index].is_known());
        if is_settled || !schema.pure || operands.node.subgraphs().next().is_some() {
            return;
        }
        let input = |index| {
            if operands.has(index) {
                operands.descriptors[index].constant().cloned().map(Some)
            } else {
                Some(None)
            }
        };
        // A node that cannot be worked out now is left to the run, which reports any error properly.
        let known = match (0..operands.input_count()).map(input).collect::<Option<Vec<_>>>() {
            Some(constants) => self.fold(operands.node, &constants, &wanted, outputs),
            None => self.move_values(data_inputs(schema.moves, operands.node), operands, &wanted, outputs),
        };
        for (index, descriptor) in wanted.into_iter().zip(known.unwrap_or_default()) {
            outputs[index] = descriptor;
        }
    }

    fn fold(
        &self,
        node: &Node,
        inputs: &[Option<Constant>],
        wanted: &[usize],
        outputs: &[Descriptor],
    ) -> Option<Vec<Descriptor>> {
        let constants = || inputs.iter().flatten();
        let input_bytes =
            constants().fold(0usize, |sum, input| sum.saturating_add(input.len() * input.dtype().size()));
        let ids: Vec<ConstantId> = constants().map(Constant::id).collect();
        let id = |output: usize| ConstantId::of(&(self.scope.meaning_of(node), &ids, output));
        let node_count =
            1 + constants().filter_map(Constant::source::<Folded>).map(|x| x.node_count).sum::<usize>();

        let mut layouts = Vec::new();
        for &index in wanted {
            let tensor = outputs[index].as_tensor()?;
            let layout = tensor.dtype.zip(tensor.fixed_shape());
            // No shape bounds the length of text.
            (tensor.dtype != Some(DType::String)).then_some(())?;
            let bytes = match &layout {
                Some((dtype, shape)) => byte_count(*dtype, shape).ok()?,
                // The size depends on the data, so only modest inputs are tried.
                None => input_bytes.saturating_mul(8 * FOLD_GROWTH),
            };
            (bytes <= FOLD_BYTES.max(input_bytes.saturating_mul(FOLD_GROWTH))).then_some(())?;
            self.scope.folds.lock().spend(id(index), bytes, constants()).then_some(())?;
            layouts.push(layout);
        }
        if let Some(layouts) =
            layouts.into_iter().collect::<Option<Vec<_>>>().filter(|_| node_count <= MAX_LAZY_NODES)
        {
            let lazy = wanted.iter().zip(layouts).map(|(&output, (dtype, shape))| {
                let (scope, node, inputs) = (self.scope.clone(), node.clone(), inputs.to_vec());
                let source = Folded { scope, node, inputs, output, node_count, kept: OnceBox::new() };
                Constant::with_id(id(output), dtype, &shape, source).into()
            });
            return Some(lazy.collect());
        }
        let values = compute(&self.scope, node, inputs).ok()?;
        let ready = wanted.iter().map(|&output| {
            let tensor = values[output].tensor().ok()?;
            Some(Constant::with_id(id(output), tensor.dtype(), tensor.shape(), tensor.clone()).into())
        });
        ready.collect()
    }

    /// Follows formulas through an operator that only rearranges its first `data` inputs, by running its
    /// kernel on their positions in a table.
    fn move_values(
        &self,
        data: usize,
        operands: Operands<'_>,
        wanted: &[usize],
        outputs: &[Descriptor],
    ) -> Option<Vec<Descriptor>> {
        let results: Vec<_> =
            wanted.iter().map(|&index| outputs[index].as_tensor()).collect::<Option<_>>()?;
        (data > 0 && results.iter().all(|tensor| tensor.trackable_len().is_some())).then_some(())?;
        let mut table: Vec<Dim> = Vec::with_capacity(MAX_VALUES);
        let mut inputs = Vec::new();
        for index in 0..operands.input_count() {
            inputs.push(if !operands.has(index) {
                Operand::Owned(Value::None)
            } else if index < data {
                let (tensor, start) = (operands.tensor(index).ok()?, table.len() as i64);
                table.extend(tensor.values()?);
                Operand::Owned(
                    Tensor::new(&tensor.fixed_shape()?, (start..table.len() as i64).collect()).ok()?.into(),
                )
            } else {
                Operand::Constant(operands.descriptors[index].constant()?.clone())
            });
        }
        let values = Evaluator::new(&self.scope.detached()).run(operands.node, inputs).ok()?;
        let moved = wanted.iter().zip(results).map(|(&index, tensor)| {
            let positions = values[index].tensor().ok()?.as_slice::<i64>().ok()?;
            let dims = positions
                .iter()
                .map(|&position| table.get(position as usize).cloned())
                .collect::<Option<_>>()?;
            let mut tensor = tensor.clone();
            tensor.content = Content::Dims(dims);
            Some(tensor.into())
        });
        moved.collect()
    }
}
