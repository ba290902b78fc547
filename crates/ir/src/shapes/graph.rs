//! Inferring whole graphs: their inputs, then their nodes in order.

use std::collections::BTreeSet;

use std::collections::HashMap;

use sardonyx_dim::{Dim, Symbol};

use super::{Assume, Body, Event, Inference, Origin, ShapedGraph};
use crate::claims::claim_nodes;
use crate::limits::MAX_RANK;
use crate::model::{DeclaredDim, Graph, TensorType, Type, ValueInfo};
use crate::{
    Descriptor, ErrorKind, Name, NameSet, Result, SequenceDescriptor, TensorDescriptor, check_cancelled,
    ensure, execution_order, unknown_name,
};

impl Inference {
    /// Describes the graph inputs by their declared types, and gives the symbol of each open axis.
    ///
    /// Every such axis has a symbol of its own. Axes that share a name share the first one's symbol only as
    /// an assumption, since real files give one name to sizes that differ.
    pub fn declare_inputs(&mut self, inputs: &[ValueInfo]) -> Result<()> {
        for dim in inputs.iter().filter_map(declared_shape).flatten() {
            dim.name().map(|name| self.shared().symbol_names.reserve(name));
        }
        self.locate(Some(Event::GRAPH_INPUT));
        let (mut seen, mut named) = (NameSet::default(), HashMap::new());
        for input in inputs {
            check_cancelled()?;
            ensure!(
                seen.insert(input.name.clone()),
                InvalidModel,
                "input `{}` is declared twice",
                input.name
            );
            let descriptor = input.r#type.as_ref().map_or(Descriptor::Unknown, declared_descriptor);
            let Some(shape) = declared_shape(input) else {
                self.set(input.name.clone(), descriptor);
                continue;
            };
            let (name, rank) = (&input.name, shape.len());
            ensure!(rank <= MAX_RANK, Limit, "input `{name}` has rank {rank}, above the limit of {MAX_RANK}");
            let dims =
                shape.iter().enumerate().map(|(axis, dim)| self.input_axis(name, axis, dim, &mut named));
            let shape = Some(dims.collect());
            let dtype = descriptor.dtype();
            self.set(name.clone(), TensorDescriptor { dtype, shape, ..Default::default() }.into());
        }
        Ok(())
    }

    fn input_axis(
        &mut self,
        input: &Name,
        axis: usize,
        declared: &DeclaredDim,
        named: &mut HashMap<String, Dim>,
    ) -> Dim {
        if let DeclaredDim::Size(size @ 0..) = declared {
            return Dim::from(*size);
        }
        let name = declared.name().map(Name::as_str);
        let namesake = name.and_then(|name| named.get(name)).cloned();
        let own_name = match name {
            Some(name) if namesake.is_none() => name.to_owned(),
            _ => self.shared().symbol_names.unique(&format!("{input}_{axis}")),
        };
        let symbol = Symbol::size(&own_name);
        let dim = Dim::from(&symbol);
        self.add_origin(input, symbol, Origin::Axis(axis));
        if let Some(namesake) = namesake {
            let (same, mut shared) = (dim.equals(&namesake), self.shared());
            if matches!(shared.policy, Assume::Names) || shared.policy.allows(&same) {
                shared.assumptions.push(same);
                return namesake;
            }
        } else if let Some(name) = name {
            named.insert(name.to_owned(), dim.clone());
        }
        self.assume(&dim.ge(1));
        dim
    }

    /// Fails unless each of `names` is a dimension of the `inputs`, which have been declared.
    pub fn require_dims<'a>(
        &self,
        inputs: &[ValueInfo],
        mut names: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        let axes = inputs.iter().flat_map(|input| self.describe(&input.name).shape().unwrap_or_default());
        let known: BTreeSet<&str> = axes.filter_map(|dim| Some(dim.as_symbol()?.name())).collect();
        names
            .find(|name| !known.contains(name))
            .map_or(Ok(()), |name| Err(unknown_name("dimension", name, known)))
    }

    /// Describes a graph's initializers, but for those whose values `inputs` supply.
    pub fn declare_initializers(&mut self, graph: &Graph, inputs: &[Name]) -> Result<()> {
        self.locate(Some(Event::INITIALIZER));
        let supplied: NameSet = inputs.iter().cloned().collect();
        for initializer in
            graph.initializers.iter().filter(|initializer| !supplied.contains(&initializer.name))
        {
            let (name, rank) = (&initializer.name, initializer.value.shape().len());
            ensure!(
                rank <= MAX_RANK,
                Limit,
                "initializer `{name}` has rank {rank}, above the limit of {MAX_RANK}"
            );
            self.set(name.clone(), initializer.value.clone().into());
        }
        Ok(())
    }

    /// Infers a graph whose `inputs` are described. An initializer of the same name as one is not used.
    /// With `prune`, nodes that no output depends on are left out.
    pub fn infer_graph(mut self, graph: &Graph, inputs: Vec<Name>, prune: bool) -> Result<ShapedGraph> {
        claim_nodes(graph.nodes.len() + graph.initializers.len());
        self.values.reserve(graph.nodes.len() + graph.initializers.len());
        self.declare_initializers(graph, &inputs)?;
        let outputs: Vec<Name> = graph.outputs.iter().map(|output| output.name.clone()).collect();
        let order =
            execution_order(&graph.nodes, &|name| self.get(name).is_some(), prune.then_some(&outputs))?;
        let nodes = order
            .into_iter()
            .map(|index| {
                let node = &graph.nodes[index];
                self.infer_node_at(index, node).or_else(|error| self.recover(node, error))
            })
            .collect::<Result<_>>()?;
        self.simplify_all();
        Ok(ShapedGraph { inputs, outputs, nodes, shapes: self })
    }

    /// Infers a subgraph. The `varying` symbols are read off the inputs each time that it runs.
    /// `is_repeat` says that the same node has had it inferred before.
    pub(crate) fn infer_body(
        &self,
        attribute: Name,
        graph: &Graph,
        inputs: Vec<Descriptor>,
        captured: Vec<(Name, Descriptor)>,
        varying: &[Symbol],
        is_repeat: bool,
    ) -> Result<Body> {
        let (declared, given) = (graph.inputs.len(), inputs.len());
        let with_default =
            |input: &ValueInfo| graph.initializers.iter().any(|value| value.name == input.name);
        let fits = graph.inputs.get(given..).is_some_and(|rest| rest.iter().all(with_default));
        ensure!(fits, InvalidModel, "`{attribute}` has {declared} inputs but is given {given}");

        let own_inputs: Vec<Name> = graph.inputs[..given].iter().map(|input| input.name.clone()).collect();
        let local: NameSet = graph.defined_names().cloned().collect();
        let mut child = self.child(&attribute, is_repeat);
        child.locate(Some(Event::GRAPH_INPUT));
        let varying: Vec<_> = varying.iter().map(|symbol| (symbol.clone(), None)).collect();
        child.set_with_origins(own_inputs.iter().cloned().zip(inputs).collect(), &varying);
        let mut all_inputs = own_inputs;
        for (name, descriptor) in captured {
            // A sibling subgraph may capture a name that this one defines for itself.
            let name = if local.contains(&name) { Name::default() } else { name };
            child.set(name.clone(), descriptor);
            all_inputs.push(name);
        }
        match child.infer_graph(graph, all_inputs, self.faults.is_none()) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Limit | ErrorKind::OutOfMemory | ErrorKind::Cancelled
                ) =>
            {
                Err(error)
            }
            graph => Ok(Body { attribute, graph }),
        }
    }
}

/// The axes that a tensor is declared with.
pub fn declared_shape(value: &ValueInfo) -> Option<&[DeclaredDim]> {
    match &value.r#type {
        Some(Type::Tensor(tensor) | Type::SparseTensor(tensor)) => tensor.shape.as_deref(),
        _ => None,
    }
}

/// A declared type with no sizes, which is all that is checked of anything but a plain tensor.
pub fn declared_descriptor(declared: &Type) -> Descriptor {
    let tensor = |declared: &Option<Box<Type>>| match declared.as_deref() {
        Some(Type::Tensor(tensor)) => tensor.clone(),
        _ => TensorType::default(),
    };
    match declared {
        Type::Tensor(tensor) | Type::SparseTensor(tensor) => TensorDescriptor::unranked(tensor.dtype).into(),
        Type::Sequence(item) => SequenceDescriptor { dtype: tensor(item).dtype, ..Default::default() }.into(),
        Type::Map(key, value) => Descriptor::Map(*key, tensor(value).dtype),
        Type::Optional(content) => Descriptor::Optional(Box::new(
            content.as_deref().map_or_else(Default::default, declared_descriptor),
        )),
        Type::Opaque { domain, name } => Descriptor::opaque(domain, name),
        Type::Extended(..) => TensorDescriptor::default().into(),
    }
}
