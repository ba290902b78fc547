//! The internal dialect that expansions and fusions produce. It is never saved.

mod attention;
pub mod conv;
pub mod epilogue;
pub mod matmul;
mod norm;
pub mod pool;
mod rotary;

pub use attention::Attention;
pub use norm::Norm;
pub use rotary::Rotary;

use crate::support::prelude::*;

/// The name of the dialect.
pub const DOMAIN: &str = "sardonyx";

pub(crate) fn register(dialect: &mut Dialect) {
    conv::register(dialect);
    matmul::register(dialect);
    norm::register(dialect);
    crate::ml::scoring::register(dialect);
    attention::register(dialect);
    rotary::register(dialect);
    pool::register(dialect);
}

/// The epilogue of a node, if it is one of the products that have one.
pub fn epilogue_of(node: &sardonyx_ir::ShapedNode) -> Option<epilogue::Epilogue> {
    node.op::<matmul::MatMul>()
        .map(|op| op.epilogue)
        .or_else(|| node.op::<conv::Conv>().map(|op| op.epilogue))
}
