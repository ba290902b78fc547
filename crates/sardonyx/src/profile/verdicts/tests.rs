use sardonyx_cpu::{Collector, Executor, FeatureSet};
use sardonyx_ir::Severity;

use super::*;
use crate::profile::Ceilings;

const MILLISECOND: u64 = 1_000_000;

/// A run of one vector node that keeps two threads busy.
fn healthy() -> Profile {
    let mut collector = Collector::new(1);
    let scope = collector.install();
    Executor::serial().parallel_for("gemm", 1, 1, |_| ());
    drop(scope);
    let mut region = collector.events()[0];
    (region.admitted_threads, region.observed_threads, region.wall_time_ns) = (2, 2, MILLISECOND);
    let node = NodeProfile {
        name: "first".into(),
        operator: "Conv".into(),
        instruction_set: "avx2",
        calls: 1,
        time_ns: MILLISECOND,
        ideal_time_ns: MILLISECOND * 9 / 10,
        operations: Some(90 * MILLISECOND),
        weight_bytes: MILLISECOND,
        ..NodeProfile::default()
    };
    let mut profile = Profile {
        threads: 2,
        wall_time_ns: MILLISECOND,
        ceilings: Ceilings { gflops: 100.0, memory_gbps: 10.0, ..Ceilings::default() },
        nodes: vec![node],
        regions: vec![region],
        ..Profile::default()
    };
    profile.processor.features = FeatureSet::of(&[Feature::Avx2]);
    profile.memory.weight_bytes = MILLISECOND;
    profile
}

/// The one verdict, if any, after a change to the healthy run.
fn after(change: impl FnOnce(&mut Profile)) -> String {
    let mut profile = healthy();
    change(&mut profile);
    let verdicts = judge(&profile, &[]);
    assert!(verdicts.len() <= 1, "{verdicts:?}");
    verdicts.into_iter().map(|verdict| verdict.message).collect()
}

#[test]
fn a_healthy_run_has_no_verdict() {
    assert_eq!(after(|_| ()), "");
}

#[test]
fn a_node_far_below_the_ceiling_stands_out() {
    assert!(after(|run| run.nodes[0].ideal_time_ns = 170_000).contains("such as `first` ( -> ) at 17%"));
    assert_eq!(after(|run| run.nodes[0].ideal_time_ns = 300_000), "");
}

#[test]
fn small_regions_matter_only_with_threads_to_spare() {
    let verdict = after(|run| run.regions[0].wall_time_ns = 620_000);
    assert!(
        verdict.starts_with("38% of the time is serial or in regions too small for 2 threads"),
        "{verdict}"
    );
    assert_eq!(after(|run| run.regions[0].wall_time_ns = 900_000), "");
    assert_eq!(after(|run| (run.threads, run.regions) = (1, Vec::new())), "");
}

#[test]
fn a_thread_that_misses_a_long_region_waited_for_a_core() {
    assert!(after(|run| run.regions[0].observed_threads = 1).ends_with("waited for a core: try --threads 1"));
    let short = |run: &mut Profile| {
        (run.regions[0].observed_threads, run.regions[0].wall_time_ns) = (1, MILLISECOND / 100);
        run.regions = vec![run.regions[0]; 100];
    };
    assert_eq!(after(short), "");
}

#[test]
fn a_thread_that_comes_but_is_often_queued_waited_for_a_core() {
    let queued = |threads, wait| {
        after(|run| {
            (run.threads, run.regions[0].admitted_threads, run.core_wait_ns) = (threads, threads, Some(wait))
        })
    };
    assert_eq!(queued(2, 400_000), "40% of the time passed while threads waited for a core: try --threads 1");
    assert!(queued(1, 400_000).ends_with("the machine is busy"));
    assert_eq!(queued(2, 100_000), "");
}

#[test]
fn a_region_that_the_pool_held_back_is_not_called_small() {
    let alone = |iterations| {
        after(|run| {
            let region = &mut run.regions[0];
            (region.requested_threads, region.admitted_threads, region.observed_threads) = (2, 1, 1);
            region.total_iterations = iterations;
        })
    };
    assert!(alone(100).contains("waited for a core"));
    assert!(alone(1).contains("too small"));
}

#[test]
fn a_portable_kernel_is_explained_unless_it_is_near_the_ceiling() {
    let portable = |features: &[Feature], ideal_time_ns| {
        after(|run| {
            run.processor.features = FeatureSet::of(features);
            (run.nodes[0].instruction_set, run.nodes[0].ideal_time_ns) = ("portable", ideal_time_ns);
        })
    };
    assert!(
        portable(&[Feature::Avx2], 1000)
            .contains("Conv (`first`), which uses the portable kernel because there")
    );
    assert!(portable(&[], MILLISECOND).contains("SARDONYX_MAX_ISA"));
    assert_eq!(portable(&[Feature::Avx2], MILLISECOND / 2), "");
}

#[test]
fn control_flow_is_not_blamed_for_being_portable() {
    let with_body = |run: &mut Profile| {
        run.nodes[0].instruction_set = "portable";
        run.nodes.push(NodeProfile { parent: Some(0), ..NodeProfile::default() });
    };
    assert_eq!(after(with_body), "");
}

#[test]
fn the_late_path_is_named_when_it_takes_time() {
    assert!(
        after(|run| run.nodes[0].late = true)
            .contains("planned anew in each run whose sizes differ, such as `first`")
    );
    assert_eq!(after(|run| (run.nodes[0].late, run.nodes[0].time_ns) = (true, 1000)), "");
}

#[test]
fn weights_limit_a_run_only_if_they_leave_the_cache() {
    assert!(after(|run| run.nodes[0].operations = Some(1000)).contains("limited by reading their weights"));
    assert_eq!(after(|run| (run.nodes[0].operations, run.ceilings.cache_bytes) = (Some(1000), 1 << 20)), "");
}

#[test]
fn lost_events_are_admitted_and_not_taken_for_serial_time() {
    assert!(after(|run| (run.dropped_events, run.regions) = (3, Vec::new())).starts_with("3 events"));
}

#[test]
fn a_declined_fusion_counts_only_if_its_node_still_runs() {
    let about = |name: &str, operator: &str| {
        let mut remark = Diagnostic::new(Severity::Remark, "it was declined");
        remark.location.node = Some((name.into(), operator.into()));
        judge(&healthy(), &[remark]).into_iter().map(|verdict| verdict.message).collect::<String>()
    };
    assert_eq!(about("first", "Conv"), "at `first`, it was declined");
    assert_eq!([about("second", "Conv"), about("first", "Softmax")], ["", ""]);
}
