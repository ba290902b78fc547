//! The internal dialect that expansions and fusions produce. It is never saved.

pub mod epilogue;
mod norm;

pub use norm::Norm;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    norm::register(dialect);
}

/// The name of the dialect.
pub const DOMAIN: &str = "sardonyx";
