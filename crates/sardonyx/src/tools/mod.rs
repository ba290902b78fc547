//! Loading, checking, editing, optimising, quantising, converting, comparing, saving and debugging models.
//!
//! ```
//! use sardonyx::tools::{self, OptimizeOptions};
//!
//! # std::env::set_current_dir("../../examples/digits")?;
//! let model = tools::load("digits.onnx")?;
//! assert!(tools::check(&model, &sardonyx::context().build()).is_empty());
//! let smaller = tools::optimize(&model, &OptimizeOptions::new())?.model;
//! assert!(smaller.graph.nodes.len() <= model.graph.nodes.len());
//! println!("{smaller}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Model`](crate::Model) is built and edited through its public fields and the methods of
//! [`Graph`](crate::model::Graph).

mod check;
mod compare;
mod conformity;
mod convert;
mod debug;
mod emit;
mod extract;
mod merge;
mod optimize;
mod quantize;
mod summary;
mod trees;

pub use check::check;
pub use compare::{CompareOptions, Comparison, Deviation, Sample, compare};
pub use conformity::opset_conflicts;
pub(crate) use conformity::{Scrutiny, unknown_attributes};
pub use convert::{ConvertOptions, convert};
pub use debug::{Difference, find_difference, run_until_nan};
#[doc(hidden)]
pub use emit::{apply, cast};
pub use extract::extract;
pub(crate) use extract::require_value;
pub use merge::merge;
pub use optimize::{OptimizeOptions, Optimized, optimize};
pub use quantize::{Goal, QuantizeOptions, Quantized, QuantizedLayer, Recipe, quantize};
pub use sardonyx_onnx::{
    ExternalData, LoadOptions, SaveOptions, from_text, load, load_bytes, save, to_bytes, to_bytes_inline,
    to_text, verify_external_data,
};
pub use summary::{Summary, WeightTotal};
pub use trees::TreeEnsemble;
