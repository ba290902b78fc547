//! Loading, checking, editing, optimising, saving and debugging models.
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
mod conformity;
mod debug;
mod extract;
mod optimize;
mod summary;

pub use check::check;
pub use conformity::opset_conflicts;
pub(crate) use conformity::{Scrutiny, unknown_attributes};
pub use debug::{Difference, find_difference, run_until_nan};
pub use extract::extract;
pub(crate) use extract::require_value;
pub use optimize::{OptimizeOptions, Optimized, optimize};
pub use sardonyx_onnx::{
    ExternalData, LoadOptions, SaveOptions, from_text, load, load_bytes, save, to_bytes, to_bytes_inline,
    to_text, verify_external_data,
};
pub use summary::{Summary, WeightTotal};
