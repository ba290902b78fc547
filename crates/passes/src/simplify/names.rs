//! Giving new values and nodes names that are plain and unique.

use std::sync::Arc;

use sardonyx_ir::model::Graph;
use sardonyx_ir::{Name, NameMap, NameSet, name_stem};

/// The values that a graph and its subgraphs define.
pub fn all_in(graph: &Graph) -> NameSet {
    graph.with_subgraphs().into_iter().flat_map(Graph::defined_names).cloned().collect()
}

/// The values that a graph's subgraphs define.
pub fn nested_in(graph: &Graph) -> NameSet {
    graph.with_subgraphs().into_iter().skip(1).flat_map(Graph::defined_names).cloned().collect()
}

/// The names in use, each with the last suffix that was tried for it.
#[derive(Default)]
struct Taken(NameMap<usize>);

impl Taken {
    fn unique(&mut self, stem: Name) -> Name {
        let mut name = stem.clone();
        while self.0.contains_key(&name) {
            let suffix = self.0.entry(stem.clone()).or_default();
            *suffix += 1;
            name = format!("{stem}_{suffix}").into();
        }
        self.0.insert(name.clone(), 0);
        name
    }
}

/// Renames the values that are not among the `original` ones, and nodes that share a name.
pub fn make_plain(graph: &mut Graph, original: NameSet) {
    let mut values = Taken(original.iter().map(|name| (name.clone(), 0)).collect());
    visit(graph, &original, &mut values);
}

fn visit(graph: &mut Graph, original: &NameSet, values: &mut Taken) {
    for own in graph.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        own.value.graphs_mut().iter_mut().for_each(|body| visit(Arc::make_mut(body), original, values));
    }
    let new = graph.defined_names().filter(|name| !original.contains(name));
    let renames: Vec<_> = new.map(|name| (name.clone(), values.unique(name_stem(name).into()))).collect();
    graph.rename(renames);
    let mut nodes = Taken::default();
    for node in graph.nodes.iter_mut().filter(|node| !node.name.is_empty()) {
        node.name = nodes.unique(name_stem(&node.name).into());
    }
}
