//! Sardonyx runs ONNX models on CPUs.
//!
//! ```
//! use sardonyx::{Session, Tensor};
//!
//! # std::env::set_current_dir("../../examples/digits")?;
//! let session = Session::load("digits.onnx")?;
//! let image = Tensor::new(&[1, 1, 8, 8], vec![0.0f32; 64])?;
//! let outputs = session.run([("image", &image)])?;
//! let probabilities: &[f32] = outputs.tensor("probabilities")?.as_slice()?;
//! assert_eq!(probabilities.len(), 10);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! One [`Session`] serves inputs of any size, from any number of threads.
//!
//! | To | See |
//! |---|---|
//! | set the threads, or cancel a run | [`SessionOptions`], [`RunOptions`] |
//! | start faster, and share weights between processes | [`SessionOptions::cache`], [`WeightCache`] |
//! | carry a cache from one run to the next | [`State`] |
//! | get shapes as formulas, and forecast memory and work | [`shapes`] |
//! | find where the time goes | [`profile`], [`cpu`] |
//! | check, edit, optimise and save a model | [`tools`], [`model`] |
//! | add an operator or a rewrite | [`ops`], [`context()`] |
//!
//! The feature `ndarray` adds the module `arrays`, which converts tensors to and from that crate's arrays.
//! The feature `images` adds the ImageDecoder operator.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[cfg(feature = "ndarray")]
pub mod arrays;
mod cache;
pub mod cpu;
/// Types and attributes that a [`Context`] holds one copy of; see [`Context::uniquer`].
pub mod attributes {
    pub use sardonyx_ir::{Attr, Signedness, TypeKind, Uniqued, Uniquer};
}
pub mod ops;
#[doc(hidden)]
pub mod ort;
pub mod profile;
mod session;
pub mod shapes;
pub mod tools;

pub use cache::{CachedModel, WeightCache};
pub use sardonyx_cpu::{Cancel, Executor};
pub use sardonyx_ir::model::{self, Model};
pub use sardonyx_ir::{
    Action, ActionKind, Constant, Context, ContextBuilder, Diagnostic, Diagnostics, Error, ErrorKind,
    HandlerGuard, Location, Name, Result, Severity,
};
pub use sardonyx_tensor::{
    Bytes, DType, Element, Map, Sequence, Tensor, TensorError, TensorView, Value, ValueRef, bf16, f16,
};
pub use session::{Optimization, Outputs, RunOptions, Session, SessionOptions, State};

/// Starts a [`Context`] that has the built-in operators.
pub fn context() -> ContextBuilder {
    sardonyx_ops::register(ContextBuilder::default()).without_rewrites()
}

/// The context of whatever is given none.
fn built_in() -> &'static Context {
    static BUILT_IN: std::sync::LazyLock<Context> = std::sync::LazyLock::new(|| context().build());
    &BUILT_IN
}
