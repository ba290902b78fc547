//! A page that draws a model's graphs.

use sardonyx::Model;
use sardonyx::model::{AttributeValue, Graph, Node, ValueInfo};
use sardonyx::shapes::{InferOptions, ShapesContext};
use sardonyx_ir::text::{harmless, is_disruptive};
use sardonyx_ir::{Name, NameMap, NameSet, captures};
use serde_json::{Map, Value, json};

/// Longer attributes are cut short.
const LONGEST_TEXT: usize = 400;

/// One HTML file that needs no other, and no network.
pub fn page(model: &Model, title: &str) -> String {
    let mut shapes = ShapesContext::new();
    // A faulty model is all the more worth looking at.
    let _ = shapes.infer_model(model, InferOptions::new().use_declared(true).keep_going(true));
    let mut graphs = Graphs { model, all: vec![Value::Null; 1 + model.functions.len()] };
    graphs.all[0] = graphs.describe(&model.graph, "main graph", Some(&shapes));
    for (index, function) in (1..).zip(&model.functions) {
        let mut body = Graph::default();
        let declared = |names: &[Name]| names.iter().map(|name| ValueInfo::new(name, None)).collect();
        (body.nodes, body.inputs, body.outputs) =
            (function.nodes.clone(), declared(&function.inputs), declared(&function.outputs));
        graphs.all[index] = graphs.describe(&body, &format!("function {}", function.name), None);
    }
    let data = json!({"title": harmless(title), "graphs": graphs.all}).to_string();
    // Without a `<`, no name can end the element that holds the data.
    let escaped =
        |c: char| if c == '<' || is_disruptive(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    include_str!("page.html")
        .replace("/*LAYOUT*/", include_str!("dagre.min.js"))
        .replace("/*SCRIPT*/", include_str!("page.js"))
        .replace("/*DATA*/", &data.chars().map(escaped).collect::<String>())
}

/// The main graph, then the functions, then the subgraphs.
struct Graphs<'a> {
    model: &'a Model,
    all: Vec<Value>,
}

fn text(value: impl ToString) -> String {
    let text = harmless(value.to_string());
    text.char_indices()
        .nth(LONGEST_TEXT)
        .map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

fn names<'a>(all: impl IntoIterator<Item = &'a Name>) -> Value {
    all.into_iter().map(harmless).collect()
}

impl Graphs<'_> {
    fn describe(&mut self, graph: &Graph, title: &str, shapes: Option<&ShapesContext>) -> Value {
        // Constants are written in the nodes that read them.
        let mut constants: NameMap<String> = graph
            .initializers
            .iter()
            .map(|own| (own.name.clone(), text(AttributeValue::from(own.value.clone()))))
            .collect();
        let outputs: NameSet = graph.outputs.iter().map(|own| own.name.clone()).collect();
        let mut nodes = Vec::new();
        for (index, node) in graph.nodes.iter().enumerate() {
            match (&*node.qualified_op_type(), &node.attributes[..], &node.outputs[..]) {
                ("Constant", [value], [name]) if !outputs.contains(name) => {
                    drop(constants.insert(name.clone(), text(&value.value)))
                }
                _ => nodes.push(self.node(node, index, shapes)),
            }
        }
        let declared: NameMap<_> = graph
            .inputs
            .iter()
            .chain(&graph.outputs)
            .filter_map(|own| Some((own.name.clone(), own.r#type.as_ref()?)))
            .collect();
        let type_of = |name: &Name| {
            let inferred = shapes.and_then(|shapes| shapes.get(name)).map(text).filter(|own| own != "?");
            Some((harmless(name), inferred.or_else(|| declared.get(name).map(text))?.into()))
        };
        let read = Vec::from_iter(graph.nodes.iter().flat_map(sardonyx_ir::reads));
        json!({
            "title": harmless(title),
            "inputs": names(graph.inputs.iter().map(|own| &own.name).filter(|name| !constants.contains_key(*name))),
            "outputs": names(graph.outputs.iter().map(|own| &own.name)),
            "nodes": nodes,
            "types": Map::from_iter(graph.defined_names().chain(&read).filter_map(type_of)),
            "constants": Map::from_iter(read.iter().filter_map(|name| Some((harmless(name), constants.get(name)?.clone().into())))),
        })
    }

    fn node(&mut self, node: &Node, index: usize, shapes: Option<&ShapesContext>) -> Value {
        let (mut attributes, mut links) = (Vec::new(), Vec::new());
        for attribute in &node.attributes {
            if attribute.value.graphs().is_empty() {
                attributes.push([text(&attribute.name), text(&attribute.value)]);
            }
            for body in attribute.value.graphs() {
                let title = format!("{} of {}", attribute.name, node.label());
                let described =
                    self.describe(body, &title, shapes.and_then(|own| own.child(index, &attribute.name)));
                links.push(json!([text(&attribute.name), self.all.len()]));
                self.all.push(described);
            }
        }
        let is_called = |own: &sardonyx::model::Function| {
            (&own.domain, &own.name, &own.overload) == (&node.domain, &node.op_type, &node.overload)
        };
        links.extend(self.model.functions.iter().position(is_called).map(|at| json!(["body", at + 1])));
        // What only computes sizes can be left out of the picture, and its formulas written in the nodes that read them.
        let formulas = |name: &Name| {
            let values = shapes?.get(name)?.as_tensor()?.values().filter(|values| values.len() <= 8)?;
            Some(text(format!("{values:?}")))
        };
        json!({
            "formulas": node.outputs.iter().map(formulas).collect::<Option<Vec<_>>>().filter(|_| links.is_empty()),
            "op": text(node.qualified_op_type()),
            "name": text(&node.name),
            "inputs": names(node.inputs.iter().chain(&captures(node))),
            "outputs": names(&node.outputs),
            "attributes": attributes,
            "links": links,
        })
    }
}
