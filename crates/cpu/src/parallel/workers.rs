//! The threads of a pool, each started when a team first reaches it.

use std::sync::OnceLock;

use super::{
    crowd::Team,
    sleeper::Sleeper,
    sync::{
        Mutex, Padded,
        atomic::{AtomicBool, AtomicUsize, Ordering::*},
        thread,
    },
};
use crate::system::clocks::CpuClock;

pub(super) struct Workers {
    /// Worker `n` is at `n - 1`.
    workers: Box<[Padded<Worker>]>,
    handles: Mutex<Vec<thread::JoinHandle<()>>>,
    started: AtomicUsize,
    /// The most that there can be, which falls when the system refuses one.
    most: AtomicUsize,
    dismissed: AtomicBool,
}

struct Worker {
    sleeper: Sleeper,
    clock: OnceLock<CpuClock>,
}

impl Workers {
    pub fn new(count: usize) -> Self {
        let worker = |_| Padded(Worker { sleeper: Sleeper::new(), clock: OnceLock::new() });
        Self {
            workers: (0..count).map(worker).collect(),
            handles: Mutex::new(Vec::new()),
            started: AtomicUsize::new(0),
            most: AtomicUsize::new(count),
            dismissed: AtomicBool::new(false),
        }
    }

    /// The most threads that can work at once, counting one caller.
    pub fn threads(&self) -> usize {
        1 + self.most.load(Relaxed)
    }

    /// Starts those of a team that are missing, as far as the system allows. `life` gives what a worker runs.
    #[inline]
    pub fn start<F: FnOnce() + Send + 'static>(&self, team: Team, life: impl Fn(usize) -> F) {
        let last = team.thread(team.size - 1);
        if last > self.started.load(Relaxed) {
            self.start_up_to(last, life);
        }
    }

    #[cold]
    fn start_up_to<F: FnOnce() + Send + 'static>(&self, last: usize, life: impl Fn(usize) -> F) {
        let mut handles = self.handles.lock().expect("nothing panics under this lock");
        for number in handles.len() + 1..=last {
            let Ok(handle) = thread::Builder::new().name(format!("sardonyx-{number}")).spawn(life(number))
            else {
                return self.most.store(number - 1, Relaxed);
            };
            CpuClock::of(&handle)
                .into_iter()
                .for_each(|clock| _ = self.workers[number - 1].0.clock.set(clock));
            handles.push(handle);
            self.started.store(number, Relaxed);
        }
    }

    pub fn sleeper(&self, number: usize) -> &Sleeper {
        &self.workers[number - 1].0.sleeper
    }

    #[inline]
    pub fn wake(&self, numbers: impl Iterator<Item = usize>) {
        Sleeper::wake(numbers.map(|number| self.sleeper(number)));
    }

    /// The clocks of a team's workers; none where the system has none.
    pub fn clocks(&self, team: Team) -> impl Iterator<Item = &CpuClock> + Clone {
        self.workers[team.first - 1..][..team.size - 1].iter().filter_map(|worker| worker.0.clock.get())
    }

    pub fn are_dismissed(&self) -> bool {
        self.dismissed.load(Relaxed)
    }

    /// Ends the threads, and waits until they have.
    pub fn dismiss(&self) {
        self.dismissed.store(true, Relaxed);
        self.wake(1..=self.workers.len());
        for handle in self.handles.lock().expect("nothing panics under this lock").drain(..) {
            // Workers catch the panics of bodies, so there is nothing to pass on.
            let _ = handle.join();
        }
    }
}
