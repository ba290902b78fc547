//! Layer normalisation joined with the sums before it.

use super::plus_input;
use crate::fused::{Norm, NormInputs};
use crate::support::emit::{counting, input_as};
use crate::support::number::{convert, working_type};
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    for (name, most, rms) in
        [("SkipLayerNormalization", 5, false), ("SkipSimplifiedLayerNormalization", 4, true)]
    {
        dialect.composite(Schema::new(name).inputs(3..=most).outputs(1..=4), move |attrs| {
            Ok(Skip { rms, epsilon: attrs.or("epsilon", 1e-12)? })
        });
    }
    dialect.composite(Schema::new("EmbedLayerNormalization").inputs(7..=9).outputs(1..=3), |attrs| {
        Ok(Embed { epsilon: attrs.or("epsilon", 1e-12)? })
    });
}

/// Normalises `input + bias + skip`.
struct Skip {
    rms: bool,
    epsilon: f32,
}

impl Composite for Skip {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let (mut x, mut skip) =
            (plus_input(inputs, b, inputs.name(0), if self.rms { 3 } else { 4 }), inputs.name(1));
        if inputs.shape(0)? != inputs.shape(1)? {
            (x, skip) = (plus_input(inputs, b, x, 1), Name::default());
        }
        let beta = if self.rms { Name::default() } else { inputs.name(3) };
        let rows = NormInputs { x, scale: inputs.name(2), bias: beta, residual: skip };
        let norm = b.emit(Norm { axis: -1, epsilon: self.epsilon, rms: self.rms }, rows);
        // Where each of the results goes: the normalised rows, the sum, the mean and the inverse deviation.
        let places = [0, 3, 1, 2];
        for (place, result) in
            places.into_iter().zip(norm.outs_where(places.map(|place| place == 0 || inputs.wants(place))))
        {
            if inputs.wants(place) {
                let dtype = inputs.dtype(0)?;
                b.define(
                    place,
                    &convert(
                        b,
                        &result,
                        dtype,
                        if matches!(place, 1 | 2) { working_type(dtype) } else { dtype },
                    ),
                );
            }
        }
        Ok(())
    }
}

/// Normalises the sum of BERT's embeddings of words, positions and segments.
struct Embed {
    epsilon: f32,
}

impl Composite for Embed {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let [batch, tokens] = inputs.shape_of_rank::<2>(0)?;
        let look_up = |table: usize, ids: &Name| b.apply("Gather", &[&inputs.name(table), ids]);
        let positions = if inputs.has(8) { inputs.name(8) } else { counting(b, tokens) };
        let mut sum = b.apply("Add", &[&look_up(2, &inputs.name(0)), &look_up(3, &positions)]);
        if inputs.has(1) {
            sum = b.apply("Add", &[&sum, &look_up(4, &inputs.name(1))]);
        }
        let norm = Norm { axis: -1, epsilon: self.epsilon, rms: false };
        b.define(0, &b.emit(norm, NormInputs::new(&sum, &inputs.name(5), &inputs.name(6))).out());
        b.define(2, &sum);
        let counts = match inputs.has(7) {
            true => {
                let ones =
                    b.apply("Equal", &[&input_as(inputs, b, 7, DType::I32)?, &b.scalar(1.0, DType::I32)]);
                b.op("ReduceSum", &[&b.cast(&ones, DType::I32), &b.ints(&[1])]).attr("keepdims", false).out()
            }
            false => b.apply("Expand", &[&b.scalar(0.0, DType::I32), &b.dims(std::slice::from_ref(batch))]),
        };
        b.define(1, &counts);
        Ok(())
    }
}
