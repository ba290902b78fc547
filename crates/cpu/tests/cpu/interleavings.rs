//! `loom` fails these on a data race, a lost wake-up or a leak.

use loom::{cell::UnsafeCell, thread};
use sardonyx_cpu::{Collector, Executor};

fn check(preemptions: usize, test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(test);
}

/// Runs regions that each increment every cell, without any synchronisation of their own.
fn count_up(executor: &Executor, cells: usize, regions: usize) {
    let mut cells: Vec<_> = (0..cells).map(|_| UnsafeCell::new(0)).collect();
    for region in 1..=regions {
        executor.parallel_chunks("count", &mut cells, 1, 1, |_, cells| {
            // SAFETY: `loom` checks that the access is exclusive.
            cells.iter().for_each(|cell| cell.with_mut(|count| unsafe { *count += 1 }));
        });
        // SAFETY: `loom` checks that no write is concurrent.
        cells.iter().for_each(|cell| assert_eq!(cell.with(|count| unsafe { *count }), region));
    }
}

#[test]
fn consecutive_regions() {
    check(2, || count_up(&Executor::new(2), 3, 2));
}

#[test]
fn three_threads() {
    check(1, || count_up(&Executor::new(3), 3, 1));
}

/// Under `loom` the tree is binary, so the third thread hands the region on to the fourth.
#[test]
fn a_region_is_handed_on_and_reported_back_through_a_worker() {
    check(1, || count_up(&Executor::new(4), 4, 1));
}

#[test]
fn two_callers() {
    check(1, || {
        let executor = Executor::new(2);
        let clone = executor.clone();
        let other = thread::spawn(move || count_up(&clone, 2, 1));
        count_up(&executor, 2, 1);
        other.join().unwrap();
    });
}

#[test]
fn two_callers_and_workers_that_move_between_them() {
    check(1, || {
        let executor = Executor::new(3);
        let clone = executor.clone();
        let other = thread::spawn(move || count_up(&clone, 2, 1));
        executor.as_caller(|| count_up(&executor, 2, 1));
        other.join().unwrap();
    });
}

#[test]
fn threads_record_into_one_collector() {
    for capacity in [1, 3] {
        check(2, move || {
            let (executor, mut collector) = (Executor::new(2), Collector::new(capacity));
            let scope = collector.install();
            executor.parallel_for("outer", 2, 1, |_| executor.parallel_for("inner", 2, 1, |_| ()));
            drop(scope);
            assert_eq!((collector.events().len(), collector.dropped_events()), (capacity, 3 - capacity));
        });
    }
}
