//! The `com.microsoft` domain: the extensions that published and optimised models contain.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}
