//! Waiting that spins first and then sleeps.

use std::time::{Duration, Instant};

use super::sync::{
    Condvar, Mutex,
    atomic::{AtomicBool, Ordering::*, fence},
};

/// Long enough to bridge the serial work between two regions, since waking a thread costs tens of
/// microseconds, and short enough that an idle process sleeps.
const SPIN: Duration = Duration::from_micros(200);

/// Where one thread waits for a condition that others make true.
pub(super) struct Sleeper {
    /// Written only under `lock`.
    asleep: AtomicBool,
    lock: Mutex<()>,
    wakeup: Condvar,
}

impl Sleeper {
    pub fn new() -> Self {
        Self { asleep: AtomicBool::new(false), lock: Mutex::new(()), wakeup: Condvar::new() }
    }

    /// Returns once `ready` has been true, without spinning.
    pub fn sleep_until(&self, mut ready: impl FnMut() -> bool) {
        let mut guard = self.lock.lock().expect("nothing panics under this lock");
        loop {
            self.asleep.store(true, Relaxed);
            // Pairs with the fence in `wake`: we see the condition, or the waker sees us asleep.
            fence(SeqCst);
            if ready() {
                break self.asleep.store(false, Relaxed);
            }
            guard = self.wakeup.wait(guard).expect("nothing panics under this lock");
        }
    }

    /// Wakes those that sleep. Call it after making their conditions true.
    #[inline]
    pub fn wake<'a>(sleepers: impl IntoIterator<Item = &'a Self>) {
        fence(SeqCst);
        for sleeper in sleepers {
            if sleeper.asleep.load(Relaxed) {
                sleeper.rouse();
            }
        }
    }

    #[cold]
    fn rouse(&self) {
        let guard = self.lock.lock();
        // This spares later wakers the system call while the thread waits for a core.
        self.asleep.store(false, Relaxed);
        drop(guard);
        self.wakeup.notify_one();
    }
}

/// Whether `ready` becomes true soon. It calls `pause` every few microseconds.
#[inline]
pub(super) fn spin_until(mut ready: impl FnMut() -> bool, pause: impl Fn()) -> bool {
    if cfg!(loom) {
        return ready();
    }
    // A short wait reads no clock.
    let mut start = None;
    loop {
        for _ in 0..512 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
        pause();
    }
}
