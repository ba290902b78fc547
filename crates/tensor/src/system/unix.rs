//! Linux and macOS, where an anonymous mapping costs nothing until it is touched.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use memmap2::{Mmap, MmapMut, MmapRaw, UncheckedAdvice};

use super::FileIdentity;

/// Whether reserved pages must be committed before they are touched.
pub const NEEDS_COMMIT: bool = false;

/// Address space of this process alone, whose pages start as zeros.
#[derive(Debug)]
pub struct Reservation(MmapRaw);

impl Reservation {
    pub fn new(bytes: usize) -> Option<Self> {
        MmapMut::map_anon(bytes).ok().map(|map| Self(map.into()))
    }

    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    pub fn commit(&self, _range: Range<usize>) -> bool {
        true
    }

    /// Only advice: a system without huge pages works as well.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn prefer_huge_pages(&self, range: Range<usize>, prefer: bool) {
        #[cfg(target_os = "linux")]
        {
            let advice = if prefer { memmap2::Advice::HugePage } else { memmap2::Advice::NoHugePage };
            let _ = self.0.advise_range(advice, range.start, range.len());
        }
    }

    /// # Safety
    /// `range` must be whole pages of the reservation, and nothing may borrow them.
    pub unsafe fn decommit(&self, range: Range<usize>) {
        #[cfg(target_os = "macos")]
        let advice = UncheckedAdvice::Free;
        #[cfg(not(target_os = "macos"))]
        let advice = UncheckedAdvice::DontNeed;
        // SAFETY: the caller's contract.
        let _ = unsafe { self.0.unchecked_advise_range(advice, range.start, range.len()) };
    }
}

/// Takes part of a mapped file out of resident memory.
pub fn evict(file: &Mmap, range: Range<usize>) {
    // SAFETY: a read-only file mapping reloads the same contents, so no borrower sees a change.
    let _ = unsafe { file.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) };
}

/// Where the file system can, this reads the file into huge pages and maps them whole.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn prefer_huge_pages(file: &Mmap) {
    #[cfg(target_os = "linux")]
    let _ = file.advise(memmap2::Advice::HugePage);
}

pub fn file_identity(file: &File) -> Option<FileIdentity> {
    // Some file systems number no inodes.
    let own = file.metadata().ok().filter(|own| own.ino() != 0)?;
    Some((own.dev(), own.ino(), own.len(), own.ctime(), own.ctime_nsec()))
}
