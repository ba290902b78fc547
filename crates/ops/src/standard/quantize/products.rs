//! Integer matrix products and convolutions, as their internal operators.

use crate::support::prelude::*;
use crate::support::quantized::{Quantized, integer_inputs, integer_product, is_byte, quantize};
use crate::support::window::{WINDOW_ATTRIBUTES, image_rank, to_channels_first, to_channels_last};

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
            Ok(Product { factors, groups: convolves.then(|| attrs.or("group", 1)).transpose()? })
        });
    }
}

const OUTPUT_SCALE: usize = 6;
const BIAS: usize = 8;

struct Product {
    factors: [Quantized; 2],
    /// Set for a convolution.
    groups: Option<usize>,
}

impl Composite for Product {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let (left, right, none) =
            (self.factors[0].names(inputs, b)?, self.factors[1].names(inputs, b)?, Name::default());
        let are_bytes =
            is_byte(inputs.dtype(self.factors[0].0)?) && is_byte(inputs.dtype(self.factors[1].0)?);
        let y = match self.groups {
            Some(groups) => {
                let (rank, [x, scale, zero_point]) = (image_rank(inputs, 0)?, left);
                let image = [b.transpose(&x, &to_channels_last(rank)), scale, zero_point];
                let conv = b.op(
                    "sardonyx.IntegerConv",
                    &integer_inputs(&image, &right, &inputs.name(BIAS)).each_ref(),
                );
                let y = conv.attrs_of(inputs.node(), WINDOW_ATTRIBUTES).attr("group", groups).out();
                b.transpose(&y, &to_channels_first(rank))
            }
            None if are_bytes || !inputs.has(OUTPUT_SCALE) => integer_product(b, &left, &right, &none).out(),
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
