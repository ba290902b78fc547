//! Operators that make a tensor from a shape or a few numbers.

mod fill;
mod range;

pub use fill::ConstantOfShape;
pub use range::Range;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("ConstantOfShape").since(9), ConstantOfShape::parse);
    dialect.op(Schema::new("Range").since(11).inputs(3..=3).widens(), |_| Ok(Range));
}
