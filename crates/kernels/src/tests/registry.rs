use sardonyx_cpu::Processor;

use super::*;
use crate::Gemm;
use crate::family::{Family, Members};

/// Checks that a family's probe says something, and that each member that runs here agrees with the portable one.
pub(crate) fn check_family(family: &Family) {
    let members = Vec::from_iter(family.candidates().into_iter().filter_map(|(_, cpu)| cpu));
    assert!((family.probe)(members[0]).iter().any(|&value| value != 0.0));
    for &member in &members {
        assert!(family.agree(member, members[0]), "{member:?}");
    }
}

#[test]
fn the_self_check_fails_a_wrong_kernel() {
    let family = Family {
        name: "wrong",
        types: &[],
        members: Members::PLAIN,
        scratch: false,
        probe: |cpu| vec![cpu.lanes() as f32],
        usable: Default::default(),
        registering: Default::default(),
    };
    let [portable, emulated] = [0, 1].map(|index| family.candidates()[index].1.unwrap());
    assert!(!family.agree(emulated, portable));
}

#[test]
fn one_kernel_of_a_family_is_chosen() {
    let selected = Gemm::select(&Target::host(1));
    assert_eq!(Vec::from_iter(Gemm::supported().filter(|kernel| kernel.id().is_chosen())), [selected]);
    let specificity = |kernel: Gemm| kernel.id().attributes().selector.specificity();
    let suits = |kernel: &Gemm| kernel.id().attributes().selector.matches(Processor::usable(), Some(1));
    assert_eq!(Gemm::supported().filter(suits).map(specificity).max(), Some(specificity(selected)));
    assert!(Gemm::supported().any(|kernel| kernel.id().name() == "f32_gemm_6x8_portable"));
}

#[test]
fn a_kernel_has_the_tuning_of_its_own_target() {
    let usual = Target::host(1);
    let mut tuning = usual.tuning();
    tuning.depth_block = 48;
    let tuned = Gemm::select(&usual.with_tuning(tuning));
    assert_eq!((tuned.cpu.tuning, Gemm::select(&usual).cpu.tuning), (tuning, usual.tuning()));
}
