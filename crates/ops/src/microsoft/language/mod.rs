//! The operators of language models: attention in its many forms, mixtures of experts and searches.

mod attention;
mod grouped_query;

use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    attention::register(dialect);
    grouped_query::register(dialect);
}
