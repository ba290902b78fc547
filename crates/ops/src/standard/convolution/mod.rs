//! Convolution and pooling.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}
