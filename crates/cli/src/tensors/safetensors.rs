//! The safetensors format.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use sardonyx::{DType, Result, Tensor};
use sardonyx_ir::error;
use sardonyx_tensor::{Buffer, TensorBuf, try_claim};

use super::Named;

const TYPES: [(Dtype, DType); 22] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::U8, DType::U8),
    (Dtype::I8, DType::I8),
    (Dtype::U16, DType::U16),
    (Dtype::I16, DType::I16),
    (Dtype::U32, DType::U32),
    (Dtype::I32, DType::I32),
    (Dtype::U64, DType::U64),
    (Dtype::I64, DType::I64),
    (Dtype::F4, DType::F4E2M1),
    (Dtype::F6_E2M3, DType::F6E2M3),
    (Dtype::F6_E3M2, DType::F6E3M2),
    (Dtype::F8_E4M3, DType::F8E4M3FN),
    (Dtype::F8_E4M3FNUZ, DType::F8E4M3FNUZ),
    (Dtype::F8_E5M2, DType::F8E5M2),
    (Dtype::F8_E5M2FNUZ, DType::F8E5M2FNUZ),
    (Dtype::F8_E8M0, DType::F8E8M0),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::C64, DType::C64),
];

pub fn read(bytes: &[u8]) -> Result<Named> {
    let file =
        SafeTensors::deserialize(bytes).map_err(|cause| error!(Format, "not a safetensors file: {cause}"))?;
    let tensors = file.iter().map(|(name, view)| {
        let unknown =
            || error!(Unsupported, "tensor `{name}` has the type {}, which ONNX lacks", view.dtype());
        let &(_, dtype) = TYPES.iter().find(|(own, _)| *own == view.dtype()).ok_or_else(unknown)?;
        let tensor = match dtype.bits() {
            ..8 => unpacked(dtype, view.shape(), view.data())?,
            _ => Tensor::from_bytes(dtype, view.shape(), Buffer::copy_of(view.data())?.into())?,
        };
        Ok((name.to_owned(), tensor))
    });
    tensors.collect()
}

/// Elements narrower than a byte follow one another from the lowest bit on.
fn unpacked(dtype: DType, shape: &[usize], packed: &[u8]) -> Result<Tensor> {
    let (mut tensor, bits) = (TensorBuf::zeros(dtype, shape)?, dtype.bits());
    for (index, code) in tensor.view_mut().into_bytes().iter_mut().enumerate() {
        let pair = [0, 1].map(|next| packed.get(index * bits / 8 + next).copied().unwrap_or(0));
        *code = (u16::from_le_bytes(pair) >> (index * bits % 8)) as u8 & ((1 << bits) - 1);
    }
    Ok(tensor.into())
}

pub fn write(tensors: &Named) -> Result<Vec<u8>> {
    let failed = |cause| error!(Io, "cannot make the file: {cause}");
    let mut views = Vec::new();
    for (name, tensor) in tensors {
        let known = TYPES.iter().find(|(_, own)| *own == tensor.dtype() && own.bits() >= 8);
        let lacking =
            || error!(Unsupported, "`{name}` is {}, which cannot be written as safetensors", tensor.dtype());
        let view = TensorView::new(known.ok_or_else(lacking)?.0, tensor.shape().to_vec(), tensor.as_bytes());
        views.push((name, view.map_err(failed)?));
    }
    try_claim(tensors.iter().map(|(_, tensor)| tensor.as_bytes().len()).sum())?;
    safetensors::serialize(views, None).map_err(failed)
}
