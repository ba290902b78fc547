//! The internal dialect that expansions and fusions produce. It is never saved.

mod append;
mod attention;
pub mod attributes;
pub mod block_matmul;
mod carried;
pub mod chain;
pub mod conv;
pub mod epilogue;
mod gapped;
pub(crate) mod grouped_matmul;
pub mod integer;
mod integer_conv;
mod integer_matmul;
pub mod matmul;
mod moments;
mod norm;
pub mod pool;
mod rotary;
pub mod separable;

pub use attention::Attention;
pub use block_matmul::{BlockFormat, BlockMatMul};
pub use integer_conv::IntegerConv;
pub use integer_matmul::IntegerMatMul;
pub use norm::Norm;
pub use rotary::Rotary;

use crate::support::prelude::*;

/// The name of the dialect.
pub const DOMAIN: &str = sardonyx_ir::INTERNAL_DOMAIN;

pub(crate) fn register(dialect: &mut Dialect) {
    carried::register(dialect);
    chain::register(dialect);
    conv::register(dialect);
    gapped::register(dialect);
    separable::register(dialect);
    matmul::register(dialect);
    moments::register(dialect);
    norm::register(dialect);
    crate::ml::scoring::register(dialect);
    crate::standard::convolution::deform::register_internal(dialect);
    append::register(dialect);
    attention::register(dialect);
    block_matmul::register(dialect);
    grouped_matmul::register(dialect);
    integer_conv::register(dialect);
    integer_matmul::register(dialect);
    rotary::register(dialect);
    pool::register(dialect);
}

/// The epilogue of a node, if it is one of the products that have one.
pub fn epilogue_of(node: &sardonyx_ir::ShapedNode) -> Option<epilogue::Epilogue> {
    let float = || {
        node.op::<matmul::MatMul>()
            .map(|op| op.epilogue)
            .or(node.op::<conv::Conv>().filter(|op| op.first_channel.is_none()).map(|op| op.epilogue))
    };
    float()
        .or(integer_result_of(node).map(|result| result.epilogue))
        .or(node.op::<BlockMatMul>().map(|op| op.epilogue))
}

/// What a node makes of its sums, if it is an integer product or convolution.
pub fn integer_result_of(node: &sardonyx_ir::ShapedNode) -> Option<integer::IntegerResult> {
    node.op::<IntegerMatMul>().map(|op| op.result).or(node.op::<IntegerConv>().map(|op| op.result))
}
