//! Reductions, running totals and selection along an axis.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}
