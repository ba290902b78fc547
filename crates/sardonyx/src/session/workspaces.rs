//! The memory that runs work in, which is kept from one to the next.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{mem, process, thread};

use sardonyx_cpu::Lock;
use sardonyx_exec::{Arena, Frame, Plan};
use sardonyx_tensor::ValueRef;

/// What one run at a time works in.
#[derive(Default)]
pub(super) struct Workspace {
    pub arena: Arena,
    /// A frame for each plan that has been tried.
    pub frames: Vec<(Arc<Plan>, Frame)>,
    /// The plans that the current run has found not to fit.
    pub unfit: Vec<Arc<Plan>>,
    pub spare_inputs: Vec<ValueRef<'static>>,
}

/// A spare workspace that no run has needed for this long gives its memory back. Taking it again costs page faults,
/// which at this interval are a small part of the time.
const SPARE_FOR: Duration = Duration::from_millis(250);

/// The workspaces that no run is using.
#[derive(Default)]
pub(super) struct Workspaces(Arc<Lock<Idle>>);

#[derive(Default)]
struct Idle {
    /// The one that was used last is on top.
    #[allow(clippy::vec_box, reason = "a run takes one out and puts it back, which should move one word")]
    stack: Vec<Box<Workspace>>,
    /// How many at the bottom have not been used since the last sweep.
    unused: usize,
    /// How many at the bottom hold no memory.
    released: usize,
    sweeper: Option<Sweeper>,
}

/// A thread that lives while a spare workspace holds memory, since after a burst there may be no run to notice.
struct Sweeper {
    thread: thread::JoinHandle<()>,
    /// Dropping it ends the thread.
    leash: mpsc::Sender<()>,
    process: u32,
    is_done: bool,
}

impl Workspaces {
    /// The workspace that was used last, or a new one.
    pub fn take(&self) -> Box<Workspace> {
        let mut idle = self.0.lock();
        let workspace = idle.stack.pop();
        (idle.unused, idle.released) =
            (idle.unused.min(idle.stack.len()), idle.released.min(idle.stack.len()));
        drop(idle);
        workspace.unwrap_or_default()
    }

    /// Keeps the workspace of a finished run.
    pub fn put_back(&self, mut workspace: Box<Workspace>) {
        workspace.unfit.clear();
        workspace.arena.finish_run();
        let mut idle = self.0.lock();
        idle.stack.push(workspace);
        if idle.has_spares() && !idle.sweeper.as_ref().is_some_and(Sweeper::is_at_work) {
            let last = mem::replace(&mut idle.sweeper, Sweeper::start(self.0.clone()));
            last.into_iter().for_each(Sweeper::end);
        }
    }

    /// Gives the arenas' memory back to the system.
    pub fn release(&self) {
        let mut idle = self.0.lock();
        let all = idle.stack.len();
        idle.release_below(all);
    }
}

impl Drop for Workspaces {
    fn drop(&mut self) {
        // In a forked child the parent's sweeper never lets go of the list, which must not keep the plans alive.
        let idle = mem::take(&mut *self.0.lock());
        idle.sweeper.into_iter().for_each(Sweeper::end);
    }
}

impl Idle {
    /// Whether any but the top one holds memory.
    fn has_spares(&self) -> bool {
        self.stack.len() > self.released + 1
    }

    fn release_below(&mut self, end: usize) {
        self.stack[..end]
            .iter_mut()
            .skip(self.released)
            .for_each(|workspace| workspace.arena.release_after(0));
        self.released = self.released.max(end);
    }

    /// Releases the spares that have not been used since the last call, and tells whether any others are left.
    fn sweep(&mut self) -> bool {
        self.release_below(self.unused.min(self.stack.len().saturating_sub(1)));
        self.unused = self.stack.len();
        let has_spares = self.has_spares();
        self.sweeper.iter_mut().for_each(|sweeper| sweeper.is_done = !has_spares);
        has_spares
    }
}

impl Sweeper {
    fn start(idle: Arc<Lock<Idle>>) -> Option<Self> {
        let (leash, held) = mpsc::channel();
        let life = move || {
            while held.recv_timeout(SPARE_FOR) == Err(RecvTimeoutError::Timeout) && idle.lock().sweep() {}
        };
        let thread = thread::Builder::new().name("sardonyx-sweep".into()).spawn(life).ok()?;
        Some(Self { thread, leash, process: process::id(), is_done: false })
    }

    fn is_at_work(&self) -> bool {
        !self.is_done && self.process == process::id()
    }

    /// Waits for the thread, so that a library which is unloaded leaves none running. A forked child never had it.
    fn end(self) {
        if self.process != process::id() {
            return mem::forget(self);
        }
        drop(self.leash);
        let _ = self.thread.join();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn burst(workspaces: &Workspaces, runs: usize) {
        let taken = Vec::from_iter((0..runs).map(|_| workspaces.take()));
        taken.into_iter().for_each(|workspace| workspaces.put_back(workspace));
    }

    #[test]
    fn a_sweep_releases_only_what_was_not_needed_since_the_last() {
        let workspaces = Workspaces::default();
        // The sweeps are made here rather than by a thread.
        let (thread, (leash, _)) = (thread::spawn(|| ()), mpsc::channel());
        workspaces.0.lock().sweeper = Some(Sweeper { thread, leash, process: process::id(), is_done: false });
        let after = |runs| {
            burst(&workspaces, runs);
            let mut idle = workspaces.0.lock();
            (idle.sweep(), idle.released)
        };
        assert_eq!([12, 3, 3, 0].map(after), [(true, 0), (true, 9), (true, 9), (false, 11)]);
    }

    #[test]
    fn a_sweeper_that_a_fork_left_behind_keeps_no_workspace_alive() {
        let workspaces = Workspaces::default();
        burst(&workspaces, 2);
        let held_for_ever = workspaces.0.clone();
        drop(workspaces);
        assert!(held_for_ever.lock().stack.is_empty());
    }

    #[test]
    fn spares_are_released_even_if_no_run_follows() {
        let workspaces = Workspaces::default();
        burst(&workspaces, 1);
        assert!(workspaces.0.lock().sweeper.is_none(), "one caller needs no thread");
        for _ in 0..2 {
            burst(&workspaces, 4);
            while workspaces.0.lock().sweeper.as_ref().is_some_and(Sweeper::is_at_work) {
                thread::sleep(SPARE_FOR / 10);
            }
            assert_eq!(workspaces.0.lock().released, 3);
        }
    }
}
