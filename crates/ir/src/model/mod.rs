//! A model as its file describes it: nodes that refer to values by name.

mod attribute;
mod edit;
mod extra;
mod graph;
mod list;
mod node;
mod text;
mod types;

pub use attribute::{Attribute, AttributeValue, UniquedValue};
pub use extra::{Extra, MessageKind};
pub use graph::{Function, Graph, Initializer, Model, Opset};
pub use list::List;
pub use node::Node;
pub use types::{DeclaredDim, TensorType, Type, ValueInfo};

/// The name that a domain is looked up by: `ai.onnx` and the empty domain are the same one.
pub fn canonical_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

/// The name that a domain is shown by: the standard one is `ai.onnx`.
pub fn domain_name(domain: &str) -> &str {
    if domain.is_empty() { "ai.onnx" } else { domain }
}
