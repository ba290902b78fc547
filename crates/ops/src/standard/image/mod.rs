//! Resampling, regions of interest and image decoding.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}
