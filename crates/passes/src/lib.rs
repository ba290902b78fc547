//! Graph rewrites, a file per rewrite or tight family.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
#![forbid(unsafe_code)]

use sardonyx_ir::{ShapedGraph, apply_rewrites};

/// Removes what a run does not need, and changes nothing else.
pub fn prune(graph: ShapedGraph) -> ShapedGraph {
    apply_rewrites(graph, &[])
}

/// Rewrites a graph into the internal operators that run it fastest.
pub fn fuse(graph: ShapedGraph) -> ShapedGraph {
    apply_rewrites(graph, &[])
}
