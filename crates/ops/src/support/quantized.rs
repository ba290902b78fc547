//! Pieces of the expansions of quantised operators.

use super::emit::{input_as, integer};
use super::prelude::*;
use crate::fused::{IntegerInputs, IntegerMatMul};

/// Whether the integer kernels take this type.
pub fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

/// The inputs that hold a quantised tensor, its scale and its zero point. The last two may be absent.
#[derive(Clone, Copy)]
pub struct Quantized(pub usize, pub Option<usize>, pub usize);

impl Quantized {
    /// The three inputs from `first` on.
    pub fn at(first: usize) -> Self {
        Self(first, Some(first + 1), first + 2)
    }

    /// The names of the three, with the scale in `float32`.
    pub fn names(self, inputs: &Operands, b: &Builder) -> Result<[Name; 3]> {
        let scale = self.1.map(|index| input_as(inputs, b, index, DType::F32)).transpose()?;
        Ok([inputs.name(self.0), scale.unwrap_or_default(), inputs.name(self.2)])
    }

    /// The values, if there is one scale for all.
    pub fn values(self, inputs: &Operands, b: &Builder) -> Result<Name> {
        Ok(b.apply("DequantizeLinear", &self.names(inputs, b)?.each_ref()))
    }
}

/// `value` quantised by the scale at input `scale` and the zero point after it, or else to the type `otherwise`.
pub fn quantize(
    inputs: &Operands,
    b: &Builder,
    value: &Name,
    scale: usize,
    otherwise: DType,
) -> Result<Name> {
    let node =
        b.op("QuantizeLinear", &[value, &input_as(inputs, b, scale, DType::F32)?, &inputs.name(scale + 1)]);
    Ok(node.optional_attr("output_dtype", (!inputs.has(scale + 1)).then_some(otherwise)).out())
}

/// The product of two tensors, each with its scale and zero point.
pub fn integer_product(b: &Builder, left: &[Name; 3], right: &[Name; 3]) -> Name {
    b.emit(IntegerMatMul::default(), IntegerInputs::new(left, right)).out()
}

/// The first `count` codes of `bits` bits that the bytes along the last axis hold.
pub fn unpack(b: &Builder, bytes: &Name, bits: usize, count: &Dim) -> Name {
    b.op("Unpack", &[bytes, &integer(b, count)]).attr("bits", bits).out()
}
