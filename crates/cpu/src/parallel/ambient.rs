//! What is installed on a thread. Workers take on the caller's for the length of a region.

use std::{cell::RefCell, mem, ptr};

use super::{Cancel, Collector};

pub(super) struct Ambient {
    /// What this thread has installed itself. Read them with [`Self::collector`] and [`Self::cancel`].
    pub own_collector: Option<Collector>,
    pub own_cancel: Option<Cancel>,
    pub node: Option<u32>,
    /// Whether the thread is running a piece of a divided region.
    pub is_nested: bool,
    /// The state of the region that the thread is in, or null. It is borrowed rather than cloned, since every thread
    /// would otherwise write to the same reference counts.
    outer: *const Ambient,
}

/// Holds a state that changes places with the thread's, and changes back when dropped.
struct Swapped(Ambient);

impl Swapped {
    #[inline]
    fn new(state: Ambient) -> Self {
        let mut swapped = Self(state);
        Ambient::with(|ambient| mem::swap(ambient, &mut swapped.0));
        swapped
    }
}

impl Drop for Swapped {
    #[inline]
    fn drop(&mut self) {
        Ambient::with(|ambient| mem::swap(ambient, &mut self.0));
    }
}

#[cfg(not(loom))]
thread_local!(static AMBIENT: RefCell<Ambient> = const { RefCell::new(Ambient::NONE) });
#[cfg(loom)]
loom::thread_local!(static AMBIENT: RefCell<Ambient> = RefCell::new(Ambient::NONE));

impl Ambient {
    const NONE: Self =
        Self { own_collector: None, own_cancel: None, node: None, is_nested: false, outer: ptr::null() };

    /// Gives access to this thread's state, which is empty once the thread is ending.
    #[inline]
    pub fn with<R>(mut access: impl FnMut(&mut Self) -> R) -> R {
        AMBIENT
            .try_with(|ambient| access(&mut ambient.borrow_mut()))
            .unwrap_or_else(|_| access(&mut { Self::NONE }))
    }

    /// Calls `work` with this thread's state. Meanwhile the thread has a stand-in, which sees the same collector and
    /// token, and whose changes end with the call.
    #[inline]
    pub fn lend<R>(work: impl FnOnce(&Self) -> R) -> R {
        let own = Swapped::new(Self::NONE);
        Self::with(|ambient| {
            (ambient.node, ambient.is_nested, ambient.outer) = (own.0.node, own.0.is_nested, &own.0)
        });
        work(&own.0)
    }

    fn outer(&self) -> Option<&Self> {
        // SAFETY: only `lend` and `run_nested` set the pointer, to a state that outlives their call, and the state
        // that has the pointer is dropped within that call.
        unsafe { self.outer.as_ref() }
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
        let _own = Swapped::new(Self { node: self.node, is_nested: true, outer: self, ..Self::NONE });
        piece()
    }
}
