//! Runs that hand some of their outputs to the next run, as a language model does its cache.

use std::sync::Arc;

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::{DeclaredDim, Node, TensorType, Type, ValueInfo};
use sardonyx_ir::{Assume, Evaluator, LATEST_OPSET, Name, Operand, Result, bail, ensure, unknown_name};
use sardonyx_tensor::{TensorBuf, Value, ValueRef};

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

#[derive(Debug)]
struct Carried {
    input: ValueInfo,
    /// The name of the stored form.
    stored: Name,
    /// The axis that the model appends to, if that is not the first. It is stored swapped with the first.
    growing_axis: Option<usize>,
}

fn tensor_type(input: &ValueInfo) -> Option<&TensorType> {
    if let Some(Type::Tensor(tensor)) = &input.r#type { Some(tensor) } else { None }
}

fn latest(op_type: &str, from: &Name, to: &Name) -> Node {
    let mut node = Node::new(op_type, [from], [to]);
    node.opset = Some(LATEST_OPSET);
    node
}

impl Carried {
    /// A node that turns the model's form of the value into the stored one, or back.
    fn conversion(&self, from: &Name, to: &Name) -> Node {
        let Some((axis, shape)) =
            self.growing_axis.zip(tensor_type(&self.input).and_then(|x| x.shape.as_ref()))
        else {
            return latest("Identity", from, to);
        };
        let mut perm: Vec<usize> = (0..shape.len()).collect();
        perm.swap(0, axis);
        latest("Transpose", from, to).with("perm", perm)
    }

    fn stored_input(&self) -> ValueInfo {
        let mut declared = self.input.r#type.clone();
        if let (Some(Type::Tensor(TensorType { shape: Some(shape), .. })), Some(axis)) =
            (&mut declared, self.growing_axis)
        {
            shape.swap(0, axis);
        }
        ValueInfo::new(&self.stored, declared)
    }

    /// Zeros, with each open size as the `given` inputs have it, or else empty.
    fn initial_value(&self, session: &Session, given: &[(&str, ValueRef<'_>)]) -> Result<Value> {
        let stored = self.stored_input();
        let Some(TensorType { dtype: Some(dtype), shape: Some(dims) }) = tensor_type(&stored) else {
            bail!(
                InvalidInput,
                "input `{}` has no declared shape to start from, so it must be set",
                self.input.name
            )
        };
        let given_size = |dim: &DeclaredDim| {
            given.iter().find_map(|(name, value)| {
                let axes = tensor_type(session.input(name).ok()?)?.shape.as_ref()?;
                let axis = axes.iter().position(|other| other == dim && dim.name().is_some())?;
                value.tensor().ok()?.shape().get(axis).copied()
            })
        };
        let size = |(axis, dim): (usize, &DeclaredDim)| match dim {
            DeclaredDim::Size(size @ 0..) => *size as usize,
            _ if axis == 0 && self.growing_axis.is_some() => 0,
            _ => given_size(dim).unwrap_or(0),
        };
        Ok(TensorBuf::zeros(*dtype, &dims.iter().enumerate().map(size).collect::<Vec<_>>())?.into())
    }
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
        for (output, input) in pairs {
            let (output, input) =
                (&self.output_names[self.output_index(output)?], self.input(input)?.clone());
            let is_free = self.inputs().contains(&input) && graph.inputs.contains(&input);
            ensure!(is_free, InvalidInput, "input `{}` has a default, or is carried twice", input.name);
            let [stored, marked, result] =
                ["carried", "marked", "next"].map(|role| Name::from(format!("{}·{role}", input.name)));
            // A value that grows along its first axis is stored as it is.
            let growing_axis =
                sardonyx_passes::growing_axis(&shaped, &input.name, output).filter(|&axis| axis > 0);
            let one = Carried { growing_axis, input, stored };
            graph.inputs.retain(|other| other.name != one.input.name);
            graph.outputs.retain(|other| other.name != *output);
            graph.inputs.push(one.stored_input());
            graph.nodes.push(sardonyx_ops::fused::Carried::node(&one.stored, &marked));
            graph.nodes.extend([one.conversion(&marked, &one.input.name), one.conversion(output, &result)]);
            stored_outputs.push(ValueInfo::new(result, None));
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
    /// not been [set](Self::set) starts as zeros, empty along any axis that `inputs` do not determine.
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
            Value::None => one.initial_value(session, &given),
            value => Ok(value.clone()),
        });
        let current: Vec<Value> = current.collect::<Result<_>>()?;
        let own = carried.iter().zip(&current).map(|(one, value)| (one.stored.as_str(), value.view()));
        let mut values = session.run_with(given.iter().copied().chain(own), options)?.into_values();
        self.values = values.split_off(output_names.len());
        Ok(Outputs { names: output_names.clone(), values })
    }

    fn position(&self, input: &str) -> Result<usize> {
        let names = || self.shared.carried.iter().map(|one| one.input.name.as_str());
        names().position(|name| name == input).ok_or_else(|| unknown_name("carried input", input, names()))
    }

    fn converted(&self, position: usize, value: ValueRef<'_>) -> Result<Value> {
        if matches!(value, ValueRef::None) {
            return Ok(Value::None);
        }
        let one = &self.shared.carried[position];
        let node = one.conversion(&one.stored, &one.input.name);
        let evaluator = Evaluator::new(&self.shared.session.plans.scope);
        Ok(contained(|| evaluator.run(&node, vec![Operand::Borrowed(value)]))?.swap_remove(0))
    }

    /// What the next run will give the carried `input`; [`Value::None`] before the first run.
    pub fn get(&self, input: &str) -> Result<Value> {
        let position = self.position(input)?;
        self.converted(position, self.values[position].view())
    }

    /// Sets what the next run will give the carried `input`.
    pub fn set<'a>(&mut self, input: &str, value: impl Into<ValueRef<'a>>) -> Result<()> {
        let position = self.position(input)?;
        self.values[position] = self.converted(position, value.into())?;
        Ok(())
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
