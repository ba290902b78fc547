//! Integer matrix products and convolutions, as `sardonyx.IntegerMatMul`.

use crate::support::emit::input_as;
use crate::support::prelude::*;
use crate::support::quantized::{Quantized, integer_product, is_byte, quantize};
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
/// A sum of this many products of differences of bytes is exact in `float32`.
const EXACT_TERMS: i64 = (1 << 24) / (255 * 255);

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
            Some(groups) => self.convolve(inputs, b, groups, left, right)?,
            None if are_bytes || !inputs.has(OUTPUT_SCALE) => integer_product(b, &left, &right, &none).out(),
            None => {
                let values = |names: [Name; 3], axis: i64| {
                    b.op("DequantizeLinear", &names.each_ref()).attr("axis", axis).out()
                };
                b.op("MatMul", &[&values(left, -2), &values(right, -1)]).out()
            }
        };
        b.define(
            0,
            &if inputs.has(OUTPUT_SCALE) { quantize(inputs, b, &y, OUTPUT_SCALE, DType::U8)? } else { y },
        );
        Ok(())
    }
}

impl Product {
    fn convolve(
        &self,
        inputs: &Operands,
        b: &Builder,
        groups: usize,
        mut x: [Name; 3],
        mut w: [Name; 3],
    ) -> Result<Name> {
        let (rank, weights) = (image_rank(inputs, 0)?, inputs.shape(self.factors[1].0)?);
        ensure!(weights.len() == rank, InvalidModel, "the weights must have the input's rank");
        ensure!(groups > 0, InvalidModel, "attribute `group` must be positive");
        let depth = Dim::product(&weights[1..]);
        if groups > 1 && depth.as_const().is_some_and(|depth| depth <= EXACT_TERMS) {
            return self.convolve_floats(inputs, b, groups, [&x[1], &w[1]]);
        }
        let image = b.transpose(&x[0], &to_channels_last(rank));
        let patches =
            b.op("sardonyx.Patches", &[&image, &w[0], &x[2]]).attrs_of(inputs.node(), WINDOW_ATTRIBUTES);
        x[0] = patches.attr("group", groups).out();
        let batch =
            if groups > 1 { [vec![groups.into()], vec![Dim::ONE; rank - 2]].concat() } else { Vec::new() };
        let filters = [batch, vec![weights[0].floor_div(groups), depth]].concat();
        w[0] = b.reshape(&b.transpose(&w[0], &to_channels_last(rank)), &filters);
        let mut y = integer_product(b, &x, &w, &inputs.name(BIAS)).attr("transB", true).out();
        if groups > 1 {
            let beside_channels: Vec<usize> = (1..rank).chain([0, rank]).collect();
            let merged = b.dims(&[vec![Dim::ZERO; rank - 1], vec![weights[0].clone()]].concat());
            y = b.op("Reshape", &[&b.transpose(&y, &beside_channels), &merged]).out();
        }
        Ok(b.transpose(&y, &to_channels_first(rank)))
    }

    /// Narrow groups make poor matrices, but their short sums are exact in the float kernels.
    fn convolve_floats(
        &self,
        inputs: &Operands,
        b: &Builder,
        groups: usize,
        scales: [&Name; 2],
    ) -> Result<Name> {
        let (rank, one) = (inputs.rank(0)?, b.scalar(1.0, DType::F32));
        let steps = |Quantized(codes, _, zero): Quantized| -> Result<Name> {
            inputs.dtype_in(codes, is_byte)?;
            Ok(b.op("DequantizeLinear", &[&inputs.name(codes), &one, &inputs.name(zero)])
                .attr("axis", 0)
                .out())
        };
        let conv = b
            .op("Conv", &[&steps(self.factors[0])?, &steps(self.factors[1])?])
            .attrs_of(inputs.node(), WINDOW_ATTRIBUTES);
        let mut y = conv.attr("group", groups).out();
        if !inputs.has(OUTPUT_SCALE) {
            return Ok(b.cast(&y, DType::I32));
        }
        let by_channel =
            |value: &Name| b.op("Reshape", &[value, &b.ints(&[vec![-1], vec![1; rank - 2]].concat())]).out();
        if inputs.has(BIAS) {
            y = b.op("Add", &[&y, &by_channel(&input_as(inputs, b, BIAS, DType::F32)?)]).out();
        }
        Ok(b.op("Mul", &[&y, &by_channel(&b.op("Mul", &scales).out())]).out())
    }
}
