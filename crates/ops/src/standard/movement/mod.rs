//! Operators that rearrange elements in a fixed pattern.

mod transpose;

pub use transpose::Transpose;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("Transpose").moves(Moves::First), Transpose::parse);
}
