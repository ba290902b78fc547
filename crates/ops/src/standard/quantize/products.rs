//! Integer matrix products and convolutions, as their internal operators.

use crate::fused::{Filter, IntegerConv, IntegerInputs, IntegerResult};
use crate::support::prelude::*;
use crate::support::quantized::{Quantized, integer_product, is_byte, quantize};
use crate::support::window::{Window, image_rank, to_channels_first, to_channels_last};

pub(super) fn register(dialect: &mut Dialect) {
    let (integer, linear) =
        ([Quantized(0, None, 2), Quantized(1, None, 3)], [Quantized::at(0), Quantized::at(3)]);
    for (name, inputs, factors, convolves) in [
        ("MatMulInteger", 2..=4, integer, false),
        ("QLinearMatMul", 8..=8, linear, false),
        ("ConvInteger", 2..=4, integer, true),
        ("QLinearConv", 8..=9, linear, true),
    ] {
        dialect.composite(Schema::new(name).since(10).inputs(inputs), move |attrs| {
            let conv = || -> Result<_> {
                let (window, filter) = (Window::parse(attrs)?, Filter::parse(attrs, false)?);
                Ok(IntegerConv { window, filter, result: IntegerResult::default() })
            };
            Ok(Product { factors, conv: convolves.then(conv).transpose()? })
        });
    }
}

const OUTPUT_SCALE: usize = 6;
const BIAS: usize = 8;

struct Product {
    factors: [Quantized; 2],
    conv: Option<IntegerConv>,
}

impl Composite for Product {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let (left, right) = (self.factors[0].names(inputs, b)?, self.factors[1].names(inputs, b)?);
        let are_bytes =
            is_byte(inputs.dtype(self.factors[0].0)?) && is_byte(inputs.dtype(self.factors[1].0)?);
        let y = match &self.conv {
            Some(conv) => {
                let (rank, [x, scale, zero_point]) = (image_rank(inputs, 0)?, left);
                let image = [b.transpose(&x, &to_channels_last(rank)), scale, zero_point];
                let factors =
                    IntegerInputs { integer_bias: inputs.name(BIAS), ..IntegerInputs::new(&image, &right) };
                let y = b.emit(conv.clone(), factors).out();
                b.transpose(&y, &to_channels_first(rank))
            }
            None if are_bytes || !inputs.has(OUTPUT_SCALE) => integer_product(b, &left, &right),
            None => {
                let values = |names: [Name; 3], axis: i64| {
                    b.op("DequantizeLinear", &names.each_ref()).attr("axis", axis).out()
                };
                b.apply("MatMul", &[&values(left, -2), &values(right, -1)])
            }
        };
        b.define(
            0,
            &if inputs.has(OUTPUT_SCALE) { quantize(inputs, b, &y, OUTPUT_SCALE, DType::U8)? } else { y },
        );
        Ok(())
    }
}
