//! Turning every kind of branch into one comparison of small integers.

use std::collections::HashMap;

use super::ensemble::{Branch, Ensemble, Next, Test};
use super::walk::{Aggregate, Column, Forest, Node, Nodes, Rank};
use crate::support::prelude::*;

/// A branch that goes to the second of `children` if its column's value is above `threshold`, or without a
/// threshold if the value is in the column's set.
struct Split<'a> {
    column: usize,
    threshold: Option<f64>,
    children: [&'a Next; 2],
}

#[derive(Default)]
struct Columns {
    all: Vec<Column>,
    positions: HashMap<(usize, bool, Option<Vec<u64>>), usize>,
}

impl Columns {
    fn split<'a>(&mut self, branch: &'a Branch) -> Split<'a> {
        const NOTHING: Result<f64, &[f64]> = Err(&[]);
        // Nothing is above NaN, and nothing below it; everything is at least minus infinity.
        let (question, passing_is_high) = match &branch.test {
            Test::AtMost(limit) | Test::Below(limit) | Test::Above(limit) | Test::AtLeast(limit)
                if limit.is_nan() =>
            {
                (NOTHING, true)
            }
            Test::Below(f64::NEG_INFINITY) => (NOTHING, true),
            Test::AtLeast(f64::NEG_INFINITY) => (NOTHING, false),
            Test::AtMost(limit) => (Ok(*limit), false),
            Test::Below(limit) => (Ok(limit.next_down()), false),
            Test::Above(limit) => (Ok(*limit), true),
            Test::AtLeast(limit) => (Ok(limit.next_down()), true),
            Test::Among(members) => (Err(&members[..]), true),
            Test::Differs(member) => (Err(std::slice::from_ref(member)), false),
        };
        let missing_is_high =
            (branch.missing_passes || matches!(branch.test, Test::Differs(_))) == passing_is_high;
        let set = question.err().map(|members| members.iter().map(|member| member.to_bits()).collect());
        let column = *self.positions.entry((branch.feature, missing_is_high, set)).or_insert_with(|| {
            let cuts = question
                .err()
                .unwrap_or_default()
                .iter()
                .copied()
                .filter(|member| !member.is_nan())
                .collect();
            self.all.push(Column {
                feature: branch.feature,
                missing_is_high,
                is_set: question.is_err(),
                cuts,
            });
            self.all.len() - 1
        });
        self.all[column].cuts.extend(question.ok());
        let (yes, no) = (&branch.if_true, &branch.if_false);
        Split {
            column,
            threshold: question.ok(),
            children: if passing_is_high { [no, yes] } else { [yes, no] },
        }
    }
}

/// The places of the roots come first, and then a pair for the children of each branch.
fn lay_out<R: Rank>(
    places: &[&Next],
    root_count: usize,
    splits: &[Split],
    columns: &[Column],
) -> Vec<Node<R>> {
    let node = |(place, next): (usize, &&Next)| match **next {
        Next::Leaf(_) => Node { children: place as u32, column: R::of(0), rank: R::LEAF },
        Next::Branch(index) => {
            let Split { column, threshold, .. } = splits[index];
            let rank = threshold.map_or(0, |threshold| columns[column].rank(threshold));
            Node { children: (root_count + 2 * index) as u32, column: R::of(column), rank: R::of(rank) }
        }
    };
    places.iter().enumerate().map(node).collect()
}

pub(super) fn compile(
    ensemble: Ensemble,
    aggregate: Aggregate,
    targets: usize,
    base: Vec<f64>,
) -> Result<Forest> {
    let (depths, mut columns) = (ensemble.depths()?, Columns::default());
    if let Some(vote) = ensemble.votes.iter().find(|vote| vote.target >= targets) {
        bail!(InvalidModel, "a leaf votes for target {}, but there are only {targets}", vote.target);
    }
    ensure!(targets <= 1 << 20, Limit, "trees may have at most {} targets", 1 << 20);
    let splits: Vec<Split> = ensemble.branches.iter().map(|branch| columns.split(branch)).collect();
    let mut columns = columns.all;
    for column in &mut columns {
        column.cuts.sort_unstable_by(f64::total_cmp);
        column.cuts.dedup();
        column.cuts.shrink_to_fit();
    }

    let places: Vec<&Next> =
        ensemble.roots.iter().chain(splits.iter().flat_map(|split| split.children)).collect();
    ensure!(
        places.len().max(ensemble.votes.len()) < u32::MAX as usize,
        Limit,
        "the trees have too many nodes"
    );
    let largest = columns.iter().map(|column| column.cuts.len()).fold(columns.len(), usize::max);
    let nodes = match largest < u16::MAX.into() {
        true => Nodes::Compact(lay_out(&places, depths.len(), &splits, &columns)),
        false => Nodes::Wide(lay_out(&places, depths.len(), &splits, &columns)),
    };
    let ballot =
        |next: &&Next| if let Next::Leaf(votes) = next { votes.start as u32..votes.end as u32 } else { 0..0 };
    let ballots = places.iter().map(ballot).collect();
    Ok(Forest { columns, nodes, depths, ballots, votes: ensemble.votes, aggregate, targets, base })
}
