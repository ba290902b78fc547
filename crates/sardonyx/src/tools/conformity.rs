//! Departures from the operators' specifications that do not keep a model from running.

use std::collections::HashMap;
use std::sync::LazyLock;

use sardonyx_ir::model::{Function, Model, Node, Opset, canonical_domain, domain_name};
use sardonyx_ir::{Context, Diagnostic, Name, Severity, error, imported_version, quoted};

use super::check::{Path, located};

/// An opset in which an operator changed, and its attributes from then on.
type Version = (u32, Vec<&'static str>);

/// The version of a published operator that `opsets` select. `tests/test_check.py` writes the table.
fn version(node: &Node, opsets: &[Opset]) -> Option<&'static Version> {
    static TABLE: LazyLock<HashMap<&str, Vec<Version>>> = LazyLock::new(|| {
        let rows = include_str!("attributes.txt").lines().filter_map(|line| line.split_once(' '));
        rows.map(|(operator, versions)| (operator, parse_versions(versions))).collect()
    });
    let opset = imported_version(opsets, &node.domain)?;
    TABLE.get(node.qualified_op_type().as_str())?.iter().rfind(|(since, _)| *since <= opset)
}

/// Reads words such as `1:axis,keepdims 11 13:keepdims`, where a bare opset keeps the attributes.
fn parse_versions(text: &'static str) -> Vec<Version> {
    let mut attributes = Vec::new();
    let version = |word: &'static str| {
        let (since, names) = word.split_once(':').map_or((word, None), |(since, names)| (since, Some(names)));
        if let Some(names) = names {
            attributes = names.split_terminator(',').collect();
        }
        (since.parse().expect("the table has whole numbers as opsets"), attributes.clone())
    };
    text.split(' ').map(version).collect()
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

/// A warning for each attribute that its node's operator or function does not have.
pub(super) fn unknown_attributes(model: &Model, context: &Context) -> Vec<Diagnostic> {
    let functions: HashMap<_, &Function> =
        model.functions.iter().map(|own| (key(&own.domain, &own.name, &own.overload), own)).collect();
    let known = |node: &Node, opsets| -> Option<Vec<String>> {
        if let Some(function) = functions.get(&key(&node.domain, &node.op_type, &node.overload)) {
            let defaults = function.defaults.iter().map(|own| &own.name);
            return Some(function.attributes.iter().chain(defaults).map(Name::to_string).collect());
        }
        match context.dialect(&node.domain)?.operator(&node.op_type)?.attribute_names() {
            Some(listed) => Some(listed.iter().map(Name::to_string).collect()),
            None => Some(version(node, opsets)?.1.iter().map(|&name| name.to_owned()).collect()),
        }
    };
    let mut found = Vec::new();
    let bodies = model.functions.iter().map(|function| (&function.nodes, &function.opsets));
    for (nodes, opsets) in std::iter::once((&model.graph.nodes, &model.opsets)).chain(bodies) {
        visit(nodes, &mut Vec::new(), &mut |node, path| {
            let Some(known) = known(node, opsets) else { return };
            // The standard sets aside names with two underscores for a tool's own use.
            let names = node.attributes.iter().map(|own| &own.name).filter(|name| !name.starts_with("__"));
            for name in names.filter(|name| !known.iter().any(|own| **name == own.as_str())) {
                let error = error!(InvalidModel, "the operator has no attribute `{name}` in this opset");
                let error = error.with_note(match known.is_empty() {
                    true => "it has no attributes".to_owned(),
                    false => format!("its attributes are {}", quoted(known.iter().map(String::as_str))),
                });
                found.push(context.diagnostics().about(node, Severity::Warning, located(error, path)));
            }
        });
    }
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
