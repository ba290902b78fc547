//! The `com.microsoft` domain: the extensions that published and optimised models contain.

mod blocks;
mod bnb4;
mod crop_and_resize;
mod distances;
mod forerunners;
mod fusions;
mod hash;
mod inverse;
mod language;
mod masked_pool;
pub mod nchwc;
mod norms;
mod qlinear;
mod quantized;
mod time_warping;
mod tokenizer;

use crate::support::emit::formula;
use crate::support::prelude::*;
use crate::support::window::{image_rank, to_channels_first, to_channels_last};

pub(crate) fn register(dialect: &mut Dialect) {
    blocks::register(dialect);
    bnb4::register(dialect);
    crop_and_resize::register(dialect);
    distances::register(dialect);
    forerunners::register(dialect);
    fusions::register(dialect);
    hash::register(dialect);
    inverse::register(dialect);
    language::register(dialect);
    masked_pool::register(dialect);
    norms::register(dialect);
    qlinear::register(dialect);
    quantized::register(dialect);
    time_warping::register(dialect);
    tokenizer::register(dialect);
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

/// Applies a channels-first operator to `x`, which has the rank of input 0 and may be channels-last.
fn in_layout(
    inputs: &Operands,
    b: &Builder,
    channels_last: bool,
    x: Name,
    apply: impl FnOnce(Name) -> Result<Name>,
) -> Result<Name> {
    if !channels_last {
        return apply(x);
    }
    let rank = image_rank(inputs, 0)?;
    Ok(b.transpose(&apply(b.transpose(&x, &to_channels_first(rank)))?, &to_channels_last(rank)))
}
