//! Decision trees as a model states them.

use std::ops::Range;

use crate::support::prelude::*;

/// Where a walk goes next.
#[derive(Clone)]
pub(super) enum Next {
    /// To the branch at this position.
    Branch(usize),
    /// Nowhere: it casts this range of votes.
    Leaf(Range<usize>),
}

/// What a branch asks of a feature.
pub(super) enum Test {
    AtMost(f64),
    Below(f64),
    Above(f64),
    AtLeast(f64),
    Among(Vec<f64>),
    Differs(f64),
}

pub(super) struct Branch {
    pub feature: usize,
    pub test: Test,
    /// Whether NaN passes the test. It always differs.
    pub missing_passes: bool,
    pub if_true: Next,
    pub if_false: Next,
}

#[derive(Clone, Copy)]
pub(super) struct Vote {
    pub target: usize,
    pub weight: f64,
}

/// Trees whose positions are all in range. They may share branches, and may yet prove to have cycles.
pub(super) struct Ensemble {
    pub roots: Vec<Next>,
    pub branches: Vec<Branch>,
    pub votes: Vec<Vote>,
}

impl Ensemble {
    /// The most branches that a walk from each root passes.
    pub(super) fn depths(&self) -> Result<Vec<usize>> {
        const ENTERED: usize = usize::MAX;
        // Zero stands for a branch not yet seen.
        let mut heights = vec![0; self.branches.len()];
        let branch = |next: &Next| if let Next::Branch(index) = *next { Some(index) } else { None };
        for root in self.roots.iter().filter_map(branch) {
            let mut path = vec![root];
            while let Some(&index) = path.last() {
                heights[index] = ENTERED;
                let children = [&self.branches[index].if_true, &self.branches[index].if_false]
                    .into_iter()
                    .filter_map(branch);
                let tallest = children.clone().map(|child| heights[child]).max().unwrap_or(0);
                ensure!(tallest != ENTERED, InvalidModel, "a tree has a cycle");
                if let Some(unseen) = children.into_iter().find(|&child| heights[child] == 0) {
                    path.push(unseen);
                } else {
                    heights[index] = tallest + 1;
                    path.pop();
                }
            }
        }
        Ok(self.roots.iter().map(|root| branch(root).map_or(0, |index| heights[index])).collect())
    }
}
