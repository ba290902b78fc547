//! Softmax, normalisations and losses.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}
