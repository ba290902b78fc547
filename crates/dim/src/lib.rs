//! Symbolic integers: canonical forms, proofs and the evaluation tape.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
