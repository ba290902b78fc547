//! The processor descriptor and the thread pool.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
