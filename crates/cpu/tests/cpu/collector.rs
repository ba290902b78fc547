use std::panic::{AssertUnwindSafe, catch_unwind};

use sardonyx_cpu::{Cancel, Collector, Executor};

use crate::executor::on_every_thread;

#[test]
fn an_event_describes_its_region() {
    let (executor, mut collector) = (Executor::new(3), Collector::new(8));
    let scope = collector.install();
    Collector::set_node(Some(7));
    executor.parallel_for("small", 10, 16, |_| ());
    let line = line!() - 1;
    executor.parallel_for("two grains", 20, 16, |_| ());
    on_every_thread(&executor, || ());
    drop(scope);
    executor.parallel_for("unrecorded", 10, 1, |_| ());

    let [small, two, everyone] = collector.events()[..] else { panic!("expected three events") };
    assert_eq!((small.label, small.location.file(), small.location.line()), ("small", file!(), line));
    assert_eq!((small.total_iterations, small.grain_size, small.node), (10, 16, Some(7)));
    assert_eq!((small.requested_threads, small.admitted_threads, small.observed_threads), (3, 1, 1));
    assert_eq!((small.executor_instance_id, small.nested_inline), (executor.instance_id(), false));
    assert_eq!((two.admitted_threads, everyone.admitted_threads, everyone.observed_threads), (2, 3, 3));
    assert!(everyone.wall_time_ns > 0 && everyone.start_ns >= two.start_ns + two.wall_time_ns);
}

#[test]
fn each_thread_that_works_leaves_a_span_within_its_region() {
    let (executor, mut collector) = (Executor::new(3), Collector::with_thread_spans(1, 8));
    let scope = collector.install();
    on_every_thread(&executor, || ());
    drop(scope);
    let (region, spans) = (collector.events()[0], collector.thread_spans());
    assert!((0..3).all(|thread| spans.iter().any(|span| span.thread == thread)));
    for span in spans {
        assert!(span.start_ns >= region.start_ns);
        assert!(span.start_ns + span.wall_time_ns <= region.start_ns + region.wall_time_ns);
    }
    collector.clear();
    assert_eq!(collector.thread_spans(), []);
}

#[test]
fn nested_regions_run_inline_on_every_thread() {
    let (executor, other, mut collector) = (Executor::new(2), Executor::new(2), Collector::new(8));
    let scope = collector.install();
    Collector::set_node(Some(1));
    on_every_thread(&executor, || other.parallel_for("inner", 100, 1, |range| assert_eq!(range, 0..100)));
    drop(scope);
    let seen: Vec<_> =
        collector.events().iter().map(|e| (e.nested_inline, e.observed_threads, e.node)).collect();
    assert_eq!(seen, [(true, 1, Some(1)), (true, 1, Some(1)), (false, 2, Some(1))]);
}

#[test]
fn overflow_is_counted() {
    let mut collector = Collector::new(2);
    let scope = collector.install();
    (0..5).for_each(|_| Executor::serial().parallel_for("region", 4, 1, |_| ()));
    drop(scope);
    assert_eq!((collector.events().len(), collector.dropped_events()), (2, 3));
    collector.clear();
    assert_eq!((collector.events().len(), collector.dropped_events()), (0, 0));
}

#[test]
fn the_previous_collector_is_restored_on_panic() {
    let (outer, inner) = (Collector::new(1), Collector::new(1));
    let scope = outer.install();
    let installed = catch_unwind(AssertUnwindSafe(|| {
        let _scope = inner.install();
        std::panic::panic_any(Collector::with_current(|current| current == Some(&inner)));
    }));
    assert_eq!(installed.unwrap_err().downcast_ref(), Some(&true));
    Collector::with_current(|current| assert_eq!(current, Some(&outer)));
    drop(scope);
    Collector::with_current(|current| assert_eq!(current, None));
}

#[test]
fn regions_do_not_allocate() {
    let (executor, collector, token) = (Executor::new(2), Collector::new(50), Cancel::new());
    on_every_thread(&executor, || ());
    let allocations = allocation_counter::measure(|| {
        let _scopes = (collector.install(), token.install());
        (0..100).for_each(|total| executor.parallel_for("region", total, 1, |_| ()));
    });
    assert_eq!(allocations.count_total, 0);
}
