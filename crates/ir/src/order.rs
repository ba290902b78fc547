//! The order in which nodes can run, and the outer values that their subgraphs read.

use crate::model::{Graph, Node};
use crate::{Name, NameMap, NameSet, Result, bail, error};

/// The values of enclosing graphs that `node`'s subgraphs read, in order of first use.
pub fn captures(node: &Node) -> Vec<Name> {
    let (mut found, mut seen) = (Vec::new(), NameSet::default());
    for graph in node.subgraphs() {
        found.extend(free_names(graph).into_iter().filter(|name| seen.insert(name.clone())));
    }
    found
}

fn free_names(graph: &Graph) -> Vec<Name> {
    let defined: NameSet = graph.defined_names().cloned().collect();
    let read =
        graph.nodes.iter().flat_map(reads).chain(graph.outputs.iter().map(|output| output.name.clone()));
    read.filter(|name| !defined.contains(name)).collect()
}

/// Every value that `node` reads, directly or from a subgraph.
pub fn reads(node: &Node) -> impl Iterator<Item = Name> {
    node.inputs.iter().filter(|name| !name.is_empty()).cloned().chain(captures(node))
}

/// The indices of `nodes` with each after those that it reads from, in their own order where that allows.
/// With `outputs`, nodes that none of them depends on are left out.
///
/// It is an error for a value to be defined twice, or to be read but neither computed nor `given`.
pub fn execution_order(
    nodes: &[Node],
    given: &dyn Fn(&Name) -> bool,
    outputs: Option<&[Name]>,
) -> Result<Vec<usize>> {
    let mut producers = NameMap::default();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name.clone(), index).is_some() || given(name) {
                return Err(error!(InvalidModel, "`{name}` is defined twice").at(node));
            }
        }
    }
    let mut sources: Vec<Vec<usize>> = Vec::with_capacity(nodes.len());
    for node in nodes {
        let source = |name: Name| {
            let missing = || error!(InvalidModel, "input `{name}` is not defined anywhere").at(node);
            producers.get(&name).copied().ok_or_else(missing)
        };
        sources.push(reads(node).filter(|name| !given(name)).map(source).collect::<Result<_>>()?);
    }

    let mut needed = vec![outputs.is_none(); nodes.len()];
    let mut pending = Vec::new();
    for name in outputs.unwrap_or_default().iter().filter(|name| !given(name)) {
        let Some(&index) = producers.get(name) else {
            bail!(InvalidModel, "output `{name}` is not defined anywhere")
        };
        pending.push(index);
    }
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut needed[index], true) {
            pending.extend(&sources[index]);
        }
    }
    let order = depth_first(&sources, (0..nodes.len()).filter(|&index| needed[index]));
    order.map_err(|index| error!(InvalidModel, "the node depends on its own output").at(&nodes[index]))
}

/// Lists each root after its sources, or gives a node that lies on a cycle.
fn depth_first(sources: &[Vec<usize>], roots: impl Iterator<Item = usize>) -> Result<Vec<usize>, usize> {
    #[derive(Clone, Copy)]
    enum State {
        New,
        Open,
        Done,
    }
    let mut states = vec![State::New; sources.len()];
    let (mut order, mut path) = (Vec::with_capacity(sources.len()), Vec::new());
    for root in roots {
        let mut next = Some(root);
        loop {
            match next.map(|index| (index, states[index])) {
                Some((index, State::New)) => {
                    states[index] = State::Open;
                    path.push((index, sources[index].iter()));
                }
                Some((index, State::Open)) => return Err(index),
                Some((_, State::Done)) => {}
                None => {
                    let Some((index, _)) = path.pop() else { break };
                    states[index] = State::Done;
                    order.push(index);
                }
            }
            next = path.last_mut().and_then(|(_, rest)| rest.next().copied());
        }
    }
    Ok(order)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(edges: &[(&str, &str)], outputs: Option<&[Name]>) -> Result<Vec<usize>> {
        let nodes: Vec<Node> = edges.iter().map(|&(from, to)| Node::new("Neg", [from], [to])).collect();
        execution_order(&nodes, &|name| name == "x", outputs)
    }

    #[test]
    fn producers_come_first_and_unneeded_nodes_are_left_out() {
        let edges = [("b", "c"), ("x", "dead"), ("a", "b"), ("x", "a")];
        assert_eq!(order(&edges, None).unwrap(), [3, 2, 0, 1]);
        assert_eq!(order(&edges, Some(&["c".into()])).unwrap(), [3, 2, 0]);
    }

    #[test]
    fn broken_graphs_are_named() {
        for (edges, cause) in [
            ([("a", "b"), ("b", "a")], "the node depends on its own output"),
            ([("x", "a"), ("x", "a")], "`a` is defined twice"),
            ([("x", "a"), ("y", "b")], "input `y` is not defined anywhere"),
        ] {
            assert_eq!(order(&edges, None).unwrap_err().message(), cause);
        }
    }
}
