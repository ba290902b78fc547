//! Products of integer tensors, and the LSTM with 8-bit weights.

use super::{formula, plus_input};
use crate::fused::{IntegerInputs, IntegerMatMul};
use crate::support::emit::input_as;
use crate::support::number::convert;
use crate::support::prelude::*;
use crate::support::quantized::{Quantized, integer_product, quantize};

pub(super) fn register(dialect: &mut Dialect) {
    formula(dialect, "DynamicQuantizeMatMul", 3..=5, |_| {
        Ok(|inputs: &Operands, b: &Builder| {
            let left = b.op("DynamicQuantizeLinear", &[&inputs.name(0)]).outs(3);
            let (left, right) =
                ([0, 1, 2].map(|index| left[index].clone()), Quantized::at(1).names(inputs, b)?);
            Ok(plus_input(inputs, b, integer_product(b, &left, &right), 4))
        })
    });
    formula(dialect, "MatMulIntegerToFloat", 4..=7, |_| {
        Ok(|inputs: &Operands, b: &Builder| {
            let (left, right) =
                (Quantized(0, Some(2), 4).names(inputs, b)?, Quantized(1, Some(3), 5).names(inputs, b)?);
            let product = integer_product(b, &left, &right);
            Ok(plus_input(inputs, b, convert(b, &product, DType::F32, inputs.dtype(2)?), 6))
        })
    });
    formula(dialect, "MatMulInteger16", 2..=2, |_| Ok(product_of_words));
    formula(dialect, "QGemm", 6..=9, |attrs| {
        let transposed = [attrs.or("transA", false)?, attrs.or("transB", false)?];
        let alpha = attrs.or("alpha", 1f32)?;
        Ok(move |inputs: &Operands, b: &Builder| gemm(inputs, b, transposed, alpha))
    });
    dialect.composite(Schema::new("DynamicQuantizeLSTM").inputs(12..=12).outputs(0..=3), |_| Ok(Lstm));
}

/// The product of 16-bit integers in 32 bits, which is unsigned if both factors are.
fn product_of_words(inputs: &Operands, b: &Builder) -> Result<Name> {
    let word = |index| inputs.dtype_in(index, |dtype| matches!(dtype, DType::I16 | DType::U16));
    let wide = if [word(0)?, word(1)?] == [DType::U16; 2] { DType::U32 } else { DType::I32 };
    Ok(b.apply("MatMul", &[&input_as(inputs, b, 0, wide)?, &input_as(inputs, b, 1, wide)?]))
}

fn gemm(inputs: &Operands, b: &Builder, transposed: [bool; 2], alpha: f32) -> Result<Name> {
    const BIAS: usize = 6;
    const OUTPUT_SCALE: usize = 7;
    let (mut left, mut right) = (Quantized::at(0).names(inputs, b)?, Quantized::at(3).names(inputs, b)?);
    inputs.shape_of_rank::<2>(0).and(inputs.shape_of_rank::<2>(3))?;
    if transposed[0] {
        left[0] = b.transpose(&left[0], &[1, 0]);
    }
    let scale =
        b.apply("Mul", &[&b.apply("Mul", &[&left[1], &b.scalar(alpha.into(), DType::F32)]), &right[1]]);
    let is_by_column =
        |shape: &[Dim]| matches!(shape, [size] if size.as_const().is_some_and(|size| size > 1));
    let is_fused = !inputs.has(BIAS) || is_by_column(inputs.shape(BIAS)?);
    let [bias, fused_scale] = if is_fused { [inputs.name(BIAS), scale.clone()] } else { Default::default() };
    (left[1], right[1]) = (Name::default(), fused_scale);
    let product = IntegerMatMul { transposed: transposed[1], ..Default::default() };
    let mut y =
        b.emit(product, IntegerInputs { integer_bias: bias, ..IntegerInputs::new(&left, &right) }).out();
    if !is_fused {
        y = b.apply("Mul", &[&b.cast(&plus_input(inputs, b, y, BIAS), DType::F32), &scale]);
    }
    if inputs.has(OUTPUT_SCALE) { quantize(inputs, b, &y, OUTPUT_SCALE, inputs.dtype(0)?) } else { Ok(y) }
}

/// The float LSTM on dequantised weights. Unlike ONNX Runtime, it does not round the activations too.
struct Lstm;

impl Composite for Lstm {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let mut operands = inputs.node().inputs[..8].to_vec();
        for (index, scale) in [(1, 8), (2, 10)] {
            let directions = &inputs.shape_of_rank::<3>(index)?[0];
            let lined_up = |index| -> Result<Name> {
                let shape = b.dims(&[directions.clone(), Dim::ONE, Dim::from(-1)]);
                Ok(b.apply("Reshape", &[&input_as(inputs, b, index, DType::F32)?, &shape]))
            };
            let steps = b.apply("Sub", &[&input_as(inputs, b, index, DType::F32)?, &lined_up(scale + 1)?]);
            operands[index] = b.transpose(&b.apply("Mul", &[&steps, &lined_up(scale)?]), &[0, 2, 1]);
        }
        let attributes = [
            "activations",
            "activation_alpha",
            "activation_beta",
            "clip",
            "direction",
            "hidden_size",
            "input_forget",
        ];
        let node = b.op("LSTM", &operands.iter().collect::<Vec<_>>()).attrs_of(inputs.node(), &attributes);
        let results = node.outs_where((0..3).map(|index| inputs.wants(index)));
        b.define_all(&results);
        Ok(())
    }
}
