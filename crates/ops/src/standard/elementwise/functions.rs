//! The functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use sardonyx_kernels::Unary as Vector;

use super::unary::{OnIntegers, Unary};
use crate::support::broadcast::map;
use crate::support::prelude::*;

/// A [`Unary`] from its formula in `f64`, and that formula's coefficients if it has any.
macro_rules! function {
    ($vector:expr, $formula:expr) => {
        function!($vector, [0.0; 2], |x, _| $formula(x))
    };
    ($vector:expr, $coefficients:expr, $formula:expr) => {{
        const FORMULA: fn(f64, [f64; 2]) -> f64 = $formula;
        Unary {
            vector: $vector.into(),
            portable: [
                |x, y, k| map(x, y, |x: f32| FORMULA(x.into(), k) as f32),
                |x, y, k| map(x, y, |x| FORMULA(x, k)),
            ],
            coefficients: $coefficients,
            integers: OnIntegers::Refused,
        }
    }};
}

fn sigmoid(x: f64) -> f64 {
    let small = (-x.abs()).exp();
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

fn gelu(x: f64) -> f64 {
    0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2)
}

fn gelu_tanh(x: f64) -> f64 {
    x * sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x))
}

/// To the nearest integer, ties to even. Without SSE 4.1, Rust's own roundings are calls, which are not vectorised.
fn round(x: f64) -> f64 {
    const WHOLE: f64 = (1u64 << 52) as f64;
    if x.abs() < WHOLE { (x.abs() + WHOLE - WHOLE).copysign(x) } else { x }
}

fn floor(x: f64) -> f64 {
    round(x) - if round(x) > x { 1.0 } else { 0.0 }
}

fn ceil(x: f64) -> f64 {
    -floor(-x)
}

fn sign(x: f64) -> f64 {
    if x == 0.0 { 0.0 } else { x.signum() }
}

fn or_integers(integers: OnIntegers, function: Unary) -> Result<Unary> {
    Ok(Unary { integers, ..function })
}

pub(super) fn register(dialect: &mut Dialect) {
    let mut add = |name, since, parse: fn(&Attrs) -> Result<Unary>| {
        dialect.op(Schema::new(name).since(since).widens(), parse)
    };

    add("Abs", 1, |_| or_integers(OnIntegers::Abs, function!(Vector::Abs, f64::abs)));
    add("Neg", 1, |_| or_integers(OnIntegers::Neg, function!(Vector::Neg, std::ops::Neg::neg)));
    add("Sign", 9, |_| or_integers(OnIntegers::Sign, function!(None, sign)));
    add("Relu", 1, |_| {
        or_integers(OnIntegers::Relu, function!(Vector::Relu, [0.0; 2], |x, _| x.larger(0.0)))
    });
    add("Erf", 9, |_| or_integers(OnIntegers::AsFloats, function!(Vector::Erf, libm::erf)));
    add("Ceil", 1, |_| Ok(function!(Vector::Ceil, ceil)));
    add("Floor", 1, |_| Ok(function!(Vector::Floor, floor)));
    add("Round", 11, |_| Ok(function!(Vector::Round, round)));
    add("Reciprocal", 1, |_| Ok(function!(Vector::Reciprocal, f64::recip)));
    add("Sqrt", 1, |_| Ok(function!(Vector::Sqrt, f64::sqrt)));
    add("Exp", 1, |_| Ok(function!(Vector::Exp, f64::exp)));
    add("Expm1", 29, |_| Ok(function!(None, f64::exp_m1)));
    add("Log", 1, |_| Ok(function!(Vector::Log, f64::ln)));
    add("Log1p", 29, |_| Ok(function!(None, f64::ln_1p)));
    add("Sin", 7, |_| Ok(function!(Vector::Sin, f64::sin)));
    add("Cos", 7, |_| Ok(function!(Vector::Cos, f64::cos)));
    add("Tan", 7, |_| Ok(function!(None, f64::tan)));
    add("Asin", 7, |_| Ok(function!(Vector::Asin, f64::asin)));
    add("Acos", 7, |_| Ok(function!(Vector::Acos, f64::acos)));
    add("Atan", 7, |_| Ok(function!(Vector::Atan, f64::atan)));
    add("Sinh", 9, |_| Ok(function!(None, f64::sinh)));
    add("Cosh", 9, |_| Ok(function!(None, f64::cosh)));
    add("Tanh", 1, |_| Ok(function!(Vector::Tanh, f64::tanh)));
    add("Asinh", 9, |_| Ok(function!(None, libm::asinh)));
    add("Acosh", 9, |_| {
        Ok(function!(None, [0.0; 2], |x, _| if x < 1.0 { f64::NAN } else { libm::acosh(x) }))
    });
    add("Atanh", 9, |_| Ok(function!(None, libm::atanh)));
    add("Sigmoid", 1, |_| Ok(function!(Vector::Sigmoid, sigmoid)));
    add("Softplus", 1, |_| Ok(function!(Vector::Softplus, softplus)));
    add("Softsign", 1, |_| Ok(function!(Vector::Softsign, [0.0; 2], |x, _| x / (1.0 + x.abs()))));
    add("HardSwish", 14, |_| {
        Ok(function!(Vector::HardSwish, [0.0; 2], |x, _| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)))
    });
    add("Gelu", 20, |attrs| match attrs.choice("approximate", &[("none", false), ("tanh", true)])? {
        false => Ok(function!(Vector::Gelu, gelu)),
        true => Ok(function!(Vector::GeluTanh, gelu_tanh)),
    });
    add("Swish", 24, |attrs| {
        let alpha = attrs.or("alpha", 1.0)?;
        let vector = if alpha == 1.0 { Vector::Silu } else { Vector::Swish { alpha } };
        Ok(function!(vector, [alpha, 0.0], |x, [alpha, _]| x * sigmoid(alpha * x)))
    });
    add("LeakyRelu", 1, |attrs| {
        let alpha = attrs.or("alpha", 0.01)?;
        Ok(function!(Vector::LeakyRelu { alpha }, [alpha, 0.0], |x, [alpha, _]| if x < 0.0 {
            alpha * x
        } else {
            x
        }))
    });
    add("Elu", 1, |attrs| {
        let alpha = attrs.or("alpha", 1.0)?;
        Ok(function!(Vector::Elu { alpha }, [alpha, 0.0], |x, [alpha, _]| if x < 0.0 {
            alpha * x.exp_m1()
        } else {
            x
        }))
    });
    add("Celu", 12, |attrs| {
        let alpha = attrs.or("alpha", 1.0)?;
        let vector = (alpha == 1.0).then_some(Vector::Elu { alpha });
        Ok(function!(vector, [alpha, 0.0], |x, [alpha, _]| if x < 0.0 {
            alpha * (x / alpha).exp_m1()
        } else {
            x
        }))
    });
    add("HardSigmoid", 1, |attrs| {
        let (alpha, beta) = (attrs.or("alpha", 0.2)?, attrs.or("beta", 0.5)?);
        Ok(function!(Vector::HardSigmoid { alpha, beta }, [alpha, beta], |x, [alpha, beta]| (alpha * x
            + beta)
            .clamp(0.0, 1.0)))
    });
    add("ThresholdedRelu", 1, |attrs| {
        Ok(function!(None, [attrs.or("alpha", 1.0)?, 0.0], |x, [alpha, _]| if x > alpha { x } else { 0.0 }))
    });
    add("Shrink", 9, |attrs| {
        let coefficients = [attrs.or("lambd", 0.5)?, attrs.or("bias", 0.0)?];
        let shrink = function!(None, coefficients, |x, [lambda, bias]| match x {
            _ if x < -lambda => x + bias,
            _ if x > lambda => x - bias,
            _ => 0.0,
        });
        or_integers(OnIntegers::AsFloats, shrink)
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roundings_are_those_of_the_standard_library() {
        let edges =
            [0.0, 5e-324, 0.3, 0.5, 0.7, 1.0, 1.5, 2.5, 4_503_599_627_370_495.5, 9e15, 1e300, f64::INFINITY];
        for x in edges.into_iter().flat_map(|x| [x, -x]) {
            let expected = [x.round_ties_even(), x.floor(), x.ceil()].map(f64::to_bits);
            assert_eq!([round(x), floor(x), ceil(x)].map(f64::to_bits), expected, "{x}");
        }
        assert!([round, floor, ceil].iter().all(|rounding| rounding(f64::NAN).is_nan()));
    }
}
