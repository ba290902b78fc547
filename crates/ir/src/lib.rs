//! Graphs, operators and shape inference.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
