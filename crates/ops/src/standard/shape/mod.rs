//! Operators that read or change a shape without moving elements.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}
