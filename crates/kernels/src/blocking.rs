//! Cutting ranges into blocks, for the caches and for the threads.

use sardonyx_cpu::Executor;

/// The size of the fewest equal blocks, each a multiple of `unit`, that cover `total` within `limit`.
pub(crate) fn balanced_block(total: usize, limit: usize, unit: usize) -> usize {
    let units = total.div_ceil(unit).max(1);
    units.div_ceil(units.div_ceil((limit / unit).max(1))) * unit
}

/// Cuts a range into pieces of `size`, the last perhaps shorter.
#[inline]
pub(crate) fn blocks(
    range: std::ops::Range<usize>,
    size: usize,
) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut rest = range;
    std::iter::from_fn(move || {
        let block = rest.start..rest.end.min(rest.start.saturating_add(size));
        rest.start = block.end;
        (!block.is_empty()).then_some(block)
    })
}

/// Cuts units, of which each `run` in turn make a group, into each group's index and its part of the run.
#[inline]
pub(crate) fn runs(
    mut units: std::ops::Range<usize>,
    run: usize,
) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
    std::iter::from_fn(move || {
        (!units.is_empty()).then(|| {
            let (group, first) = (units.start / run, units.start % run);
            let count = units.len().min(run - first);
            units.start += count;
            (group, first..first + count)
        })
    })
}

/// How many pieces a region should offer, so that the threads end at about the same time.
#[inline]
pub(crate) fn wanted_pieces(executor: &Executor) -> usize {
    executor.threads() * executor.threads().min(16)
}

/// How many will do, where more would take another way of computing, with more regions.
#[inline]
pub(crate) fn enough_pieces(executor: &Executor) -> usize {
    wanted_pieces(executor).min(8 * executor.threads())
}

/// The grain for `total` iterations, of which `grain` are worth starting a region for.
///
/// Threads that are in a region anyway take pieces down to an eighth of that, if there would otherwise be too few to go
/// round. All get equally many, as far as whole iterations allow.
#[inline]
pub fn shared_grain(executor: &Executor, total: usize, grain: usize) -> usize {
    if total <= grain {
        return grain;
    }
    let size = (total / wanted_pieces(executor)).clamp(grain.div_ceil(4), grain);
    let (threads, pieces) = (executor.threads(), total.div_ceil(size));
    if threads <= 2 {
        return size;
    }
    total.div_ceil(pieces.next_multiple_of(threads)).max(grain.div_ceil(8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_pieces_are_a_multiple_of_the_threads() {
        let pieces =
            |threads, total: usize| total.div_ceil(shared_grain(&Executor::simulated(threads), total, 1000));
        assert_eq!([900, 2400, 6000, 9000].map(|total| pieces(16, total)), [1, 16, 32, 48]);
        assert_eq!(pieces(64, 2400), 20, "pieces do not shrink without limit");
    }
}
