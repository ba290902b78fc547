//! ONNX Runtime's own formats, which are FlatBuffers: `.ort` models and `.onnx_adapter` files.

mod flat;
mod model;

use flat::Flat;
pub(crate) use model::encode;
use sardonyx_ir::{Result, ensure, error};
use sardonyx_tensor::{Bytes, DType, Tensor, element_count, try_collect_results};

use crate::data::{packed_len, unpack};
use crate::wire::decode_text;

/// The named tensors of a LoRA adapter's file, which share `file`.
pub fn read_adapter(file: &Bytes) -> Result<Vec<(String, Tensor)>> {
    const FORMAT_VERSION: usize = 0;
    const PARAMETERS: usize = 3;
    let flat = Flat::new(file, b"TORT").ok_or_else(|| error!(Format, "the file is not a LoRA adapter"))?;
    let version = flat.root()?.int(FORMAT_VERSION, 4)?;
    ensure!(version == 1, Unsupported, "the adapter has version {version} of its format, not version 1");
    try_collect_results(flat.root()?.tables(PARAMETERS)?.into_iter().map(|parameter| {
        let (name, dims, code, data) = (
            decode_text(parameter.bytes(0)?),
            parameter.numbers(1)?,
            parameter.int(2, 4)?,
            parameter.shared(3)?,
        );
        let shape = Vec::from_iter(dims.map(|size| u64::from_le_bytes(size) as usize));
        let count = element_count(&shape)?;
        let dtype = DType::from_code(code).filter(|&dtype| packed_len(dtype, count) == data.len() as u64);
        let dtype = dtype.ok_or_else(|| error!(Format, "the adapter's tensor `{name}` is damaged"))?;
        Ok((name.into_owned(), unpack(dtype, &shape, data)?))
    }))
}
