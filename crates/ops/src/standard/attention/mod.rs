//! Attention and its companions.

mod attend;
mod linear;
mod rotary;
mod scaled;

pub(crate) use attend::{Attend, Heads, Scaling, Stage};
pub(crate) use linear::LinearAttention;
pub(crate) use rotary::Rotation;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect
        .composite(Schema::new("Attention").since(23).inputs(3..=7).outputs(1..=4), scaled::Attention::parse);
    dialect.composite(Schema::new("RotaryEmbedding").since(23).inputs(3..=4), Rotation::parse);
    let schema = Schema::new("LinearAttention").since(27).inputs(3..=6).outputs(1..=3).widens();
    dialect.op(schema, LinearAttention::parse);
}
