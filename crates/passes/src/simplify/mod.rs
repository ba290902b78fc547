//! Rewrites whose result is standard ONNX of the model's own opsets.

mod export;
mod folding;
mod formulas;
mod fusions;
mod movement;
mod names;

use sardonyx_ir::model::{Model, Node, Opset, canonical_domain};
use sardonyx_ir::{
    Assume, Context, Dialect, Goal, Inference, Name, NameSet, Result, Rewrite, Scope, rewrite_for, run_pass,
};

pub use self::folding::Growth;
use crate::{activation, duplicates, reshaping, trivial};

/// A rewrite can teach inference something new, as when it settles a branch, so the two take turns.
const MAX_ROUNDS: usize = 4;

/// The first version of the file format in which an initializer need not be an input.
const SEPARATE_INITIALIZERS: i64 = 4;

/// A smaller model that gives the same outputs for all inputs that `model` can run on.
pub fn simplify(mut model: Model, mut scope: Scope, growth: Growth) -> Result<Model> {
    if model.ir_version < SEPARATE_INITIALIZERS {
        let weights: NameSet = model.graph.initializers.iter().map(|own| own.name.clone()).collect();
        model.graph.inputs.retain(|input| !weights.contains(&input.name));
        model.ir_version = SEPARATE_INITIALIZERS;
    }
    scope.import(&model);
    for opset in model.functions.iter().flat_map(|function| &function.opsets) {
        if scope.opset(&opset.domain).is_none() && model.opsets.iter().all(|own| own.domain != opset.domain) {
            model.opsets.push(opset.clone());
        }
    }
    let own_imports = model.opsets.len();
    import_for_rewrites(&mut model, scope.context());
    scope.import(&model);
    let original_names = names::all_in(&model.graph);
    let size = |model: &Model| model.graph.with_subgraphs().iter().map(|own| own.nodes.len()).sum::<usize>();
    for _ in 0..MAX_ROUNDS {
        let before = size(&model);
        round(&mut model, &scope, growth)?;
        if size(&model) == before {
            break;
        }
    }
    names::make_plain(&mut model.graph, original_names);
    drop_unused_functions(&mut model);
    let nodes = model.graph.with_subgraphs().into_iter().flat_map(|graph| &graph.nodes);
    let used: NameSet = nodes.map(|node| node.domain.clone()).collect();
    let added = model.opsets.split_off(own_imports);
    model.opsets.extend(added.into_iter().filter(|opset| used.contains(&opset.domain)));
    Ok(model)
}

/// Imports every domain whose operators the context's rewrites might emit.
fn import_for_rewrites(model: &mut Model, context: &Context) {
    if context.rewrites().next().is_none() {
        return;
    }
    for dialect in context.domains().filter_map(|domain| context.dialect(domain)) {
        let (domain, latest) = (dialect.domain(), dialect.latest_opset());
        let is_imported = model.opsets.iter().any(|own| canonical_domain(&own.domain) == domain);
        if !is_imported {
            model
                .opsets
                .push(Opset::new(domain, if latest == Dialect::UNVERSIONED { 1 } else { latest.into() }));
        }
    }
}

fn round(model: &mut Model, scope: &Scope, growth: Growth) -> Result<()> {
    let mut shapes = Inference::new(scope, Assume::Nothing);
    shapes.declare_inputs(&model.graph.inputs)?;
    let inputs = model.graph.inputs.iter().map(|input| input.name.clone()).collect();
    let shaped = shapes.infer_graph(&model.graph, inputs, true)?;

    let formulas = formulas::Reuse::default();
    let tables = [
        trivial::RULES,
        duplicates::RULES,
        &[reshaping::MERGE_TRANSPOSES],
        movement::RULES,
        activation::RULES,
        fusions::RULES,
    ];
    let mut rules: Vec<&dyn Rewrite> = vec![&formulas];
    rules.extend(tables.into_iter().flatten().map(|rule| rule as &dyn Rewrite));
    let goal = Goal::File { folds: growth.folds() };
    let custom = Vec::from_iter(scope.context().rewrites());
    let stages = Vec::from_iter([&custom[..], &rules].into_iter().filter(|stage| !stage.is_empty()));
    let shaped = run_pass("simplify", shaped, |graph| rewrite_for(goal, graph, &stages));
    model.graph = export::graph(&model.graph, shaped)?;
    Ok(())
}

fn drop_unused_functions(model: &mut Model) {
    let mut is_used = vec![false; model.functions.len()];
    let mut pending: Vec<&Node> = model.graph.nodes.iter().collect();
    let keys: std::collections::HashMap<(&Name, &Name), Vec<usize>> =
        model.functions.iter().enumerate().fold(Default::default(), |mut keys, (index, function)| {
            keys.entry((&function.name, &function.overload)).or_default().push(index);
            keys
        });
    while let Some(node) = pending.pop() {
        pending.extend(node.subgraphs().flat_map(|graph| &graph.nodes));
        for &index in keys.get(&(&node.op_type, &node.overload)).into_iter().flatten() {
            if !std::mem::replace(&mut is_used[index], true) {
                pending.extend(&model.functions[index].nodes);
            }
        }
    }
    let mut is_used = is_used.into_iter();
    model.functions.retain(|_| is_used.next() == Some(true));
}
