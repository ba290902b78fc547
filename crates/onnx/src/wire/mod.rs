//! The protobuf encoding. It knows nothing of ONNX.

mod builder;
mod reader;
mod rope;
mod text;

pub use builder::Builder;
pub use reader::{Field, Span, WireType};
pub use rope::Rope;
pub use text::{decode as decode_text, encode as encode_text};
