//! What differs from one operating system to another. Each gives `None`, or an empty topology, for what it cannot tell.

pub(crate) mod clocks;
pub(crate) mod fork;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod other;

use std::time::Duration;

#[cfg(target_arch = "aarch64")]
pub(crate) use other::arm_identity;
pub(crate) use other::{affinity, topology};

/// The most memory that the process has had resident.
pub fn peak_resident_bytes() -> Option<u64> {
    other::peak_resident_bytes()
}

/// A clock that runs while the calling thread waits for a core. Only differences between its readings mean anything.
///
/// Linux counts just the time in the scheduler's queue. Elsewhere it also runs while the thread sleeps.
pub fn time_without_core() -> Option<Duration> {
    other::time_without_core()
}

/// Asks that this process may use AMX, and tells whether it may. Only Linux is asked.
///
/// Signal frames grow by 8 KiB, so Linux refuses if a thread has too small a stack for signals, and afterwards refuses
/// such stacks. That is why nothing asks before it has a use for AMX.
pub fn enable_amx() -> bool {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    {
        const REQUEST_PERMISSION: libc::c_long = 0x1023;
        const TILE_DATA: libc::c_long = 18;
        // SAFETY: this request takes no pointer, and may be repeated.
        unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 }
    }
    #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
    false
}
