//! Joining two models, outputs to inputs.

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::{DeclaredDim, Graph, Model, Type, ValueInfo, canonical_domain, domain_name};
use sardonyx_ir::{Context, ErrorKind, Name, NameMap, NameSet, Result};
use sardonyx_ir::{bail, ensure, imported_version, quoted, unknown_name};

use super::conformity::versions;
use super::convert::{redeclare_outputs, to_opset};
use super::emit::{Names, freeze_defaults, subgraphs_mut};
use crate::session::{contained, require_opsets};
use crate::shapes::{InferOptions, ShapesContext};

/// A model that runs `first`, and then `second` on its results.
///
/// Each of `connections` is an output of the first and an input of the second. If there are none, those of one name
/// are joined, or else the only output and the only input. Other inputs and outputs stay, and inputs of one name become
/// one. The older model is converted to the newer one's opset, and names that clash get a number.
pub fn merge(
    first: &Model,
    second: &Model,
    connections: &[(&str, &str)],
    context: &Context,
) -> Result<Model> {
    contained(|| {
        let [mut first, mut second] = in_one_opset([first, second], context)?;
        let joined = resolve(&first.graph, &second.graph, connections)?;
        let mut renames = NameMap::default();
        for input in &second.graph.inputs {
            let connected = joined.iter().find(|(_, own)| *own == input.name);
            let source = match connected {
                Some((output, _)) => first.graph.outputs.iter().find(|own| own.name == *output),
                None => required(&first.graph).find(|own| own.name == input.name),
            };
            if let Some(source) = source {
                ensure!(
                    fits(source, input),
                    InvalidInput,
                    "the first model has {source}, but the second takes {input}"
                );
                renames.insert(input.name.clone(), source.name.clone());
            }
        }
        second.graph.inputs.retain(|input| !renames.contains_key(&input.name));
        second.graph.initializers.retain(|own| !renames.contains_key(&own.name));
        second.graph.value_info.clear();
        first.graph.outputs.retain(|output| joined.iter().all(|(own, _)| *own != output.name));
        separate_names(&mut first.graph, &mut second.graph, renames);

        let (graph, other) = (&mut first.graph, second.graph);
        let new_outputs: NameSet = other.outputs.iter().map(|output| output.name.clone()).collect();
        graph.value_info.retain(|info| !new_outputs.contains(&info.name));
        graph.outputs = other.outputs.into_iter().chain(std::mem::take(&mut graph.outputs)).collect();
        graph.inputs.extend(other.inputs);
        graph.initializers.extend(other.initializers);
        graph.nodes.extend(other.nodes);
        graph.tidy()?;
        for function in second.functions {
            let key = |own: &sardonyx_ir::model::Function| {
                (own.domain.clone(), own.name.clone(), own.overload.clone())
            };
            match first.functions.iter().find(|own| key(own) == key(&function)) {
                Some(twin) => {
                    ensure!(
                        *twin == function,
                        Unsupported,
                        "the models define `{}` differently",
                        function.name
                    );
                }
                None => first.functions.push(function),
            }
        }
        let is_new = |(key, _): &&(String, String)| first.extra.metadata().iter().all(|(own, _)| own != key);
        let metadata = Vec::from_iter(second.extra.metadata().iter().filter(is_new).cloned());
        first.extra.metadata_mut().extend(metadata);
        first.ir_version = first.ir_version.max(second.ir_version);

        let mut shapes = ShapesContext::with_operators(context);
        let misfit = |error: crate::Error| {
            error.while_doing("the models do not fit").with_kind(ErrorKind::InvalidInput)
        };
        shapes.infer_model(&first, InferOptions::new()).map_err(misfit)?;
        redeclare_outputs(&mut first.graph, &shapes, |dim| dim.epoch() == 0);
        Ok(first)
    })
}

/// The inputs that have no default.
fn required(graph: &Graph) -> impl Iterator<Item = &ValueInfo> {
    graph.inputs.iter().filter(|input| graph.initializers.iter().all(|own| own.name != input.name))
}

/// Copies of the models, of which the first imports all that both need.
fn in_one_opset(models: [&Model; 2], context: &Context) -> Result<[Model; 2]> {
    let newest = models.iter().filter_map(|model| imported_version(&model.opsets, "")).max();
    let [first, second] = models.map(|model| {
        require_opsets(model)?;
        let mut model = try_copy(model)?;
        if model.ir_version < 4 {
            freeze_defaults(&mut model.graph);
            model.ir_version = 4;
        }
        match newest.filter(|&newest| imported_version(&model.opsets, "") != Some(newest)) {
            Some(newest) => to_opset(model, newest, context),
            None => Ok(model),
        }
    });
    let (mut first, second) = (first?, second?);
    for theirs in &second.opsets {
        let domain = canonical_domain(&theirs.domain);
        let Some(ours) = first.opsets.iter_mut().find(|own| canonical_domain(&own.domain) == domain) else {
            first.opsets.push(theirs.clone());
            continue;
        };
        let (older, low, high) = match ours.version < theirs.version {
            true => (&first.graph, ours.version, theirs.version),
            false => (&second.graph, theirs.version, ours.version),
        };
        let nodes = older.with_subgraphs().into_iter().flat_map(|graph| &graph.nodes);
        for node in nodes.filter(|node| low < high && node.domain == domain) {
            // A later version means the same if it has all the attributes that the node uses.
            let later =
                versions(node).and_then(|all| all.take_while(|(since, _)| i64::from(*since) <= high).last());
            let has = |name: &Name| later.is_some_and(|(_, names)| names.split(',').any(|own| name == own));
            let is_same = later.is_some() && node.attributes.iter().all(|own| has(&own.name));
            let (domain, op_type) = (domain_name(domain), &node.op_type);
            ensure!(
                is_same,
                Unsupported,
                "the models import `{domain}` {low} and {high}, between which {op_type} may differ"
            );
        }
        ours.version = high;
    }
    Ok([first, second])
}

fn resolve(first: &Graph, second: &Graph, connections: &[(&str, &str)]) -> Result<Vec<(Name, Name)>> {
    let outputs = Vec::from_iter(first.outputs.iter().map(|own| own.name.as_str()));
    let inputs = Vec::from_iter(required(second).map(|own| own.name.as_str()));
    let namesakes =
        Vec::from_iter(outputs.iter().filter(|name| inputs.contains(name)).map(|&name| (name, name)));
    let pairs = match (connections, &namesakes[..], &outputs[..], &inputs[..]) {
        ([_, ..], ..) => connections.to_vec(),
        (_, [_, ..], ..) => namesakes,
        (.., &[output], &[input]) => vec![(output, input)],
        _ => bail!(
            InvalidInput,
            "say which of the outputs {} go to which of the inputs {}",
            quoted(outputs),
            quoted(inputs)
        ),
    };
    for (index, &(output, input)) in pairs.iter().enumerate() {
        if !outputs.contains(&output) {
            return Err(unknown_name("output", output, outputs).while_doing("the first model"));
        }
        if second.inputs.iter().all(|own| own.name != input) {
            return Err(unknown_name("input", input, inputs).while_doing("the second model"));
        }
        ensure!(
            pairs[..index].iter().all(|(_, own)| *own != input),
            InvalidInput,
            "input `{input}` is connected twice"
        );
    }
    Ok(pairs.into_iter().map(|(output, input)| (output.into(), input.into())).collect())
}

/// Whether nothing that is declared keeps `source` from being given as `input`.
fn fits(source: &ValueInfo, input: &ValueInfo) -> bool {
    let differ = |pair| matches!(pair, (&DeclaredDim::Size(a @ 0..), &DeclaredDim::Size(b @ 0..)) if a != b);
    match (&source.r#type, &input.r#type) {
        (Some(Type::Tensor(a)), Some(Type::Tensor(b))) => {
            let shapes = a.shape.as_ref().zip(b.shape.as_ref());
            a.dtype.zip(b.dtype).is_none_or(|(a, b)| a == b)
                && shapes.is_none_or(|(a, b)| a.len() == b.len() && !a.iter().zip(b).any(differ))
        }
        (Some(a), Some(b)) => std::mem::discriminant(a) == std::mem::discriminant(b),
        _ => true,
    }
}

/// Renames values and nodes until the graphs share only the names that `joined` leads to. Inputs and outputs keep
/// their names where they can.
fn separate_names(first: &mut Graph, second: &mut Graph, mut joined: NameMap<Name>) {
    let names = Names::of([&*first, &*second]);
    let all = |graph: &Graph| {
        NameSet::from_iter(graph.with_subgraphs().into_iter().flat_map(Graph::defined_names).cloned())
    };
    let ends = |graph: &Graph| {
        NameSet::from_iter(graph.inputs.iter().chain(&graph.outputs).map(|own| own.name.clone()))
    };
    let (theirs, our_ends, their_ends) = (all(second), ends(first), ends(second));
    let mut clashes = Vec::from_iter(all(first).into_iter().filter(|name| theirs.contains(name)));
    clashes.sort();
    let (mut ours, mut others) = (NameMap::default(), NameMap::default());
    for name in clashes {
        let yields = their_ends.contains(&name) && !our_ends.contains(&name);
        if yields { &mut ours } else { &mut others }.insert(name.clone(), names.fresh(&name));
    }
    joined.values_mut().for_each(|source| *source = ours.get(source).unwrap_or(source).clone());
    rename_everywhere(first, &ours);
    rename_everywhere(second, &others);
    second.rename(joined);
    let taken: NameSet = first.nodes.iter().map(|node| node.name.clone()).collect();
    for node in second.nodes.iter_mut().filter(|node| !node.name.is_empty() && taken.contains(&node.name)) {
        node.name = names.fresh(&node.name);
    }
}

/// Renames the values that subgraphs define too.
fn rename_everywhere(graph: &mut Graph, renames: &NameMap<Name>) {
    graph.rename(renames.clone());
    graph.nodes.iter_mut().flat_map(subgraphs_mut).for_each(|body| rename_everywhere(body, renames));
}
