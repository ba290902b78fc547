//! The processor descriptor and the thread pool.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.

mod parallel;
mod prefetch;
mod processor;
mod system;

pub use parallel::{Cancel, CancelScope, Collector, CollectorScope, Executor, Lock, RegionEvent, ThreadSpan};
pub use prefetch::{prefetch, prefetch_all};
pub use processor::{
    Architecture, Feature, FeatureSet, Microarchitecture, Processor, Selector, UnknownName, Vendor,
};
pub use system::{enable_amx, peak_resident_bytes, time_without_core};
