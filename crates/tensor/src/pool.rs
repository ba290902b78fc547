//! Reusing the memory of large buffers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use sardonyx_cpu::Lock;

use crate::buffer::{MAPPED_FROM, zeroed_block};
use crate::{ALIGNMENT, Buffer, OutOfMemory, Pages};

type Free = Lock<VecDeque<Pages>>;
type FreeBlocks = Lock<VecDeque<Vec<u8>>>;

/// A smaller buffer is cleared as fast as it would be found.
const LEAST_BLOCK: usize = 16 << 10;
/// The most blocks of the heap that a pool keeps.
const MOST_BLOCKS: usize = 128;

/// The largest buffer that [`BufferPool::recycle_during`] serves. All have this room, so that any fits any use.
const RECYCLED_BYTES: usize = 16 << 20;

thread_local! {
    static RECYCLER: RefCell<Option<Arc<Free>>> = const { RefCell::new(None) };
}

/// Hands out buffers that come back to it when they are dropped, which saves a page fault for every 4 KiB
/// of the next one. It holds no more than has been in use at one time.
#[derive(Debug, Default)]
pub struct BufferPool(Arc<Free>, Arc<FreeBlocks>);

/// A block of the heap that belongs to a pool.
#[derive(Debug)]
pub(crate) struct LentBlock {
    pub block: Vec<u8>,
    pub len: usize,
    home: Weak<FreeBlocks>,
}

/// Pages that belong to a pool.
#[derive(Debug)]
pub(crate) struct Lent {
    pub pages: Option<Pages>,
    pub len: usize,
    home: Weak<Free>,
}

impl BufferPool {
    /// A buffer of `bytes` with unspecified contents.
    pub fn take(&self, bytes: usize) -> Result<Buffer, OutOfMemory> {
        if bytes < MAPPED_FROM {
            return if bytes < LEAST_BLOCK { Buffer::zeroed(bytes) } else { self.take_block(bytes) };
        }
        let mut free = self.0.lock();
        let fit = free.iter().rposition(|pages| (bytes..=bytes.saturating_mul(2)).contains(&pages.len()));
        let pages = match fit.and_then(|index| free.remove(index)) {
            Some(pages) => pages,
            None => {
                let mut dropped = 0;
                while dropped < bytes
                    && let Some(oldest) = free.pop_front()
                {
                    dropped += oldest.len();
                }
                // The slack lets a result that grows a little with each run, such as a cache, fit again.
                Pages::if_plentiful(bytes.saturating_add(bytes / 8)).map_or_else(|| Pages::new(bytes), Ok)?
            }
        };
        pages.commit(bytes)?;
        Ok(Lent { pages: Some(pages), len: bytes, home: Arc::downgrade(&self.0) }.into())
    }

    fn take_block(&self, bytes: usize) -> Result<Buffer, OutOfMemory> {
        let mut free = self.1.lock();
        let fit = free.iter().rposition(|block| (bytes..=2 * bytes).contains(&(block.len() - ALIGNMENT)));
        // A block that does not fit makes way for the new one.
        let found = free.remove(fit.unwrap_or(0)).filter(|_| fit.is_some());
        drop(free);
        let block = found.map_or_else(|| zeroed_block(bytes + bytes / 8), Ok)?;
        Ok(LentBlock { block, len: bytes, home: Arc::downgrade(&self.1) }.into())
    }

    /// Has this pool serve the large buffers that `work` allocates on this thread, which should be temporary.
    pub fn recycle_during<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Free>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                RECYCLER.set(self.0.take());
            }
        }
        let _restore = Restore(RECYCLER.replace(Some(self.0.clone())));
        work()
    }

    /// Frees the buffers that have come back.
    pub fn clear(&self) {
        self.0.lock().clear();
        self.1.lock().clear();
    }
}

impl Lent {
    /// Memory with unspecified contents, if this thread is recycling buffers of this size.
    pub(crate) fn recycled(bytes: usize) -> Option<Self> {
        (MAPPED_FROM..=RECYCLED_BYTES).contains(&bytes).then_some(())?;
        let home = RECYCLER.try_with(|pool| pool.borrow().clone()).ok()??;
        let mut free = home.lock();
        let pages = match free.pop_back().filter(|pages| pages.len() >= bytes) {
            Some(pages) => pages,
            None => Pages::with_small_start(1 << 20, RECYCLED_BYTES).ok()?,
        };
        pages.commit(bytes).ok()?;
        Some(Self { pages: Some(pages), len: bytes, home: Arc::downgrade(&home) })
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            home.lock().extend(self.pages.take());
        }
    }
}

impl Drop for LentBlock {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            let mut free = home.lock();
            if free.len() < MOST_BLOCKS {
                free.push_back(std::mem::take(&mut self.block));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_buffer_serves_a_slightly_larger_request() {
        for bytes in [40_000, 1 << 20] {
            let pool = BufferPool::default();
            pool.take(bytes).unwrap().as_mut_bytes()[0] = 7;
            let again = pool.take(bytes + 4096).unwrap();
            assert_eq!((again.as_bytes()[0], again.len()), (7, bytes + 4096));
            assert_eq!(pool.take(bytes).unwrap().as_bytes()[0], 0, "a buffer in use is not handed out");
        }
    }

    #[test]
    fn a_recycled_buffer_is_the_same_memory_cleared() {
        BufferPool::default().recycle_during(|| {
            let first = Buffer::copy_of(&vec![7; 3 << 20]).unwrap().as_bytes().as_ptr();
            let second = Buffer::zeroed(1 << 20).unwrap();
            assert_eq!(second.as_bytes().as_ptr(), first);
            assert_eq!(second.as_bytes(), vec![0; 1 << 20]);
        });
    }
}
