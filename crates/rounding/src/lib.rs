//! The arithmetic of quantising: what a layer's inputs look like, how to round its weights, and how far two
//! results are apart. It knows nothing of ONNX.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod activations;
mod distance;
mod feedback;
mod grid;
mod rounded;
mod smoothing;
#[cfg(test)]
mod tests;
mod weights;

pub use activations::Activations;
pub use distance::Distance;
pub use feedback::Feedback;
pub use grid::{Grid, Sums};
pub use rounded::Rounded;
pub use smoothing::{InputRounding, Treatment};
pub use weights::{Weights, peak, to_halves, transposed};

/// What does the work.
#[derive(Clone, Copy)]
pub struct Engine<'a> {
    /// The threads.
    pub executor: &'a sardonyx_cpu::Executor,
    /// The kernel for matrix products.
    pub gemm: sardonyx_kernels::Gemm,
}
