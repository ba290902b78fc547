//! Graphs, operators and shape inference.
//!
//! A [`model::Model`] is what a file says. [`Inference`] takes it through the shape rule of each [`Op`] to
//! a [`ShapedGraph`], which [`apply_rewrites`] improves and a planner or the [`Evaluator`] runs.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod builder;
pub mod claims;
mod constant;
mod context;
mod descriptor;
pub mod elements;
mod error;
mod eval;
pub mod limits;
pub mod model;
mod name;
mod op;
mod operation;
mod order;
mod rename;
mod rewrite;
mod scope;
mod shapes;
mod suggest;
pub mod text;
mod weights;

pub use builder::{Builder, PendingNode};
pub use constant::{Constant, ConstantId, Source};
pub use context::{
    Action, ActionHandler, ActionKind, Attr, Context, ContextBuilder, Diagnostic, Diagnostics, Dialect,
    HandlerGuard, Inspector, Severity, Signedness, TypeKind, Uniqued, Uniquer,
};
pub use descriptor::{Content, Descriptor, SequenceDescriptor, TensorDescriptor, mentions};
pub use error::{Error, ErrorKind, Location, Result};
pub use eval::{Evaluator, LastLowering, Operand};
pub use name::{Name, NameMap, NameSet, Names};
pub use op::*;
pub use operation::Operation;
pub use order::{captures, execution_order, reads};
pub use rewrite::{Goal, NodeRef, Rewrite, Rule, Val, apply_rewrites, rewrite_for, run_pass};
pub use sardonyx_tensor::Packed;
pub use scope::{INTERNAL_DOMAIN, LATEST_OPSET, Scope, Survey, imported_version, name_stem};
pub use shapes::*;
pub use suggest::{quoted, unknown_name};
pub use weights::{WeightStore, Weights};
