//! Cutting ranges into blocks.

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
