//! Elements that are in `float_data`, `int32_data` and the like, instead of `raw_data`.

use sardonyx_ir::{Result, ensure, error};
use sardonyx_tensor::{Buffer, Bytes, DType, Tensor, TensorBuf, try_claim};

use super::packing::{packed_len, unpack};
use crate::schema::tensor::*;
use crate::wire::{Span, WireType};

/// The field that holds a tensor's elements, and how many entries it must have.
pub struct TypedField<'a> {
    dtype: DType,
    shape: &'a [usize],
    number: u32,
    wire_type: WireType,
    entry_size: usize,
    entries: usize,
}

impl<'a> TypedField<'a> {
    pub fn new(dtype: DType, shape: &'a [usize]) -> Self {
        let (number, wire_type, entry_size) = match dtype {
            DType::String => (STRING_DATA, WireType::Delimited, 0),
            DType::F32 | DType::C64 => (FLOAT_DATA, WireType::Fixed32, 4),
            DType::F64 | DType::C128 => (DOUBLE_DATA, WireType::Fixed64, 8),
            DType::I64 => (INT64_DATA, WireType::Varint, 8),
            DType::U32 | DType::U64 => (UINT64_DATA, WireType::Varint, dtype.size()),
            _ => (INT32_DATA, WireType::Varint, dtype.size()),
        };
        let count = shape.iter().product();
        // An entry holds one string, one 6-bit element, or one byte of packed 2- or 4-bit elements.
        let entries = if matches!(dtype.bits(), 0 | 6) {
            count
        } else {
            packed_len(dtype, count) as usize / entry_size
        };
        Self { dtype, shape, number, wire_type, entry_size, entries }
    }

    /// Checks, without reading the entries, that the message is large enough for them. This bounds what
    /// [`Self::decode`] allocates.
    pub fn check_size(&self, message: Span) -> Result<()> {
        let mut most = 0;
        for field in message.all(self.number) {
            let bytes = field.numbers(self.wire_type)?.bytes.len();
            most += match self.wire_type {
                WireType::Delimited => 1,
                WireType::Varint => bytes,
                _ => bytes / self.entry_size,
            };
        }
        // How many varints there are is known only once they are read.
        if self.wire_type == WireType::Varint && most >= self.entries {
            Ok(())
        } else {
            self.check_count(most)
        }
    }

    /// The bytes of the tensor that one entry gives.
    pub fn entry_size(&self) -> usize {
        self.entry_size
    }

    /// Fails unless the tensor has `found` entries.
    pub fn check_count(&self, found: usize) -> Result<()> {
        let Self { dtype, shape, entries, .. } = *self;
        let fault = if found < entries { "fewer" } else { "more" };
        ensure!(
            found == entries,
            InvalidModel,
            "{dtype}{shape:?} needs {entries} values, but it has {fault}"
        );
        Ok(())
    }

    /// Reads a message that has passed [`Self::check_size`].
    pub fn decode(&self, message: Span) -> Result<Tensor> {
        let bytes = match self.wire_type {
            WireType::Delimited => return self.strings(message),
            WireType::Varint => self.varints(message)?,
            _ => self.fixed(message)?,
        };
        self.tensor_of(bytes)
    }

    /// The tensor of numbers whose entries, all of them, lie side by side in `bytes`.
    pub fn tensor_of(&self, bytes: Bytes) -> Result<Tensor> {
        if self.dtype.bits() == 6 {
            ensure!(
                bytes.iter().all(|&code| code < 64),
                InvalidModel,
                "a {} has more than 6 bits",
                self.dtype
            );
            return Ok(Tensor::from_bytes(self.dtype, self.shape, bytes)?);
        }
        unpack(self.dtype, self.shape, bytes)
    }

    fn strings(&self, message: Span) -> Result<Tensor> {
        let mut tensor = TensorBuf::zeros(DType::String, self.shape)?;
        for (index, (string, field)) in
            tensor.as_mut_slice::<String>()?.iter_mut().zip(message.all(self.number)).enumerate()
        {
            let text = str::from_utf8(field.payload.bytes);
            try_claim(field.payload.bytes.len())?;
            string.push_str(text.map_err(|_| error!(InvalidModel, "string {index} is not UTF-8"))?);
        }
        Ok(tensor.into())
    }

    fn varints(&self, message: Span) -> Result<Bytes> {
        let mut buffer = Buffer::zeroed(self.entries * self.entry_size)?;
        let mut slots = buffer.as_mut_bytes().chunks_exact_mut(self.entry_size);
        for field in message.all(self.number) {
            field.ints(|value| {
                let value = if self.dtype == DType::Bool { i64::from(value != 0) } else { value };
                let Some(slot) = slots.next() else { return self.check_count(self.entries + 1) };
                slot.copy_from_slice(&value.to_le_bytes()[..self.entry_size]);
                Ok(())
            })?;
        }
        self.check_count(self.entries - slots.len())?;
        Ok(buffer.into())
    }

    /// Floats are encoded as in `raw_data`, so a single packed run is used in place.
    fn fixed(&self, message: Span) -> Result<Bytes> {
        let len = self.entries * self.entry_size;
        if let Some(run) = message.all(self.number).next().filter(|run| run.payload.bytes.len() == len) {
            return Ok(run.payload.share());
        }
        let mut buffer = Buffer::zeroed(len)?;
        let bytes = message.all(self.number).flat_map(|run| run.payload.bytes);
        buffer.as_mut_bytes().iter_mut().zip(bytes).for_each(|(out, &byte)| *out = byte);
        Ok(buffer.into())
    }
}
