//! Lends a pool to one caller at a time, starting it on first use and again after a `fork`.

use std::mem::ManuallyDrop;

use super::{
    fork,
    pool::Pool,
    sync::{
        UnsafeCell,
        atomic::{AtomicUsize, Ordering::*},
    },
};

const LENT: usize = 1;

pub(super) struct LazyPool {
    /// The fork generation to which `pool` belongs, times two, plus [`LENT`].
    state: AtomicUsize,
    /// A pool of an earlier generation has lost its threads, perhaps halfway through something. It is
    /// never read or dropped.
    pool: UnsafeCell<ManuallyDrop<Option<Pool>>>,
}

// SAFETY: `pool` is used only by the thread that set `LENT` in this generation, and a pool is `Send`.
unsafe impl Sync for LazyPool {}

impl LazyPool {
    pub fn new() -> Self {
        fork::watch();
        Self {
            state: AtomicUsize::new(fork::generation() * 2),
            pool: UnsafeCell::new(ManuallyDrop::new(None)),
        }
    }

    /// Calls `borrower` with the pool, unless another thread has it.
    pub fn try_with<R>(&self, threads: usize, borrower: impl FnOnce(&mut Pool) -> R) -> Option<R> {
        struct Loan<'a>(&'a AtomicUsize, usize);
        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                self.0.store(self.1, Release);
            }
        }

        let free = fork::generation() * 2;
        let state = self.state.load(Relaxed);
        if state == free | LENT {
            return None;
        }
        self.state.compare_exchange(state, free | LENT, Acquire, Relaxed).ok()?;
        let _loan = Loan(&self.state, free);
        Some(self.pool.with_mut(|pool| {
            // SAFETY: we set `LENT`, so the cell is ours, and what an earlier generation left is overwritten unread.
            let pool = unsafe {
                if state != free {
                    pool.write(ManuallyDrop::new(None));
                }
                &mut *pool
            };
            borrower(pool.get_or_insert_with(|| Pool::new(threads)))
        }))
    }
}

impl Drop for LazyPool {
    fn drop(&mut self) {
        if self.state.load(Relaxed) == fork::generation() * 2 {
            // SAFETY: we have `self` exclusively, and the pool is of this generation and not used again.
            self.pool.with_mut(|pool| unsafe { ManuallyDrop::drop(&mut *pool) });
        }
    }
}
