//! The preview domains.

mod flex_attention;
mod optimizers;

pub use flex_attention::FlexAttention;
pub use optimizers::Optimizer;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("FlexAttention").inputs(3..=3), FlexAttention::parse);
}

pub(crate) fn register_training(dialect: &mut Dialect) {
    let schema = |name| Schema::new(name).inputs(5..).outputs(2..);
    dialect.composite(schema("Adagrad"), Optimizer::adagrad);
    dialect.composite(schema("Adam"), Optimizer::adam);
    dialect.composite(schema("Momentum"), Optimizer::momentum);
}
