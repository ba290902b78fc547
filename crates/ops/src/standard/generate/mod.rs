//! Operators that make tensors from sizes or by chance.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}
