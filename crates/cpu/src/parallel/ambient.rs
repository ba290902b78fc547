//! What is installed on a thread. Workers take on the caller's for the length of a region.

use std::{cell::RefCell, mem};

use super::{Cancel, Collector};

pub(super) struct Ambient {
    pub collector: Option<Collector>,
    pub cancel: Option<Cancel>,
    pub node: Option<u32>,
    /// Whether the thread is running a piece of a region.
    pub nested: bool,
}

#[cfg(not(loom))]
thread_local!(static AMBIENT: RefCell<Ambient> = const { RefCell::new(Ambient::NONE) });
#[cfg(loom)]
loom::thread_local!(static AMBIENT: RefCell<Ambient> = RefCell::new(Ambient::NONE));

impl Ambient {
    const NONE: Self = Self { collector: None, cancel: None, node: None, nested: false };

    /// Gives access to this thread's state, which is empty once the thread is ending.
    pub fn with<R>(mut access: impl FnMut(&mut Self) -> R) -> R {
        AMBIENT
            .try_with(|ambient| access(&mut ambient.borrow_mut()))
            .unwrap_or_else(|_| access(&mut { Self::NONE }))
    }

    /// A copy of this thread's state.
    pub fn current() -> Self {
        Self::with(|ambient| ambient.duplicate())
    }

    fn duplicate(&self) -> Self {
        Self {
            collector: self.collector.as_ref().map(Collector::share),
            cancel: self.cancel.clone(),
            ..*self
        }
    }

    /// Runs a piece of a region under this state, then restores the thread's own, also on panic.
    pub fn run_nested(&self, piece: impl FnOnce()) {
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
        let mut guard = Swap(Self { nested: true, ..self.duplicate() });
        guard.swap();
        piece();
    }
}
