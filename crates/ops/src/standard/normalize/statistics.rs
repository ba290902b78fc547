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
    dialect.composite(Schema::new("MeanVarianceNormalization"), |attrs| {
        // Before opset 9 the operator was experimental, and had two flags instead of axes.
        let axes = if attrs.or("across_channels", false)? { vec![0, 1, 2, 3] } else { vec![0, 2, 3] };
        let epsilon = attrs.or("normalize_variance", true)?.then_some(attrs.or("epsilon", 1e-9)?);
        Ok(Divisor::Deviation { axes: attrs.or("axes", axes)?, epsilon })
    });
}

/// What the input is divided by.
enum Divisor {
    Norm {
        norm: &'static str,
        axis: i64,
    },
    /// With no `epsilon`, the input is only centred.
    Deviation {
        axes: Vec<i64>,
        epsilon: Option<f32>,
    },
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
            Self::Deviation { axes, epsilon: None } => moments(builder, &x, axes)[1].clone(),
            Self::Deviation { axes, epsilon: Some(epsilon) } => {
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
