//! The threads of a session's asynchronous runs.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use sardonyx::ort::Code;
use sardonyx_cpu::Lock;

use crate::boundary::{Failure, Result};

/// It must not panic.
type Job = Box<dyn FnOnce() + Send>;

/// Does jobs in the order of their arrival, on threads that it starts as it needs them, up to a limit. Dropping it
/// waits until all are done.
pub struct Queue {
    limit: usize,
    crew: Lock<Crew>,
}

#[derive(Default)]
struct Crew {
    /// The process that the workers are threads of.
    process: u32,
    workers: Vec<JoinHandle<()>>,
    board: Arc<Board>,
}

#[derive(Default)]
struct Board {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    idle_workers: usize,
    is_closed: bool,
}

impl Board {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The next job, once there is one; `None` if there will be no more.
    fn next(&self) -> Option<Job> {
        let mut state = self.state();
        state.idle_workers += 1;
        let waited = self.changed.wait_while(state, |state| state.jobs.is_empty() && !state.is_closed);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.idle_workers -= 1;
        state.jobs.pop_front()
    }
}

impl Queue {
    pub fn new(limit: usize) -> Self {
        Self { limit, crew: Lock::default() }
    }

    /// The crew of this process. A forked child has none of its parent's workers, and must not wait for them.
    fn crew(&self) -> MutexGuard<'_, Crew> {
        let (mut crew, process) = (self.crew.lock(), std::process::id());
        if std::mem::replace(&mut crew.process, process) != process && !crew.workers.is_empty() {
            std::mem::forget(std::mem::replace(&mut *crew, Crew { process, ..Crew::default() }));
        }
        crew
    }

    pub fn push(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let Crew { workers, board, .. } = &mut *self.crew();
        let mut state = board.state();
        if state.jobs.len() >= state.idle_workers && workers.len() < self.limit {
            let board = board.clone();
            let work = move || std::iter::from_fn(|| board.next()).for_each(|job| job());
            // A run needs as much stack as on a main thread.
            match thread::Builder::new().name("sardonyx-run".into()).stack_size(8 << 20).spawn(work) {
                Ok(worker) => workers.push(worker),
                Err(cause) if workers.is_empty() => {
                    return Err(Failure::new(
                        Code::Fail,
                        format!("no thread can be started for the run: {cause}"),
                    ));
                }
                Err(_) => {}
            }
        }
        state.jobs.push_back(Box::new(job));
        board.changed.notify_one();
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let Crew { workers, board, .. } = std::mem::take(&mut *self.crew());
        board.state().is_closed = true;
        board.changed.notify_all();
        // A job may itself release the session. Its thread then ends on its own.
        for worker in workers.into_iter().filter(|worker| worker.thread().id() != thread::current().id()) {
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn every_job_is_done_on_a_few_threads_before_the_queue_is_gone() {
        let (queue, (sender, done)) = (Queue::new(3), channel());
        for sender in std::iter::repeat_n(sender, 500) {
            queue.push(move || sender.send(thread::current().id()).unwrap()).unwrap();
        }
        drop(queue);
        let threads = Vec::from_iter(done.try_iter());
        assert_eq!(threads.len(), 500);
        assert!(HashSet::<_>::from_iter(threads).len() <= 3);
    }

    #[test]
    fn a_job_can_drop_its_own_queue() {
        let (queue, (give, take), (sender, done)) = (Queue::new(1), channel::<Queue>(), channel());
        queue.push(move || drop(take.recv())).unwrap();
        queue.push(move || sender.send(()).unwrap()).unwrap();
        give.send(queue).ok();
        done.recv().unwrap();
    }
}
