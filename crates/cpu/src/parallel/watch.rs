//! Asking a host, now and then, whether to stop.

use std::{
    fmt,
    panic::AssertUnwindSafe,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread::{self, ThreadId},
};

use crate::system::clocks::coarse_millis;

/// Asking Python can wait 5 ms for its lock, and a person does not notice this delay.
const PERIOD_MILLIS: u64 = 100;

pub(super) struct Watch {
    interrupted: AssertUnwindSafe<Box<dyn Fn() -> bool + Send + Sync>>,
    owner: ThreadId,
    next: AtomicU64,
    fired: AtomicBool,
}

impl Watch {
    pub fn new(interrupted: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            interrupted: AssertUnwindSafe(Box::new(interrupted)),
            owner: thread::current().id(),
            next: AtomicU64::new(coarse_millis() + PERIOD_MILLIS),
            fired: AtomicBool::new(false),
        }
    }

    pub fn has_fired(&self) -> bool {
        self.fired.load(Relaxed)
    }

    /// Whether this thread should [ask](Self::ask) now.
    pub fn is_due(&self) -> bool {
        coarse_millis() >= self.next.load(Relaxed)
            && thread::current().id() == self.owner
            && !self.has_fired()
    }

    pub fn ask(&self) -> bool {
        // Work that the host does while it is being asked must not ask again.
        self.next.store(u64::MAX, Relaxed);
        self.fired.store((self.interrupted.0)(), Relaxed);
        self.next.store(coarse_millis() + PERIOD_MILLIS, Relaxed);
        self.has_fired()
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("fired", &self.fired).finish_non_exhaustive()
    }
}
