//! A lock that a forked child cannot hang on.

use std::fmt;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use super::Cancel;
use crate::system::fork;

/// A mutex around state that can be made again, such as a cache.
///
/// A forked child has none of its parent's other threads, so a lock that one of them held would never be released,
/// and its contents may be half changed. The child then starts again from the default value. A lock that was free
/// keeps its contents. A panic does not poison it.
pub struct Lock<T> {
    /// From `Box::into_raw`. One that was held across a fork is leaked, so each lives as long as the lock.
    mutex: AtomicPtr<Mutex<T>>,
    /// The fork generation in which `mutex` was last known to be usable, times two, plus [`CHECKING`].
    state: AtomicUsize,
    owns: std::marker::PhantomData<Mutex<T>>,
}

/// Set while one thread finds out whether the mutex has survived a fork.
const CHECKING: usize = 1;

impl<T> Lock<T> {
    /// A free lock around `value`.
    pub fn new(value: T) -> Self {
        fork::watch();
        let mutex = AtomicPtr::new(Box::into_raw(Box::new(Mutex::new(value))));
        Self { mutex, state: AtomicUsize::new(fork::generation() * 2), owns: Default::default() }
    }

    #[inline]
    fn current(&self) -> &Mutex<T> {
        // SAFETY: the pointer is from a box, which is not freed before `self` is dropped.
        unsafe { &*self.mutex.load(Acquire) }
    }

    fn is_held(&self) -> bool {
        matches!(self.current().try_lock(), Err(TryLockError::WouldBlock))
    }
}

impl<T: Default> Lock<T> {
    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.usable().lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a lock that may be held for long, unless the thread's [`Cancel`] token ends the wait.
    pub fn lock_until_cancelled(&self) -> Option<MutexGuard<'_, T>> {
        loop {
            match self.usable().try_lock() {
                Ok(guard) => return Some(guard),
                Err(TryLockError::Poisoned(guard)) => return Some(guard.into_inner()),
                Err(TryLockError::WouldBlock) if Cancel::requested() => return None,
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(500)),
            }
        }
    }

    #[inline]
    fn usable(&self) -> &Mutex<T> {
        let ready = fork::generation() * 2;
        if self.state.load(Acquire) != ready {
            self.recover(ready);
        }
        self.current()
    }

    /// No thread of this process takes the mutex until this returns, so whoever holds it is gone.
    #[cold]
    fn recover(&self, ready: usize) {
        loop {
            let state = self.state.load(Acquire);
            if state == ready {
                return;
            }
            if state != ready | CHECKING
                && self.state.compare_exchange(state, ready | CHECKING, Acquire, Relaxed).is_ok()
            {
                if self.is_held() {
                    self.mutex.store(Box::into_raw(Box::default()), Release);
                }
                return self.state.store(ready, Release);
            }
            std::thread::yield_now();
        }
    }
}

impl<T: Default> Default for Lock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for Lock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").finish_non_exhaustive()
    }
}

impl<T> Drop for Lock<T> {
    fn drop(&mut self) {
        // Only a thread that a fork has left behind can hold it now.
        if !self.is_held() {
            // SAFETY: the pointer is from a box, and nothing borrows `self` any more.
            drop(unsafe { Box::from_raw(*self.mutex.get_mut()) });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::time::Instant;

    use super::*;

    /// Calls `work` while another thread holds `lock`.
    fn while_held<R>(lock: &Lock<u32>, work: impl FnOnce() -> R) -> R {
        let barrier = Barrier::new(2);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _held = lock.lock();
                barrier.wait();
                barrier.wait();
            });
            barrier.wait();
            let result = work();
            barrier.wait();
            result
        })
    }

    #[test]
    #[cfg(unix)]
    fn a_child_keeps_a_free_lock_and_resets_a_held_one() {
        let (free, held) = (Lock::new(7), Lock::new(7));
        // SAFETY: the child only takes the locks and exits; the alarm ends it if it hangs.
        let status = while_held(&held, || unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                libc::alarm(20);
                libc::_exit(i32::from((*free.lock(), *held.lock()) != (7, 0)));
            }
            libc::waitpid(child, &mut status, 0);
            status
        });
        assert_eq!((status, *held.lock()), (0, 7));
    }

    #[test]
    fn a_deadline_ends_the_wait() {
        let lock = Lock::new(7);
        let _scope = Cancel::new().with_deadline(Instant::now() + Duration::from_millis(5)).install();
        assert!(while_held(&lock, || lock.lock_until_cancelled().is_none()));
        assert_eq!(lock.lock_until_cancelled().as_deref(), Some(&7));
    }
}
