//! Attention and QAttention, which project their input to queries, keys and values.

use super::masking::Masking;
use super::require_defaults;
use crate::standard::attention::Heads;
use crate::support::number::convert;
use crate::support::prelude::*;
use crate::support::quantized::{Quantized, integer_product};

const WEIGHTS: usize = 1;
const BIAS: usize = 2;

pub(super) fn register(dialect: &mut Dialect) {
    for (name, inputs, is_quantized) in [("Attention", 2..=7, false), ("QAttention", 5..=9, true)] {
        dialect.composite(Schema::new(name).inputs(inputs).outputs(1..=2), move |attrs| {
            require_defaults(attrs, &[("do_rotary", 0), ("past_present_share_buffer", 0)])?;
            // It has no effect without `do_rotary`.
            attrs.get::<i64>("rotary_embedding_dim")?;
            let widths = attrs.get::<Vec<usize>>("qkv_hidden_sizes")?.map(<[usize; 3]>::try_from).transpose();
            let widths =
                widths.map_err(|_| error!(InvalidModel, "qkv_hidden_sizes must have three values"))?;
            Ok(SelfAttention { masking: Masking::parse(attrs)?, widths, is_quantized })
        });
    }
}

/// Its cache is the keys and the values, stacked.
struct SelfAttention {
    masking: Masking,
    widths: Option<[usize; 3]>,
    /// Whether the input and the weights are bytes.
    is_quantized: bool,
}

impl SelfAttention {
    /// The queries, keys and values, as `dtype`.
    fn project(&self, inputs: &Operands, b: &Builder, dtype: DType) -> Result<[Heads; 3]> {
        let ([batch, tokens, _], [_, width]) =
            (inputs.shape_of_rank::<3>(0)?, inputs.shape_of_rank::<2>(WEIGHTS)?);
        let widths =
            [0, 1, 2].map(|i| self.widths.map_or_else(|| width.floor_div(3), |widths| widths[i].into()));
        // Cutting the weights happens once, when they are constant; cutting the product would in every run.
        let cut = |value: &Name| b.op("Split", &[value, &b.dims(&widths)]).attr("axis", -1).outs(3);
        let weights = cut(&inputs.name(WEIGHTS));
        let mut products = if self.is_quantized {
            let left = Quantized(0, Some(3), 6).names(inputs, b)?;
            let [_, scale, zero] = Quantized(WEIGHTS, Some(4), 7).names(inputs, b)?;
            let by_column = |index: usize, value: Name| -> Result<Vec<Name>> {
                Ok(match !inputs.has(index) || Dim::product(inputs.shape(index)?) == 1 {
                    true => vec![value; 3],
                    false => cut(&b.apply("Expand", &[&value, &b.dims(std::slice::from_ref(width))])),
                })
            };
            let (scales, zeros) = (by_column(4, scale)?, by_column(7, zero)?);
            [0, 1, 2].map(|i| {
                let right = [&weights[i], &scales[i], &zeros[i]].map(Name::clone);
                convert(b, &integer_product(b, &left, &right), DType::F32, dtype)
            })
        } else {
            [0, 1, 2].map(|i| b.apply("MatMul", &[&inputs.name(0), &weights[i]]))
        };
        if inputs.has(BIAS) {
            for (product, bias) in products.iter_mut().zip(cut(&inputs.name(BIAS))) {
                *product = b.apply("Add", &[product, &bias]);
            }
        }
        Ok([0, 1, 2].map(|i| {
            Heads::split(b, &products[i], &[batch, tokens, &widths[i]].map(Dim::clone), &self.masking.heads)
        }))
    }
}

impl Composite for SelfAttention {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let (dtype, mask, cache, score_bias) = match self.is_quantized {
            true => (inputs.dtype(BIAS)?, 5, 8, Name::default()),
            false => (inputs.dtype(0)?, 3, 4, inputs.name(5)),
        };
        let (mut heads, mut past) = (self.project(inputs, b, dtype)?, Dim::ZERO);
        if inputs.has(cache) {
            past = inputs.shape_of_rank::<5>(cache)?[3].clone();
            for (half, new) in heads[1..].iter_mut().enumerate() {
                let old = b.apply("Gather", &[&inputs.name(cache), &b.constant(Tensor::scalar(half as i64))]);
                *new = new.after(b, &old, &past);
            }
        }
        if inputs.wants(1) {
            let halves =
                [1, 2].map(|i| b.apply("Unsqueeze", &[&heads[i].heads_first(b).name, &b.ints(&[0])]));
            b.define(1, &b.op("Concat", &halves.each_ref()).attr("axis", 0).out());
        }
        b.define(0, &self.masking.attend(inputs, b, (heads, dtype), past, (mask, score_bias))?.output(b));
        Ok(())
    }
}
