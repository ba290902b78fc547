//! Memory taken straight from the operating system.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::headroom::is_plentiful;
use crate::system::{NEEDS_COMMIT, Reservation};
use crate::{OutOfMemory, try_claim};

const HUGE_PAGE: usize = 2 << 20;
const LARGEST_PAGE: usize = 64 << 10;

/// An anonymous mapping. It starts as zeros, and only the pages that are touched take up memory.
///
/// Room for more than is needed yet may be only reserved. [`Self::commit`] makes as much of it usable as is asked for.
#[derive(Debug)]
pub struct Pages {
    reservation: Reservation,
    start: usize,
    len: usize,
    /// How many bytes from the start may be touched, where the system needs them committed.
    committed: AtomicUsize,
}

impl Pages {
    /// Maps `bytes` of page-aligned memory that is all usable, on huge pages where whole ones fit.
    pub fn new(bytes: usize) -> Result<Self, OutOfMemory> {
        let pages = Self::reserve(bytes)?;
        pages.commit(bytes).map(|()| pages)
    }

    /// Reserves `bytes`.
    pub fn reserve(bytes: usize) -> Result<Self, OutOfMemory> {
        // Aligning to a huge page takes more address space.
        if bytes >= HUGE_PAGE
            && let Some(pages) = Self::if_plentiful(bytes)
        {
            return Ok(pages);
        }
        try_claim(bytes)?;
        Self::with_slack(bytes, 0)
    }

    /// Reserves more than is needed yet. It is `None` unless plenty of address space would be left.
    pub fn if_plentiful(bytes: usize) -> Option<Self> {
        if bytes < HUGE_PAGE {
            return Self::reserve(bytes).ok();
        }
        is_plentiful(bytes).then(|| Self::with_slack(bytes, HUGE_PAGE).ok())?
    }

    fn with_slack(bytes: usize, slack: usize) -> Result<Self, OutOfMemory> {
        let total = bytes.checked_add(slack).ok_or(OutOfMemory { bytes })?;
        let reservation = Reservation::new(total.max(1)).ok_or(OutOfMemory { bytes })?;
        let mut start = 0;
        if slack > 0 {
            start = reservation.start().addr().next_multiple_of(HUGE_PAGE) - reservation.start().addr();
            reservation.prefer_huge_pages(start..start + bytes - bytes % HUGE_PAGE, true);
        }
        Ok(Self { reservation, start, len: bytes, committed: AtomicUsize::new(0) })
    }

    /// Reserves `small` bytes on ordinary pages, followed by `bytes` on huge ones, so that light use stays cheap.
    pub fn with_small_start(small: usize, bytes: usize) -> Result<Self, OutOfMemory> {
        let mut pages = Self::reserve(bytes.saturating_add(HUGE_PAGE))?;
        pages.reservation.prefer_huge_pages(pages.start..pages.start + HUGE_PAGE, false);
        let unused = HUGE_PAGE.saturating_sub(small.next_multiple_of(LARGEST_PAGE));
        (pages.start, pages.len) = (pages.start + unused, pages.len - unused);
        Ok(pages)
    }

    /// Makes the first `bytes` usable. It fails if there are fewer, or if the system will not grant them.
    #[inline]
    pub fn commit(&self, bytes: usize) -> Result<(), OutOfMemory> {
        if bytes <= self.usable() { Ok(()) } else { self.commit_more(bytes) }
    }

    #[cold]
    fn commit_more(&self, bytes: usize) -> Result<(), OutOfMemory> {
        let end = bytes.min(self.len).next_multiple_of(LARGEST_PAGE).min(self.len);
        if bytes > end || !self.reservation.commit(self.start + self.usable()..self.start + end) {
            return Err(OutOfMemory { bytes });
        }
        self.committed.fetch_max(end, Release);
        Ok(())
    }

    #[inline]
    fn usable(&self) -> usize {
        if NEEDS_COMMIT { self.committed.load(Acquire) } else { self.len }
    }

    /// The size in bytes, usable or not.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first byte, which never changes.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        // SAFETY: the offset is within the reservation, which is not at address zero.
        unsafe { NonNull::new_unchecked(self.reservation.start().add(self.start)) }
    }

    /// The usable memory.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: these bytes are committed and initialised, and are ours.
        unsafe { std::slice::from_raw_parts(self.start().as_ptr(), self.usable()) }
    }

    /// The usable memory, for writing.
    #[inline]
    pub fn as_mut_bytes(&mut self) -> &mut [u8] {
        // SAFETY: as in `as_bytes`.
        unsafe { std::slice::from_raw_parts_mut(self.start().as_ptr(), self.usable()) }
    }

    /// Gives the pages after the first `keep` bytes back to the system. They stay reserved, and when they are
    /// committed again their contents are unspecified.
    pub fn release_after(&mut self, keep: usize) {
        let (keep, committed) = (keep.next_multiple_of(HUGE_PAGE), self.committed.get_mut());
        *committed = keep.min(*committed);
        // SAFETY: `&mut self` proves that nothing borrows the bytes, and they no longer count as committed.
        unsafe { self.release(keep..self.len) }
    }

    /// Gives back the pages that lie wholly in `range`.
    ///
    /// # Safety
    /// `range` must be within the pages. While its bytes count as committed, nothing may borrow or touch them.
    pub(crate) unsafe fn release(&self, range: Range<usize>) {
        let (start, end) =
            (range.start.next_multiple_of(LARGEST_PAGE), range.end / LARGEST_PAGE * LARGEST_PAGE);
        if start < end {
            // SAFETY: the caller's contract.
            unsafe { self.reservation.decommit(self.start + start..self.start + end) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_pages_are_committed_as_asked_and_can_be_given_back() {
        let mut pages = Pages::reserve(8 * HUGE_PAGE + 1).unwrap();
        assert_eq!(pages.as_bytes().len(), if NEEDS_COMMIT { 0 } else { pages.len() });
        for bytes in [1, 3 * HUGE_PAGE, pages.len()] {
            pages.commit(bytes).unwrap();
            pages.as_mut_bytes()[..bytes].fill(7);
            pages.release_after(1);
            assert_eq!(pages.as_bytes()[0], 7);
            assert!(!NEEDS_COMMIT || pages.as_bytes().len() <= HUGE_PAGE);
        }
        assert_eq!(pages.commit(pages.len() + 1), Err(OutOfMemory { bytes: pages.len() + 1 }));
    }
}
