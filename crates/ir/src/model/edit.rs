//! Edits and walks that span a graph. Anything simpler is done on its public fields.

use super::{Graph, Node};
use crate::rename::Renamer;
use crate::{Name, NameMap, NameSet, Result, execution_order, reads};

impl Graph {
    /// This graph and those nested in it, outer ones first.
    pub fn with_subgraphs(&self) -> Vec<&Graph> {
        let (mut graphs, mut next) = (vec![self], 0);
        while let Some(&graph) = graphs.get(next) {
            graphs.extend(graph.nodes.iter().flat_map(Node::subgraphs));
            next += 1;
        }
        graphs
    }

    /// The names of the inputs, the initializers and the outputs of the nodes.
    pub fn defined_names(&self) -> impl Iterator<Item = &Name> {
        let given = self.inputs.iter().map(|x| &x.name).chain(self.initializers.iter().map(|x| &x.name));
        given.chain(self.nodes.iter().flat_map(|node| &node.outputs)).filter(|name| !name.is_empty())
    }

    /// Makes every node that reads `old`, in subgraphs too, read `new`. The node that defines `new` is left
    /// alone, so that it can be put between `old` and its readers.
    pub fn replace_uses(&mut self, old: &str, new: &str) {
        let renamer = Renamer::only(NameMap::from_iter([(old.into(), new.into())]));
        for node in self.nodes.iter_mut().filter(|node| !node.outputs.iter().any(|name| name == new)) {
            let outputs = std::mem::take(&mut node.outputs);
            renamer.rename(node);
            node.outputs = outputs;
        }
    }

    /// Renames values wherever they are defined, declared or read.
    pub fn rename(&mut self, names: impl IntoIterator<Item = (Name, Name)>) {
        Renamer::only(names.into_iter().collect()).rename_within(self);
    }

    /// Puts the nodes in an order in which they can run, and removes the nodes, initializers and
    /// declarations that no output needs. A value that is read but not defined is taken to be an outer one.
    pub fn tidy(&mut self) -> Result<()> {
        let computed: NameSet = self.nodes.iter().flat_map(|node| &node.outputs).cloned().collect();
        let outputs: Vec<Name> = self.outputs.iter().map(|output| output.name.clone()).collect();
        let order = execution_order(&self.nodes, &|name| !computed.contains(name), Some(&outputs))?;
        self.nodes = order.into_iter().map(|index| std::mem::take(&mut self.nodes[index])).collect();
        let inputs = self.inputs.iter().map(|input| input.name.clone());
        let needed: NameSet = self.nodes.iter().flat_map(reads).chain(outputs).chain(inputs).collect();
        self.initializers.retain(|initializer| needed.contains(&initializer.name));
        self.value_info.retain(|info| needed.contains(&info.name));
        Ok(())
    }
}
