//! The cost of an empty region on two threads, beside rayon: `cargo bench -p sardonyx-cpu`.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use rayon::prelude::*;
use sardonyx_cpu::Executor;

/// Prints the median time of a region over many batches.
fn report(name: &str, region: impl Fn()) {
    const BATCH: u32 = 1000;
    let batch = |_| {
        let start = Instant::now();
        (0..BATCH).for_each(|_| region());
        start.elapsed() / BATCH
    };
    let mut times: Vec<_> = (0..101).map(batch).collect();
    times.sort();
    println!("{name:<44} {:>6} ns", times[times.len() / 2].as_nanos());
}

/// Waits for the other thread, so that the caller cannot do both halves itself.
fn meet(arrived: &AtomicUsize) {
    arrived.fetch_add(1, Relaxed);
    while arrived.load(Relaxed) < 2 {
        std::hint::spin_loop();
    }
}

fn pause() {
    let start = Instant::now();
    while start.elapsed().as_micros() < 2 {}
}

fn main() {
    let executor = Executor::new(2);
    // As in a run of a session, the caller is counted once for all its regions.
    let ours = |name, region: &dyn Fn()| executor.as_caller(|| report(name, region));
    ours("sardonyx", &|| executor.parallel_for("empty", 2, 1, |range| _ = black_box(range)));
    ours("sardonyx, 256 pieces", &|| executor.parallel_for("empty", 256, 1, |range| _ = black_box(range)));
    let has_two_cores = Executor::new(0).threads() > 1;
    if has_two_cores {
        ours("sardonyx, both threads taking part", &|| {
            let arrived = AtomicUsize::new(0);
            executor.parallel_for("meet", 2, 1, |range| range.for_each(|_| meet(&arrived)));
        });
    }
    drop(executor);

    for threads in [4, 8, 16, 32, 64].into_iter().filter(|&threads| threads <= Executor::new(0).threads()) {
        let executor = Executor::new(threads);
        let region = || executor.parallel_for("spread", threads, 1, |range| range.for_each(|_| pause()));
        executor.as_caller(|| report(&format!("sardonyx, 2 µs on each of {threads} threads"), region));
    }

    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().expect("two threads start");
    let empty = || (0..2).into_par_iter().for_each(|index| _ = black_box(index));
    report("rayon, from outside its pool", || pool.install(empty));
    pool.install(|| report("rayon, from inside", empty));
    pool.install(|| report("rayon, from inside, both threads taking part", || _ = rayon::broadcast(|_| ())));
}
