//! Tensors in the files that people save them in.

pub mod json;
mod npy;
mod npy_header;
mod safetensors;
pub mod sequence;

use std::path::Path;

pub use json::{parse_literal, to_json};
pub use npy::{write_npy, write_npz};
pub use safetensors::write as write_safetensors;
use sardonyx::model::Node;
pub use sardonyx::tools::cast;
use sardonyx::{Bytes, Result, Tensor};
use sardonyx_ir::error;

/// Tensors with their names, which are empty where the file gives none.
pub type Named = Vec<(String, Tensor)>;

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub fn is_npy(bytes: &[u8]) -> bool {
    bytes.starts_with(npy_header::MAGIC)
}

/// Decodes the contents of a file with that extension.
pub fn parse(extension: &str, bytes: Bytes) -> Result<Named> {
    match extension {
        _ if is_npy(&bytes) => npy::read_npy(&bytes).map(|tensor| vec![(String::new(), tensor)]),
        "npz" | "npy" => npy::read_npz(&bytes),
        "safetensors" => safetensors::read(&bytes),
        "pb" => sardonyx_onnx::read_tensor(bytes).map(|named| vec![named]),
        "json" => json::documents(&bytes)?.into_iter().next().map_or(Ok(Vec::new()), json::to_named),
        _ => Err(error!(
            Format,
            "expected a .npz, .npy, .safetensors, .pb, .json, .jsonl, .csv, .png, .jpg or .wav file"
        )),
    }
}

/// A node of the standard domain for [`sardonyx::tools::apply`].
pub fn operator(op_type: &str) -> Node {
    Node::new(op_type, [""; 0], [""; 0])
}

fn reverse_axes(tensor: &Tensor) -> Result<Tensor> {
    sardonyx::tools::apply(operator("Transpose"), &[Some(tensor)])
}
