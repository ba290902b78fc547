//! Graphs, operators and shape inference.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod constant;
mod error;
pub mod model;
mod name;

pub use constant::{Constant, ConstantId, Source};
pub use error::{Error, ErrorKind, Location, Result};
pub use name::{Name, NameMap, NameSet, Names};
