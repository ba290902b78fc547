//! The planner, which turns a shaped graph into steps, and the runner of those steps.
//!
//! Planning decides which values share or overwrite memory, and compiles every size and condition into one
//! tape. A run evaluates the tape, lays the values out in an arena and calls the kernels. A size that depends
//! on the data cuts the plan into segments, each laid out once its sizes are known.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
#![warn(missing_docs)]

mod arena;
mod call;
mod delivery;
mod forecast;
mod frame;
mod guard;
mod layout;
mod lifetimes;
mod lowering;
mod observer;
mod outputs;
mod plan;
mod planner;
mod prefetch;
mod run;
mod schedule;
mod sharing;
#[cfg(test)]
mod testing;
mod values;
mod views;

pub use arena::Arena;
pub use delivery::Delivery;
pub use forecast::{Usage, byte_formula};
pub use frame::Frame;
pub use observer::{Observer, StepRecord};
pub use plan::{Plan, Step};
pub use run::{Resources, recycle};
