use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Barrier, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use sardonyx_cpu::{Cancel, Executor};

/// Runs `body` once on each of the executor's threads. It would hang if one stayed away.
pub fn on_every_thread(executor: &Executor, body: impl Fn() + Sync) {
    while executor.available_threads() < executor.threads() {
        thread::sleep(Duration::from_millis(10));
    }
    let barrier = Barrier::new(executor.threads());
    executor.parallel_for("everyone", executor.threads(), 1, |_| {
        barrier.wait();
        body();
    });
}

fn assert_covers(executor: &Executor, total: usize, grain: usize) {
    let ranges = Mutex::new(Vec::new());
    executor.parallel_for("cover", total, grain, |range| ranges.lock().unwrap().push(range));
    let mut ranges = ranges.into_inner().unwrap();
    ranges.sort_by_key(|range| range.start);
    let mut end = 0;
    for range in ranges {
        assert!(range.start == end && range.end > end && end % grain.max(1) == 0, "{range:?} of {total}");
        end = range.end;
    }
    assert_eq!(end, total);
}

#[test]
fn ranges_cover_the_total_once() {
    for executor in [1, 2, 3, 7, 22].map(Executor::new) {
        for token in [None, Some(Cancel::new())] {
            let _scope = token.as_ref().map(Cancel::install);
            for total in [0, 1, 2, 5, 64, 1001, 1 << 25, usize::MAX] {
                for grain in [0, 1, 3, 64, usize::MAX / 2 + 9, usize::MAX] {
                    assert_covers(&executor, total, grain);
                }
            }
        }
    }
}

#[test]
fn chunks_are_whole_units_with_their_index() {
    let executor = Executor::new(3);
    for (len, unit) in [(0, 0), (1, 4), (100, 7), (98, 7), (5, usize::MAX)] {
        let mut data = vec![0; len];
        executor.parallel_chunks("fill", &mut data, unit, 2, |first, chunk| {
            chunk.iter_mut().enumerate().for_each(|(i, value)| *value += first * unit + i + 1);
        });
        assert!(data.into_iter().eq(1..=len));
    }
}

#[test]
fn sleeping_workers_wake() {
    let executor = Executor::new(3);
    let calls = AtomicUsize::new(0);
    for _ in 0..3 {
        on_every_thread(&executor, || _ = calls.fetch_add(1, Relaxed));
        thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(calls.into_inner(), 9);
}

#[test]
fn many_callers_share_an_executor() {
    for (threads, rounds) in [(2, 500), (24, 100)] {
        let executor = Executor::new(threads);
        let run =
            |round: usize| (0..10).for_each(|region| assert_covers(&executor, (round + region) % 40, 1));
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..rounds).for_each(run));
                scope.spawn(|| (0..rounds).for_each(|round| executor.as_caller(|| run(round))));
            }
        });
    }
}

/// Runs `body` for each of `count` pieces, each on a thread of its own. `None` means that the pool
/// had fewer threads to give, as it may on a busy machine.
fn side_by_side<T: Send>(executor: &Executor, count: usize, body: impl Fn() -> T + Sync) -> Option<Vec<T>> {
    let (mut results, arrived, start) =
        (Vec::from_iter((0..count).map(|_| None)), AtomicUsize::new(0), Instant::now());
    executor.parallel_chunks("side by side", &mut results, 1, 1, |_, results| {
        arrived.fetch_add(1, Relaxed);
        while arrived.load(Relaxed) < count && start.elapsed() < Duration::from_secs(1) {
            thread::yield_now();
        }
        results[0] = (start.elapsed() < Duration::from_secs(1)).then(&body);
    });
    results.into_iter().collect()
}

fn eventually<T>(attempt: impl FnMut(u32) -> Option<T>) -> T {
    (0..60).find_map(attempt).expect("the threads never came together")
}

#[test]
fn a_thread_gets_the_same_rows_in_every_region() {
    let executor = Executor::new(18);
    let owners = || eventually(|_| side_by_side(&executor, 18, || thread::current().id()));
    let first = owners();
    assert_eq!(first[0], thread::current().id());
    (0..3).for_each(|_| assert_eq!(owners(), first));
}

#[test]
fn free_workers_help_a_second_caller_while_the_first_is_in_a_region() {
    let (executor, turn) = (Executor::new(6), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            executor.parallel_for("held", 2, 1, |range| {
                if range.start == 0 {
                    turn.wait();
                    turn.wait();
                }
            })
        });
        turn.wait();
        let helped = (0..60).find_map(|_| side_by_side(&executor, 3, || ()));
        let width = executor.available_threads();
        turn.wait();
        assert!(helped.is_some() && width <= 5);
    });
}

#[test]
fn as_many_callers_as_threads_each_work_alone() {
    let executor = Executor::new(2);
    let other = || thread::scope(|scope| scope.spawn(|| executor.available_threads()).join().unwrap());
    assert_eq!([executor.as_caller(other), other()], [1, 2]);
}

#[test]
fn shared_executors_have_one_pool_which_ends_with_the_last() {
    thread_local!(static HELD: Mutex<Option<Arc<()>>> = const { Mutex::new(None) });
    let (witness, default) = (Arc::new(()), Executor::shared(0));
    let (narrow, wide) = (Executor::shared(2), Executor::shared(default.threads() + 1));
    assert_eq!(narrow.instance_id() == default.instance_id(), default.threads() > 1);
    assert_ne!(wide.instance_id(), default.instance_id());
    assert_eq!(narrow.available_threads(), 2);
    let twin = Executor::shared(wide.threads());
    on_every_thread(&wide, || HELD.with(|held| *held.lock().unwrap() = Some(witness.clone())));
    drop(wide);
    assert_eq!(Arc::strong_count(&witness), 1 + twin.threads());
    drop(twin);
    assert_eq!(Arc::strong_count(&witness), 2);
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_survives() {
    let executor = Executor::new(2);
    let caller = thread::current().id();
    for panics in [[true, false], [false, true], [true, true]] {
        let body = || assert!(!panics[usize::from(thread::current().id() == caller)], "broken body");
        let payload = catch_unwind(AssertUnwindSafe(|| on_every_thread(&executor, body))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"broken body"));
        assert_covers(&executor, 100, 1);
    }
}

#[test]
fn dropping_the_last_handle_ends_the_workers() {
    thread_local!(static HELD: Mutex<Option<Arc<()>>> = const { Mutex::new(None) });
    let witness = Arc::new(());
    let executor = Executor::new(3);
    on_every_thread(&executor, || HELD.with(|held| *held.lock().unwrap() = Some(witness.clone())));
    drop(executor.clone());
    assert_eq!(Arc::strong_count(&witness), 4);
    drop(executor);
    assert_eq!(Arc::strong_count(&witness), 2);
}

#[test]
fn a_cancelled_region_stops_early() {
    for executor in [1, 2].map(Executor::new) {
        let (token, done) = (Cancel::new(), AtomicUsize::new(0));
        let scope = token.install();
        executor.parallel_for("long", 3200, 1, |range| {
            done.fetch_add(range.len(), Relaxed);
            token.cancel();
            assert!(Cancel::requested());
        });
        assert!((1..=200).contains(&done.into_inner()));
        drop(scope);
        assert_covers(&executor, 100, 1);
    }
}

#[test]
fn a_deadline_cancels_only_its_own_token() {
    let token = Cancel::new();
    let expired =
        token.with_deadline(Instant::now()).with_deadline(Instant::now() + Duration::from_secs(9999));
    let _scope = expired.install();
    Executor::serial().parallel_for("late", 10, 1, |_| panic!("ran after the deadline"));
    assert!(!token.is_cancelled());
}

#[cfg(unix)]
#[test]
fn the_pool_works_after_fork() {
    let (used, unused) = (Executor::new(2), Executor::new(2));
    on_every_thread(&used, || ());
    on_every_thread(&unused, || ());
    let mut status = -1;
    // SAFETY: the child uses only the executors and the allocator, and leaves by `_exit`.
    unsafe {
        match libc::fork() {
            -1 => panic!("cannot fork"),
            0 => {
                libc::alarm(60);
                let outcome = catch_unwind(AssertUnwindSafe(|| {
                    used.as_caller(|| on_every_thread(&used, || ()));
                    drop((used, unused));
                }));
                libc::_exit(outcome.is_err().into());
            }
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    assert_eq!(status, 0);
}

#[test]
fn polling_interrupts_a_region_from_the_thread_that_asked() {
    let (caller, flag) = (thread::current().id(), Cancel::new());
    let token = flag.polling(move || {
        assert_eq!(thread::current().id(), caller);
        !Cancel::requested()
    });
    let _scope = token.install();
    Executor::new(2).parallel_for("endless", 2, 1, |_| {
        while !Cancel::requested() {
            thread::sleep(Duration::from_millis(1));
        }
    });
    assert!(token.is_cancelled() && !flag.is_cancelled());
}

#[cfg(target_os = "linux")]
#[test]
fn a_worker_that_keeps_stalling_is_left_out() {
    let (executor, caller) = (Executor::new(2), thread::current().id());
    // Like a thread that has lost its core, a sleeping one holds its chunk and uses no processor time.
    let stall =
        || thread::sleep(Duration::from_millis(if thread::current().id() == caller { 0 } else { 30 }));
    assert!((0..100).any(|_| {
        on_every_thread(&executor, stall);
        executor.available_threads() == 1
    }));
    on_every_thread(&executor, || ());
}
