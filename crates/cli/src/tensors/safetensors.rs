//! The safetensors format.

use safetensors::{Dtype, SafeTensors};
use sardonyx::{DType, Result, Tensor};
use sardonyx_ir::{bail, error};
use sardonyx_tensor::Buffer;

use super::Named;

pub fn read(bytes: &[u8]) -> Result<Named> {
    let file =
        SafeTensors::deserialize(bytes).map_err(|cause| error!(Format, "not a safetensors file: {cause}"))?;
    let tensors = file.iter().map(|(name, view)| {
        let dtype = match view.dtype() {
            Dtype::BOOL => DType::Bool,
            Dtype::U8 => DType::U8,
            Dtype::I8 => DType::I8,
            Dtype::U16 => DType::U16,
            Dtype::I16 => DType::I16,
            Dtype::U32 => DType::U32,
            Dtype::I32 => DType::I32,
            Dtype::U64 => DType::U64,
            Dtype::I64 => DType::I64,
            Dtype::F8_E4M3 => DType::F8E4M3FN,
            Dtype::F8_E5M2 => DType::F8E5M2,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            Dtype::F32 => DType::F32,
            Dtype::F64 => DType::F64,
            other => bail!(Unsupported, "tensor `{name}` has the type {other}, which cannot be read"),
        };
        Ok((name.to_owned(), Tensor::from_bytes(dtype, view.shape(), Buffer::copy_of(view.data())?.into())?))
    });
    tensors.collect()
}
