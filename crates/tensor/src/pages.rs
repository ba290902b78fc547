//! Memory taken straight from the operating system.

use std::ops::Range;

use memmap2::MmapMut;

use crate::headroom::is_plentiful;
use crate::{OutOfMemory, try_claim};

const HUGE_PAGE: usize = 2 << 20;

/// An anonymous mapping. It starts as zeros, and only the pages that are touched take up memory.
#[derive(Debug)]
pub struct Pages {
    map: MmapMut,
    start: usize,
    len: usize,
}

impl Pages {
    /// Maps `bytes` of page-aligned memory, on huge pages where whole ones fit.
    pub fn new(bytes: usize) -> Result<Self, OutOfMemory> {
        // Aligning to a huge page takes more address space.
        if bytes >= HUGE_PAGE
            && let Some(pages) = Self::if_plentiful(bytes)
        {
            return Ok(pages);
        }
        try_claim(bytes)?;
        Self::with_slack(bytes, 0)
    }

    /// Like [`Self::new`], for more than is needed yet. It is `None` unless plenty of address space would be left.
    pub fn if_plentiful(bytes: usize) -> Option<Self> {
        if bytes < HUGE_PAGE {
            return Self::new(bytes).ok();
        }
        is_plentiful(bytes).then(|| Self::with_slack(bytes, HUGE_PAGE).ok())?
    }

    fn with_slack(bytes: usize, slack: usize) -> Result<Self, OutOfMemory> {
        let total = bytes.checked_add(slack).ok_or(OutOfMemory { bytes })?;
        let map = MmapMut::map_anon(total.max(1)).map_err(|_| OutOfMemory { bytes })?;
        let mut start = 0;
        if slack > 0 {
            start = map.as_ptr().addr().next_multiple_of(HUGE_PAGE) - map.as_ptr().addr();
            // Only advice: a system without huge pages works as well.
            #[cfg(target_os = "linux")]
            let _ = map.advise_range(memmap2::Advice::HugePage, start, bytes - bytes % HUGE_PAGE);
        }
        Ok(Self { map, start, len: bytes })
    }

    /// Maps `small` bytes on ordinary pages, followed by `bytes` on huge ones, so that light use stays cheap.
    pub fn with_small_start(small: usize, bytes: usize) -> Result<Self, OutOfMemory> {
        let mut pages = Self::new(bytes.saturating_add(HUGE_PAGE))?;
        #[cfg(target_os = "linux")]
        let _ = pages.map.advise_range(memmap2::Advice::NoHugePage, pages.start, HUGE_PAGE);
        let unused = HUGE_PAGE.saturating_sub(small.next_multiple_of(64 << 10));
        (pages.start, pages.len) = (pages.start + unused, pages.len - unused);
        Ok(pages)
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The memory.
    pub fn as_bytes(&self) -> &[u8] {
        &self.map[self.start..][..self.len]
    }

    /// The memory, for writing.
    pub fn as_mut_bytes(&mut self) -> &mut [u8] {
        &mut self.map[self.start..][..self.len]
    }

    /// Gives the pages after the first `keep` bytes back to the system. Their addresses stay valid and
    /// their contents become unspecified.
    pub fn release_after(&mut self, keep: usize) {
        // SAFETY: `&mut self` proves that nothing borrows the bytes.
        unsafe { self.release(keep.next_multiple_of(HUGE_PAGE)..self.len) }
    }

    /// Gives back the pages that lie wholly in `range`.
    ///
    /// # Safety
    /// Nothing may borrow the bytes of `range`, which this can reset to zero.
    pub(crate) unsafe fn release(&self, range: Range<usize>) {
        const LARGEST_PAGE: usize = 64 << 10;
        let (start, end) =
            (range.start.next_multiple_of(LARGEST_PAGE), range.end / LARGEST_PAGE * LARGEST_PAGE);
        #[cfg(unix)]
        if start < end {
            // SAFETY: the caller's contract.
            let _ = unsafe {
                self.map.unchecked_advise_range(
                    memmap2::UncheckedAdvice::DontNeed,
                    self.start + start,
                    end - start,
                )
            };
        }
    }
}
