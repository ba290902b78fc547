//! Quantisation and integer arithmetic.

mod dynamic;
mod gguf;
mod linear;
mod packed;
mod products;

pub use dynamic::DynamicQuantizeLinear;
pub use linear::{DequantizeLinear, Granularity, QuantizeLinear};

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("QuantizeLinear").since(10).inputs(2..=3), QuantizeLinear::parse);
    dialect.op(Schema::new("DequantizeLinear").since(10).inputs(2..=3), DequantizeLinear::parse);
    dialect.op(Schema::new("DynamicQuantizeLinear").since(11).outputs(3..=3), |_| Ok(DynamicQuantizeLinear));
    dialect.op(Schema::new("DequantizePacked").since(29), packed::DequantizePacked::parse);
    products::register(dialect);
}
