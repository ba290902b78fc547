//! Walking compiled trees.
//!
//! Each sample's features are first replaced by their ranks among the thresholds that they meet. A step is
//! then one comparison of integers, without a branch, and several walks advance together so that none waits
//! for memory. A block of samples goes through one tree at a time, which keeps that tree in cache.

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_ir::Packed;
use sardonyx_tensor::{Stored, stored};

use super::ensemble::Vote;
use crate::support::prelude::*;

/// The walks that advance together.
const LANES: usize = 8;

/// The most samples in a block.
const BLOCK: usize = 128;

/// Bytes of ranks and totals for a block, beyond which blocks are made smaller.
const BLOCK_BYTES: usize = 256 << 10;

/// The steps between checks for whether all walks have ended.
const BURST: usize = 4;

/// An integer wide enough for the position of any column, and for any rank.
pub(super) trait Rank: Copy + Ord + Send + Sync {
    /// No value ranks above this.
    const LEAF: Self;
    fn of(value: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! ranks {
    ($($type:ty),*) => {$(
        impl Rank for $type {
            const LEAF: Self = Self::MAX;

            fn of(value: usize) -> Self {
                value as Self
            }

            fn index(self) -> usize {
                self as usize
            }
        }
    )*};
}
ranks!(u16, u32);

/// A walk goes on to node `children`, or to the next if its rank in `column` is above `rank`. A leaf leads to itself.
pub(super) struct Node<R> {
    pub children: u32,
    pub column: R,
    pub rank: R,
}

pub(super) enum Nodes {
    Compact(Vec<Node<u16>>),
    Wide(Vec<Node<u32>>),
}

/// One way of ranking one feature.
pub(super) struct Column {
    pub feature: usize,
    /// Whether NaN ranks highest, rather than lowest.
    pub missing_is_high: bool,
    /// Whether a value ranks 1 if it is one of the `cuts` and otherwise 0, rather than by how many are below it.
    pub is_set: bool,
    /// In increasing order.
    pub cuts: Vec<f64>,
}

impl Column {
    pub(super) fn rank(&self, value: f64) -> usize {
        let below = self.cuts.partition_point(|&cut| cut < value);
        match self.is_set {
            _ if value.is_nan() => usize::from(self.missing_is_high) * self.cuts.len().max(1),
            true => (self.cuts.get(below) == Some(&value)).into(),
            false => below,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aggregate {
    Average,
    Sum,
    Min,
    Max,
}

impl Aggregate {
    /// In the order of their codes.
    pub(super) const ALL: [(&str, Self); 4] =
        [("AVERAGE", Self::Average), ("SUM", Self::Sum), ("MIN", Self::Min), ("MAX", Self::Max)];
}

/// Reads the elements that start at a position and are a stride apart.
pub(super) type Load = fn(&[u8], usize, usize, &mut [f64]);

pub(super) fn load<T: Number>(bytes: &[u8], start: usize, stride: usize, values: &mut [f64]) {
    let elements = bytemuck::cast_slice::<u8, T>(bytes)[start..].iter().step_by(stride);
    values.iter_mut().zip(elements).for_each(|(value, element)| *value = element.as_f64());
}

/// A matrix with a row of features for each sample.
#[derive(Clone, Copy)]
pub(super) struct Samples<'a> {
    pub bytes: &'a [u8],
    pub features: usize,
    pub load: Load,
}

pub(super) struct Forest {
    pub columns: Vec<Column>,
    /// The roots are the first.
    pub nodes: Nodes,
    /// The longest walk in each tree.
    pub depths: Vec<usize>,
    /// The votes that each node casts.
    pub ballots: Vec<Range<u32>>,
    pub votes: Vec<Vote>,
    pub aggregate: Aggregate,
    pub targets: usize,
    pub base: Vec<f64>,
}

stored!(impl[R: Stored] struct Node<R> { children, column, rank });
stored!(
    enum Nodes {
        Compact(nodes),
        Wide(nodes),
    }
);
stored!(struct Column { feature, missing_is_high, is_set, cuts });
stored!(
    enum Aggregate {
        Average,
        Sum,
        Min,
        Max,
    }
);
stored!(struct Vote { target, weight });
stored!(struct Forest { columns, nodes, depths, ballots, votes, aggregate, targets, base });

impl Packed for Forest {
    fn packed_bytes(&self) -> Option<usize> {
        let nodes = match &self.nodes {
            Nodes::Compact(nodes) => size_of_val(&nodes[..]),
            Nodes::Wide(nodes) => size_of_val(&nodes[..]),
        };
        let cuts: usize = self.columns.iter().map(|column| size_of_val(&column.cuts[..])).sum();
        Some(nodes + cuts + size_of_val(&self.ballots[..]) + size_of_val(&self.votes[..]))
    }

    fn codec() -> Option<sardonyx_tensor::Codec<Self>> {
        sardonyx_tensor::Codec::STORED
    }
}

/// Takes walks from `at` to their leaves, which are at most `depth` steps away.
#[inline(always)]
fn descend<R: Rank>(
    nodes: &[Node<R>],
    mut at: [u32; LANES],
    mut depth: usize,
    rank: impl Fn(usize, usize) -> R,
) -> [u32; LANES] {
    // Shallow trees are usually full, so it is not worth checking them.
    let mut burst = 2 * BURST;
    loop {
        for _ in 0..burst.min(depth) {
            for (lane, at) in at.iter_mut().enumerate() {
                let node = &nodes[*at as usize];
                *at = node.children + u32::from(rank(node.column.index(), lane) > node.rank);
            }
        }
        if depth <= burst
            || at.iter().fold(R::LEAF, |lowest, &at| lowest.min(nodes[at as usize].rank)) == R::LEAF
        {
            return at;
        }
        (depth, burst) = (depth - burst, BURST);
    }
}

impl Forest {
    /// Writes each sample's raw scores. Its trees are always added in order, however the samples are divided.
    pub(super) fn score<T: Real>(&self, executor: &Executor, samples: Samples, scores: &mut [T]) {
        let block = (BLOCK_BYTES / (4 * self.columns.len() + 8 * self.targets))
            .clamp(1, BLOCK)
            .next_multiple_of(LANES);
        let steps = self.depths.iter().sum::<usize>() + 8 * self.columns.len() + self.targets;
        let grain = ((1 << 16) / steps).max(1).next_multiple_of(LANES);
        let divisor =
            if self.aggregate == Aggregate::Average { self.depths.len().max(1) as f64 } else { 1.0 };
        executor.parallel_chunks("trees", scores, self.targets, grain, |first, chunk| {
            let mut totals = try_filled(0.0, chunk.len().min(block * self.targets)).unwrap_or_else(refuse);
            for (index, scores) in chunk.chunks_mut(block * self.targets).enumerate() {
                let totals = &mut totals[..scores.len()];
                self.total(samples, first + index * block, totals);
                for (scores, totals) in scores.chunks_mut(self.targets).zip(totals.chunks(self.targets)) {
                    let bases = self.base.iter().chain(std::iter::repeat(&0.0));
                    for ((score, total), base) in scores.iter_mut().zip(totals).zip(bases) {
                        *score = T::from_f64(total / divisor + base);
                    }
                }
            }
        });
    }

    /// Combines the votes for a block of samples, from `first` on.
    fn total(&self, samples: Samples, first: usize, totals: &mut [f64]) {
        // NaN stands for no vote yet, as `min` and `max` pass over it.
        let is_extreme = matches!(self.aggregate, Aggregate::Min | Aggregate::Max);
        totals.fill(if is_extreme { f64::NAN } else { 0.0 });
        let sign = if self.aggregate == Aggregate::Min { -1.0 } else { 1.0 };
        let extreme = |total: f64, weight: f64| sign * (sign * total).max(sign * weight);
        match (&self.nodes, is_extreme) {
            (Nodes::Compact(nodes), false) => self.walk(nodes, samples, first, totals, f64::plus),
            (Nodes::Wide(nodes), false) => self.walk(nodes, samples, first, totals, f64::plus),
            (Nodes::Compact(nodes), true) => self.walk(nodes, samples, first, totals, extreme),
            (Nodes::Wide(nodes), true) => self.walk(nodes, samples, first, totals, extreme),
        }
        totals.iter_mut().filter(|total| is_extreme && total.is_nan()).for_each(|total| *total = 0.0);
    }

    /// For each group of `LANES` samples, their ranks in each column. Leaves read the first, so there is one.
    fn ranks<R: Rank>(&self, samples: Samples, first: usize, count: usize) -> Vec<[R; LANES]> {
        let width = self.columns.len().max(1);
        let (mut ranks, values) = (
            try_filled([R::of(0); LANES], count.div_ceil(LANES) * width).unwrap_or_else(refuse),
            &mut [0.0; BLOCK][..count],
        );
        for (index, column) in self.columns.iter().enumerate() {
            (samples.load)(
                samples.bytes,
                first * samples.features + column.feature,
                samples.features,
                values,
            );
            for (ranks, values) in ranks[index..].iter_mut().step_by(width).zip(values.chunks(LANES)) {
                ranks.iter_mut().zip(values).for_each(|(rank, &value)| *rank = R::of(column.rank(value)));
            }
        }
        ranks
    }

    fn walk<R: Rank>(
        &self,
        nodes: &[Node<R>],
        samples: Samples,
        first: usize,
        totals: &mut [f64],
        combine: impl Fn(f64, f64) -> f64,
    ) {
        let (targets, width, count) = (self.targets, self.columns.len().max(1), totals.len() / self.targets);
        let ranks = self.ranks::<R>(samples, first, count);
        let cast = |leaf: u32, totals: &mut [f64]| {
            let Range { start, end } = self.ballots[leaf as usize];
            for vote in &self.votes[start as usize..end as usize] {
                totals[vote.target] = combine(totals[vote.target], vote.weight);
            }
        };

        let groups = count / LANES;
        let mut leaves = [[0; LANES]; BLOCK / LANES];
        for (root, &depth) in (0..).zip(&self.depths).filter(|_| groups > 0) {
            for (leaves, ranks) in leaves[..groups].iter_mut().zip(ranks.chunks_exact(width)) {
                *leaves = descend_together(nodes, root, depth, ranks);
            }
            for (&leaf, totals) in
                leaves[..groups].as_flattened().iter().zip(totals.chunks_exact_mut(targets))
            {
                cast(leaf, totals);
            }
        }
        // The samples left over go one at a time, down several trees together.
        for (lane, totals) in totals[groups * LANES * targets..].chunks_exact_mut(targets).enumerate() {
            let ranks = &ranks[groups * width..];
            for (root, depths) in (0..).step_by(LANES).zip(self.depths.chunks(LANES)) {
                let roots = std::array::from_fn(|tree| root + tree.min(depths.len() - 1) as u32);
                let leaves =
                    descend(nodes, roots, depths.iter().copied().fold(0, usize::max), |column, _| {
                        ranks[column][lane]
                    });
                leaves[..depths.len()].iter().for_each(|&leaf| cast(leaf, totals));
            }
        }
    }
}

/// Takes a group of samples down one tree. As a function of its own, it has all the registers for their places.
#[inline(never)]
fn descend_together<R: Rank>(
    nodes: &[Node<R>],
    root: u32,
    depth: usize,
    ranks: &[[R; LANES]],
) -> [u32; LANES] {
    descend(nodes, [root; LANES], depth, |column, lane| ranks[column][lane])
}
