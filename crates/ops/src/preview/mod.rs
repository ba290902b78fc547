//! The preview domains.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}

pub(crate) fn register_training(_dialect: &mut Dialect) {}
