//! Tensors in the files that people save them in.

mod json;
mod npy;
mod npy_header;
mod safetensors;

use std::path::Path;

pub use json::{parse_literal, to_json};
pub use npy::write_npz;
use sardonyx::model::{Node, Opset, ValueInfo};
use sardonyx::{Bytes, DType, Error, Model, Result, SessionOptions, Tensor};
use sardonyx_ir::error;

/// Tensors with their names, which are empty where the file gives none.
pub type Named = Vec<(String, Tensor)>;

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub fn is_json(path: &Path) -> bool {
    extension(path) == "json"
}

pub fn read(path: &Path) -> Result<Named> {
    let bytes = Bytes::from(std::fs::read(path).map_err(|cause| Error::io(path, &cause))?);
    parse(&extension(path), bytes).map_err(|error| error.in_file(path))
}

/// Decodes the contents of a file with that extension.
pub fn parse(extension: &str, bytes: Bytes) -> Result<Named> {
    match extension {
        _ if bytes.starts_with(npy_header::MAGIC) => {
            npy::read_npy(&bytes).map(|tensor| vec![(String::new(), tensor)])
        }
        "npz" | "npy" => npy::read_npz(&bytes),
        "safetensors" => safetensors::read(&bytes),
        "pb" => sardonyx_onnx::read_tensor(bytes).map(|named| vec![named]),
        "json" => json::read(&bytes),
        _ => Err(error!(Format, "expected a .npz, .npy, .safetensors, .pb or .json file")),
    }
}

/// Runs one standard operator on `tensor`.
fn apply(node: Node, tensor: &Tensor) -> Result<Tensor> {
    let mut model = Model::default();
    model.opsets.push(Opset::new("", 25));
    model.graph.inputs.push(ValueInfo::new("x", None));
    model.graph.outputs.push(ValueInfo::new("y", None));
    model.graph.nodes.push(node);
    SessionOptions::new().threads(1).load_model(model)?.run([("x", tensor)])?.tensor("y").cloned()
}

pub fn cast(tensor: &Tensor, to: DType) -> Result<Tensor> {
    if tensor.dtype() == to {
        Ok(tensor.clone())
    } else {
        apply(Node::new("Cast", ["x"], ["y"]).with("to", to), tensor)
    }
}

fn reverse_axes(tensor: &Tensor) -> Result<Tensor> {
    apply(Node::new("Transpose", ["x"], ["y"]), tensor)
}
