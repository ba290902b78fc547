//! Linux, which tells most things in files.

use std::fs::read_to_string;
use std::time::Duration;

use crate::processor::{ArmIdentity, Topology};

fn read_sysfs(path: &str) -> Option<String> {
    read_to_string(format!("/sys/devices/system/cpu/{path}")).ok()
}

pub fn topology() -> Topology {
    Topology::from_sysfs(&read_sysfs)
}

#[cfg_attr(not(target_arch = "aarch64"), expect(dead_code))]
pub fn arm_identity() -> ArmIdentity {
    ArmIdentity::from_sysfs(&read_sysfs)
}

/// The hardware threads that the calling thread may run on.
pub fn affinity() -> Option<Vec<u16>> {
    // SAFETY: zeros are an empty set, the call writes no more than the size that it is given, and each position
    // that is tested lies within the set.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        let is_known = libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0;
        is_known.then(|| {
            (0..8 * size_of_val(&set) as u16).filter(|&cpu| libc::CPU_ISSET(cpu.into(), &set)).collect()
        })
    }
}

/// Not `getrusage`, whose peak a process inherits from the one that started it.
pub fn peak_resident_bytes() -> Option<u64> {
    let status = read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}

pub fn time_without_core() -> Option<Duration> {
    let statistics = read_to_string("/proc/thread-self/schedstat").ok()?;
    statistics.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos)
}
