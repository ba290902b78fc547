//! Operators that rescale elements by statistics of their neighbours, and the losses built on them.

mod batch;
mod layer;
mod local;
mod loss;
mod softmax;
mod statistics;

pub use batch::BatchNormalization;
pub use layer::LayerNormalization;
pub(crate) use softmax::NormalizedAxes;
pub use softmax::Softmax;

use crate::support::number::{convert, is_real};
use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    layer::register(dialect);
    loss::register(dialect);
    softmax::register(dialect);
    statistics::register(dialect);
    dialect
        .composite(Schema::new("BatchNormalization").inputs(5..=5).outputs(1..=5), BatchNormalization::parse);
    dialect.op(Schema::new("LRN").widens(), local::LocalResponse::parse);
}

/// A float input, as the type `working`.
fn float_input(inputs: &Operands, builder: &Builder, index: usize, working: DType) -> Result<Name> {
    Ok(convert(builder, &inputs.name(index), inputs.dtype_in(index, is_real)?, working))
}

/// `value`, of rank `own`, with axes added so that it lines up with the channels of a tensor of rank `rank`.
fn along_channels(builder: &Builder, value: &Name, own: usize, rank: usize) -> Name {
    let axes: Vec<i64> = (own as i64..rank as i64 - 1).collect();
    if axes.is_empty() { value.clone() } else { builder.apply("Unsqueeze", &[value, &builder.ints(&axes)]) }
}

/// The mean of `x` over `axes`, `x` less that mean, and the variance. The statistics keep their axes.
fn moments(builder: &Builder, x: &Name, axes: &[i64]) -> [Name; 3] {
    let average = |x: &Name| builder.apply("ReduceMean", &[x, &builder.ints(axes)]);
    let mean = average(x);
    let centred = builder.apply("Sub", &[x, &mean]);
    let variance = average(&builder.apply("Mul", &[&centred, &centred]));
    [mean, centred, variance]
}
