//! Making dimensions fixed or dynamic.

use std::collections::HashMap;

use sardonyx_dim::{Dim, Symbol};
use sardonyx_ir::model::{DeclaredDim, Graph, Initializer, Model, Node, TensorType, Type};
use sardonyx_ir::{Context, Error, ErrorKind, Name, Result, bail, ensure, error, mentions, unknown_name};
use sardonyx_tensor::Tensor;

use crate::shapes::{InferOptions, ShapesContext};
use crate::tools::emit::{Names, freeze_defaults, int, is_standard, subgraphs_mut};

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
    free_reshapes(model, &old_sizes, context).map_err(fixed_by)?;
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

fn free_reshapes(model: &mut Model, old_sizes: &HashMap<String, i64>, context: &Context) -> Result<()> {
    model.graph.tidy()?;
    let (names, mut shapes) = (Names::of([&model.graph]), ShapesContext::with_operators(context));
    let mut bare = model.clone();
    (bare.graph.nodes, bare.graph.outputs) = Default::default();
    shapes.infer_model(&bare, InferOptions::new())?;
    for node in &mut model.graph.nodes {
        if let Some(target) = freed_target(node, &shapes, old_sizes) {
            let own = Initializer::new(names.fresh(&node.inputs[1]), Tensor::vector(target));
            node.inputs[1] = Name::clone(&own.name);
            node.attributes.retain(|attribute| attribute.name != "allowzero");
            shapes.set(own.name.clone(), own.value.clone());
            model.graph.initializers.push(own);
        }
        shapes.infer_node(node)?;
    }
    model.graph.tidy()
}

/// For a Reshape to constant sizes, a target in which each axis that has become dynamic is copied or inferred.
fn freed_target(node: &Node, shapes: &ShapesContext, old_sizes: &HashMap<String, i64>) -> Option<Vec<i64>> {
    (is_standard(node) && node.op_type == "Reshape").then_some(())?;
    let dims = shapes.get(node.inputs.first()?)?.shape()?;
    let written = shapes.get(node.inputs.get(1)?)?.as_tensor()?.values()?;
    let written: Vec<i64> = written.iter().map(Dim::as_const).collect::<Option<_>>()?;
    let old =
        |dim: &Dim| dim.evaluate(&|symbol| old_sizes.get(symbol.name()).copied()).filter(|&size| size > 0);
    let before: Vec<i64> = dims.iter().map(old).collect::<Option<_>>()?;
    let product = |sizes: &[i64]| sizes.iter().try_fold(1i64, |all, &size| all.checked_mul(size));

    // The sizes that the target stood for.
    (int(node, "allowzero") != Some(1) || !written.contains(&0)).then_some(())?;
    let copied =
        |(axis, &size): (usize, &i64)| if size == 0 { before.get(axis).copied() } else { Some(size) };
    let mut after: Vec<i64> = written.iter().enumerate().map(copied).collect::<Option<_>>()?;
    if let Some(open) = after.iter().position(|&size| size == -1) {
        after[open] = product(&before)? / product(&after)?.checked_neg()?;
    }
    let (mut target, mut next) = (after.clone(), 0);
    for axis in (0..dims.len()).filter(|&axis| dims[axis].as_const().is_none()) {
        // The dynamic axis goes to the first one that takes in all of it.
        let (start, end) = (product(&before[..axis])?, product(&before[..=axis])?);
        let covers =
            |&to: &usize| product(&after[..to]) <= Some(start) && product(&after[..=to]) >= Some(end);
        let splits = |&to: &usize| product(&after[..to]) == Some(start) && after[to] > 1;
        let to = (next..after.len())
            .chain(next.checked_sub(1))
            .find(covers)
            .or((next..after.len()).find(splits))?;
        target[to] = if to == axis && to >= next && after[to] == before[axis] { 0 } else { -1 };
        next = to + 1;
    }
    (next > 0 && target != written && target.iter().filter(|&&size| size == -1).count() <= 1)
        .then_some(target)
}
