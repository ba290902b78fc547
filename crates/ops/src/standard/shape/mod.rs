//! Operators that compute nothing: constants, sizes, and the same elements under another shape.

mod constant;
mod dropout;
mod identity;
mod reshape;
mod sizes;
mod squeeze;

pub use constant::Literal;
pub use dropout::Dropout;
pub use identity::{BitCast, Identity};
pub use reshape::{Flatten, Reshape};
pub use sizes::{ShapeOf, Size};
pub use squeeze::{Squeeze, Unsqueeze};

use sardonyx_ir::Content;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("Constant").inputs(0..=0), Literal::parse);
    dialect.op(Schema::new("Identity"), |_| Ok(Identity));
    dialect.op(Schema::new("BitCast").since(26), BitCast::parse);
    dialect.op(Schema::new("Shape"), ShapeOf::parse);
    dialect.op(Schema::new("Size"), |_| Ok(Size));
    dialect.op(Schema::new("Reshape").inputs(1..=2), Reshape::parse);
    dialect.op(Schema::new("Flatten"), Flatten::parse);
    dialect.op(Schema::new("Squeeze").inputs(1..=2), Squeeze::parse);
    dialect.op(Schema::new("Unsqueeze").inputs(1..=2), Unsqueeze::parse);
    dialect.op(Schema::new("Dropout").inputs(1..=3).outputs(1..=2).impure().widens(), Dropout::parse);
}

/// Describes the first output as the first input's elements under `shape`.
fn describe_reshaped(cx: &mut Infer, shape: Vec<Dim>) -> Result<()> {
    cx.output(0, cx.dtype(0)?, shape);
    if let Some(values) = cx.values(0) {
        cx.set_values(0, values);
    } else if let Content::Extremes(min, max) = &cx.tensor(0)?.content {
        cx.set_extremes(0, min.clone(), max.clone());
    }
    Ok(())
}
