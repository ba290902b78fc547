//! Reading the types that a graph declares, and writing inferred ones into it.

use std::collections::HashMap;
use std::sync::Arc;

use sardonyx_dim::{Dim, Symbol};
use sardonyx_ir::model::{AttributeValue, DeclaredDim, Graph, Model, Node, TensorType, Type, ValueInfo};
use sardonyx_ir::{Descriptor, Inference, Name, NameMap, NameSet, Origin};
use sardonyx_ir::{declared_descriptor, declared_shape};

use super::ShapesContext;

/// A graph's outputs and `value_info`.
#[derive(Default)]
pub(super) struct Declarations<'a> {
    in_order: Vec<&'a ValueInfo>,
    by_name: NameMap<&'a ValueInfo>,
    /// The size that each declared name stands for.
    sizes: NameMap<Dim>,
}

impl<'a> Declarations<'a> {
    pub fn of(graph: &'a Graph) -> Self {
        let in_order: Vec<_> = graph.outputs.iter().chain(&graph.value_info).collect();
        let by_name = in_order.iter().rev().map(|value| (value.name.clone(), *value)).collect();
        let names = graph.inputs.iter().filter_map(declared_shape).flatten().filter_map(DeclaredDim::name);
        let sizes = names.map(|name| (name.clone(), Symbol::size(name).into())).collect();
        Self { in_order, by_name, sizes }
    }

    /// Gives the outputs of `node` that have no shape their declared one.
    pub fn fill_in(&mut self, engine: &mut Inference, index: usize, node: &Node) {
        for name in &node.outputs {
            let inferred = engine.describe(name);
            let is_open =
                inferred.as_tensor().map_or(*inferred == Descriptor::Unknown, |x| x.shape.is_none());
            let Some(&declared) = self.by_name.get(name).filter(|_| is_open) else { continue };
            let Some(mut descriptor) = declared.r#type.as_ref().map(declared_descriptor) else { continue };
            if let Descriptor::Tensor(tensor) = &mut descriptor {
                tensor.dtype = inferred.dtype().or(tensor.dtype);
                let shape = declared_shape(declared).filter(|x| x.len() <= sardonyx_ir::limits::MAX_RANK);
                tensor.shape =
                    shape.map(|shape| shape.iter().map(|dim| self.size(engine, dim, name)).collect());
            }
            engine.locate(Some(index as i64));
            engine.set(name.clone(), descriptor);
            engine.locate(None);
        }
    }

    fn size(&mut self, engine: &mut Inference, declared: &DeclaredDim, value: &Name) -> Dim {
        match (declared, declared.name()) {
            (DeclaredDim::Size(size @ 0..), _) => Dim::from(*size),
            (_, Some(name)) => {
                self.sizes.entry(name.clone()).or_insert_with(|| engine.fresh_size(name).into()).clone()
            }
            _ => engine.fresh_size(value).into(),
        }
    }

    /// Renames each symbol that inference made after the first unused name that is declared for it.
    pub fn lend_names(&self, engine: &mut Inference) {
        let mut names = HashMap::new();
        for value in &self.in_order {
            let inferred = engine.describe(&value.name).shape().unwrap_or_default().to_vec();
            let declared = declared_shape(value).filter(|shape| shape.len() == inferred.len());
            for (dim, declared) in inferred.iter().zip(declared.unwrap_or_default()) {
                if let Some((symbol, name)) = dim.as_symbol().zip(declared.name())
                    && symbol.epoch() > 0
                    && !names.contains_key(symbol)
                    && engine.reserve_symbol(name)
                {
                    let renamed = if symbol.is_size() { Symbol::size(name) } else { Symbol::integer(name) };
                    names.insert(symbol.clone(), renamed.at_epoch(symbol.epoch()));
                }
            }
        }
        if !names.is_empty() {
            engine.rename_symbols(&names);
        }
    }
}

/// Turns descriptors into declared types, writing each distinct formula once.
#[derive(Default)]
struct Declarer(HashMap<Dim, DeclaredDim>);

impl Declarer {
    fn dim(&mut self, dim: &Dim) -> DeclaredDim {
        let named = || DeclaredDim::Named(dim.to_string().into());
        dim.as_const()
            .map_or_else(|| self.0.entry(dim.clone()).or_insert_with(named).clone(), DeclaredDim::Size)
    }

    fn declare(&mut self, descriptor: &Descriptor) -> Option<Type> {
        Some(match descriptor {
            Descriptor::Tensor(tensor) => {
                let shape = tensor.shape.as_ref().map(|shape| shape.iter().map(|x| self.dim(x)).collect());
                Type::Tensor(TensorType { dtype: Some(tensor.dtype?), shape })
            }
            Descriptor::Sequence(sequence) => {
                let mut axis = |dim: &Option<Dim>| dim.as_ref().map(|x| self.dim(x)).unwrap_or_default();
                let shape = sequence.shape.as_ref().map(|shape| shape.iter().map(&mut axis).collect());
                Type::Sequence(Some(Box::new(Type::Tensor(TensorType {
                    dtype: Some(sequence.dtype?),
                    shape,
                }))))
            }
            Descriptor::Map(key, value) => {
                let value = Type::Tensor(TensorType { dtype: Some((*value)?), shape: None });
                Type::Map(Some((*key)?), Some(Box::new(value)))
            }
            Descriptor::Optional(content) => Type::Optional(Some(Box::new(self.declare(content)?))),
            Descriptor::Opaque(named) => Type::Opaque { domain: named.0.clone(), name: named.1.clone() },
            _ => return None,
        })
    }

    /// Replaces a declaration, unless that would lose its rank or its being optional.
    fn update(&mut self, value: &mut ValueInfo, descriptor: &Descriptor) {
        match (self.declare(descriptor), &value.r#type) {
            (None, _) => {}
            (Some(Type::Tensor(TensorType { shape: None, .. })), _) if declared_shape(value).is_some() => {}
            (Some(new @ (Type::Tensor(_) | Type::Sequence(_))), Some(Type::Optional(_))) => {
                value.r#type = Some(Type::Optional(Some(Box::new(new))));
            }
            (new, _) => value.r#type = new,
        }
    }
}

impl ShapesContext {
    /// Writes the types into a graph's outputs and `value_info`, and those of its subgraphs. Each formula
    /// becomes the name of its axis, and input axes without a name get the one that the formulas use.
    pub fn write_graph(&self, graph: &mut Graph) {
        self.write_with(graph, &mut Declarer::default());
        for input in &mut graph.inputs {
            let Some(Type::Tensor(TensorType { shape: Some(shape), .. })) = &mut input.r#type else {
                continue;
            };
            for (symbol, origin) in self.engine.origins(&input.name) {
                if let Origin::Axis(axis) = origin
                    && let Some(dim) = shape.get_mut(*axis).filter(|dim| dim.name().is_none())
                {
                    *dim = symbol.name().into();
                }
            }
        }
    }

    /// [Writes](Self::write_graph) the types into a model's graph.
    pub fn write_model(&self, model: &mut Model) {
        self.write_graph(&mut model.graph);
    }

    fn write_with(&self, graph: &mut Graph, declarer: &mut Declarer) {
        let mut declared = NameSet::default();
        for value in graph.outputs.iter_mut().chain(&mut graph.value_info) {
            declarer.update(value, self.engine.describe(&value.name));
            declared.insert(value.name.clone());
        }
        for name in graph.nodes.iter().flat_map(|node| &node.outputs).filter(|name| !declared.contains(*name))
        {
            let inferred = declarer.declare(self.engine.describe(name));
            graph.value_info.extend(inferred.map(|inferred| ValueInfo::new(name.clone(), inferred)));
        }
        for ((index, name), child) in &self.children {
            for attribute in graph.nodes.get_mut(*index).into_iter().flat_map(|node| &mut node.attributes) {
                if let (true, AttributeValue::Graph(body)) = (attribute.name == *name, &mut attribute.value) {
                    child.write_with(Arc::make_mut(body), declarer);
                }
            }
        }
    }
}
