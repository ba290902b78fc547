//! The processor descriptor and the thread pool.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.

mod parallel;
mod processor;

pub use parallel::{Cancel, CancelScope, Collector, CollectorScope, Executor, Lock, RegionEvent, ThreadSpan};
pub use processor::{
    Architecture, Feature, FeatureSet, Microarchitecture, Processor, Selector, UnknownName, Vendor,
};
