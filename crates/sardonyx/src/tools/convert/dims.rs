//! Making dimensions fixed or dynamic.

use std::collections::HashMap;

use sardonyx_dim::{Dim, Symbol};
use sardonyx_ir::model::{DeclaredDim, Graph, Model, TensorType, Type};
use sardonyx_ir::{Context, Error, ErrorKind, Result, bail, ensure, error, mentions, unknown_name};

use crate::shapes::{InferOptions, ShapesContext};
use crate::tools::emit::{freeze_defaults, subgraphs_mut};

fn inferred(model: &Model, context: &Context) -> Result<ShapesContext> {
    let mut shapes = ShapesContext::with_operators(context);
    shapes.infer_model(model, InferOptions::new()).map(|()| shapes)
}

/// Checks that the model runs at the sizes that were fixed, and declares the sizes of outputs that follow from them.
pub fn settle_fixed(model: &mut Model, context: &Context) -> Result<()> {
    let refused = |error: Error| {
        error.while_doing("the model cannot run at that size").with_kind(ErrorKind::InvalidInput)
    };
    let shapes = inferred(model, context).map_err(refused)?;
    redeclare_outputs(&mut model.graph, &shapes, |dim| dim.as_const().is_some());
    Ok(())
}

/// Declares each axis of an output as it was inferred, if that size `applies`.
pub fn redeclare_outputs(graph: &mut Graph, shapes: &ShapesContext, applies: impl Fn(&Dim) -> bool) {
    for output in &mut graph.outputs {
        let Some(Type::Tensor(TensorType { shape: Some(declared), .. })) = &mut output.r#type else {
            continue;
        };
        let dims =
            shapes.get(&output.name).and_then(|own| own.shape()).filter(|dims| dims.len() == declared.len());
        for (declared, dim) in
            declared.iter_mut().zip(dims.unwrap_or_default()).filter(|(_, dim)| applies(dim))
        {
            let name = dim.as_symbol().map_or_else(|| dim.to_string(), |symbol| symbol.name().to_owned());
            *declared = dim.as_const().map_or_else(|| name.as_str().into(), DeclaredDim::Size);
        }
    }
}

/// Names the given axes of inputs, and frees the Reshapes that have their old sizes written in.
pub fn open(model: &mut Model, axes: &[(String, usize, String)], context: &Context) -> Result<()> {
    let (mut old_sizes, inputs) = (HashMap::new(), model.graph.inputs.clone());
    for (input, axis, name) in axes {
        let missing = || unknown_name("input", input, inputs.iter().map(|own| own.name.as_str()));
        let info =
            model.graph.inputs.iter_mut().find(|own| own.name == input.as_str()).ok_or_else(missing)?;
        let Some(Type::Tensor(TensorType { shape: Some(shape), .. })) = &mut info.r#type else {
            bail!(InvalidInput, "input `{input}` has no declared shape")
        };
        let rank = shape.len();
        let dim = shape
            .get_mut(*axis)
            .ok_or_else(|| error!(InvalidInput, "input `{input}` has only {rank} axes"))?;
        ensure!(!name.is_empty(), InvalidInput, "axis {axis} of `{input}` needs a name");
        if let DeclaredDim::Size(size @ 1..) = std::mem::replace(dim, name.as_str().into()) {
            old_sizes.insert(name.clone(), size);
        }
    }
    forget_shapes(&mut model.graph);
    if model.ir_version < 4 {
        freeze_defaults(&mut model.graph);
        model.ir_version = 4;
    }
    let fixed_by = |error: Error| {
        error.while_doing("the old size is written into the model").with_kind(ErrorKind::Unsupported)
    };
    super::reshapes::free(model, &old_sizes, context).map_err(fixed_by)?;
    let shapes = inferred(model, context).map_err(fixed_by)?;
    for limit in shapes.limits() {
        let size = limit.condition.only_size();
        let Some((name, &old)) = size.and_then(|size| old_sizes.get_key_value(size.name())) else { continue };
        // A size of 1 broadcasts, so it is no sign of freedom.
        let mut others = (2..=4 * old + 64).filter(|&size| size != old).take(1 << 16);
        if !others.any(|size| limit.condition.evaluate(&|_| Some(size)) == Some(true)) {
            let error = error!(Unsupported, "{name} cannot be dynamic, since the model needs {limit}");
            return Err(error.with_note(format!("{} `{}`: {}", limit.op_type, limit.node, limit.reason)));
        }
    }
    let is_new =
        |symbol: &Symbol| symbol.epoch() > 0 || axes.iter().any(|(_, _, name)| name == symbol.name());
    redeclare_outputs(&mut model.graph, &shapes, |dim| mentions(dim, is_new));
    Ok(())
}

/// Removes the declarations of inner values, which have the old sizes.
fn forget_shapes(graph: &mut Graph) {
    graph.value_info.clear();
    for body in graph.nodes.iter_mut().flat_map(subgraphs_mut) {
        for info in body.inputs.iter_mut().chain(&mut body.outputs) {
            if let Some(Type::Tensor(TensorType { shape: Some(shape), .. })) = &mut info.r#type {
                shape.fill(DeclaredDim::Unknown);
            }
        }
        forget_shapes(body);
    }
}
