//! The `ai.onnx.ml` domain: classical models and their feature preparation.

use crate::support::prelude::*;

pub(crate) fn register(_dialect: &mut Dialect) {}
