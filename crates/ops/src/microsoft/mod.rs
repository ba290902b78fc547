//! The `com.microsoft` domain: the extensions that published and optimised models contain.

mod blocks;
mod fusions;
mod language;
mod norms;
mod qlinear;
mod quantized;

use std::ops::RangeInclusive;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    blocks::register(dialect);
    fusions::register(dialect);
    language::register(dialect);
    norms::register(dialect);
    qlinear::register(dialect);
    quantized::register(dialect);
}

/// An operator of one output, as a function that emits it.
struct Formula<F>(F);

impl<F: Fn(&Operands, &Builder) -> Result<Name> + Send + Sync + 'static> Composite for Formula<F> {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        b.define(0, &(self.0)(inputs, b)?);
        Ok(())
    }
}

/// Adds an operator of one output, which `parse` turns into a function that emits it.
fn formula<F: Fn(&Operands, &Builder) -> Result<Name> + Send + Sync + 'static>(
    dialect: &mut Dialect,
    name: &str,
    inputs: RangeInclusive<usize>,
    parse: impl Fn(&Attrs) -> Result<F> + Send + Sync + 'static,
) {
    dialect.composite(Schema::new(name).inputs(inputs), move |attrs| parse(attrs).map(Formula));
}

/// `value` plus input `index`, if that is given.
fn plus_input(inputs: &Operands, b: &Builder, value: Name, index: usize) -> Name {
    if inputs.has(index) { b.apply("Add", &[&value, &inputs.name(index)]) } else { value }
}

/// `len` elements of the last axis, from `start` on.
fn slice_last(b: &Builder, value: &Name, start: &Dim, len: &Dim) -> Name {
    b.apply("Slice", &[value, &b.dims(std::slice::from_ref(start)), &b.dims(&[start + len]), &b.ints(&[-1])])
}

/// Fails if any of these inputs is given.
fn refuse_inputs(inputs: &Operands, refused: &[(usize, &str)]) -> Result<()> {
    match refused.iter().find(|(index, _)| inputs.has(*index)) {
        Some((_, name)) => bail!(Unsupported, "input `{name}` is not supported"),
        None => Ok(()),
    }
}
