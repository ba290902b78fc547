//! Operators whose every output element depends on the matching input elements alone.

mod binary;
mod binary_kernels;
mod clip;
mod composites;
mod functions;
mod pow;
mod predicate;
mod select;
mod unary;

pub use binary::{Binary, BinaryFunction};
pub use clip::Clip;
pub use composites::Formula;
pub use pow::Pow;
pub use predicate::{Classify, Invert};
pub use select::Where;
pub use unary::Unary;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    binary::register(dialect);
    composites::register(dialect);
    functions::register(dialect);
    predicate::register(dialect);
    dialect.op(Schema::new("Clip").inputs(1..=3).widens(), Clip::parse);
    dialect.op(Schema::new("Pow").inputs(2..=2).widens(), |_| Ok(Pow));
    dialect.op(Schema::new("Where").since(9).inputs(3..=3), |_| Ok(Where));
}

/// Runs a vector function of `f32` on the first input, in place if the plan has it so.
fn apply_vector(
    io: &mut Io,
    kernel: sardonyx_kernels::Elementwise,
    function: sardonyx_kernels::Unary,
) -> Result<()> {
    kernel.unary(io.executor(), function, io.read_optional(0)?, io.write(0)?);
    Ok(())
}

/// The kernel for [`apply_vector`].
fn choose_vector(cx: &mut Lower) -> sardonyx_kernels::Elementwise {
    let kernel = sardonyx_kernels::Elementwise::select(cx.target());
    cx.uses(kernel.id());
    cx.may_overwrite(0);
    kernel
}
