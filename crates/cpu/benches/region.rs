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

fn main() {
    let executor = Executor::new(2);
    report("sardonyx", || executor.parallel_for("empty", 2, 1, |range| _ = black_box(range)));
    let has_two_cores = Executor::new(0).threads() > 1;
    if has_two_cores {
        report("sardonyx, both threads taking part", || {
            let arrived = AtomicUsize::new(0);
            executor.parallel_for("meet", 2, 1, |range| range.for_each(|_| meet(&arrived)));
        });
    }
    drop(executor);

    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().expect("two threads start");
    let empty = || (0..2).into_par_iter().for_each(|index| _ = black_box(index));
    report("rayon, from outside its pool", || pool.install(empty));
    pool.install(|| report("rayon, from inside", empty));
    pool.install(|| report("rayon, from inside, both threads taking part", || _ = rayon::broadcast(|_| ())));
}
