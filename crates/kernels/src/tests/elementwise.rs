use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use sardonyx_tensor::{bf16, f16};

use super::*;
use crate::{Binary, Elementwise, Operand};

pub fn exact(function: Unary, x: f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let gated = |gate: f64| if gate == 0.0 { 0.0 } else { x * gate };
    match function {
        Unary::Identity => x,
        Unary::Relu => x.clamp(0.0, f64::INFINITY),
        Unary::Clip { low, high } => x.clamp(low.into(), high.into()),
        Unary::LeakyRelu { alpha } => x * if x < 0.0 { alpha.into() } else { 1.0 },
        Unary::Elu { alpha } if x < 0.0 => f64::from(alpha) * x.exp_m1(),
        Unary::Elu { .. } => x,
        Unary::Sigmoid => sigmoid(x),
        Unary::Tanh => x.tanh(),
        Unary::Gelu => gated(0.5 * libm::erfc(-x * FRAC_1_SQRT_2)),
        Unary::GeluTanh => gated(sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x))),
        Unary::Silu => gated(sigmoid(x)),
        Unary::Swish { alpha } => x * sigmoid(f64::from(alpha) * x),
        Unary::HardSigmoid { alpha, beta } => (f64::from(alpha) * x + f64::from(beta)).clamp(0.0, 1.0),
        Unary::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
        Unary::Affine { scale, offset } => f64::from(scale) * x + f64::from(offset),
        Unary::Softplus => x.clamp(0.0, f64::INFINITY) + (-x.abs()).exp().ln_1p(),
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Erf => libm::erf(x),
        Unary::Sqrt => x.sqrt(),
        Unary::Reciprocal => x.recip(),
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Asin => x.asin(),
        Unary::Acos => x.acos(),
        Unary::Atan => x.atan(),
        Unary::Softsign => x / (1.0 + x.abs()),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
    }
}

#[test]
fn functions_are_accurate_relative_to_their_results() {
    use Unary::*;
    let mut inputs: Vec<f32> = (0..=u32::MAX).step_by(104_729).map(f32::from_bits).collect();
    inputs.extend((-12_000..12_000).map(|i| i as f32 / 112.0));
    inputs.extend((0..8000).map(|i| (f64::from(i) * std::f64::consts::FRAC_PI_2) as f32));
    inputs.extend([0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, f32::MIN, 1e-45]);
    let rounded_once = [
        Identity,
        Relu,
        Clip { low: -1.0, high: 6.0 },
        LeakyRelu { alpha: 0.1 },
        Sqrt,
        Reciprocal,
        Neg,
        Abs,
        Floor,
        Ceil,
        Round,
        HardSigmoid { alpha: 0.25, beta: 0.5 },
        Affine { scale: 2.0, offset: 1.0 },
    ];
    let approximated = [
        Elu { alpha: 1.0 },
        Sigmoid,
        Tanh,
        Gelu,
        GeluTanh,
        Silu,
        Swish { alpha: 2.0 },
        HardSwish,
        Softplus,
        Asin,
        Acos,
        Atan,
        Softsign,
        Exp,
        Log,
        Erf,
        Sin,
        Cos,
    ];
    for kernel in Elementwise::supported() {
        for function in rounded_once.into_iter().chain(approximated) {
            let outputs = on_any_threads(kernel, |kernel, executor| {
                let (mut outputs, mut in_place) = (vec![0.0; inputs.len()], inputs.clone());
                kernel.unary(executor, function, Some(&inputs), &mut outputs);
                kernel.unary(executor, function, None, &mut in_place);
                assert!(outputs.iter().zip(&in_place).all(|(a, b)| a.to_bits() == b.to_bits()));
                outputs
            });
            for (&x, &y) in inputs.iter().zip(&outputs) {
                let (x, expected) = (f64::from(x), exact(function, x.into()));
                // In epsilons. The tails of GELU magnify the rounding of their exponent.
                let relative = match function {
                    Gelu if x < 0.0 => 4.0 + x * x / 4.0,
                    GeluTanh if x < 0.0 => 3.0 - 2.0 * (1.6 * x + 0.072 * x * x * x),
                    _ if rounded_once.contains(&function) => 0.5,
                    _ => 3.0,
                };
                let flushed = match function {
                    Sigmoid | Softplus | Gelu | GeluTanh | Silu | Swish { .. } => {
                        1.2e-38 * (1.0 + x.abs().min(90.0))
                    }
                    _ => 1.5e-45,
                };
                let tolerance = relative.min(500.0) * f64::from(f32::EPSILON) * expected.abs() + flushed;
                let same = y == expected as f32 || (y.is_nan() && expected.is_nan());
                let close = expected.is_finite() && (f64::from(y) - expected).abs() <= tolerance;
                assert!(same || close, "{kernel:?}: {function:?}({x:e}) is {y:e}, not {expected:e}");
            }
        }
    }
}

#[test]
fn binary_functions_broadcast_and_keep_nan() {
    use Binary::*;
    let random = &mut Random(3);
    for _ in cases(600) {
        let (rows, width) = (random.pick(&[0, 1, 2, 7, 70, 333]), random.pick(&[1, 2, 3, 8, 13, 32, 45]));
        let (function, kinds) =
            (random.pick(&[Add, Sub, Mul, Div, Min, Max, PRelu]), [random.below(5), random.below(5)]);
        let [initial, a, b] = [(); 3].map(|()| {
            let mut values = random.values((rows + 1) * width);
            values[random.below((rows + 1) * width)] = f32::NAN;
            values
        });
        let len = rows * width;
        let [left, right] = [(kinds[0], &a), (kinds[1], &b)].map(|(kind, data)| {
            [
                Operand::Slice(&data[..len]),
                Operand::Scalar(data[0]),
                Operand::Row(&data[..width]),
                Operand::Column(&data[..rows]),
                Operand::Output,
            ][kind]
        });
        let value = |kind: usize, data: &[f32], i: usize| {
            [data[i], data[0], data[i % width], data[i / width], initial[i]][kind]
        };
        let expected = (0..len).map(|i| match (function, value(kinds[0], &a, i), value(kinds[1], &b, i)) {
            (Add, x, y) => x + y,
            (Sub, x, y) => x - y,
            (Mul, x, y) => x * y,
            (Div, x, y) => x / y,
            (PRelu, x, y) => x * if x < 0.0 { y } else { 1.0 },
            (_, x, y) if x.is_nan() || y.is_nan() => f32::NAN,
            (Min, x, y) => x.min(y),
            (Max, x, y) => x.max(y),
        });
        let expected: Vec<f64> = expected.map(f64::from).collect();
        for kernel in Elementwise::supported() {
            let output = on_any_threads(kernel, |kernel, executor| {
                let mut output = initial[..len].to_vec();
                kernel.binary(executor, function, left, right, &mut output);
                output
            });
            assert_close(&output, &expected, 0.0, &(kernel, function, kinds, rows, width));
        }
    }
}

#[test]
fn conversions_agree_with_scalar_ones() {
    let executor = Executor::serial();
    let ties = (0..=u32::MAX).step_by(0x8000).chain((0x3800_0000..0x3900_0000).step_by(0x1000));
    let wide: Vec<f32> = (0..=u32::MAX).step_by(65_521).chain(ties).map(f32::from_bits).collect();
    macro_rules! check {
        ($kernel:ident, $half:ident, $widen:ident, $narrow:ident) => {
            let all: Vec<$half> = (1..=u16::MAX).map($half::from_bits).collect();
            let (mut widened, mut narrowed) = (vec![0.0; all.len()], vec![$half::ZERO; wide.len()]);
            $kernel.$widen(executor, &all, &mut widened);
            $kernel.$narrow(executor, &wide, &mut narrowed);
            assert_close(&widened, &all.iter().map(|x| x.to_f64()).collect::<Vec<_>>(), 0.0, &$kernel);
            let expected: Vec<_> = wide.iter().map(|&x| $half::from_f32(x).to_f64()).collect();
            assert_close(&narrowed.iter().map(|x| x.to_f32()).collect::<Vec<_>>(), &expected, 0.0, &$kernel);
        };
    }
    for kernel in Elementwise::supported() {
        check!(kernel, f16, widen_f16, narrow_f16);
        check!(kernel, bf16, widen_bf16, narrow_bf16);
    }
}
