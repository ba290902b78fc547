//! A system that we cannot ask about its processor.

use std::time::Duration;

use crate::processor::{ArmIdentity, Topology};

pub fn topology() -> Topology {
    Topology::default()
}

#[cfg_attr(not(target_arch = "aarch64"), expect(dead_code))]
pub fn arm_identity() -> ArmIdentity {
    ArmIdentity::default()
}

pub fn affinity() -> Option<Vec<u16>> {
    None
}

pub fn peak_resident_bytes() -> Option<u64> {
    None
}

pub fn time_without_core() -> Option<Duration> {
    None
}
