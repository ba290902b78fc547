//! Memory that is written once, from the front, while what is already written is shared.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{OutOfMemory, Pages};

const LEAST_CAPACITY: usize = 1 << 20;

/// Bytes are written only by whoever claims them, before anyone reads them.
pub(crate) struct Growing {
    pages: Pages,
    /// The end of what has been claimed for writing. It never falls while the memory is shared.
    claimed: AtomicUsize,
}

impl Growing {
    /// Memory that holds `pieces`, which have `len` bytes in all, and has room for as much again.
    pub fn of<'a>(len: usize, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Self, OutOfMemory> {
        let mut pages = Pages::reserve(len.saturating_mul(2).max(LEAST_CAPACITY))?;
        pages.commit(len)?;
        let (mut end, bytes) = (0, pages.as_mut_bytes());
        for piece in pieces {
            bytes[end..][..piece.len()].copy_from_slice(piece);
            end += piece.len();
        }
        assert_eq!(end, len, "the pieces have another length");
        Ok(Self { pages, claimed: AtomicUsize::new(len) })
    }

    /// Makes the written part end with `range`, and gives that for writing.
    pub fn rewind(&mut self, range: Range<usize>) -> &mut [u8] {
        let claimed = self.claimed.get_mut();
        assert!(range.start <= range.end && range.end <= *claimed, "the range has not been written");
        *claimed = range.end;
        // SAFETY: the range is within the pages, and the exclusive borrow rules out any other reference to them.
        unsafe { std::slice::from_raw_parts_mut(self.pages.start().add(range.start).as_ptr(), range.len()) }
    }

    /// Writes `bytes` at `end`, if they fit and that is where the written part ends.
    pub fn append(&self, end: usize, bytes: &[u8]) -> bool {
        let fits = self.pages.commit(end.saturating_add(bytes.len())).is_ok();
        let is_ours = fits && self.claimed.compare_exchange(end, end + bytes.len(), Relaxed, Relaxed).is_ok();
        if is_ours {
            // SAFETY: the range is within the pages, and was claimed just now, so nothing else refers to it.
            unsafe {
                self.pages.start().add(end).as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
            };
        }
        is_ours
    }

    /// # Safety
    /// All of `range` must have been written: by `of`, or by calls of `append` that have returned.
    pub unsafe fn written(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: by the caller's contract these bytes are in the pages and will not change.
        unsafe { std::slice::from_raw_parts(self.pages.start().add(range.start).as_ptr(), range.len()) }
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
