//! Describing the tree ensembles in a model.

use std::collections::HashMap;

use sardonyx_ir::Name;
use sardonyx_ir::model::{AttributeValue, Model, Node};

use super::emit::{int, ints};

/// The size of one tree ensemble.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TreeEnsemble {
    /// The node that holds it.
    pub node: Name,
    /// The number of trees.
    pub trees: usize,
    /// The number of branching nodes.
    pub branches: usize,
    /// The number of leaves.
    pub leaves: usize,
    /// The most comparisons from a root to a leaf.
    pub depth: usize,
    /// The most comparisons that one row can need, in all trees together.
    pub comparisons: usize,
    /// The number of classes or targets.
    pub outputs: usize,
}

/// The two children of each branch, with `None` for a leaf, and the root of each tree.
type Forest = (Vec<[Option<usize>; 2]>, Vec<Option<usize>>);

impl TreeEnsemble {
    /// The ensembles of a model, but for any that is malformed.
    pub fn all_in(model: &Model) -> Vec<Self> {
        let nodes = model.graph.with_subgraphs().into_iter().flat_map(|graph| &graph.nodes);
        let nodes = nodes.chain(model.functions.iter().flat_map(|function| &function.nodes));
        nodes.filter(|node| node.domain == "ai.onnx.ml").filter_map(Self::of).collect()
    }

    fn of(node: &Node) -> Option<Self> {
        let (children, roots) = match node.op_type.as_str() {
            "TreeEnsemble" => by_position(node)?,
            "TreeEnsembleClassifier" | "TreeEnsembleRegressor" => by_id(node)?,
            _ => return None,
        };
        let (mut branches, mut leaves, mut depths) = (0, 0, Vec::new());
        for &root in &roots {
            let (mut pending, mut deepest) = (vec![(root, 0)], 0);
            while let Some((at, depth)) = pending.pop() {
                match at {
                    // More visits than that mean a cycle.
                    Some(at) if branches < 16 * children.len() => {
                        branches += 1;
                        pending.extend(children.get(at)?.map(|child| (child, depth + 1)));
                    }
                    Some(_) => return None,
                    None => (leaves, deepest) = (leaves + 1, deepest.max(depth)),
                }
            }
            depths.push(deepest);
        }
        let outputs = match (node.attribute("classlabels_strings"), ints(node, "classlabels_int64s")) {
            (Some(AttributeValue::Strings(labels)), _) if !labels.is_empty() => labels.len(),
            (_, Some(labels)) => labels.len(),
            _ => int(node, "n_targets").unwrap_or(1).try_into().ok()?,
        };
        let (depth, comparisons) = (depths.iter().copied().max()?, depths.iter().sum());
        Some(Self {
            node: node.label().clone(),
            trees: roots.len(),
            branches,
            leaves,
            depth,
            comparisons,
            outputs,
        })
    }
}

/// TreeEnsemble lists branches alone, and refers to them by position.
fn by_position(node: &Node) -> Option<Forest> {
    let side = |side: &str| {
        let (ids, leaves) =
            (ints(node, &format!("nodes_{side}nodeids"))?, ints(node, &format!("nodes_{side}leafs"))?);
        Some(ids.iter().zip(leaves).map(|(&id, &is_leaf)| (is_leaf == 0).then_some(id as usize)))
    };
    let roots = ints(node, "tree_roots")?.iter().map(|&root| Some(root as usize));
    Some((side("true")?.zip(side("false")?).map(Into::into).collect(), roots.collect()))
}

/// The older operators list leaves too, with an id in each tree. A tree's root comes first.
fn by_id(node: &Node) -> Option<Forest> {
    let AttributeValue::Strings(modes) = node.attribute("nodes_modes")? else { return None };
    let (trees, ids) = (ints(node, "nodes_treeids")?, ints(node, "nodes_nodeids")?);
    let is_branch = |(_, mode): &(_, &Vec<u8>)| mode.as_slice() != b"LEAF";
    let places: HashMap<_, _> =
        trees.iter().zip(ids).zip(0..).zip(modes.iter()).filter(is_branch).map(|x| x.0).collect();
    let sides = ints(node, "nodes_truenodeids")?.iter().zip(ints(node, "nodes_falsenodeids")?);
    let children =
        trees.iter().zip(sides).map(|(tree, (a, b))| [a, b].map(|id| places.get(&(tree, id)).copied()));
    let mut seen = std::collections::HashSet::new();
    let roots =
        trees.iter().zip(ids).filter(|(tree, _)| seen.insert(**tree)).map(|key| places.get(&key).copied());
    Some((children.collect(), roots.collect()))
}
