//! Departures from the operators' specifications that do not keep a model from running.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use sardonyx_ir::model::{Function, Model, Node, Opset, canonical_domain, domain_name};
use sardonyx_ir::{Context, Diagnostic, LATEST_OPSET, Name, Severity, error, imported_version, quoted};

use super::check::{Path, located};

/// An opset in which an operator changed, and its attributes from then on, with commas between them.
type Version = (u32, &'static str);

/// Every version of an operator that `onnx` or ONNX Runtime publishes. `tests/test_check.py` writes the table.
pub(super) fn versions(node: &Node) -> Option<impl Iterator<Item = Version>> {
    // Not a hash map, whose memory leak checkers report in programs that load the C library.
    static TABLE: LazyLock<BTreeMap<&str, &str>> = LazyLock::new(|| {
        include_str!("attributes.txt").lines().filter_map(|line| line.split_once(' ')).collect()
    });
    // A row has words such as `1:axis,keepdims 11 13:keepdims`, where a bare opset keeps the attributes.
    let words = TABLE.get(node.qualified_op_type().as_str())?.split(' ');
    Some(words.scan("", |attributes, word| {
        let (since, names) = word.split_once(':').unwrap_or((word, attributes));
        *attributes = names;
        Some((since.parse().expect("the table has whole numbers as opsets"), names))
    }))
}

/// The version of a published operator that `opsets` select; the newest, if they lack its domain.
fn version(node: &Node, opsets: &[Opset]) -> Option<Version> {
    let opset = imported_version(opsets, &node.domain).unwrap_or(LATEST_OPSET);
    versions(node)?.take_while(|(since, _)| *since <= opset).last()
}

fn visit<'a>(nodes: &'a [Node], path: &mut Path, each: &mut dyn FnMut(&'a Node, &Path)) {
    for node in nodes {
        each(node, path);
        for attribute in &node.attributes {
            for graph in attribute.value.graphs() {
                path.push((node.label().clone(), attribute.name.clone()));
                visit(&graph.nodes, path, each);
                path.pop();
            }
        }
    }
}

fn key<'a>(domain: &'a str, name: &'a Name, overload: &'a Name) -> (&'a str, &'a Name, &'a Name) {
    (canonical_domain(domain), name, overload)
}

/// Visits the nodes of a model's graph and functions, each with the opsets that give it its meaning.
fn visit_model<'a>(model: &'a Model, each: &mut dyn FnMut(&'a Node, &'a [Opset], &Path)) {
    let bodies = model.functions.iter().map(|function| (&function.nodes, &function.opsets));
    for (nodes, opsets) in std::iter::once((&model.graph.nodes, &model.opsets)).chain(bodies) {
        visit(nodes, &mut Vec::new(), &mut |node, path| each(node, opsets, path));
    }
}

/// Which unknown attributes are worth a warning.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scrutiny {
    /// On every node, those that its operator lacks in the model's opset.
    Thorough,
    /// Those that the operator lacks in every opset, on the first node that has each.
    Brief,
}

/// Warnings for the attributes that their node's operator or function does not have.
pub(crate) fn unknown_attributes(model: &Model, context: &Context, scrutiny: Scrutiny) -> Vec<Diagnostic> {
    let functions: HashMap<_, &Function> =
        model.functions.iter().map(|own| (key(&own.domain, &own.name, &own.overload), own)).collect();
    let known = |node: &Node, opsets| -> Option<Vec<&str>> {
        if let Some(function) = functions.get(&key(&node.domain, &node.op_type, &node.overload)) {
            let defaults = function.defaults.iter().map(|own| &own.name);
            return Some(function.attributes.iter().chain(defaults).map(Name::as_str).collect());
        }
        let listed = |(_, names): Version| names.split_terminator(',');
        match context.dialect(&node.domain)?.operator(&node.op_type)?.attribute_names() {
            Some(listed) => Some(listed.iter().map(Name::as_str).collect()),
            None if scrutiny == Scrutiny::Thorough => Some(listed(version(node, opsets)?).collect()),
            None => Some(BTreeSet::from_iter(versions(node)?.flat_map(listed)).into_iter().collect()),
        }
    };
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    visit_model(model, &mut |node, opsets, path| {
        // The standard sets aside names with two underscores for a tool's own use.
        for name in node.attributes.iter().map(|own| &own.name).filter(|name| !name.starts_with("__")) {
            if scrutiny == Scrutiny::Brief
                && !seen.insert((key(&node.domain, &node.op_type, &node.overload), name))
            {
                continue;
            }
            let Some(known) = known(node, opsets).filter(|known| !known.contains(&name.as_str())) else {
                continue;
            };
            let when = if scrutiny == Scrutiny::Thorough { " in this opset" } else { "" };
            let error = error!(InvalidModel, "the operator has no attribute `{name}`{when}");
            let error = error.with_note(match known.is_empty() {
                true => "it has no attributes".to_owned(),
                false => format!("its attributes are {}", quoted(known)),
            });
            found.push(context.diagnostics().about(node, Severity::Warning, located(error, path)));
        }
    });
    found
}

/// A warning for each domain that nodes use and the model does not import.
pub(super) fn missing_imports(model: &Model, context: &Context) -> Vec<Diagnostic> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    visit_model(model, &mut |node, opsets, path| {
        let is_imported = |opsets| imported_version(opsets, &node.domain).is_some();
        let domain = domain_name(&node.domain);
        if !is_imported(opsets) && !is_imported(&model.opsets) && seen.insert(domain) {
            let error =
                error!(InvalidModel, "the model imports no opset for `{domain}`, so the newest is used");
            found.push(context.diagnostics().about(node, Severity::Warning, located(error, path)));
        }
    });
    found
}

/// A warning for each node of a function whose opsets give it another version of its operator than the model's
/// do. [`check`](super::check()) includes these.
pub fn opset_conflicts(model: &Model) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    for function in &model.functions {
        visit(&function.nodes, &mut Vec::new(), &mut |node, path| {
            let [own, outer] = [&function.opsets, &model.opsets].map(|opsets| version(node, opsets));
            if let (Some((own, _)), Some((outer, _))) = (own, outer)
                && own != outer
            {
                let (name, domain) = (&function.name, domain_name(&node.domain));
                let error = error!(
                    InvalidModel,
                    "function `{name}` imports the operator of `{domain}` opset {own}, but the model that of opset {outer}"
                );
                found.push(Diagnostic::from_error(Severity::Warning, &located(error.at(node), path)));
            }
        });
    }
    found
}
