//! Asks the processor that we run on what it is.

use super::{Processor, Topology};

pub(super) fn detect(topology: &Topology) -> Processor {
    let mut processor = identify();
    topology.add_to(&mut processor);
    processor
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
        (Feature::I8mm, detected!("i8mm")),
        (Feature::Sve, detected!("sve")),
        (Feature::Sve2, detected!("sve2")),
    ];
    let features = features.into_iter().filter_map(|(feature, present)| present.then_some(feature));
    crate::system::arm_identity().describe(features.collect())
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn identify() -> Processor {
    Processor::default()
}
