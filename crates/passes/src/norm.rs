//! Layer and RMS normalisation that exporters write out as arithmetic.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Inputs, Name, NodeRef, Rule, Val};
use sardonyx_ops::fused::{self, NormInputs};
use sardonyx_ops::standard::elementwise::BinaryFunction::{Add, Div, Mul, Sub};
use sardonyx_ops::standard::reduce::{Reduce, Reduction};

use crate::matching::{f32_result, made_as, power, reduced_axes, replace_with, shifted};
use crate::operators::{MatchNode, MatchValue};

pub const RULES: &[Rule] = &[
    Rule("fusing a normalisation", fuse_norm),
    Rule("fusing a distributed layer norm", fuse_distributed),
    Rule("fusing a norm's scale or bias", fuse_affine),
    Rule("dropping a neutral scale or bias", drop_neutral_affine),
];

/// `x` and the first axis, if `value` is the mean of `x` over all axes from there on, kept as units.
fn trailing_mean(value: Val<'_>) -> Option<(Val<'_>, usize)> {
    let (node, _) = made_as::<Reduce>(value).filter(|(_, reduce)| reduce.reduction == Reduction::Mean)?;
    let (x, (axes, keeps)) = (node.input(0)?, reduced_axes(node)?);
    let first = *axes.first()?;
    (keeps && axes.len() == x.rank()? - first).then_some((x, first))
}

/// `x`, if `value` is `1/√x`.
fn inverse_root(value: Val<'_>) -> Option<Val<'_>> {
    let quotient = || {
        value.made_by_binary(Div).filter(|node| node.input(0).and_then(Val::scalar) == Some(1.0))?.input(1)
    };
    match power(value).or_else(|| Some((quotient()?, -1.0)))? {
        (x, -0.5) => Some(x),
        (root, -1.0) => power(root).filter(|(_, exponent)| *exponent == 0.5).map(|(x, _)| x),
        _ => None,
    }
}

/// A normalisation of `x` over all axes from `axis` on, with no scale or bias.
pub struct Norm<'g> {
    pub x: Val<'g>,
    pub axis: usize,
    pub epsilon: f32,
    pub is_centred: bool,
}

/// `x / √(mean(x²) + ε)`, which is a layer norm if `x` is centred over the same axes.
pub fn recognise(root: NodeRef<'_>) -> Option<Norm<'_>> {
    f32_result(root)?;
    let (x, variance) = match root.binary(Div) {
        Some(_) => (root.input(0)?, power(root.input(1)?).filter(|(_, exponent)| *exponent == 0.5)?.0),
        None => root.binary(Mul)?.either_way().find_map(|(x, factor)| Some((x, inverse_root(factor)?)))?,
    };
    normalised(x, variance)
}

/// The normalisation that divides `x` by the root of `variance`.
fn normalised<'g>(x: Val<'g>, variance: Val<'g>) -> Option<Norm<'g>> {
    let (mean_square, epsilon) = shifted(variance).unwrap_or((variance, 0.0));
    let (square, axis) = trailing_mean(mean_square)?;
    (power(square)? == (x, 2.0)).then_some(())?;
    let uncentred = x
        .made_by_binary(Sub)
        .and_then(|sub| sub.input(0).filter(|&y| sub.input(1).and_then(trailing_mean) == Some((y, axis))));
    Some(Norm { x: uncentred.unwrap_or(x), axis, epsilon: epsilon as f32, is_centred: uncentred.is_some() })
}

impl Norm<'_> {
    fn emit(&self, b: &Builder<'_>) -> Name {
        let norm = fused::Norm { axis: self.axis as i64, epsilon: self.epsilon, rms: !self.is_centred };
        b.emit(norm, NormInputs::bare(self.x.name())).out()
    }
}

fn fuse_norm(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    replace_with(b, &recognise(root)?.emit(b))
}

/// `x·s + (bias − mean·s)` with `s = gain/√(variance + ε)`, as TensorFlow writes a layer norm.
fn fuse_distributed(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    f32_result(root.binary(Add)?)?;
    let (product, shift) =
        root.either_way().find_map(|(a, b)| Some((a.made_by_binary(Mul)?, b.made_by_binary(Sub)?)))?;
    let (mean, factor) =
        shift.input(1)?.made_by_binary(Mul)?.either_way().find(|(mean, _)| trailing_mean(*mean).is_some())?;
    let (x, _) = product.either_way().find(|&(_, other)| other == factor)?;
    let (variance, gain) = factor
        .made_by_binary(Mul)?
        .either_way()
        .find_map(|(root, gain)| Some((inverse_root(root)?, gain)))?;
    let centred = power(trailing_mean(shifted(variance)?.0)?.0)?.0;
    let norm = normalised(centred, variance)
        .filter(|norm| norm.is_centred && norm.x == x && trailing_mean(mean) == Some((x, norm.axis)))?;
    let scaled = b.apply("Mul", &[&norm.emit(b), gain.name()]);
    replace_with(b, &b.apply("Add", &[&scaled, shift.input(0)?.name()]))
}

fn fuse_affine(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let scales = root.binary(Mul).or(root.binary(Add))?.binary(Mul).is_some();
    root.either_way().find_map(|(normalised, operand)| {
        let (node, &norm) = made_as::<fused::Norm>(normalised.single_use()?)?;
        let mut inputs = NormInputs::of(node.node());
        (node.output(1).is_none() && inputs.bias.is_empty() && (!scales || inputs.scale.is_empty()))
            .then_some(())?;
        let shape = normalised.shape()?;
        let row =
            shape.get(if norm.axis < 0 { norm.axis + shape.len() as i64 } else { norm.axis } as usize..)?;
        let (units, own): (&[Dim], _) =
            operand.shape()?.split_at_checked(operand.rank()?.checked_sub(row.len())?)?;
        (units.iter().all(|size| *size == 1) && root.same_shape(own, row)).then_some(())?;
        *(if scales { &mut inputs.scale } else { &mut inputs.bias }) = b.reshape(operand.name(), row);
        replace_with(b, &b.revise(node.node(), norm, inputs).out())
    })
}

/// PyTorch writes group normalisation as an instance normalisation with scales of one and biases of zero.
fn drop_neutral_affine(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let neutral = if root.binary(Mul).is_some() { 1.0 } else { root.binary(Add).map(|_| 0.0)? };
    let (normalised, operand) = root.either_way().find(|(x, _)| made_as::<fused::Norm>(*x).is_some())?;
    let values = operand.constant()?.load().ok()?;
    let is_neutral = values.as_slice::<f32>().ok()?.iter().all(|&value| value == neutral);
    (is_neutral && root.same_shape(normalised.shape()?, root.output(0)?.shape()?))
        .then(|| b.define(0, normalised.name()))
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn arithmetic_over_the_last_axes_is_a_norm() {
        rule("fusing a normalisation")
            .turns(
                "(float[8, 8] x, float[8] Gain) => (y) <int64[1] last = {-1}, float two = {2}, float tiny = {1e-5}> {
                    mean = ReduceMean(x, last)  centred = Sub(x, mean)  square = Pow(centred, two)
                    variance = ReduceMean(square, last)  padded = Add(variance, tiny)  deviation = Sqrt(padded)
                    n = Div(centred, deviation)  y = Mul(n, Gain)
                }",
            )
            .into("Norm")
            .but_not_with("{-1}", "{0}")
            .but_not_with("two = {2}", "two = {4}")
            .but_not_with("Div(centred,", "Div(x,");
    }

    #[test]
    fn tensorflows_arithmetic_is_a_norm() {
        rule("fusing a distributed layer norm")
            .turns(
                "(float[n, 8] x, float[n, 8] z, float[8] Gain, float[8] Bias) => (y)
                 <int64[1] last = {-1}, float tiny = {1e-5}> {
                    mean = ReduceMean(x, last)  centred = Sub(x, mean)  square = Mul(centred, centred)
                    variance = ReduceMean(square, last)  padded = Add(variance, tiny)  deviation = Sqrt(padded)
                    inverse = Reciprocal(deviation)  factor = Mul(inverse, Gain)  product = Mul(x, factor)
                    moved = Mul(mean, factor)  shift = Sub(Bias, moved)  y = Add(product, shift)
                }",
            )
            .into("Norm")
            .but_not_with("Mul(x, factor)", "Mul(z, factor)");
    }

    #[test]
    fn a_bias_joins_a_norm_if_it_spans_the_row() {
        rule("fusing a norm's scale or bias")
            .turns(
                "(float[8, 8] x, float[8] Gain, float[8] Bias) => (y) {
                    n = LayerNormalization(x, Gain)  y = Add(n, Bias)
                }",
            )
            .into("Norm")
            .but_not_with("float[8] Bias", "float[8, 1] Bias")
            .but_not_with("Add", "Mul");
    }

    #[test]
    fn scales_of_one_are_dropped() {
        rule("dropping a neutral scale or bias")
            .turns(
                "(float[n, 2, 8] x, float[2] Bias) => (y) <float[2] scale = {1, 1}> {
                    y = InstanceNormalization(x, scale, Bias)
                }",
            )
            .into("Norm Add")
            .but_not_with("{1, 1}", "{1, 2}");
    }
}
