//! Tests of parallel regions. To check the pool and the collector with `loom`:
//!
//! `RUSTFLAGS="--cfg loom" cargo test --release -p sardonyx-cpu --test cpu --target-dir target/loom`
//!
//! That takes a few minutes. `LOOM_MAX_PREEMPTIONS` sets how deep it searches.

#[cfg(not(loom))]
mod collector;
#[cfg(not(loom))]
mod executor;
#[cfg(loom)]
mod interleavings;
