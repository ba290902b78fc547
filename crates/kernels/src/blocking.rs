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

/// How many pieces a region should offer, so that the threads end at about the same time.
#[inline]
pub(crate) fn wanted_pieces(executor: &Executor) -> usize {
    executor.threads() * executor.threads().min(8)
}

/// The grain for `total` iterations, of which `grain` are worth starting a region for. Threads that are in a region
/// anyway take pieces down to a quarter of that, if there would otherwise be too few to go round.
#[inline]
pub(crate) fn shared_grain(executor: &Executor, total: usize, grain: usize) -> usize {
    if total <= grain { grain } else { (total / wanted_pieces(executor)).clamp(grain.div_ceil(4), grain) }
}
