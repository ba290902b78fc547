//! Stopping work from outside.

use std::{
    marker::PhantomData,
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use super::ambient::Ambient;

/// A request to stop: a flag that all clones share, and an optional deadline.
///
/// While a token is [installed](Self::install) and cancelled, regions skip the work that they have not
/// begun, and return normally. So check the token before you trust what a region wrote.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    flag: Arc<AtomicBool>,
    deadline: Option<Instant>,
}

impl Cancel {
    /// A token that is not cancelled and has no deadline.
    pub fn new() -> Self {
        Self::default()
    }

    /// A token with the same flag that is also cancelled from `deadline` on. An earlier deadline stays.
    #[must_use]
    pub fn with_deadline(&self, deadline: Instant) -> Self {
        let deadline = self.deadline.map_or(deadline, |earlier| earlier.min(deadline));
        Self { flag: self.flag.clone(), deadline: Some(deadline) }
    }

    /// The deadline, if there is one.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Sets the flag, for good.
    pub fn cancel(&self) {
        self.flag.store(true, Relaxed);
    }

    /// Whether the flag is set or the deadline has passed.
    pub fn is_cancelled(&self) -> bool {
        self.flag.load(Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Whether a token is installed on this thread and is cancelled.
    pub fn requested() -> bool {
        Ambient::with(|ambient| ambient.cancel.as_ref().is_some_and(Self::is_cancelled))
    }

    /// Makes this the token of the calling thread's regions until the guard is dropped.
    pub fn install(&self) -> CancelScope {
        let previous = Ambient::with(|ambient| ambient.cancel.replace(self.clone()));
        CancelScope { previous, stays_on_thread: PhantomData }
    }
}

/// Restores the thread's previous [`Cancel`] token when dropped.
#[derive(Debug)]
#[must_use = "the token is uninstalled when the guard is dropped"]
pub struct CancelScope {
    previous: Option<Cancel>,
    stays_on_thread: PhantomData<*const ()>,
}

impl Drop for CancelScope {
    fn drop(&mut self) {
        Ambient::with(|ambient| mem::swap(&mut ambient.cancel, &mut self.previous));
    }
}
