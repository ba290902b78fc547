use std::time::Duration;

use crate::isa::{InstructionSet, Isa};
use crate::registry::Family;
use crate::{FAMILIES, Gemm, KernelId, set_counting};

#[test]
fn one_kernel_of_a_family_is_chosen() {
    let chosen: Vec<_> =
        KernelId::all().filter(|id| id.name().starts_with("f32_gemm_6x") && id.is_chosen()).collect();
    assert_eq!(chosen, [Gemm::select().id()]);
    let specificity = |kernel: Gemm| kernel.id().attributes().selector.specificity();
    assert_eq!(Gemm::supported().map(specificity).max(), Some(specificity(Gemm::select())));
    assert!(Gemm::supported().any(|kernel| kernel.id().name() == "f32_gemm_6x8_portable"));
}

#[test]
fn only_portable_entries_are_shared_by_name() {
    let first = KernelId::portable("example");
    assert_eq!(KernelId::portable("example"), first);
    let second = KernelId::register("example", first.attributes().clone(), false);
    assert!(second > first);
    assert_eq!(KernelId::from_index(second.index()).map(KernelId::name), Some("example"));
    assert_eq!(KernelId::from_index(usize::MAX), None);
}

#[test]
fn launches_count_only_while_counting() {
    let id = KernelId::portable("counted");
    for on in [true, false, true] {
        set_counting(on);
        id.record(5, Duration::from_nanos(7));
    }
    let counters = id.counters();
    assert_eq!((counters.launches, counters.work_items, counters.time), (2, 10, Duration::from_nanos(14)));
}

#[test]
fn the_self_check_passes_right_kernels_and_fails_wrong_ones() {
    let sets: Vec<_> = InstructionSet::COMPILED.iter().filter_map(|&set| Isa::detect(set)).collect();
    for family in FAMILIES {
        let sets: Vec<_> = family.sets().filter_map(Isa::detect).collect();
        assert!((family.probe)(sets[0]).iter().any(|&value| value != 0.0), "{}", family.name);
        assert!(sets.iter().all(|&isa| family.agree(isa, sets[0])), "{}", family.name);
    }
    assert!(!Family { probe: |isa| vec![isa.lanes() as f32], ..Gemm::FAMILY }.agree(sets[1], sets[0]));
}
