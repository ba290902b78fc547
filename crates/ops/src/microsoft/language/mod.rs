//! The operators of language models: attention in its many forms, mixtures of experts and searches.

mod attention;
mod cache;
mod embedding;
mod experts;
mod grouped_query;
mod masking;
mod multi_head;
mod recurrent;
mod rotary;
mod search;
mod sparse;
mod speculation;

use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    attention::register(dialect);
    embedding::register(dialect);
    experts::register(dialect);
    grouped_query::register(dialect);
    multi_head::register(dialect);
    recurrent::register(dialect);
    rotary::register(dialect);
    search::register(dialect);
    sparse::register(dialect);
    speculation::register(dialect);
}

/// Fails unless each of these integer attributes is absent or has the value beside it.
fn require_defaults(attrs: &Attrs, defaults: &[(&str, i64)]) -> Result<()> {
    for &(name, default) in defaults {
        let given = attrs.or(name, default)?;
        ensure!(given == default, Unsupported, "attribute `{name}` is {given}; only {default} is supported");
    }
    Ok(())
}

/// The part of `value` from `start` up to `end` along `axis`. The bounds are vectors of one element.
fn slice(b: &Builder, value: &Name, axis: i64, start: &Name, end: &Name) -> Name {
    b.apply("Slice", &[value, start, end, &b.ints(&[axis])])
}
