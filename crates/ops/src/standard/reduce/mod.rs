//! Operators that combine or compare the elements along axes.

mod arg;
mod cumulative;
mod derived;
mod fold;
mod fold_kernels;
mod top_k;
mod unique;

pub use arg::{ArgExtreme, Hardmax};
pub use cumulative::Cumulative;
pub use fold::{Reduce, Reduction};
pub use top_k::TopK;
pub use unique::Unique;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    arg::register(dialect);
    cumulative::register(dialect);
    derived::register(dialect);
    fold::register(dialect);
    dialect.op(Schema::new("TopK").inputs(1..=2).outputs(2..=2).widens(), TopK::parse);
    dialect.op(Schema::new("Unique").since(11).outputs(1..=4).widens(), Unique::parse);
}

/// `shape` with `axes` of size 1, or without them.
fn reduced_shape(shape: &[Dim], axes: &[usize], keep_dims: bool) -> Vec<Dim> {
    let size = |(axis, size): (usize, &Dim)| {
        if axes.contains(&axis) { keep_dims.then_some(Dim::ONE) } else { Some(size.clone()) }
    };
    shape.iter().enumerate().filter_map(size).collect()
}
