//! Packing many middle-sized, long-lived buffers onto shared huge pages.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use crate::headroom::is_plentiful;
use crate::{ALIGNMENT, Pages};

const SLAB_BYTES: usize = 64 << 20;

/// A smaller buffer is likely to fit in a gap of the heap, whose pages are there already.
const LEAST_PART: usize = 64 << 10;

/// What a small model needs stays on ordinary pages.
const SMALL_START: usize = 2 << 20;

thread_local! {
    /// The newest slab, and how much of it has been given out. No part is given out twice. Each thread has its
    /// own, since two threads that touch one fresh huge page both pay for clearing it.
    static NEWEST: RefCell<(Weak<Pages>, usize)> = const { RefCell::new((Weak::new(), 0)) };
}

/// A zeroed range of a slab, which it keeps alive.
#[derive(Debug)]
pub(crate) struct Part {
    slab: Arc<Pages>,
    offset: usize,
    len: usize,
}

impl Part {
    /// `None` if `len` is too small or too large for a slab, or if address space is too scarce for another slab.
    pub fn new(len: usize) -> Option<Self> {
        if !(LEAST_PART..=SLAB_BYTES / 4).contains(&len) {
            return None;
        }
        NEWEST.with_borrow_mut(|newest| {
            let (slab, offset) = match newest.0.upgrade() {
                Some(slab) if newest.1 + len <= SLAB_BYTES => (slab, newest.1),
                _ if !is_plentiful(SLAB_BYTES) => return None,
                _ => (Arc::new(Pages::with_small_start(SMALL_START, SLAB_BYTES).ok()?), 0),
            };
            slab.commit(offset + len).ok()?;
            *newest = (Arc::downgrade(&slab), (offset + len).next_multiple_of(ALIGNMENT));
            Some(Self { slab, offset, len })
        })
    }

    pub fn as_mut_bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range lies in the slab, and belongs to this part alone.
        unsafe { std::slice::from_raw_parts_mut(self.slab.start().as_ptr().add(self.offset), self.len) }
    }
}

impl Drop for Part {
    /// Other sessions' weights may keep the slab alive, so the part gives back its own pages.
    fn drop(&mut self) {
        // SAFETY: nothing borrows the part any more, and its range is never given out again.
        unsafe { self.slab.release(self.offset..self.offset + self.len) }
    }
}

#[cfg(test)]
mod tests {
    use crate::Buffer;

    #[test]
    fn parts_start_as_zeros_and_outlive_their_neighbours() {
        let filled = |value: u8| {
            let mut buffer = Buffer::long_lived(300_001 * usize::from(value)).unwrap();
            assert!(buffer.as_bytes().iter().all(|&byte| byte == 0));
            buffer.as_mut_bytes().fill(value);
            buffer
        };
        let [first, second, third] = [1, 2, 3].map(filled);
        drop(second);
        assert_eq!((first.as_bytes(), third.as_bytes()), (&vec![1; 300_001][..], &vec![3; 900_003][..]));
    }
}
