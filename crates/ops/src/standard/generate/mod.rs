//! Operators that make a tensor from a shape or a few numbers.

mod fill;
mod matrix;
mod one_hot;
mod random;
mod range;

pub use fill::ConstantOfShape;
pub use matrix::{EyeLike, Trilu};
pub use one_hot::OneHot;
pub use range::Range;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    random::register(dialect);
    dialect.op(Schema::new("EyeLike").since(9), EyeLike::parse);
    dialect.op(Schema::new("Trilu").since(14).inputs(1..=2), Trilu::parse);
    dialect.op(Schema::new("OneHot").since(9).inputs(3..=3), OneHot::parse);
    dialect.op(Schema::new("ConstantOfShape").since(9), ConstantOfShape::parse);
    dialect.op(Schema::new("Range").since(11).inputs(3..=3).widens(), |_| Ok(Range));
}
