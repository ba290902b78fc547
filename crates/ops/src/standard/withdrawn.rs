//! Operators of the standard domain that ONNX does not specify but ONNX Runtime runs.
//!
//! Most were experimental until opset 9 and then withdrawn. Files converted from Core ML, Caffe and CNTK have them.

use crate::support::emit::formula;
use crate::support::number::{convert, is_real, working_type};
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    formula(dialect, "Scale", 1..=1, |attrs| {
        let scale = attrs.or("scale", 1f32)?;
        Ok(on_floats(move |_, b, x, dtype| Ok(times(b, x, scale, dtype))))
    });
    formula(dialect, "Affine", 1..=1, |attrs| {
        let (alpha, beta) = (attrs.or("alpha", 1f32)?, attrs.or("beta", 0f32)?);
        Ok(on_floats(move |_, b, x, dtype| {
            Ok(b.apply("Add", &[&times(b, x, alpha, dtype), &b.scalar(beta.into(), dtype)]))
        }))
    });
    for (name, function) in [("ScaledTanh", "Tanh"), ("ParametricSoftplus", "Softplus")] {
        formula(dialect, name, 1..=1, move |attrs| {
            let (alpha, beta) = (attrs.require("alpha")?, attrs.require("beta")?);
            Ok(on_floats(move |_, b, x, dtype| {
                Ok(times(b, &b.apply(function, &[&times(b, x, beta, dtype)]), alpha, dtype))
            }))
        });
    }
    formula(dialect, "ImageScaler", 1..=1, |attrs| {
        let (scale, bias) = (attrs.or("scale", 1f32)?, Tensor::vector(attrs.require::<Vec<f32>>("bias")?));
        Ok(on_floats(move |inputs, b, x, dtype| {
            let [_, channels, _, _] = inputs.shape_of_rank(0)?;
            let bias = convert(b, &b.constant(bias.clone()), DType::F32, dtype);
            let by_channel = b.reshape(&bias, &[channels.clone(), Dim::ONE, Dim::ONE]);
            Ok(b.apply("Add", &[&times(b, x, scale, dtype), &by_channel]))
        }))
    });
    formula(dialect, "Crop", 1..=1, |attrs| {
        let (border, size) = (sizes(attrs, "border")?, sizes(attrs, "scale")?);
        let border = border.ok_or_else(|| error!(InvalidModel, "attribute `border` is missing"))?;
        Ok(move |inputs: &Operands, b: &Builder| crop(inputs, b, border, size))
    });
    // The copies are to and from a GPU's memory, in files that were saved for one.
    for (name, inputs, standard) in [
        ("DynamicSlice", 3..=4, "Slice"),
        ("MemcpyFromHost", 1..=1, "Identity"),
        ("MemcpyToHost", 1..=1, "Identity"),
    ] {
        formula(dialect, name, inputs, move |_| {
            Ok(move |inputs: &Operands, b: &Builder| {
                Ok(b.apply(standard, &Vec::from_iter(&inputs.node().inputs)))
            })
        });
    }
}

/// Applies `function` to the float input, which it is given in the type that it is to compute in.
fn on_floats(
    function: impl Fn(&Operands, &Builder, &Name, DType) -> Result<Name>,
) -> impl Fn(&Operands, &Builder) -> Result<Name> {
    move |inputs, b| {
        let dtype = inputs.dtype_in(0, is_real)?;
        let working = working_type(dtype);
        let y = function(inputs, b, &convert(b, &inputs.name(0), dtype, working), working)?;
        Ok(convert(b, &y, working, dtype))
    }
}

fn times(b: &Builder, x: &Name, factor: f32, dtype: DType) -> Name {
    b.apply("Mul", &[x, &b.scalar(factor.into(), dtype)])
}

/// An attribute of `N` sizes, which may be absent.
fn sizes<const N: usize>(attrs: &Attrs, name: &str) -> Result<Option<[usize; N]>> {
    let wrong =
        |all: Vec<usize>| error!(InvalidModel, "attribute `{name}` has {} values, not {N}", all.len());
    attrs.get::<Vec<usize>>(name)?.map(|all| all.try_into().map_err(wrong)).transpose()
}

/// The images without their border or, if a size is given, that much of them from the border's corner on.
fn crop(
    inputs: &Operands,
    b: &Builder,
    [left, top, right, bottom]: [usize; 4],
    size: Option<[usize; 2]>,
) -> Result<Name> {
    let [batch, channels, height, width] = inputs.shape_of_rank(0)?;
    let starts = [top, left].map(Dim::from);
    let [rows, columns] = match size {
        Some(size) => size.map(Dim::from),
        None => [height - &starts[0] - Dim::from(bottom), width - &starts[1] - Dim::from(right)],
    };
    let ends = [&starts[0] + &rows, &starts[1] + &columns];
    let part = b.apply("Slice", &[&inputs.name(0), &b.dims(&starts), &b.dims(&ends), &b.ints(&[2, 3])]);
    // Slice stops at the image's edge, so this is what refuses a crop that passes it.
    Ok(b.reshape(&part, &[batch.clone(), channels.clone(), rows, columns]))
}
