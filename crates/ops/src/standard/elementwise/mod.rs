//! Operators that treat each element alone.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}
