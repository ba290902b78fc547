//! The operators that prepare numeric features, all of them made of standard ones.

use super::{is_feature, list, required_list, samples};
use crate::support::number::convert;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    use Preparation::*;
    dialect.composite(Schema::new("ArrayFeatureExtractor").inputs(2..=2), |_| Ok(Extract));
    dialect.composite(Schema::new("Binarizer"), |attrs| Ok(Binarize(attrs.or("threshold", 0.0)?)));
    dialect.composite(Schema::new("FeatureVectorizer").inputs(1..), |attrs| {
        Ok(Join(attrs.require("inputdimensions")?))
    });
    dialect.composite(Schema::new("Scaler"), |attrs| {
        Ok(Scale([list(attrs, &["offset"])?, list(attrs, &["scale"])?]))
    });
    dialect.composite(Schema::new("Normalizer"), |attrs| {
        Ok(Normalize(attrs.choice("norm", &[("MAX", "ReduceMax"), ("L1", "ReduceL1"), ("L2", "ReduceL2")])?))
    });
    dialect.composite(Schema::new("Imputer"), |attrs| {
        let values = required_list(attrs, &["imputed_value_floats", "imputed_value_int64s"])?;
        let missing = match values.dtype() {
            DType::F32 => Tensor::scalar(attrs.or("replaced_value_float", 0f32)?),
            _ => Tensor::scalar(attrs.or("replaced_value_int64", 0i64)?),
        };
        Ok(Impute { missing, values })
    });
}

enum Preparation {
    Extract,
    Binarize(f32),
    /// The number of features to take from each input.
    Join(Vec<usize>),
    /// The offsets and the factors.
    Scale([Option<Tensor>; 2]),
    /// The reduction that gives the divisor.
    Normalize(&'static str),
    Impute {
        missing: Tensor,
        values: Tensor,
    },
}

/// Input `index` as a matrix of `f32`, cut or padded with zeros to `width` columns.
fn columns(inputs: &Operands, builder: &Builder, index: usize, width: usize) -> Result<Name> {
    let x = convert(builder, &inputs.name(index), inputs.dtype_in(index, is_feature)?, DType::F32);
    let shape = inputs.shape(index)?;
    let (rows, features) = shape.split_at(usize::from(shape.len() > 1));
    let missing = Dim::from(width) - Dim::product(features);
    let x = builder.reshape(&x, &[Dim::product(rows), Dim::product(features)]);
    Ok(if missing == 0 {
        x
    } else {
        builder.apply("Pad", &[&x, &builder.dims(&[Dim::ZERO, Dim::ZERO, Dim::ZERO, missing])])
    })
}

impl Composite for Preparation {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let dtype = inputs.dtype_in(0, |dtype| is_feature(dtype) || matches!(self, Self::Extract))?;
        let working = if dtype == DType::F64 { dtype } else { DType::F32 };
        let (x, apply) = (inputs.name(0), |operator, operands: &[&Name]| builder.apply(operator, operands));
        let constant =
            |values: &Tensor, to| convert(builder, &builder.constant(values.clone()), values.dtype(), to);
        let y = match self {
            Self::Extract => {
                let x = if inputs.rank(0)? == 1 { apply("Unsqueeze", &[&x, &builder.ints(&[0])]) } else { x };
                let indices = builder.reshape(&inputs.name(1), &[Dim::product(inputs.shape(1)?)]);
                builder.op("Gather", &[&x, &indices]).attr("axis", -1).out()
            }
            Self::Binarize(threshold) => {
                let threshold = builder.scalar((*threshold).into(), working);
                builder.cast(&apply("Greater", &[&convert(builder, &x, dtype, working), &threshold]), dtype)
            }
            Self::Join(widths) => {
                ensure!(
                    widths.len() == inputs.input_count(),
                    InvalidModel,
                    "`inputdimensions` needs a size for each input"
                );
                let parts =
                    widths.iter().enumerate().map(|(index, &width)| columns(inputs, builder, index, width));
                builder
                    .op("Concat", &Vec::from_iter(&parts.collect::<Result<Vec<_>>>()?))
                    .attr("axis", 1)
                    .out()
            }
            Self::Scale(steps) => {
                let mut y = convert(builder, &x, dtype, working);
                for (operator, values) in ["Sub", "Mul"].into_iter().zip(steps) {
                    y = values.iter().fold(y, |y, values| apply(operator, &[&y, &constant(values, working)]));
                }
                // Broadcasting must not add to the input's shape.
                builder.reshape(&convert(builder, &y, working, DType::F32), inputs.shape(0)?)
            }
            Self::Normalize(reduction) => {
                let x = builder.reshape(&convert(builder, &x, dtype, working), &samples(inputs)?);
                let norm = apply(reduction, &[&x, &builder.ints(&[1])]);
                let is_zero = apply("Equal", &[&norm, &builder.scalar(0.0, working)]);
                let y =
                    apply("Div", &[&x, &apply("Where", &[&is_zero, &builder.scalar(1.0, working), &norm])]);
                builder.reshape(&convert(builder, &y, working, DType::F32), inputs.shape(0)?)
            }
            Self::Impute { missing, values } => {
                let is_missing = match missing.as_slice::<f32>() {
                    Ok([missing]) if missing.is_nan() => apply("IsNaN", &[&x]),
                    _ => apply("Equal", &[&x, &constant(missing, dtype)]),
                };
                builder
                    .reshape(&apply("Where", &[&is_missing, &constant(values, dtype), &x]), inputs.shape(0)?)
            }
        };
        builder.define(0, &y);
        Ok(())
    }
}
