//! Small pieces that expansions emit.

use std::ops::RangeInclusive;

use super::number::convert;
use super::prelude::*;

/// An input as `dtype`; an empty name if it is not given.
pub fn input_as(inputs: &Operands, b: &Builder, index: usize, dtype: DType) -> Result<Name> {
    Ok(if inputs.has(index) {
        convert(b, &inputs.name(index), inputs.dtype(index)?, dtype)
    } else {
        Name::default()
    })
}

/// `0, 1, …` up to `count`.
pub fn counting(b: &Builder, count: &Dim) -> Name {
    b.apply("Range", &[&integer(b, &Dim::ZERO), &integer(b, count), &integer(b, &Dim::ONE)])
}

/// A formula as an `int64` scalar.
pub fn integer(b: &Builder, value: &Dim) -> Name {
    b.reshape(&b.dims(std::slice::from_ref(value)), &[])
}

/// Repeats each element `block` times along `axis`, to a length of `len`.
pub fn repeat_blocks(b: &Builder, value: &Name, axis: usize, block: &Dim, len: &Dim) -> Name {
    let blocks = b.apply("Div", &[&counting(b, len), &integer(b, block)]);
    b.op("Gather", &[value, &blocks]).attr("axis", axis).out()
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
pub fn formula<F: Fn(&Operands, &Builder) -> Result<Name> + Send + Sync + 'static>(
    dialect: &mut Dialect,
    name: &str,
    inputs: RangeInclusive<usize>,
    parse: impl Fn(&Attrs) -> Result<F> + Send + Sync + 'static,
) {
    dialect.composite(Schema::new(name).inputs(inputs), move |attrs| parse(attrs).map(Formula));
}
