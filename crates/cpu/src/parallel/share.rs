//! One thread's part of a region, which any thread can claim from.

use std::ops::Range;

use super::sync::atomic::{AtomicU64, Ordering::*};

const INDEX_BITS: u32 = 24;

/// The most chunks that a region can have.
pub(super) const MAX_CHUNKS: usize = (1 << INDEX_BITS) - 1;

const RANGE: u64 = (1 << (2 * INDEX_BITS)) - 1;
const UNTOUCHED: u64 = 1 << (2 * INDEX_BITS);
const FINE: u64 = UNTOUCHED << 1;
const REGION_SHIFT: u32 = 2 * INDEX_BITS + 2;

/// The unclaimed chunks and the number of their region, in one word:
/// `region:14 | fine:1 | untouched:1 | end:24 | start:24`.
///
/// The number only tells the owner that there is something new, so it is harmless when it wraps.
pub(super) struct Share(AtomicU64);

/// Chunks that one thread has taken upon itself.
pub(super) struct Claim {
    pub chunks: Range<usize>,
    /// Whether nothing had been claimed from the share before.
    pub is_first: bool,
}

impl Share {
    pub fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Refills an empty share. Whoever claims from it sees all that was written before.
    ///
    /// A claim is half of what is left, so `n` chunks take `log2 n` claims. If `fine`, it is a quarter, which a core
    /// of a quarter the speed still finishes by the time that a fast one has done a whole share.
    pub fn offer(&self, region: u16, fine: bool, chunks: Range<usize>) {
        let flags = u64::from(region) << REGION_SHIFT | UNTOUCHED | if fine { FINE } else { 0 };
        self.0.store(flags | pack(chunks), Release);
    }

    /// Whether there is something to claim, or has been an offer since `seen` was last set here.
    pub fn has_news(&self, seen: &mut u16) -> bool {
        let word = self.0.load(Relaxed);
        let region = (word >> REGION_SHIFT) as u16;
        std::mem::replace(seen, region) != region || !unpack(word).is_empty()
    }

    /// Claims some of what is left: the owner from the front, and a thief from the back, so that the
    /// owner's work stays contiguous.
    #[inline]
    pub fn claim(&self, owner: bool) -> Option<Claim> {
        let mut word = self.0.load(Relaxed);
        loop {
            let Range { start, end } = unpack(word);
            if start == end {
                return None;
            }
            let len = if word & FINE == 0 { (end - start).div_ceil(2) } else { (end - start).div_ceil(4) };
            let (chunks, left) = if owner {
                (start..start + len, start + len..end)
            } else {
                (end - len..end, start..end - len)
            };
            match self.0.compare_exchange(word, word & !(RANGE | UNTOUCHED) | pack(left), Acquire, Relaxed) {
                Ok(_) => return Some(Claim { chunks, is_first: word & UNTOUCHED != 0 }),
                Err(changed) => word = changed,
            }
        }
    }
}

fn pack(chunks: Range<usize>) -> u64 {
    (chunks.end as u64) << INDEX_BITS | chunks.start as u64
}

fn unpack(word: u64) -> Range<usize> {
    word as usize & MAX_CHUNKS..(word >> INDEX_BITS) as usize & MAX_CHUNKS
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_owner_takes_consecutive_chunks_in_a_few_shrinking_claims() {
        for (fine, first, most) in [(false, 128, 9), (true, 64, 18)] {
            let share = Share::new();
            share.offer(1, fine, 0..257);
            assert_eq!(share.claim(false).map(|claim| (claim.chunks.end, claim.is_first)), Some((257, true)));
            share.offer(2, fine, 0..256);
            let claims: Vec<_> = std::iter::from_fn(|| share.claim(true)).collect();
            assert!(claims[0].chunks.len() == first && claims.len() <= most);
            assert_eq!(claims.iter().filter(|claim| claim.is_first).count(), 1);
            assert!(claims.into_iter().flat_map(|claim| claim.chunks).eq(0..256));
        }
    }
}
