//! What executors hold of a pool: it survives a `fork`, and can be shared across the process.

use std::sync::{
    Arc, LazyLock, Weak,
    atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::*},
};

use super::{
    Lock,
    pool::{Limits, Pool},
};
use crate::processor::Allowance;
use crate::system::fork;

pub(super) struct PoolHandle {
    pub id: u64,
    threads: usize,
    has_slow_cores: bool,
    /// The most threads that an executor of the pool has asked for.
    widest: AtomicUsize,
    /// The pool and its fork generation, from `Box::into_raw`. One of an earlier generation has lost its threads,
    /// perhaps halfway through something. It is leaked, so each lives as long as the handle.
    current: AtomicPtr<(Pool, usize)>,
}

/// A number that no other pool or executor has, and that is not zero.
pub(super) fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl PoolHandle {
    /// A pool for one executor and its clones.
    pub fn new(threads: usize, has_slow_cores: bool) -> Self {
        fork::watch();
        let pool = Box::into_raw(Box::new((Pool::new(threads, has_slow_cores), fork::generation())));
        let (widest, current) = (AtomicUsize::new(threads), AtomicPtr::new(pool));
        Self { id: new_id(), threads, has_slow_cores, widest, current }
    }

    /// The process's pool of `size` threads on these processors, for an executor that uses `threads` of them.
    ///
    /// Workers inherit the affinity of the thread that starts them, so callers that are confined to different
    /// processors have different pools.
    pub fn shared(allowance: Allowance, size: usize, threads: usize) -> Arc<Self> {
        type Pools = Vec<(Allowance, Weak<PoolHandle>)>;
        static POOLS: LazyLock<Lock<Pools>> = LazyLock::new(Lock::default);
        let mut pools = POOLS.lock();
        pools.retain(|(_, pool)| pool.strong_count() > 0);
        let same = pools.iter().filter(|(own, _)| *own == allowance);
        let found = same.filter_map(|(_, pool)| pool.upgrade()).find(|pool| pool.threads == size);
        let pool = found.unwrap_or_else(|| {
            let pool = Arc::new(Self::new(size, allowance.is_hybrid));
            pool.widest.store(threads, Relaxed);
            pools.push((allowance, Arc::downgrade(&pool)));
            pool
        });
        pool.widest.fetch_max(threads, Relaxed);
        pool
    }

    pub fn limits(&self, threads: usize) -> Limits {
        Limits { own: threads, widest: self.widest.load(Relaxed) }
    }

    /// The pool of this process.
    #[inline]
    pub fn get(&self) -> &Pool {
        loop {
            let current = self.current.load(Acquire);
            // SAFETY: the pointer is from a box, which is not freed before `self` is dropped.
            let (pool, generation) = unsafe { &*current };
            if *generation == fork::generation() {
                return pool;
            }
            self.replace(current);
        }
    }

    #[cold]
    fn replace(&self, old: *mut (Pool, usize)) {
        let new = Box::into_raw(Box::new((Pool::new(self.threads, self.has_slow_cores), fork::generation())));
        if self.current.compare_exchange(old, new, Release, Relaxed).is_err() {
            // SAFETY: another thread was first, so nobody has seen this box.
            drop(unsafe { Box::from_raw(new) });
        }
    }
}

impl Drop for PoolHandle {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: the pointer is from a box, and nothing borrows `self` any more.
        unsafe {
            if (*current).1 == fork::generation() {
                drop(Box::from_raw(current));
            }
        }
    }
}
