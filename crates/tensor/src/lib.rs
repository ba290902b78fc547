//! Element types, buffers and tensor views.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
