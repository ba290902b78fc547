//! Windows, which charges each committed page to a limit for the whole machine, whether or not it is touched.

use std::ffi::c_void;
use std::fs::File;
use std::ops::Range;
use std::ptr::NonNull;

use memmap2::Mmap;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_DECOMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_READWRITE, VirtualAlloc, VirtualFree,
    VirtualUnlock,
};

use super::FileIdentity;

/// Whether reserved pages must be committed before they are touched.
pub const NEEDS_COMMIT: bool = true;

/// Address space of this process alone, whose pages start as zeros.
#[derive(Debug)]
pub struct Reservation(NonNull<c_void>);

// SAFETY: this owns its addresses, and the calls on them may come from any thread.
unsafe impl Send for Reservation {}
// SAFETY: as above.
unsafe impl Sync for Reservation {}

impl Reservation {
    pub fn new(bytes: usize) -> Option<Self> {
        // SAFETY: the system chooses addresses that are not in use.
        NonNull::new(unsafe { VirtualAlloc(std::ptr::null(), bytes, MEM_RESERVE, PAGE_READWRITE) }).map(Self)
    }

    pub fn start(&self) -> *mut u8 {
        self.0.as_ptr().cast()
    }

    /// Makes the pages of `range` usable, unless that would pass the limit.
    pub fn commit(&self, range: Range<usize>) -> bool {
        let start = self.start().wrapping_add(range.start).cast();
        // SAFETY: pages that are committed already keep their contents.
        range.is_empty() || !unsafe { VirtualAlloc(start, range.len(), MEM_COMMIT, PAGE_READWRITE) }.is_null()
    }

    /// Large pages need a privilege here, and cannot be given back in part.
    pub fn prefer_huge_pages(&self, _range: Range<usize>, _prefer: bool) {}

    /// # Safety
    /// `range` must be whole pages of the reservation, and nothing may touch them until they are committed again.
    pub unsafe fn decommit(&self, range: Range<usize>) {
        // SAFETY: the caller's contract.
        unsafe { VirtualFree(self.start().add(range.start).cast(), range.len(), MEM_DECOMMIT) };
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: this is the start of the reservation, which nothing borrows any more.
        unsafe { VirtualFree(self.0.as_ptr(), 0, MEM_RELEASE) };
    }
}

/// Takes part of a mapped file out of resident memory.
pub fn evict(file: &Mmap, range: Range<usize>) {
    let part = &file[range];
    // SAFETY: unlocking pages that are not locked only takes them out of the working set.
    unsafe { VirtualUnlock(part.as_ptr().cast(), part.len()) };
}

pub fn prefer_huge_pages(_file: &Mmap) {}

/// Each session maps the file for itself. They share its pages all the same.
pub fn file_identity(_file: &File) -> Option<FileIdentity> {
    None
}
