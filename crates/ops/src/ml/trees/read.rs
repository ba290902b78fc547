//! Reading trees from a node's attributes, which are too large to copy.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use sardonyx_ir::elements::to_floats;
use sardonyx_ir::model::{AttributeValue, Node};

use super::ensemble::{Branch, Ensemble, Next, Test, Vote};
use crate::support::prelude::*;

/// The comparisons, in the order of their codes.
const MODES: [&[u8]; 6] =
    [b"BRANCH_LEQ", b"BRANCH_LT", b"BRANCH_GTE", b"BRANCH_GT", b"BRANCH_EQ", b"BRANCH_NEQ"];
const MEMBER: f64 = 6.0;

pub(super) fn ints<'a>(node: &'a Node, name: &str) -> Result<Cow<'a, [i64]>> {
    match node.attribute(name) {
        None => Ok(Cow::default()),
        Some(AttributeValue::Ints(values)) => Ok(values.read_once()),
        Some(_) => bail!(InvalidModel, "attribute `{name}` must be a list of integers"),
    }
}

/// Numbers given as a list or as a tensor, perhaps under a name with `_as_tensor` added.
pub(super) fn numbers(node: &Node, name: &str) -> Result<Vec<f64>> {
    match node.attribute(&format!("{name}_as_tensor")).or(node.attribute(name)) {
        None => Ok(Vec::new()),
        Some(AttributeValue::Floats(values)) => {
            Ok(values.read_once().iter().copied().map(f64::from).collect())
        }
        Some(AttributeValue::Tensor(values)) => to_floats(values.load()?.view()),
        Some(_) => bail!(InvalidModel, "attribute `{name}` must hold numbers"),
    }
}

fn mode_names(node: &Node) -> &[Vec<u8>] {
    if let Some(AttributeValue::Strings(names)) = node.attribute("nodes_modes") { names } else { &[] }
}

fn sized<T, L: AsRef<[T]>>(name: &str, values: L, len: usize) -> Result<L> {
    let own = values.as_ref().len();
    ensure!(own == len, InvalidModel, "attribute `{name}` has {own} values, not {len}");
    Ok(values)
}

fn sized_ints<'a>(node: &'a Node, name: &str, len: usize) -> Result<Cow<'a, [i64]>> {
    sized(name, ints(node, name)?, len)
}

fn position(value: i64, count: usize, what: &str) -> Result<usize> {
    usize::try_from(value)
        .ok()
        .filter(|&position| position < count)
        .ok_or_else(|| error!(InvalidModel, "there is no {what} {value}"))
}

/// One more than the highest feature that a branch reads.
pub(super) fn feature_count(node: &Node) -> Result<usize> {
    let (names, features) = (mode_names(node), ints(node, "nodes_featureids")?);
    let read =
        features.iter().enumerate().filter(|&(at, _)| names.get(at).is_none_or(|name| name != b"LEAF"));
    read.into_iter().try_fold(0, |count, (_, &feature)| {
        Ok(Ord::max(count, position(feature, i32::MAX as usize, "feature")? + 1))
    })
}

fn comparison(code: usize, threshold: f64) -> Result<Test> {
    Ok(match code {
        0 => Test::AtMost(threshold),
        1 => Test::Below(threshold),
        2 => Test::AtLeast(threshold),
        3 => Test::Above(threshold),
        4 => Test::Among(vec![threshold]),
        5 => Test::Differs(threshold),
        _ => bail!(InvalidModel, "a node has an unknown mode"),
    })
}

/// What makes the branch at a position in the `nodes_*` attributes, of which there are `len`.
fn branch_maker(node: &Node, len: usize) -> Result<impl Fn(usize, Test, [Next; 2]) -> Branch> {
    let (features, missing) =
        (sized_ints(node, "nodes_featureids", len)?, ints(node, "nodes_missing_value_tracks_true")?);
    Ok(move |at: usize, test, [if_true, if_false]: [Next; 2]| {
        let missing_passes = missing.get(at).is_some_and(|&passes| passes != 0);
        Branch { feature: features[at] as usize, test, missing_passes, if_true, if_false }
    })
}

/// The weights that `keeps` accepts, each with its position; and the number of all.
fn weights(node: &Node, name: &str, keeps: impl Fn(f64) -> bool) -> Result<(Vec<(usize, f64)>, usize)> {
    let all = numbers(node, name)?;
    Ok((all.iter().copied().enumerate().filter(|&(_, weight)| keeps(weight)).collect(), all.len()))
}

fn votes(node: &Node, targets: &str, (weights, len): &(Vec<(usize, f64)>, usize)) -> Result<Vec<Vote>> {
    let targets = sized_ints(node, targets, *len)?;
    let vote = |&(at, weight): &(usize, f64)| {
        Ok(Vote { target: position(targets[at], usize::MAX, "target")?, weight })
    };
    weights.iter().map(vote).collect()
}

/// Finds nodes by tree and id.
enum Positions {
    /// Each tree's nodes lie together and are numbered from 0, as exporters write them.
    Numbered(Vec<(i64, Range<usize>)>),
    Scattered(HashMap<(i64, i64), usize>),
}

impl Positions {
    fn of(trees: &[i64], ids: &[i64]) -> Result<Self> {
        let (mut spans, mut start) = (Vec::new(), 0);
        for run in trees.chunk_by(|a, b| a == b) {
            spans.push((run[0], start..start + run.len()));
            start += run.len();
        }
        let is_numbered = |span: &Range<usize>| ids[span.clone()].iter().copied().eq(0..span.len() as i64);
        if spans.is_sorted_by_key(|(tree, _)| *tree) && spans.iter().all(|(_, span)| is_numbered(span)) {
            return Ok(Self::Numbered(spans));
        }
        let positions: HashMap<_, _> = (0..trees.len()).map(|at| ((trees[at], ids[at]), at)).collect();
        ensure!(positions.len() == trees.len(), InvalidModel, "a tree has two nodes with one id");
        Ok(Self::Scattered(positions))
    }

    fn find(&self, tree: i64, id: i64) -> Result<usize> {
        let found = match self {
            Self::Numbered(spans) => spans
                .binary_search_by_key(&tree, |(tree, _)| *tree)
                .ok()
                .and_then(|at| spans[at].1.clone().nth(usize::try_from(id).ok()?)),
            Self::Scattered(positions) => positions.get(&(tree, id)).copied(),
        };
        found.ok_or_else(|| error!(InvalidModel, "tree {tree} has no node {id}"))
    }
}

/// The trees of `TreeEnsemble`.
pub(super) fn indexed(node: &Node) -> Result<Ensemble> {
    let modes = numbers(node, "nodes_modes")?;
    let votes = votes(node, "leaf_targetids", &weights(node, "leaf_weights", |_| true)?)?;
    let (len, members) = (modes.len(), numbers(node, "membership_values")?);
    let (make, splits) =
        (branch_maker(node, len)?, sized("nodes_splits", numbers(node, "nodes_splits")?, len)?);
    let side =
        |ids, leaves| sized_ints(node, ids, len).and_then(|ids| Ok((ids, sized_ints(node, leaves, len)?)));
    let sides =
        [side("nodes_truenodeids", "nodes_trueleafs")?, side("nodes_falsenodeids", "nodes_falseleafs")?];
    let (mut sets, mut branches) = (members.split(|member| member.is_nan()), Vec::new());
    for (at, &mode) in modes.iter().enumerate() {
        let [if_true, if_false] = sides.each_ref().map(|(ids, leaves)| match leaves[at] {
            0 => position(ids[at], len, "node").map(Next::Branch),
            _ => position(ids[at], votes.len(), "leaf").map(|leaf| Next::Leaf(leaf..leaf + 1)),
        });
        let test = match mode {
            MEMBER => Test::Among(
                sets.next()
                    .ok_or_else(|| error!(InvalidModel, "`membership_values` has too few sets"))?
                    .to_vec(),
            ),
            _ => comparison(mode as usize, splits[at])?,
        };
        branches.push(make(at, test, [if_true?, if_false?]));
    }
    let roots = ints(node, "tree_roots")?;
    let roots = roots.iter().map(|&root| position(root, len, "node").map(Next::Branch));
    Ok(Ensemble { roots: roots.collect::<Result<_>>()?, branches, votes })
}

/// The trees of the classifier and the regressor. The first node of each is its root.
pub(super) fn named(node: &Node, prefix: &str) -> Result<Ensemble> {
    let (names, len) = (mode_names(node), mode_names(node).len());
    let (trees, ids) = (sized_ints(node, "nodes_treeids", len)?, sized_ints(node, "nodes_nodeids", len)?);
    let positions = Positions::of(&trees, &ids)?;

    // Zeros add nothing to a classifier's sums, and most of a random forest's votes are zero.
    let cast = weights(node, &format!("{prefix}_weights"), |weight| prefix != "class" || weight != 0.0)?;
    let of_cast = |name: &str| -> Result<Vec<i64>> {
        let all = sized_ints(node, &format!("{prefix}_{name}"), cast.1)?;
        Ok(cast.0.iter().map(|&(at, _)| all[at]).collect())
    };
    let owners = of_cast("treeids")?.into_iter().zip(of_cast("nodeids")?);
    let votes = owners.zip(votes(node, &format!("{prefix}_ids"), &cast)?);
    let mut owned =
        votes.map(|((tree, id), vote)| Ok((positions.find(tree, id)?, vote))).collect::<Result<Vec<_>>>()?;
    owned.sort_by_key(|(owner, _)| *owner);

    let (mut branch_count, mut end) = (0, 0);
    let arrival = |at: usize| {
        let start = end;
        end += owned[start..].iter().take_while(|(owner, _)| *owner == at).count();
        if names[at] == b"LEAF" {
            return Next::Leaf(start..end);
        }
        branch_count += 1;
        Next::Branch(branch_count - 1)
    };
    let arrivals: Vec<Next> = (0..len).map(arrival).collect();

    let (make, thresholds) =
        (branch_maker(node, len)?, sized("nodes_values", numbers(node, "nodes_values")?, len)?);
    let sides = [sized_ints(node, "nodes_truenodeids", len)?, sized_ints(node, "nodes_falsenodeids", len)?];
    let branch = |at: usize| {
        let [if_true, if_false] = sides
            .each_ref()
            .map(|ids| positions.find(trees[at], ids[at]).map(|child| arrivals[child].clone()));
        let code = MODES.iter().position(|mode| *mode == names[at]).unwrap_or(MODES.len());
        Ok(make(at, comparison(code, thresholds[at])?, [if_true?, if_false?]))
    };
    let mut seen = HashSet::new();
    Ok(Ensemble {
        roots: (0..len)
            .filter(|&at| (at == 0 || trees[at] != trees[at - 1]) && seen.insert(trees[at]))
            .map(|at| arrivals[at].clone())
            .collect(),
        branches: (0..len).filter(|&at| names[at] != b"LEAF").map(branch).collect::<Result<_>>()?,
        votes: owned.into_iter().map(|(_, vote)| vote).collect(),
    })
}
