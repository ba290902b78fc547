//! Noticing that the process has forked, and so has lost all its other threads.

use std::sync::atomic::{AtomicUsize, Ordering::*};

static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// A number that differs between a process and its forked children, once `watch` has been called.
#[inline]
pub fn generation() -> usize {
    GENERATION.load(Relaxed)
}

#[cfg(unix)]
pub fn watch() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    // A fork in the middle of a `Once` would hang the child, whereas registering twice is harmless.
    static WATCHING: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    if !WATCHING.load(Acquire) {
        // SAFETY: the handler only touches an atomic, which is allowed between `fork` and `exec`.
        let status = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        WATCHING.store(status == 0, Release);
    }
}

#[cfg(not(unix))]
pub fn watch() {}
