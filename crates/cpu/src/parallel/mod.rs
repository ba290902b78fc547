//! Parallel regions: the executor, its pool, and what a thread installs around a region.

mod ambient;
mod cancel;
mod clocks;
mod collector;
mod contention;
mod executor;
mod fork;
mod lazy_pool;
mod lock;
mod pool;
mod share;
mod sleeper;
mod sync;
mod watch;

pub use cancel::{Cancel, CancelScope};
pub use collector::{Collector, CollectorScope, RegionEvent, ThreadSpan};
pub use executor::Executor;
pub use lock::Lock;
