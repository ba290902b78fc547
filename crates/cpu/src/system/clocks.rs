//! The clocks that the standard library lacks.

pub use system::{CpuClock, coarse_millis};

#[cfg(any(target_os = "macos", all(target_os = "linux", not(loom))))]
pub(super) fn read(clock: libc::clockid_t) -> Option<std::time::Duration> {
    let mut time = std::mem::MaybeUninit::uninit();
    // SAFETY: any id may be passed, and the call fills in `time` when it succeeds.
    let time = unsafe { (libc::clock_gettime(clock, time.as_mut_ptr()) == 0).then(|| time.assume_init()) }?;
    Some(std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

#[cfg(all(target_os = "linux", not(loom)))]
mod system {
    use std::{os::unix::thread::JoinHandleExt, thread::JoinHandle, time::Duration};

    use super::read;

    /// A steady time that is only good to a few milliseconds, but several times quicker to read.
    pub fn coarse_millis() -> u64 {
        read(libc::CLOCK_MONOTONIC_COARSE)
            .map_or(0, |time| time.as_secs() * 1000 + u64::from(time.subsec_millis()))
    }

    /// Tells how long a thread has had a core.
    pub struct CpuClock(libc::clockid_t);

    impl CpuClock {
        /// `None` if the system does not count finely, as some sandboxes do not.
        pub fn of(thread: &JoinHandle<()>) -> Option<Self> {
            let own = || read(libc::CLOCK_THREAD_CPUTIME_ID);
            let is_fine = (0..3).all(|_| own() < own());
            let mut clock = 0;
            // SAFETY: the handle proves that the thread has been neither joined nor detached.
            let status = unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t() as _, &mut clock) };
            (is_fine && status == 0).then_some(Self(clock))
        }

        pub fn read(&self) -> Option<Duration> {
            read(self.0)
        }
    }
}

#[cfg(not(all(target_os = "linux", not(loom))))]
mod system {
    use std::{
        sync::LazyLock,
        time::{Duration, Instant},
    };

    pub fn coarse_millis() -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_millis() as u64
    }

    pub enum CpuClock {}

    impl CpuClock {
        pub fn of<T>(_thread: &T) -> Option<Self> {
            None
        }

        pub fn read(&self) -> Option<Duration> {
            match *self {}
        }
    }
}
