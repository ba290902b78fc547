//! The `ai.onnx.ml` domain: classical models and their feature preparation.

mod linear;
mod lookup;
mod maps;
mod preparation;
pub(crate) mod scoring;
mod svm;
mod trees;

use crate::support::number::is_real;
use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    linear::register(dialect);
    lookup::register(dialect);
    maps::register(dialect);
    preparation::register(dialect);
    svm::register(dialect);
    trees::register(dialect);
}

/// Whether features may have this type.
fn is_feature(dtype: DType) -> bool {
    is_real(dtype) || matches!(dtype, DType::I32 | DType::I64)
}

/// The number of samples in the first input, and of features in each. A vector is one sample.
fn samples(inputs: &Operands) -> Result<[Dim; 2]> {
    inputs.dtype_in(0, is_feature)?;
    match inputs.shape(0)? {
        [] => bail!(InvalidModel, "the input must have an axis of features"),
        [features] => Ok([Dim::ONE, features.clone()]),
        [samples, features @ ..] => Ok([samples.clone(), Dim::product(features)]),
    }
}

/// The first of the attributes `names` that is a tensor or a list with something in it, as a vector.
fn list(attrs: &Attrs, names: &[&str]) -> Result<Option<Tensor>> {
    use sardonyx_ir::model::AttributeValue::{Floats, Ints, Strings};
    for name in names {
        let tensor = match attrs.node().attribute(name) {
            None => continue,
            Some(Ints(values)) => Tensor::vector(values.to_vec()),
            Some(Floats(values)) => Tensor::vector(values.to_vec()),
            Some(Strings(_)) => Tensor::vector(attrs.require::<Vec<String>>(name)?),
            Some(_) => attrs.require::<Constant>(name)?.load()?,
        };
        if let len @ 1.. = tensor.len() {
            return Ok(Some(tensor.reshaped(&[len])?));
        }
    }
    Ok(None)
}

/// A [`list`] that must be given.
fn required_list(attrs: &Attrs, names: &[&str]) -> Result<Tensor> {
    list(attrs, names)?.ok_or_else(|| error!(InvalidModel, "it needs values in `{}`", names.join("` or `")))
}

/// Fills `output` with the elements of `table` at `positions`, and those of `other` for `None`.
fn pick(
    table: TensorView,
    other: TensorView,
    positions: &mut dyn Iterator<Item = Option<usize>>,
    output: TensorViewMut,
) -> Result<()> {
    by_size!(table.dtype(), T => {
        let (table, other) = (table.items::<T>()?, other.items::<T>()?);
        for (y, position) in output.into_items::<T>()?.iter_mut().zip(positions) {
            y.clone_from(position.map_or_else(|| &other[0], |position| &table[position]));
        }
    });
    Ok(())
}
