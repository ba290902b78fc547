//! What is installed on a thread. Workers take on the caller's for the length of a region.

use std::{cell::RefCell, mem, ptr};

use super::{Cancel, Collector};

pub(super) struct Ambient {
    /// What this thread has installed itself. Read them with [`Self::collector`] and [`Self::cancel`].
    pub own_collector: Option<Collector>,
    pub own_cancel: Option<Cancel>,
    pub node: Option<u32>,
    /// The state of the region that the thread is running a piece of, or null. It is borrowed rather than cloned,
    /// since every thread would otherwise write to the same reference counts.
    outer: *const Ambient,
}

#[cfg(not(loom))]
thread_local!(static AMBIENT: RefCell<Ambient> = const { RefCell::new(Ambient::NONE) });
#[cfg(loom)]
loom::thread_local!(static AMBIENT: RefCell<Ambient> = RefCell::new(Ambient::NONE));

impl Ambient {
    const NONE: Self = Self { own_collector: None, own_cancel: None, node: None, outer: ptr::null() };

    /// Gives access to this thread's state, which is empty once the thread is ending.
    #[inline]
    pub fn with<R>(mut access: impl FnMut(&mut Self) -> R) -> R {
        AMBIENT
            .try_with(|ambient| access(&mut ambient.borrow_mut()))
            .unwrap_or_else(|_| access(&mut { Self::NONE }))
    }

    /// Calls `work` with a copy of this thread's state, so that it may change the original.
    #[inline]
    pub fn with_copy<R>(work: impl FnOnce(&Self) -> R) -> R {
        work(&Self::with(|ambient| Self {
            own_collector: ambient.own_collector.as_ref().map(Collector::share),
            own_cancel: ambient.own_cancel.clone(),
            ..*ambient
        }))
    }

    fn outer(&self) -> Option<&Self> {
        // SAFETY: only `run_nested` sets the pointer, to a state that it borrows until it has taken the pointer out
        // again. A copy is made and dropped within one call, so within that time too.
        unsafe { self.outer.as_ref() }
    }

    /// Whether the thread is running a piece of a region.
    pub fn is_nested(&self) -> bool {
        !self.outer.is_null()
    }

    pub fn collector(&self) -> Option<&Collector> {
        self.own_collector.as_ref().or_else(|| self.outer()?.collector())
    }

    pub fn cancel(&self) -> Option<&Cancel> {
        self.own_cancel.as_ref().or_else(|| self.outer()?.cancel())
    }

    /// Runs a piece of a region under this state, then restores the thread's own, also on panic.
    #[inline]
    pub fn run_nested<R>(&self, piece: impl FnOnce() -> R) -> R {
        struct Swap(Ambient);
        impl Swap {
            fn swap(&mut self) {
                Ambient::with(|ambient| mem::swap(ambient, &mut self.0));
            }
        }
        impl Drop for Swap {
            fn drop(&mut self) {
                self.swap();
            }
        }
        let mut guard = Swap(Self { node: self.node, outer: self, ..Self::NONE });
        guard.swap();
        piece()
    }
}
