//! Windows.

use std::time::Duration;

use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::SystemInformation::{
    GROUP_AFFINITY, GetLogicalProcessorInformationEx, RelationAll,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetCurrentThread, GetThreadGroupAffinity};

use crate::processor::{ArmIdentity, Topology, threads_in_group};

pub fn topology() -> Topology {
    let mut len = 0;
    // SAFETY: without a buffer, the call only says how large one must be.
    unsafe { GetLogicalProcessorInformationEx(RelationAll, std::ptr::null_mut(), &mut len) };
    let mut words = vec![0u64; (len as usize).div_ceil(8)];
    // SAFETY: the buffer is aligned, and holds `len` bytes.
    if unsafe { GetLogicalProcessorInformationEx(RelationAll, words.as_mut_ptr().cast(), &mut len) } == 0 {
        return Topology::default();
    }
    Topology::from_relations(&Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes).take(len as usize)))
}

#[cfg_attr(not(target_arch = "aarch64"), expect(dead_code))]
pub fn arm_identity() -> ArmIdentity {
    ArmIdentity::default()
}

/// The hardware threads of the calling thread's group that it may run on.
pub fn affinity() -> Option<Vec<u16>> {
    let mut own = GROUP_AFFINITY::default();
    // SAFETY: the call writes one such structure.
    let is_known = unsafe { GetThreadGroupAffinity(GetCurrentThread(), &mut own) } != 0;
    is_known.then(|| threads_in_group(own.Group, own.Mask as u64).collect())
}

pub fn peak_resident_bytes() -> Option<u64> {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    let len = size_of_val(&counters) as u32;
    // SAFETY: the call writes at most `len` bytes.
    let is_known = unsafe { K32GetProcessMemoryInfo(GetCurrentProcess(), &mut counters, len) } != 0;
    is_known.then_some(counters.PeakWorkingSetSize as u64)
}

/// Thread times move in steps of 16 ms, so this takes the thread's cycles, which are ticks of the time-stamp counter.
#[cfg(target_arch = "x86_64")]
pub fn time_without_core() -> Option<Duration> {
    use std::sync::LazyLock;
    use std::time::Instant;

    use windows_sys::Win32::System::WindowsProgramming::QueryThreadCycleTime;

    fn ticks() -> u64 {
        // SAFETY: every x86-64 processor has the instruction.
        unsafe { std::arch::x86_64::_rdtsc() }
    }
    static SECONDS_PER_TICK: LazyLock<f64> = LazyLock::new(|| {
        let (start, first) = (Instant::now(), ticks());
        std::thread::sleep(Duration::from_millis(2));
        start.elapsed().as_secs_f64() / ticks().wrapping_sub(first) as f64
    });
    let (seconds_per_tick, mut own) = (*SECONDS_PER_TICK, 0);
    // SAFETY: the call writes one number.
    (unsafe { QueryThreadCycleTime(GetCurrentThread(), &mut own) } != 0).then_some(())?;
    Duration::try_from_secs_f64(ticks().checked_sub(own)? as f64 * seconds_per_tick).ok()
}

#[cfg(not(target_arch = "x86_64"))]
pub fn time_without_core() -> Option<Duration> {
    None
}
