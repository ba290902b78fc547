//! The internal dialect that expansions and fusions produce. It is never saved.

pub mod epilogue;

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}

/// The name of the dialect.
pub const DOMAIN: &str = "sardonyx";
