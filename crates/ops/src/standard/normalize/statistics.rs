//! LpNormalization and MeanVarianceNormalization.

use super::{float_input, moments};
use crate::support::number::{convert, working_type};
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("LpNormalization"), |attrs| {
        let norm = match attrs.or("p", 2i64)? {
            1 => "ReduceL1",
            2 => "ReduceL2",
            p => bail!(InvalidModel, "p is {p}, but must be 1 or 2"),
        };
        Ok(Divisor::Norm { norm, axis: attrs.or("axis", -1)? })
    });
    dialect.composite(Schema::new("MeanVarianceNormalization").since(9), |attrs| {
        Ok(Divisor::Deviation { axes: attrs.or("axes", vec![0, 2, 3])?, epsilon: attrs.or("epsilon", 1e-9)? })
    });
}

/// What the input is divided by.
enum Divisor {
    Norm { norm: &'static str, axis: i64 },
    Deviation { axes: Vec<i64>, epsilon: f32 },
}

impl Composite for Divisor {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let (dtype, working) = (inputs.dtype(0)?, working_type(inputs.dtype(0)?));
        let x = float_input(inputs, builder, 0, working)?;
        let number = |value| builder.scalar(value, working);
        let y = match self {
            Self::Norm { norm, axis } => {
                let norm = builder.apply(norm, &[&x, &builder.ints(&[*axis])]);
                let is_zero = builder.apply("Equal", &[&norm, &number(0.0)]);
                builder
                    .apply("Div", &[&x, &builder.apply("Where", &[&is_zero, &number(f64::INFINITY), &norm])])
            }
            Self::Deviation { axes, epsilon } => {
                let [_, centred, variance] = moments(builder, &x, axes);
                builder.apply(
                    "Div",
                    &[
                        &centred,
                        &builder.apply(
                            "Add",
                            &[&builder.apply("Sqrt", &[&variance]), &number((*epsilon).into())],
                        ),
                    ],
                )
            }
        };
        builder.define(0, &convert(builder, &y, working, dtype));
        Ok(())
    }
}
