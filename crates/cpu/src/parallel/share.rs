//! One thread's part of a region, which any thread can claim from.

use std::ops::Range;

use super::sync::atomic::{AtomicU64, Ordering::*};

const INDEX_BITS: u32 = 24;

/// The most chunks that a region can have.
pub(super) const MAX_CHUNKS: usize = (1 << INDEX_BITS) - 1;

/// The unclaimed chunks and the number of their region, in one word: `region:16 | end:24 | start:24`.
///
/// The number only tells the owner that there is something new, so it is harmless when it wraps.
pub(super) struct Share(AtomicU64);

impl Share {
    pub fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Refills an empty share. Whoever claims from it sees all that was written before.
    pub fn offer(&self, region: u16, chunks: Range<usize>) {
        self.0.store(pack(region, chunks), Release);
    }

    pub fn region(&self) -> u16 {
        unpack(self.0.load(Relaxed)).0
    }

    /// Claims half of what is left: the owner from the front, and a thief from the back, so that the
    /// owner's work stays contiguous.
    pub fn claim(&self, owner: bool) -> Option<Range<usize>> {
        let mut word = self.0.load(Relaxed);
        loop {
            let (region, Range { start, end }) = unpack(word);
            if start == end {
                return None;
            }
            let half = (end - start).div_ceil(2);
            let (claimed, left) = if owner {
                (start..start + half, start + half..end)
            } else {
                (end - half..end, start..end - half)
            };
            match self.0.compare_exchange(word, pack(region, left), Acquire, Relaxed) {
                Ok(_) => return Some(claimed),
                Err(changed) => word = changed,
            }
        }
    }
}

fn pack(region: u16, chunks: Range<usize>) -> u64 {
    u64::from(region) << (2 * INDEX_BITS) | (chunks.end as u64) << INDEX_BITS | chunks.start as u64
}

fn unpack(word: u64) -> (u16, Range<usize>) {
    (
        (word >> (2 * INDEX_BITS)) as u16,
        word as usize & MAX_CHUNKS..(word >> INDEX_BITS) as usize & MAX_CHUNKS,
    )
}
