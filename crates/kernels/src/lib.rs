//! Vector kernels on plain slices, and their registry.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
