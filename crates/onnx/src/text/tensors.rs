//! The elements of tensors, in both directions.
//!
//! The text lists the entries of the tensor's typed field. So a `float16` is written as its bits, a complex number
//! as two floats, and a pair of 4-bit elements as one byte.

use std::fmt::Write;

use sardonyx_ir::model::{DeclaredDim, TensorType, Type};
use sardonyx_ir::{Constant, Result};
use sardonyx_tensor::{Bytes, DType, Shape, Tensor, claim, element_count, try_push, try_reserve};

use super::declarations::{Quoted, joined};
use super::scanner::{BRACES, Scanner};
use crate::data::{Stored, TypedField, packed_bytes};
use crate::read::Reader;
use crate::schema::{self, tensor::*};
use crate::wire::{Builder, Rope, Span};
use crate::write::lone_tensor;

fn is_signed(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64)
}

impl Scanner<'_> {
    /// `{elements}`, or the `[entries]` of external data, as a `TensorProto`.
    pub fn tensor(&mut self, name: &str, declared: Option<&Type>) -> Result<Rope> {
        let size = |dim: &DeclaredDim| {
            if let DeclaredDim::Size(size) = dim { usize::try_from(*size).ok() } else { None }
        };
        let layout = match declared {
            Some(Type::Tensor(TensorType { dtype, shape: Some(shape) })) => {
                dtype.zip(shape.iter().map(size).collect::<Option<Shape>>())
            }
            _ => None,
        };
        let (dtype, shape) =
            layout.ok_or_else(|| self.error("a tensor's elements need a type with fixed sizes"))?;
        let start = *self;
        element_count(&shape).map_err(|error| start.error(error))?;
        if self.is_at("[") {
            return self.external_tensor(name, dtype, &shape);
        }
        let (field, mut strings, mut bytes) = (TypedField::new(dtype, &shape), Vec::new(), Vec::new());
        self.list(BRACES, |text| match dtype {
            DType::String => Ok(try_push(&mut strings, text.string()?.into_owned())?),
            _ => {
                try_reserve(&mut bytes, field.entry_size())?;
                text.entry(dtype, field.entry_size(), &mut bytes)
            }
        })?;
        let tensor = match dtype {
            DType::String => {
                field.check_count(strings.len()).and_then(|()| Ok(Tensor::new(&shape, strings)?))
            }
            _ => field
                .check_count(bytes.len() / field.entry_size())
                .and_then(|()| field.tensor_of(bytes.into())),
        };
        lone_tensor(name, &tensor.map_err(|error| start.locate(error))?.into())
    }

    /// Appends one entry of `size` bytes.
    fn entry(&mut self, dtype: DType, size: usize, bytes: &mut Vec<u8>) -> Result<()> {
        match dtype {
            DType::F32 | DType::C64 => bytes.extend(self.float::<f32>()?.to_le_bytes()),
            DType::F64 | DType::C128 => bytes.extend(self.float::<f64>()?.to_le_bytes()),
            _ => {
                let what = if dtype.is_float() {
                    "a whole number (the bits of the element)"
                } else {
                    "a whole number"
                };
                let (start, value, half) = (*self, self.number::<i128>(what)?, 1i128 << (8 * size - 1));
                // Bytes of packed elements are written with either sign.
                let least =
                    if is_signed(dtype) || matches!(dtype, DType::I4 | DType::I2) { -half } else { 0 };
                if !(least..if is_signed(dtype) { half } else { 2 * half }).contains(&value) {
                    return Err(start.error(format_args!("{value} is out of range for {dtype}")));
                }
                bytes.extend(&value.to_le_bytes()[..size]);
            }
        }
        Ok(())
    }

    fn external_tensor(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Rope> {
        let (start, mut tensor) = (*self, Builder::new(None));
        tensor.ints(DIMS, shape.iter().map(|&size| size as i64));
        tensor.int(DATA_TYPE, dtype.code());
        tensor.optional_text(NAME, name);
        self.entries(&mut tensor, EXTERNAL_DATA)?;
        tensor.int(DATA_LOCATION, schema::EXTERNAL);
        // Read now, while a fault can be given its place.
        let tensor = tensor.finish();
        Reader::default().tensor(Span::new(&tensor.to_vec()?.into())).map_err(|error| start.locate(error))?;
        Ok(tensor)
    }
}

/// Appends a constant's `{elements}`; or, unless it is to be `inline`, the `[entries]` that it came with.
pub(super) fn print_elements(out: &mut String, constant: &Constant, inline: bool) -> Result<()> {
    if let Some(reference) = constant.source::<Stored>().and_then(Stored::reference).filter(|_| !inline) {
        let entries = reference.entries().map(|(key, value)| format!("{} : {}", Quoted(key), Quoted(&value)));
        out.extend(["[", &joined(entries), "]"]);
        return Ok(());
    }
    let dtype = constant.dtype();
    if dtype == DType::String {
        let strings = constant.load()?;
        let strings = strings.as_slice::<String>()?;
        claim(strings.iter().map(|string| 8 * string.len() + 64).sum());
        out.extend(["{", &joined(strings.iter().map(|string| Quoted(string))), "}"]);
        return Ok(());
    }
    // Six-bit elements are packed in `raw_data` only.
    let bytes = if dtype.bits() == 6 {
        Bytes::from(constant.load()?.as_bytes().to_vec())
    } else {
        packed_bytes(constant)?
    };
    let size = TypedField::new(dtype, constant.shape()).entry_size();
    out.push('{');
    for (index, entry) in bytes.chunks_exact(size).enumerate() {
        const LONGEST: usize = 32;
        out.try_reserve(LONGEST).map_err(|_| sardonyx_tensor::OutOfMemory { bytes: 2 * out.len() })?;
        out.push_str(if index > 0 { ", " } else { "" });
        let bits = entry.iter().rfold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
        let spare = 64 - 8 * size;
        // Writing to a string cannot fail.
        let _ = match dtype {
            DType::F32 | DType::C64 => write!(out, "{:?}", f32::from_bits(bits as u32)),
            DType::F64 | DType::C128 => write!(out, "{:?}", f64::from_bits(bits)),
            _ if is_signed(dtype) => write!(out, "{}", (bits << spare).cast_signed() >> spare),
            _ => write!(out, "{bits}"),
        };
    }
    out.push('}');
    Ok(())
}
