//! Matrix products.

mod matmul;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("Gemm").inputs(2..=3), matmul::Gemm::parse);
    dialect.composite(Schema::new("MatMul").inputs(2..=2), |_| Ok(matmul::MatMul));
}
