//! MatMulBnb4: weights in the 4-bit formats of bitsandbytes.

use super::{formula, slice_last};
use crate::support::emit::input_as;
use crate::support::number::{convert, is_real};
use crate::support::prelude::*;

/// The magnitudes of FP4's codes, in twelfths. The code's top bit is its sign.
const FP4: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// The values of NF4's codes, which are quantiles of the normal distribution.
const NF4: [f32; 16] = [
    -1.0,
    -0.6961928,
    -0.52507305,
    -0.3949175,
    -0.28444138,
    -0.18477343,
    -0.091050036,
    0.0,
    0.0795803,
    0.1609302,
    0.2461123,
    0.33791524,
    0.44070983,
    0.562617,
    0.72295684,
    1.0,
];

pub(super) fn register(dialect: &mut Dialect) {
    formula(dialect, "MatMulBnb4", 3..=3, |attrs| {
        let values = match attrs.require::<i64>("quant_type")? {
            0 => std::array::from_fn(|code| FP4[code % 8] / if code < 8 { 12.0 } else { -12.0 }),
            1 => NF4,
            other => bail!(InvalidModel, "quant_type is {other}, but must be 0 (FP4) or 1 (NF4)"),
        };
        let (shape, block) = ([attrs.require("N")?, attrs.require("K")?], attrs.require("block_size")?);
        ensure!(block > 0, InvalidModel, "attribute `block_size` must be positive");
        let (format, transposed) = (Format { values, shape, block }, attrs.or("transB", true)?);
        Ok(move |inputs: &Operands, b: &Builder| {
            let weights =
                convert(b, &format.dequantize(inputs, b)?, DType::F32, inputs.dtype_in(0, is_real)?);
            let right = if transposed { b.transpose(&weights, &[1, 0]) } else { weights };
            Ok(b.apply("MatMul", &[&inputs.name(0), &right]))
        })
    });
}

/// A matrix as one run of codes, two to a byte with the first in the high half.
struct Format {
    /// What each code stands for, before it is scaled.
    values: [f32; 16],
    shape: [usize; 2],
    /// The codes that share a scale. A block may run on from one row into the next.
    block: usize,
}

impl Format {
    /// The matrix in `float32`. Being constant, it is only ever made while the product packs it.
    fn dequantize(&self, inputs: &Operands, b: &Builder) -> Result<Name> {
        inputs.dtype_in(1, |dtype| dtype == DType::U8)?;
        let (shape, block) = (self.shape.map(Dim::from), Dim::from(self.block));
        let len = Dim::product(&shape);
        let (blocks, stored) = (len.ceil_div(&block), len.ceil_div(2) * 2);
        let pairs = (0..256).flat_map(|byte| [self.values[byte >> 4], self.values[byte & 15]]).collect();
        let table = b.constant(Tensor::new(&[256, 2], pairs)?);
        let codes = b.apply("Gather", &[&table, &input_as(inputs, b, 1, DType::I32)?]);
        let whole = &blocks * &block;
        let mut codes = b.reshape(&codes, std::slice::from_ref(&stored));
        if whole != stored {
            codes = b.apply("Pad", &[&codes, &b.dims(&[Dim::ZERO, &whole - &stored])]);
        }
        let scales = b.reshape(&input_as(inputs, b, 2, DType::F32)?, &[blocks.clone(), Dim::ONE]);
        let mut scaled = b.apply("Mul", &[&b.reshape(&codes, &[blocks, block]), &scales]);
        if whole != len {
            scaled = slice_last(b, &b.reshape(&scaled, &[whole]), &Dim::ZERO, &len);
        }
        Ok(b.reshape(&scaled, &shape))
    }
}
