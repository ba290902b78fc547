//! Parallel regions: the executor, its pool, and what a thread installs around a region.

mod ambient;
mod board;
mod cancel;
mod collector;
mod contention;
mod crowd;
mod executor;
mod handle;
mod lock;
mod pool;
mod share;
mod sleeper;
mod sync;
mod tree;
mod watch;
mod workers;

pub use cancel::{Cancel, CancelScope};
pub use collector::{Collector, CollectorScope, RegionEvent, ThreadSpan};
pub use executor::Executor;
pub use lock::Lock;
