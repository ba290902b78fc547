//! What the tiles of a strip prefetch while they multiply.

use super::operands::{Panels, RowTable, Stream};

/// How far ahead a tile prefetches a panel that nothing else will read.
const STREAM_AHEAD: usize = 1024;

/// The size of panels that stay in cache from one block of rows to the next.
const CACHED_BYTES: usize = 80 << 10;

/// One strip's place in a pass.
pub(super) struct Place {
    /// Its first panel, and how many it spans.
    pub panel: *const u8,
    pub panels: usize,
    /// The tiles that go down it.
    pub tiles: usize,
    /// The number of panels in the whole pass, if this strip is its last.
    pub last_of: Option<usize>,
}

/// The tiles of a strip prefetch the next strip's panels between them. Few panels stay in cache, so during the last
/// of those it is the next rows that are prefetched. A lone tile just reads ahead in its own panel.
///
/// # Safety
/// The table must be valid, and have a row.
#[inline]
pub(super) unsafe fn ahead_of(left: &RowTable, right: &Panels, place: Place) -> Stream {
    let own =
        |offset| Stream { start: place.panel.wrapping_add(offset), step: right.step, stride: right.stride };
    let is_cached = |panels: usize| (1..=CACHED_BYTES).contains(&(panels * right.stride));
    let wants_rows = place.tiles > 1 && left.run > 0 && place.last_of.is_some_and(is_cached);
    let ahead = match right.next_source {
        Some(source) => source,
        None if place.tiles == 1 => return own(STREAM_AHEAD.max(8 * right.step)),
        // SAFETY: the caller's contract.
        None => wants_rows
            .then(|| unsafe { next_rows(left) })
            .flatten()
            .unwrap_or(own(place.panels * right.stride)),
    };
    Stream { step: ahead.step.div_ceil(place.tiles), ..ahead }
}

/// Where the rows that follow those of a pass probably are.
///
/// # Safety
/// The table must be valid, and not empty.
#[inline]
unsafe fn next_rows(left: &RowTable) -> Option<Stream> {
    // SAFETY: the caller's contract.
    let [first, last] =
        [left.rows, 1].map(|back| unsafe { *left.pointers.add(left.segments * left.rows - back) });
    let bytes = last.addr().wrapping_sub(first.addr()).saturating_add(4 * left.run);
    let start = last.wrapping_add(left.run).cast();
    (bytes <= 16 * left.rows * left.run).then(|| Stream {
        start,
        step: bytes.div_ceil(left.segments * left.run),
        stride: 0,
    })
}
