//! Matrix products.

mod det;
mod einsum;
mod matmul;

pub(crate) use det::{choose_pivot, square_matrices};
pub use matmul::{Gemm, MatMul};

use crate::fused::grouped_matmul::GroupedMatMul;
use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("Det").since(11).widens(), |_| Ok(det::Det));
    dialect.composite(Schema::new("Einsum").since(12).inputs(1..), einsum::Einsum::parse);
    dialect.op(Schema::new("GroupedMatMul").since(29).inputs(3..=4).widens(), GroupedMatMul::parse);
    dialect.composite(Schema::new("Gemm").inputs(2..=3), Gemm::parse);
    dialect.composite(Schema::new("MatMul").inputs(2..=2), |_| Ok(MatMul));
}
