//! Stopping work from outside.

use std::{
    marker::PhantomData,
    mem,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use super::{ambient::Ambient, watch::Watch};

/// A request to stop: a flag that all clones share, and an optional deadline.
///
/// While a token is [installed](Self::install) and cancelled, regions skip the work that they have not
/// begun, and return normally. So check the token before you trust what a region wrote.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    flag: Arc<AtomicBool>,
    deadline: Option<Instant>,
    watch: Option<Arc<Watch>>,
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
        Self { deadline: Some(deadline), ..self.clone() }
    }

    /// A token with the same flag and deadline that is also cancelled once `interrupted` returns true.
    ///
    /// That is asked only on this thread, from within its work, and about ten times a second. It serves a host
    /// that must be polled for signals.
    #[must_use]
    pub fn polling(&self, interrupted: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { watch: Some(Arc::new(Watch::new(interrupted))), ..self.clone() }
    }

    /// The deadline, if there is one.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Sets the flag, for good.
    pub fn cancel(&self) {
        self.flag.store(true, Relaxed);
    }

    /// Whether the flag is set, the deadline has passed or polling has found an interruption.
    pub fn is_cancelled(&self) -> bool {
        self.has_ended() || self.watch.as_ref().is_some_and(|watch| watch.is_due() && watch.ask())
    }

    fn has_ended(&self) -> bool {
        self.flag.load(Relaxed)
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
            || self.watch.as_ref().is_some_and(|watch| watch.has_fired())
    }

    /// Whether a token is installed on this thread and is cancelled.
    pub fn requested() -> bool {
        // The watch is asked outside the borrow, since the host may start work of its own.
        let (ended, due) = Ambient::with(|ambient| match ambient.cancel() {
            Some(cancel) => {
                (cancel.has_ended(), cancel.watch.as_ref().filter(|watch| watch.is_due()).cloned())
            }
            None => (false, None),
        });
        ended || due.is_some_and(|watch| watch.ask())
    }

    /// Calls `body` on consecutive pieces of `chunks`, sized to take a few milliseconds, until cancelled.
    pub(super) fn run_in_pieces(&self, mut chunks: Range<usize>, body: impl Fn(Range<usize>)) {
        const FIRST_PIECE: usize = 64;
        const PACE: Duration = Duration::from_millis(2);
        let (mut len, mut began) = (FIRST_PIECE, (chunks.len() > FIRST_PIECE).then(Instant::now));
        while !chunks.is_empty() && !self.is_cancelled() {
            let end = chunks.end.min(chunks.start + len);
            body(mem::replace(&mut chunks.start, end)..end);
            if let Some(began) = &mut began {
                let took = mem::replace(began, Instant::now()).elapsed();
                len = if took < PACE {
                    (2 * len).min(chunks.end)
                } else if took > 2 * PACE {
                    len.div_ceil(2)
                } else {
                    len
                };
            }
        }
    }

    /// Makes this the token of the calling thread's regions until the guard is dropped.
    pub fn install(&self) -> CancelScope {
        let previous = Ambient::with(|ambient| ambient.own_cancel.replace(self.clone()));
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
        Ambient::with(|ambient| mem::swap(&mut ambient.own_cancel, &mut self.previous));
    }
}
