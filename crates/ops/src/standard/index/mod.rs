//! Reading and writing at positions that a tensor gives.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}
