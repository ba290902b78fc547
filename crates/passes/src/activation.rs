//! Activations that exporters write out as arithmetic. Each is `x` times a gate that depends on `x`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use sardonyx_ir::{Builder, NodeRef, PendingNode, Rule, Val};
use sardonyx_kernels::Unary;
use sardonyx_ops::standard::elementwise::BinaryFunction::{Add, Mul};

use crate::matching::{
    applied, f32_result, factors, is_power_of_two, is_rounding_of, replace_with, roughly_scaled, shifted,
    times,
};
use crate::operators::{MatchNode, MatchValue};

pub const RULES: &[Rule] = &[Rule("fusing an activation", fuse_gated)];

fn fuse_gated(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (coefficient, operands) = factors(f32_result(root.binary(Mul)?)?);
    let &[first, second] = operands.as_slice() else { return None };
    let (activation, ratio) = [(first, second), (second, first)]
        .into_iter()
        .find_map(|(x, gate)| recognise(x, gate.single_use()?, b))?;
    let factor = if is_rounding_of(coefficient, 1.0 / ratio) { 1.0 } else { coefficient * ratio };
    // Any other factor would round what may be exact, such as `x·clip(x + 3, 0, 6)` of whole numbers.
    let is_undone = || {
        let next = root.output(0)?.single_use()?.users().next()?.output(0)?;
        is_rounding_of(roughly_scaled(next)?.1, 1.0 / factor).then_some(())
    };
    is_power_of_two(factor).then_some(()).or_else(is_undone)?;
    replace_with(b, &times(b, &activation.out(), factor))
}

/// The activation `f` and the ratio `r` such that `x·gate = r·f(x)`.
fn recognise<'b>(x: Val<'_>, gate: Val<'_>, b: &'b Builder<'_>) -> Option<(PendingNode<'b>, f64)> {
    let op = |operator| b.op(operator, &[x.name()]);
    let multiple_of_x = |value: Val<'_>| {
        if value == x { Some(1.0) } else { roughly_scaled(value).filter(|(y, _)| *y == x).map(|(_, c)| c) }
    };
    if let Some((curve, 1.0)) = shifted(gate) {
        return match applied(curve)? {
            (Unary::Erf, argument) if is_rounding_of(multiple_of_x(argument)?, FRAC_1_SQRT_2) => {
                Some((op("Gelu"), 2.0))
            }
            (Unary::Erf, argument) if is_rounding_of(1.0 / multiple_of_x(argument)?, 1.0 / FRAC_1_SQRT_2) => {
                Some((op("Gelu"), 2.0))
            }
            (Unary::Tanh, argument) if is_gelu_cubic(x, argument)? => {
                Some((op("Gelu").attr("approximate", "tanh"), 2.0))
            }
            _ => None,
        };
    }
    match applied(gate)? {
        (Unary::Sigmoid, argument) => Some((op("Swish").attr("alpha", multiple_of_x(argument)? as f32), 1.0)),
        (Unary::HardSigmoid { alpha, beta: 0.5 }, argument)
            if argument == x && is_rounding_of(alpha.into(), 1.0 / 6.0) =>
        {
            Some((op("HardSwish"), 1.0))
        }
        (Unary::Clip { low: 0.0, high: 6.0 }, argument) if shifted(argument)? == (x, 3.0) => {
            Some((op("HardSwish"), 6.0))
        }
        _ => None,
    }
}

/// Whether `value` is `√(2/π)·(x + 0.044715·x³)`, with `x` factored out or not.
fn is_gelu_cubic(x: Val<'_>, value: Val<'_>) -> Option<bool> {
    let is_power = |term: Val<'_>, exponent: usize| {
        let (coefficient, operands) = factors(term);
        is_rounding_of(coefficient, 0.044715) && operands == vec![x; exponent]
    };
    let (outer, operands) = factors(value);
    let matches = match *operands.as_slice() {
        [sum] => {
            sum.made_by_binary(Add)?.either_way().any(|(linear, cubic)| linear == x && is_power(cubic, 3))
        }
        [a, b] => {
            matches!(shifted(if a == x { b } else { a })?, (square, 1.0) if (a == x || b == x) && is_power(square, 2))
        }
        _ => false,
    };
    Some(matches && is_rounding_of(outer, FRAC_2_PI.sqrt()))
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn gelu_is_recognised_only_with_its_own_constants() {
        rule("fusing an activation")
            .turns(
                "(float[n, 16] x) => (y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
                    a = Div(x, root)  e = Erf(a)  gate = Add(e, one)  p = Mul(x, gate)  y = Mul(p, half)
                }",
            )
            .into("Gelu")
            .but_not_with("1.4142135", "1.41")
            .but_not_with("one = {1}", "one = {2}")
            .but_not_with("(y)", "(y, gate)");
    }

    #[test]
    fn a_sigmoid_must_gate_its_own_argument() {
        rule("fusing an activation")
            .turns("(float[n, 16] x, float[n, 16] z) => (y) { gate = Sigmoid(x)  y = Mul(x, gate) }")
            .into("Swish")
            .but_not_with("Sigmoid(x)", "Sigmoid(z)");
    }
}
