//! Tests of parallel regions. To check the pool and the collector with `loom`:
//!
//! `RUSTFLAGS="--cfg loom" cargo test -p sardonyx-cpu --test cpu --target-dir target/loom`

#[cfg(not(loom))]
mod collector;
#[cfg(not(loom))]
mod executor;
#[cfg(loom)]
mod interleavings;
