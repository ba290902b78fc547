//! Symbolic shapes, input limits and forecasts.
//!
//! ```
//! use sardonyx::model::Node;
//! use sardonyx::shapes::{Dim, ShapesContext, TensorDescriptor};
//!
//! let mut shapes = ShapesContext::new();
//! let (rows, columns) = (Dim::parse("batch*seq")?, Dim::from(12));
//! shapes.set("x", TensorDescriptor::new(sardonyx::DType::F32, [rows, columns]));
//! shapes.infer_node(&Node::new("Concat", ["x", "x"], ["y"]).with("axis", 0))?;
//! assert_eq!(shapes.get("y").unwrap().to_string(), "float32[2*batch*seq, 12]");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod context;
mod declared;
mod explain;
mod fit;
mod forecast;
mod infer;
mod limits;
mod ranges;
mod sizes;

pub use context::ShapesContext;
pub use explain::{Cause, Derivation};
pub use forecast::{Forecast, TensorCost};
pub use infer::InferOptions;
pub use limits::Limit;
pub use sardonyx_dim::{Cond, Dim, ParseError, Symbol};
pub use sardonyx_ir::{
    Content, Descriptor, Event, EventKind, SequenceDescriptor, ShapeFunction, TensorDescriptor,
};
#[doc(hidden)]
pub use sizes::AssumedSize;
