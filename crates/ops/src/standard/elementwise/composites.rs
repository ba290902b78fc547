//! Element-wise operators that are a few others.

use crate::support::number::{convert, working_type};
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("Mish").since(18), |_| Ok(Formula::Mish));
    dialect.composite(Schema::new("Selu"), |attrs| {
        Ok(Formula::Selu { alpha: attrs.or("alpha", 1.673_263_2)?, gamma: attrs.or("gamma", 1.050_701)? })
    });
    dialect.composite(Schema::new("Sum").inputs(1..), |_| Ok(Formula::Sum { mean: false }));
    dialect.composite(Schema::new("Mean").inputs(1..), |_| Ok(Formula::Sum { mean: true }));
    for (name, since, gate) in [("SwiGLU", 28, "Swish"), ("GeGLU", 29, "Gelu")] {
        dialect.composite(Schema::new(name).since(since).inputs(2..=2), move |_| Ok(Formula::Gated(gate)));
    }
}

/// An element-wise operator that expands to others.
#[allow(missing_docs, reason = "the variants are named after the operators")]
pub enum Formula {
    Mish,
    Selu {
        alpha: f32,
        gamma: f32,
    },
    Sum {
        mean: bool,
    },
    /// The second input times this activation of the first.
    Gated(&'static str),
}

/// Defines the output as `formula` of the inputs, which it gets in the type that it is to compute in.
fn define(inputs: &Operands, builder: &Builder, formula: &dyn Fn(&[Name], DType) -> Name) -> Result<()> {
    let dtype = inputs.same_dtype(0, 1..inputs.input_count())?;
    let working = working_type(dtype);
    let operands: Vec<Name> =
        inputs.node().inputs.iter().map(|name| convert(builder, name, dtype, working)).collect();
    builder.define(0, &convert(builder, &formula(&operands, working), working, dtype));
    Ok(())
}

impl Composite for Formula {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        define(inputs, builder, &|x, dtype| match *self {
            Self::Mish => builder
                .apply("Mul", &[&x[0], &builder.apply("Tanh", &[&builder.apply("Softplus", &[&x[0]])])]),
            Self::Selu { alpha, gamma } => {
                let elu = builder.op("Elu", &[&x[0]]).attr("alpha", alpha).out();
                builder.apply("Mul", &[&elu, &builder.scalar(gamma.into(), dtype)])
            }
            Self::Gated(activation) => {
                let gate =
                    builder.op(activation, &[&x[0]]).attrs_of(inputs.node(), &["alpha", "approximate"]).out();
                builder.apply("Mul", &[&gate, &x[1]])
            }
            Self::Sum { mean } => {
                let sum = x[1..].iter().fold(x[0].clone(), |sum, term| builder.apply("Add", &[&sum, term]));
                if mean { builder.apply("Div", &[&sum, &builder.scalar(x.len() as f64, dtype)]) } else { sum }
            }
        })
    }
}
