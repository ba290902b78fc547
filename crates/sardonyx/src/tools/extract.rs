//! Cutting a part out of a model.

use sardonyx_dim::Dim;
use sardonyx_ir::claims::{try_claim_model, try_copy};
use sardonyx_ir::model::{DeclaredDim, Graph, Model, TensorType, Type, ValueInfo};
use sardonyx_ir::{Assume, Context, Inference, Name, NameSet, Result, Scope, error, reads, unknown_name};

/// Fails, with the nearest name, unless the graph defines `name`.
pub(crate) fn require_value(graph: &Graph, name: &str) -> Result<()> {
    match graph.defined_names().any(|own| own == name) {
        true => Ok(()),
        false => Err(unknown_name("value", name, graph.defined_names().map(Name::as_str))),
    }
}

use crate::session::contained;

/// The model that computes the values `outputs` from the values `inputs`. Both get their inferred types, or
/// their declared ones where inference finds none.
pub fn extract(model: &Model, inputs: &[&str], outputs: &[&str], context: &Context) -> Result<Model> {
    try_claim_model(model)?;
    let whole = &model.graph;
    inputs.iter().chain(outputs).try_for_each(|name| require_value(whole, name))?;
    let mut scope = Scope::new(context, context.executor_or_serial());
    scope.import(model);
    let mut shapes = Inference::new(&scope, Assume::Names);
    shapes.declare_inputs(&whole.inputs)?;
    let shapes = contained(|| {
        shapes.infer_graph(whole, whole.inputs.iter().map(|x| x.name.clone()).collect(), false)
    })?
    .shapes;
    let declare = |name: &&str| {
        let declared =
            whole.inputs.iter().chain(&whole.outputs).chain(&whole.value_info).find(|x| x.name == *name);
        let axis =
            |dim: &Dim| dim.as_const().map_or_else(|| dim.to_string().as_str().into(), DeclaredDim::Size);
        let inferred = shapes.describe(&(*name).into());
        let shape = inferred.shape().map(|shape| shape.iter().map(axis).collect());
        let tensor = inferred.dtype().map(|dtype| Type::Tensor(TensorType { dtype: Some(dtype), shape }));
        match declared {
            Some(declared) if inferred.shape().is_none() && declared.r#type.is_some() => declared.clone(),
            _ => ValueInfo::new(*name, tensor),
        }
    };

    let mut part = try_copy(model)?;
    let (graph, cut) = (&mut part.graph, NameSet::from_iter(inputs.iter().copied().map(Name::from)));
    (graph.inputs, graph.outputs) =
        (inputs.iter().map(declare).collect(), outputs.iter().map(declare).collect());
    graph.initializers.retain(|initializer| !cut.contains(&initializer.name));
    graph.value_info.retain(|info| !cut.contains(&info.name) && !outputs.contains(&info.name.as_str()));
    // A node that is needed for another of its outputs still has to name this one.
    for name in graph.nodes.iter_mut().flat_map(|node| &mut node.outputs).filter(|name| cut.contains(name)) {
        *name = format!("{name}/unused").into();
    }
    graph.tidy()?;
    part.ir_version = part.ir_version.max(4);
    let defined: NameSet = graph.defined_names().cloned().collect();
    let needed = graph.nodes.iter().flat_map(reads).chain(graph.outputs.iter().map(|x| x.name.clone()));
    let missing = needed.into_iter().find(|name| !defined.contains(name));
    match missing {
        Some(name) => {
            Err(error!(InvalidInput, "the outputs also need `{name}`, which is not among the inputs"))
        }
        None => Ok(part),
    }
}
