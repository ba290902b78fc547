//! Copying nodes under other value names, as inlining needs.

use std::sync::Arc;

use crate::model::{AttributeValue, Function, Graph, Node};
use crate::scope::imported_version;
use crate::{Name, NameMap, NameSet, Result, Scope, execution_order};

/// Renames the values of one graph, and of the graphs nested in it.
#[derive(Default)]
pub(crate) struct Renamer<'a> {
    names: NameMap<Name>,
    outer: Option<&'a Renamer<'a>>,
    /// Where set, every name that is defined is made new, so that none can collide with the new surroundings.
    scope: Option<&'a Scope>,
    /// The function being inlined and the node that calls it.
    call: Option<(&'a Function, &'a Node)>,
}

impl<'a> Renamer<'a> {
    pub fn only(names: NameMap<Name>) -> Self {
        Self { names, ..Self::default() }
    }

    pub fn fresh(scope: &'a Scope) -> Self {
        Self { scope: Some(scope), ..Self::default() }
    }

    pub fn for_call(scope: &'a Scope, function: &'a Function, call: &'a Node) -> Self {
        Self { call: Some((function, call)), ..Self::fresh(scope) }
    }

    pub fn bind(&mut self, old: &Name, new: Name) {
        self.names.insert(old.clone(), new);
    }

    pub fn get(&self, name: &Name) -> Name {
        std::iter::successors(Some(self), |level| level.outer)
            .find_map(|level| level.names.get(name))
            .unwrap_or(name)
            .clone()
    }

    fn declare<'n>(&mut self, names: impl Iterator<Item = &'n Name>) {
        for name in names.filter(|name| !name.is_empty()) {
            self.bind(name, self.scope.map_or_else(|| name.clone(), |scope| scope.fresh_name(name)));
        }
    }

    /// Renamed copies of `nodes`, in an order in which they can run.
    pub fn copy_nodes(&mut self, nodes: &[Node]) -> Result<Vec<Node>> {
        let defined: NameSet = nodes.iter().flat_map(|node| &node.outputs).cloned().collect();
        let order = execution_order(nodes, &|name| !defined.contains(name), None)?;
        self.declare(nodes.iter().flat_map(|node| &node.outputs));
        let mut copies: Vec<Node> = order.into_iter().map(|index| nodes[index].clone()).collect();
        copies.iter_mut().for_each(|node| self.rename(node));
        Ok(copies)
    }

    pub fn rename(&self, node: &mut Node) {
        let label = node.label().clone();
        node.inputs.iter_mut().chain(&mut node.outputs).for_each(|name| *name = self.get(name));
        for graph in node.attributes.iter_mut().flat_map(|attribute| attribute.value.graphs_mut()) {
            self.rename_graph(Arc::make_mut(graph));
        }
        let Some((function, call)) = self.call else { return };
        node.name = format!("{}/{label}", call.label()).into();
        node.opset = node.opset.or_else(|| imported_version(&function.opsets, &node.domain));
        node.attributes.retain_mut(|attribute| {
            let AttributeValue::Reference(name) = &attribute.value else { return true };
            let given = call.attributes.iter().chain(&function.defaults).find(|given| given.name == *name);
            given.map(|given| attribute.value = given.value.clone()).is_some()
        });
    }

    fn rename_graph(&self, graph: &mut Graph) {
        let mut inner =
            Renamer { names: NameMap::default(), outer: Some(self), scope: self.scope, call: self.call };
        inner.declare(graph.inputs.iter().map(|input| &input.name));
        inner.declare(graph.initializers.iter().map(|initializer| &initializer.name));
        inner.declare(graph.nodes.iter().flat_map(|node| &node.outputs));
        inner.rename_within(graph);
    }

    /// Renames a graph's own values, which `rename` takes to hide outer ones.
    pub fn rename_within(&self, graph: &mut Graph) {
        for info in graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.value_info) {
            info.name = self.get(&info.name);
        }
        graph.initializers.iter_mut().for_each(|initializer| initializer.name = self.get(&initializer.name));
        graph.nodes.iter_mut().for_each(|node| self.rename(node));
    }
}
