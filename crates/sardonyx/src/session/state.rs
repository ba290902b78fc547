//! Runs that hand some of their outputs to the next run, as a language model does its cache.

mod carried;

use std::sync::Arc;

use carried::Carried;
use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::{Node, ValueInfo};
use sardonyx_ir::{Assume, Evaluator, Name, Operand, Result, ensure, unknown_name};
use sardonyx_tensor::{Tensor, Value, ValueRef};

use super::contained;
use super::{Outputs, RunOptions, Session};

/// A session together with the values that it carries from each run to the next; see [`Session::carry`].
///
/// A clone goes on from the same point independently, and copies nothing until both have run.
#[derive(Clone, Debug)]
pub struct State {
    shared: Arc<Shared>,
    /// [`Value::None`] until the first run.
    values: Vec<Value>,
}

#[derive(Debug)]
struct Shared {
    /// It runs the model with the carried values in their stored form, as its last inputs and outputs.
    session: Session,
    carried: Vec<Carried>,
    output_names: Arc<[Name]>,
}

impl Session {
    /// Starts a series of runs in which each `(output, input)` pair hands that output to that input of the
    /// next run. Where the model appends to the input, as to a key/value cache, a run copies none of it.
    ///
    /// The state shares this session's weights and threads. Making one plans the model again, so clone or
    /// [`reset`](State::reset) one rather than making another.
    pub fn carry<'a>(&self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<State> {
        let (mut model, mut carried) = (try_copy(self.model())?, Vec::new());
        let shaped =
            sardonyx_passes::prune(self.plans.infer(self.inputs(), Assume::Typical(Default::default()))?);
        let (graph, mut stored_outputs) = (&mut model.graph, Vec::new());
        let pairs = Vec::from_iter(pairs);
        let is_given = |own: &&ValueInfo| pairs.iter().all(|(_, input)| own.name != *input);
        let given = Vec::from_iter(self.inputs().iter().filter(is_given));
        for &(output, input) in &pairs {
            let (output, input) =
                (&self.output_names[self.output_index(output)?], self.input(input)?.clone());
            let is_free = self.inputs().contains(&input) && graph.inputs.contains(&input);
            ensure!(is_free, InvalidInput, "input `{}` has a default, or is carried twice", input.name);
            let mut one = Carried::new(input, output, &shaped, &given);
            if self.halves_caches {
                one.halve();
            }
            graph.inputs.retain(|other| other.name != one.input.name);
            graph.outputs.retain(|other| other.name != *output);
            graph.inputs.push(one.stored_input());
            let storing = one.storing(output);
            stored_outputs.push(ValueInfo::new(&storing[1].outputs[0], None));
            graph.nodes.extend(one.loading().into_iter().chain(storing));
            carried.push(one);
        }
        let output_names = graph.outputs.iter().map(|output| output.name.clone()).collect();
        graph.outputs.extend(stored_outputs);
        let session = self.sibling(model, self.plans.scope.clone())?;
        Ok(State {
            values: vec![Value::None; carried.len()],
            shared: Arc::new(Shared { session, carried, output_names }),
        })
    }
}

impl State {
    /// Runs on the inputs that are not carried, and gives the outputs that are not. A carried value that has
    /// not been [set](Self::set) starts as zeros, empty along any axis that neither the model nor `inputs` determine.
    ///
    /// A run that fails leaves the state as it was.
    pub fn run<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, impl Into<ValueRef<'a>>)>,
    ) -> Result<Outputs> {
        self.run_with(inputs, &RunOptions::default())
    }

    /// [`run`](Self::run) with options.
    pub fn run_with<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, impl Into<ValueRef<'a>>)>,
        options: &RunOptions,
    ) -> Result<Outputs> {
        let Shared { session, carried, output_names } = &*self.shared;
        let given: Vec<(&str, ValueRef<'_>)> =
            inputs.into_iter().map(|(name, value)| (name, value.into())).collect();
        let current = carried.iter().zip(&self.values).map(|(one, value)| match value {
            Value::None => one.initial_value(&given),
            value => Ok(value.clone()),
        });
        let current: Vec<Value> = current.collect::<Result<_>>()?;
        let own = carried.iter().zip(&current).map(|(one, value)| (one.stored.as_str(), value.view()));
        let stored = &session.output_names[output_names.len()..];
        let selection =
            options.outputs.as_ref().map(|names| options.clone().outputs(names.iter().chain(stored)));
        let outputs =
            session.run_with(given.iter().copied().chain(own), selection.as_ref().unwrap_or(options))?;
        let (names, mut values) =
            (options.outputs.as_ref().unwrap_or(output_names).clone(), outputs.into_values());
        self.values = values.split_off(names.len());
        Ok(Outputs { names, values })
    }

    fn position(&self, input: &str) -> Result<usize> {
        let names = || self.shared.carried.iter().map(|one| one.input.name.as_str());
        names().position(|name| name == input).ok_or_else(|| unknown_name("carried input", input, names()))
    }

    /// `value` after each of `nodes` in turn.
    fn converted(&self, value: ValueRef<'_>, nodes: [&Node; 2]) -> Result<Value> {
        if matches!(value, ValueRef::None) {
            return Ok(Value::None);
        }
        let evaluator = Evaluator::new(&self.shared.session.plans.scope);
        let apply = |node, operand| Ok(evaluator.run(node, vec![operand])?.swap_remove(0));
        contained(|| apply(nodes[1], Operand::Owned(apply(nodes[0], Operand::Borrowed(value))?)))
    }

    /// What the next run will give the carried `input`; [`Value::None`] before the first run.
    pub fn get(&self, input: &str) -> Result<Value> {
        let position = self.position(input)?;
        let [_, reordering, cast] = &self.shared.carried[position].loading();
        self.converted(self.values[position].view(), [reordering, cast])
    }

    /// Sets what the next run will give the carried `input`.
    pub fn set<'a>(&mut self, input: &str, value: impl Into<ValueRef<'a>>) -> Result<()> {
        let position = self.position(input)?;
        let one = &self.shared.carried[position];
        self.values[position] = self.converted(value.into(), one.storing(&one.input.name).each_ref())?;
        Ok(())
    }

    /// Goes back to when the caches had `length` rows, as to the end of a prompt that another shares. Nothing is
    /// copied, and later runs write over the dropped rows unless a clone still has them.
    ///
    /// It is an error, and nothing changes, if a cache is shorter, or if the model replaces a carried value rather
    /// than appending to it or passing it on.
    pub fn truncate(&mut self, length: usize) -> Result<()> {
        for (one, value) in self.shared.carried.iter().zip(&self.values) {
            one.check_length(value, length)?;
        }
        self.tensors().filter(|(one, _)| one.grows()).try_for_each(|(_, tensor)| Ok(tensor.truncate(length)?))
    }

    /// Makes item `i` of the batch go on from what was item `order[i]`, as beam search does after each step. The batch
    /// is each carried input's first axis; items may be repeated or left out. If the batch keeps its size and no clone
    /// shares a cache, only the items that change are copied.
    pub fn reorder(&mut self, order: &[usize]) -> Result<()> {
        for (one, value) in self.shared.carried.iter().zip(&self.values) {
            one.check_order(value, order)?;
        }
        self.tensors().try_for_each(|(one, tensor)| Ok(tensor.reorder(one.swapped_axis(), order)?))
    }

    fn tensors(&mut self) -> impl Iterator<Item = (&Carried, &mut Tensor)> {
        self.shared.carried.iter().zip(&mut self.values).filter_map(|(one, value)| match value {
            Value::Tensor(tensor) => Some((one, tensor)),
            _ => None,
        })
    }

    /// Goes back to before the first run.
    pub fn reset(&mut self) {
        self.values.fill(Value::None);
    }

    /// The nodes that a run executes; see [`Session::planned_nodes`].
    pub fn planned_nodes(&self) -> Vec<Node> {
        self.shared.session.planned_nodes()
    }
}
