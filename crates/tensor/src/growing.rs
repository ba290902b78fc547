//! Memory that is written once, from the front, while what is already written is shared.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{OutOfMemory, Pages};

const LEAST_CAPACITY: usize = 1 << 20;

pub(crate) struct Growing {
    pages: Pages,
    start: NonNull<u8>,
    /// The end of what has been claimed for writing. It never falls while the memory is shared.
    claimed: AtomicUsize,
}

// SAFETY: the pointer is into `pages`. Bytes are written only by whoever claims them, before anyone reads them.
unsafe impl Send for Growing {}
// SAFETY: as above.
unsafe impl Sync for Growing {}

impl Growing {
    /// Memory that holds `pieces`, which have `len` bytes in all, and has room for as much again.
    pub fn of<'a>(len: usize, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Self, OutOfMemory> {
        let mut pages = Pages::new(len.saturating_mul(2).max(LEAST_CAPACITY))?;
        let (mut end, bytes) = (0, pages.as_mut_bytes());
        for piece in pieces {
            bytes[end..][..piece.len()].copy_from_slice(piece);
            end += piece.len();
        }
        assert_eq!(end, len, "the pieces have another length");
        Ok(Self { start: NonNull::from(bytes).cast(), pages, claimed: AtomicUsize::new(len) })
    }

    /// Makes the written part end with `range`, and gives that for writing.
    pub fn rewind(&mut self, range: Range<usize>) -> &mut [u8] {
        let claimed = self.claimed.get_mut();
        assert!(range.start <= range.end && range.end <= *claimed, "the range has not been written");
        *claimed = range.end;
        // SAFETY: the range is within the pages, and the exclusive borrow rules out any other reference to them.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start).as_ptr(), range.len()) }
    }

    /// Writes `bytes` at `end`, if they fit and that is where the written part ends.
    pub fn append(&self, end: usize, bytes: &[u8]) -> bool {
        let fits = self.pages.len().checked_sub(end).is_some_and(|room| bytes.len() <= room);
        let is_ours = fits && self.claimed.compare_exchange(end, end + bytes.len(), Relaxed, Relaxed).is_ok();
        if is_ours {
            // SAFETY: the range is within the pages, and was claimed just now, so nothing else refers to it.
            unsafe { self.start.add(end).as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        is_ours
    }

    /// # Safety
    /// All of `range` must have been written: by `of`, or by calls of `append` that have returned.
    pub unsafe fn written(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: by the caller's contract these bytes are in the pages and will not change.
        unsafe { std::slice::from_raw_parts(self.start.add(range.start).as_ptr(), range.len()) }
    }
}

#[cfg(test)]
mod tests {
    use crate::Tensor;

    #[test]
    fn only_the_longest_tensor_grows_in_place() {
        let rows = |values: &[i32]| Tensor::new(&[values.len(), 1], values.to_vec()).unwrap();
        let extended = |tensor: &Tensor, values: &[i32]| tensor.view().extended(rows(values).view()).unwrap();
        let base = extended(&rows(&[1]), &[2]);
        let (first, second) = (extended(&base, &[3, 4]), extended(&base, &[5]));
        assert_eq!([&base, &first, &second], [&rows(&[1, 2]), &rows(&[1, 2, 3, 4]), &rows(&[1, 2, 5])]);
        assert_eq!(first.as_bytes().as_ptr(), base.as_bytes().as_ptr());
        assert_ne!(second.as_bytes().as_ptr(), base.as_bytes().as_ptr());
    }
}
