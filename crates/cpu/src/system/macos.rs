//! macOS.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::time::Duration;

use super::clocks;
use crate::processor::{ArmIdentity, Topology};

fn sysctl(name: &str) -> Option<usize> {
    let (name, mut value, mut len) = (CString::new(name).ok()?, 0usize, size_of::<usize>());
    // SAFETY: the call writes at most `len` bytes. A 32-bit answer fills the low half, as every Mac is little-endian.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), (&raw mut value).cast(), &mut len, std::ptr::null_mut(), 0)
    };
    (status == 0).then_some(value)
}

pub fn topology() -> Topology {
    Topology::from_sysctl(&sysctl)
}

#[cfg_attr(not(target_arch = "aarch64"), expect(dead_code))]
pub fn arm_identity() -> ArmIdentity {
    ArmIdentity::APPLE
}

/// A thread cannot be bound to cores here.
pub fn affinity() -> Option<Vec<u16>> {
    None
}

pub fn peak_resident_bytes() -> Option<u64> {
    let mut usage = MaybeUninit::uninit();
    // SAFETY: the call fills in `usage` when it succeeds.
    let usage = unsafe {
        (libc::getrusage(libc::RUSAGE_SELF, usage.as_mut_ptr()) == 0).then(|| usage.assume_init())
    }?;
    // Unlike other systems, macOS gives this in bytes.
    usage.ru_maxrss.try_into().ok()
}

pub fn time_without_core() -> Option<Duration> {
    clocks::read(libc::CLOCK_UPTIME_RAW)?.checked_sub(clocks::read(libc::CLOCK_THREAD_CPUTIME_ID)?)
}
