//! The late path: inferring, lowering and running one node on real values. Folding is this, taken at load.

mod again;

pub use again::LastLowering;
use sardonyx_dim::Facts;
use sardonyx_tensor::{Shape, TensorBuf, Value, ValueRef};

use crate::model::{AttributeValue, Graph, Node};
use crate::{
    Bodies, Constant, Descriptor, Direct, ErrorKind, Io, Lowered, Name, NameMap, Operands, Output, Prepared,
    Result,
};
use crate::{Inference, Scope, bail, captures, error, execution_order};

/// A value on the late path.
#[derive(Clone)]
pub enum Operand<'a> {
    /// One that lives elsewhere.
    Borrowed(ValueRef<'a>),
    /// One that can be shared without copying.
    Owned(Value),
    /// A weight, which is loaded or packed once for the session.
    Constant(Constant),
}

impl Operand<'_> {
    /// The value, unless it is a constant that may never need loading.
    fn view(&self) -> ValueRef<'_> {
        match self {
            Self::Borrowed(value) => *value,
            Self::Owned(value) => value.view(),
            Self::Constant(_) => ValueRef::None,
        }
    }

    fn describe(&self) -> Descriptor {
        if let Self::Constant(constant) = self {
            constant.clone().into()
        } else {
            Descriptor::of(self.view())
        }
    }

    fn into_value(self, scope: &Scope) -> Result<Value> {
        match self {
            Self::Borrowed(value) => Ok(value.to_value()?),
            Self::Owned(value) => Ok(value),
            Self::Constant(constant) => Ok(scope.weights().load(&constant)?.into()),
        }
    }
}

/// Runs nodes one at a time, with no plan.
#[derive(Clone, Copy)]
pub struct Evaluator<'s> {
    scope: &'s Scope,
    depth: usize,
}

/// A node that has been lowered for operands of certain types and shapes.
struct Ready {
    lowered: Lowered,
    prepared: Prepared,
    outputs: Vec<Descriptor>,
}

type Values<'a> = NameMap<Operand<'a>>;

fn look_up<'a>(values: &Values<'a>, name: &Name) -> Result<Operand<'a>> {
    match values.get(name) {
        None if name.is_empty() => Ok(Operand::Owned(Value::None)),
        found => found.cloned().ok_or_else(|| error!(InvalidModel, "input `{name}` is not defined anywhere")),
    }
}

impl<'s> Evaluator<'s> {
    /// An evaluator of the nodes of one model.
    pub fn new(scope: &'s Scope) -> Self {
        Self { scope, depth: 0 }
    }

    /// Runs a node on one operand for each of its inputs, followed by one for each of its [`captures`].
    pub fn run(&self, node: &Node, inputs: Vec<Operand<'_>>) -> Result<Vec<Value>> {
        self.node(node, inputs)?.into_iter().map(|output| output.into_value(self.scope)).collect()
    }

    fn node<'a>(&self, node: &Node, inputs: Vec<Operand<'a>>) -> Result<Vec<Operand<'a>>> {
        self.analyse_and_run(node, inputs).map_err(|error| fault_of(node, error))
    }

    fn analyse_and_run<'a>(&self, node: &Node, inputs: Vec<Operand<'a>>) -> Result<Vec<Operand<'a>>> {
        let captures = captures(node);
        let descriptors: Vec<Descriptor> = inputs.iter().map(Operand::describe).collect();
        let runtime: Vec<ValueRef<'_>> = inputs.iter().map(Operand::view).collect();
        let operands = Operands { node, descriptors: &descriptors, runtime: &runtime };
        let analysis = Inference::nested(self.scope, self.depth).analyse(operands, &captures)?;
        let mut values: Values<'a> =
            node.inputs.iter().chain(&captures).cloned().zip(inputs.iter().cloned()).collect();
        let nested = Self { depth: self.depth + 1, ..*self };

        if let Some(patch) = analysis.expansion {
            for (name, descriptor) in patch.known {
                values.insert(name, known(&descriptor).ok_or_else(|| crate::Error::deferred("a size"))?);
            }
            nested.nodes(&patch.nodes, &mut values)?;
            return node.outputs.iter().map(|name| look_up(&values, name)).collect();
        }
        let Some(direct) = analysis.direct else { return Err(crate::Error::deferred("a size")) };
        let mut bodies = Subgraphs { evaluator: nested, node, outer: &values };
        self.execute(&self.lower(&direct, operands, analysis.outputs)?, node, &inputs, &mut bodies)
    }

    fn lower(&self, direct: &Direct, operands: Operands<'_>, outputs: Vec<Descriptor>) -> Result<Ready> {
        let is_known = |index| !operands.wants(index) || known(&outputs[index]).is_some();
        let (lowered, prepared) = if (0..operands.node.outputs.len()).all(is_known) {
            (Lowered::Known, Prepared::default())
        } else {
            direct.lower_with(operands, &outputs, &Facts::default(), self.scope)?
        };
        Ok(Ready { lowered, prepared, outputs })
    }

    fn execute(
        &self,
        ready: &Ready,
        node: &Node,
        inputs: &[Operand<'_>],
        bodies: &mut dyn Bodies,
    ) -> Result<Vec<Operand<'static>>> {
        let Ready { lowered, prepared, outputs } = ready;
        let operands = Operands { node, descriptors: &[], runtime: &[] };
        let kernel = match *lowered {
            Lowered::Kernel(ref kernel) => kernel,
            Lowered::Known => {
                let output = |index| match operands.wants(index) {
                    true => known(&outputs[index]).ok_or_else(|| crate::Error::deferred("a size")),
                    false => Ok(Operand::Owned(Value::None)),
                };
                return (0..node.outputs.len()).map(output).collect();
            }
            Lowered::Alias(index) => {
                let mut results = vec![Value::None; outputs.len()];
                results[0] = match (inputs[index].clone().into_value(self.scope)?, layout(&outputs[0])) {
                    (Value::Tensor(tensor), Some((_, shape))) => tensor.reshaped(&shape)?.into(),
                    (value, _) => value,
                };
                return Ok(results.into_iter().map(Operand::Owned).collect());
            }
        };

        let number = |dim: &sardonyx_dim::Dim| dim.as_const().ok_or_else(|| crate::Error::deferred("a size"));
        let params: Vec<i64> = prepared.params.iter().map(number).collect::<Result<_>>()?;
        let mut buffers = Vec::new();
        for (index, output) in outputs.iter().enumerate() {
            let layout = layout(output).filter(|_| operands.wants(index));
            buffers.push(layout.map(|(dtype, shape)| TensorBuf::zeros(dtype, &shape)).transpose()?);
        }
        for (dtype, len) in &prepared.scratch {
            buffers.push(Some(TensorBuf::zeros(*dtype, &[number(len)? as usize])?));
        }
        let load = |(index, input): (usize, &Operand<'_>)| match input {
            _ if prepared.released.contains(&index) => Ok(Some(Value::None)),
            Operand::Constant(_) => input.clone().into_value(self.scope).map(Some),
            _ => Ok(None),
        };
        let loaded: Vec<Option<Value>> =
            inputs[..node.inputs.len()].iter().enumerate().map(load).collect::<Result<_>>()?;
        let views: Vec<_> = loaded
            .iter()
            .zip(inputs)
            .map(|(own, given)| own.as_ref().map_or(given.view(), Value::view))
            .collect();

        let places = buffers.iter_mut().enumerate().map(|(index, buffer)| match buffer {
            Some(buffer) => Output::Shaped(buffer.view_mut()),
            None if operands.wants(index) => Output::Open,
            None => Output::Absent,
        });
        let executor = self.scope.executor();
        let mut io = Io {
            inputs: &views,
            outputs: places.collect(),
            params: &params,
            overwritten: None,
            executor,
            bodies,
            pool: None,
        };
        let mut supplied = Vec::new();
        io.call(kernel, outputs.len(), &mut supplied)?;
        crate::check_cancelled()?;
        let results = supplied
            .into_iter()
            .zip(buffers)
            .map(|(set, buffer)| set.or(buffer.map(Value::from)).unwrap_or_default());
        Ok(results.take(outputs.len()).map(Operand::Owned).collect())
    }

    fn nodes<'n>(&self, nodes: impl IntoIterator<Item = &'n Node>, values: &mut Values<'_>) -> Result<()> {
        for node in nodes {
            let operands = node.inputs.iter().cloned().chain(captures(node));
            let inputs = operands.map(|name| look_up(values, &name).map_err(|error| error.at(node)));
            let outputs = self.node(node, inputs.collect::<Result<_>>()?)?;
            values.extend(node.outputs.iter().cloned().zip(outputs).filter(|(name, _)| !name.is_empty()));
        }
        Ok(())
    }

    fn graph<'a>(
        &self,
        graph: &Graph,
        inputs: &[ValueRef<'a>],
        mut values: Values<'a>,
    ) -> Result<Vec<Value>> {
        for name in graph.nodes.iter().flat_map(|node| &node.outputs) {
            values.remove(name);
        }
        values
            .extend(graph.initializers.iter().map(|x| (x.name.clone(), Operand::Constant(x.value.clone()))));
        values.extend(
            graph
                .inputs
                .iter()
                .zip(inputs)
                .map(|(input, &value)| (input.name.clone(), Operand::Borrowed(value))),
        );
        let outputs: Vec<Name> = graph.outputs.iter().map(|output| output.name.clone()).collect();
        let order = execution_order(&graph.nodes, &|name| values.contains_key(name), Some(&outputs))?;
        self.nodes(order.into_iter().map(|index| &graph.nodes[index]), &mut values)?;
        outputs.iter().map(|name| look_up(&values, name)?.into_value(self.scope)).collect()
    }
}

fn fault_of(node: &Node, error: crate::Error) -> crate::Error {
    // Everything is known here, so the only size that can be deferred is one that overflowed.
    let overflowed = error.kind() == ErrorKind::Deferred;
    (if overflowed { error!(InvalidInput, "a size is too large to compute") } else { error }).at(node)
}

fn layout(descriptor: &Descriptor) -> Option<(sardonyx_tensor::DType, Shape)> {
    descriptor.dtype().zip(descriptor.as_tensor()?.fixed_shape())
}

fn known(descriptor: &Descriptor) -> Option<Operand<'static>> {
    descriptor.is_known().then_some(())?;
    descriptor.map_dims(&mut |dim| Some(dim.clone())).constant().cloned().map(Operand::Constant)
}

struct Subgraphs<'a> {
    evaluator: Evaluator<'a>,
    node: &'a Node,
    outer: &'a Values<'a>,
}

impl Bodies for Subgraphs<'_> {
    fn run(&mut self, attribute: &str, inputs: &[ValueRef<'_>]) -> Result<Vec<Value>> {
        let Some(AttributeValue::Graph(graph)) = self.node.attribute(attribute) else {
            bail!(InvalidModel, "attribute `{attribute}` must be a graph")
        };
        crate::check_cancelled()?;
        let outputs = self.evaluator.graph(graph, inputs, self.outer.clone());
        outputs.map_err(|error| error.in_subgraph(self.node.label(), &attribute.into()))
    }
}
