//! Reads the raw facts of the machine that we run on.

use super::{Processor, allowance::Topology, sysfs};

pub(super) fn detect(topology: &Topology) -> Processor {
    let mut processor = identify();
    sysfs::add_topology(&mut processor, &read_sysfs, topology);
    processor
}

pub(super) fn read_sysfs(path: &str) -> Option<String> {
    std::fs::read_to_string(format!("/sys/devices/system/cpu/{path}")).ok()
}

/// The hardware threads that the calling thread may run on.
#[cfg(target_os = "linux")]
pub(super) fn affinity() -> Option<Vec<u16>> {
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

#[cfg(not(target_os = "linux"))]
pub(super) fn affinity() -> Option<Vec<u16>> {
    None
}

#[cfg(target_arch = "x86_64")]
fn identify() -> Processor {
    use std::arch::x86_64::{__cpuid_count, _xgetbv};

    let cpuid = |leaf, subleaf| {
        let registers = __cpuid_count(leaf, subleaf);
        [registers.eax, registers.ebx, registers.ecx, registers.edx]
    };
    let has_xgetbv = cpuid(1, 0)[2] & (1 << 27) != 0;
    // SAFETY: the OSXSAVE bit says that the instruction exists and is enabled.
    let xcr0 = if has_xgetbv { unsafe { _xgetbv(0) } } else { 0 };
    super::x86::describe(&cpuid, xcr0)
}

#[cfg(target_arch = "aarch64")]
fn identify() -> Processor {
    use std::arch::is_aarch64_feature_detected as detected;

    use super::Feature;

    let features = [
        (Feature::Neon, detected!("neon")),
        (Feature::DotProduct, detected!("dotprod")),
        (Feature::Sve, detected!("sve")),
        (Feature::Sve2, detected!("sve2")),
    ];
    let features = features.into_iter().filter_map(|(feature, present)| present.then_some(feature));
    super::arm::describe(&read_sysfs, features.collect())
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn identify() -> Processor {
    Processor::default()
}
