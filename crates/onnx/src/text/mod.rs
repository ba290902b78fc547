//! ONNX's standard text syntax, as in `.onnxtxt` files.
//!
//! ```text
//! <ir_version: 10, opset_import: ["" : 21]>
//! scaled (float[batch, 3] x) => (float[batch, 3] y) <float factor = {0.5}> {
//!     y = Mul (x, factor)
//! }
//! ```
//!
//! Text is parsed into the binary encoding, which the ordinary reader then reads. So a model behaves the same, and
//! meets the same limits, in either form.

mod declarations;
mod parse;
mod print;
mod scanner;
mod tensors;
#[cfg(test)]
mod tests;

use std::path::Path;

pub(crate) use parse::encode;
pub(crate) use print::print;

/// The name of each `AttributeType`, from 1 on.
const ATTRIBUTE_TYPES: [&str; 14] = [
    "float",
    "int",
    "string",
    "tensor",
    "graph",
    "floats",
    "ints",
    "strings",
    "tensors",
    "graphs",
    "sparse_tensor",
    "sparse_tensors",
    "type_proto",
    "type_protos",
];

/// Whether a file's extension is one of those that `onnx` gives this syntax.
pub(crate) fn is_text_file(path: &Path) -> bool {
    path.extension()
        .is_some_and(|own| ["onnxtxt", "onnxtext"].iter().any(|text| own.eq_ignore_ascii_case(text)))
}
