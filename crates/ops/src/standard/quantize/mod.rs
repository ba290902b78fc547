//! Quantisation and integer arithmetic.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}
