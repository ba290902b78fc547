//! Elementary functions on vectors.
//!
//! All keep NaN, and are accurate to a few units in the last place relative to the result, however
//! small. Except in [`exp`] and [`log`], results below the normal range may become zero. The
//! polynomials are minimax fits of the relative error.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, LOG2_E, SQRT_2};

use crate::simd::Vector;

/// Adding this rounds a float below 2²² to an integer, which lands in the sum's low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;
/// ln 2 in two parts; the first has so few bits that its multiples are exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// Below this, eˣ is not a normal number.
const EXP_UNDERFLOW: f32 = -87.33;

/// Evaluates a polynomial whose coefficients are in rising order.
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[N - 1]);
    for i in (0..N - 1).rev() {
        sum = sum.mul_add(x, V::splat(coefficients[i]));
    }
    sum
}

/// Splits eˣ into 2ⁿ·(1 + q). Returns q, and n + 127 in the low bits of a vector.
#[inline(always)]
fn exp_parts<V: Vector>(x: V) -> (V, V) {
    let rounder = V::splat(ROUNDER + 127.0);
    let biased = x.mul_add(V::splat(LOG2_E), rounder);
    let n = biased - rounder;
    let r = n.mul_add(V::splat(-LN_2[1]), n.mul_add(V::splat(-LN_2[0]), x));
    let tail = polynomial(r, [0.5, 0.166_665_78, 0.041_666_854, 0.008_363_162, 0.001_390_129_1]);
    (tail.mul_add(r * r, r), biased)
}

#[inline(always)]
pub(crate) fn exp<V: Vector>(x: V) -> V {
    let (q, biased) = exp_parts(x.clamp(-104.0, 89.0));
    // 2ⁿ itself may be out of range, so scale by 2^(n ∓ 64) and then by 2^±64.
    let negative = x.less(V::zero());
    let scale = (biased + negative.select(V::splat(64.0), V::splat(-64.0))).shift_left(23);
    let rest = negative.select(V::splat_bits((127 - 64) << 23), V::splat_bits((127 + 64) << 23));
    q.mul_add(scale, scale) * rest
}

/// eˣ for x ≤ 0, with zero in place of subnormal results.
#[inline(always)]
pub(crate) fn exp_nonpositive<V: Vector>(x: V) -> V {
    // At -88, n + 127 is zero, and so is the scale.
    let (q, biased) = exp_parts(x.at_least(V::splat(-88.0)));
    let scale = biased.shift_left(23);
    (q + V::splat(1.0)) * scale
}

/// A quicker [`exp_nonpositive`] for terms of a sum that includes a 1. Its relative error is 3 units in the
/// last place, plus |x|/8.
#[inline(always)]
pub(crate) fn exp_weight<V: Vector>(x: V) -> V {
    #[allow(clippy::approx_constant, reason = "the fit only comes near ln 2")]
    const EXP2: [f32; 6] = [1.0, 0.693_147, 0.240_222_42, 0.055_507_336, 0.009_671_513, 0.001_326_472_7];
    let (x, rounder) = (x.at_least(V::splat(-88.0)), V::splat(ROUNDER + 127.0));
    let biased = x.mul_add(V::splat(LOG2_E), rounder);
    polynomial(x.mul_add(V::splat(LOG2_E), rounder - biased), EXP2) * biased.shift_left(23)
}

/// eˣ − 1 for x ≤ 0.
#[inline(always)]
pub(crate) fn exp_m1_nonpositive<V: Vector>(x: V) -> V {
    let (q, biased) = exp_parts(x.at_least(V::splat(-20.0)));
    let scale = biased.shift_left(23);
    q.mul_add(scale, scale - V::splat(1.0))
}

/// ln((1 + s)/(1 − s))/s − 2, for |s| ≤ 0.18.
#[inline(always)]
fn log_series<V: Vector>(s: V) -> V {
    let square = s * s;
    square * polynomial(square, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0])
}

/// ln(2ⁿ·(1 + f)), for 1 + f between √½ and √2.
#[inline(always)]
fn log_reduced<V: Vector>(n: V, f: V) -> V {
    let s = f / (f + V::splat(2.0));
    let small = s.mul_add(log_series(s) - f, n * V::splat(LN_2[1]));
    n.mul_add(V::splat(LN_2[0]), f + small)
}

#[inline(always)]
pub(crate) fn log<V: Vector>(x: V) -> V {
    let subnormal = x.less(V::splat(f32::MIN_POSITIVE));
    let normal = subnormal.select(x * V::splat(8_388_608.0), x);
    let shifted = normal.add_i32(V::splat_bits(1f32.to_bits() - FRAC_1_SQRT_2.to_bits()));
    let n = shifted.shift_right(23).i32_to_f32() - subnormal.select(V::splat(150.0), V::splat(127.0));
    let mantissa = (shifted & V::splat_bits(0x7f_ffff)).add_i32(V::splat(FRAC_1_SQRT_2));
    let ordinary = V::zero().less(x) & x.less(V::splat(f32::INFINITY));
    let special = x.equal(V::zero()).select(V::splat(f32::NEG_INFINITY), x | x.less(V::zero()));
    ordinary.select(log_reduced(n, mantissa - V::splat(1.0)), special)
}

#[inline(always)]
pub(crate) fn softplus<V: Vector>(x: V) -> V {
    let e = exp_nonpositive(x | V::splat(-0.0));
    let halve = V::splat(SQRT_2 - 1.0).less(e);
    let f = halve.select(e.mul_add(V::splat(0.5), V::splat(-0.5)), e);
    x.at_least(V::zero()) + log_reduced(halve & V::splat(1.0), f)
}

#[inline(always)]
pub(crate) fn sigmoid<V: Vector>(x: V) -> V {
    let (e, one) = (exp_nonpositive(x | V::splat(-0.0)), V::splat(1.0));
    x.less(V::zero()).select(e, one) / (one + e)
}

/// `x·P(x²)/Q(x²)`, for an odd function that rounds to ±1 from `reach` on.
#[inline(always)]
fn saturating<V: Vector, const P: usize, const Q: usize>(x: V, reach: f32, p: [f32; P], q: [f32; Q]) -> V {
    let x = x.clamp(-reach, reach);
    let square = x * x;
    (x * polynomial(square, p) / polynomial(square, q)).clamp(-1.0, 1.0)
}

#[inline(always)]
pub(crate) fn tanh<V: Vector>(x: V) -> V {
    let numerator = [1.0, 0.133_797_21, 0.003_494_038_2, 2.058_353_5e-5, 1.331_913_6e-8];
    saturating(x, 9.02, numerator, [1.0, 0.467_130_36, 0.025_871_087, 3.283_098_3e-4, 7.762_048e-7])
}

#[inline(always)]
pub(crate) fn atan<V: Vector>(x: V) -> V {
    const SERIES: [f32; 8] = [
        -0.333_331_53,
        0.199_937_73,
        -0.142_110_54,
        0.106_66,
        -0.075_522_04,
        0.043_211_732,
        -0.016_367_843,
        0.002_920_669_5,
    ];
    let (size, one) = (x.abs(), V::splat(1.0));
    // Above 1, the angle is a right angle less that of the reciprocal.
    let is_steep = one.less(size);
    let t = is_steep.select(one / size, size);
    let angle = (t * (t * t)).mul_add(polynomial(t * t, SERIES), t);
    is_steep.select(V::splat(FRAC_PI_2) - angle, angle) | x.sign()
}

/// The probability that a standard normal variable exceeds `a`, which is between 0 and 14.
#[inline(always)]
fn normal_tail<V: Vector>(a: V) -> V {
    let numerator = polynomial(a, [0.5, 0.435_686_98, 0.181_307_26, 0.039_984_345, 0.004_020_217]);
    let denominator =
        polynomial(a, [1.0, 1.669_258_8, 1.194_486_3, 0.464_381_66, 0.100_233_264, 0.010_077_046]);
    exp_nonpositive(a * V::splat(-0.5) * a) * (numerator / denominator)
}

#[inline(always)]
pub(crate) fn erf<V: Vector>(x: V) -> V {
    let numerator = [
        FRAC_2_SQRT_PI,
        0.185_147_78,
        0.054_254_737,
        0.003_840_295_4,
        3.771_669e-4,
        4.620_038_5e-6,
        -1.285_787_3e-8,
    ];
    let denominator = [1.0, 0.497_416_35, 0.113_886_975, 0.015_434_842, 0.001_302_409_1, 6.250_068e-5];
    saturating(x, 3.93, numerator, denominator)
}

/// x·Φ(x). Far into the negative tail, the rounding of x² adds a relative error of x²·2⁻²⁵.
#[inline(always)]
pub(crate) fn gelu<V: Vector>(x: V) -> V {
    let a = x.abs().at_most(V::splat(14.0));
    a.negate().mul_add(normal_tail(a), x.at_least(V::zero()))
}

/// x·σ(y), where y has the sign of x and is at least as large.
#[inline(always)]
pub(crate) fn gated<V: Vector>(x: V, y: V) -> V {
    x.at_least(V::splat(EXP_UNDERFLOW - 1.0)) * sigmoid(y)
}

#[inline(always)]
pub(crate) fn gelu_tanh<V: Vector>(x: V) -> V {
    const SCALE: f32 = 1.595_769_2; // 2·√(2/π)
    gated(x, x * polynomial(x * x, [SCALE, SCALE * 0.044_715]))
}

/// The sine, or with `COSINE` the cosine.
#[inline(always)]
pub(crate) fn sine<V: Vector, const COSINE: bool>(x: V) -> V {
    // The first three parts have 11 bits, so their multiples are exact up to `LIMIT`.
    const PI: [f32; 4] = [3.140_625, 9.675_026e-4, 1.509_906_7e-7, 5.126_688e-12];
    const LIMIT: f32 = 12_000.0;
    let phase = V::splat(if COSINE { 0.5 } else { 0.0 });
    let rounded = x.mul_add(V::splat(FRAC_1_PI), phase) + V::splat(ROUNDER);
    let turns = rounded - V::splat(ROUNDER) - phase;
    let mut r = x;
    for part in PI {
        r = turns.mul_add(V::splat(-part), r);
    }
    let square = r * r;
    let series =
        polynomial(square, [-0.166_666_67, 0.008_333_333, -1.984_108e-4, 2.753_598_4e-6, -2.406_991_8e-8]);
    let result = (series * square).mul_add(r, r) ^ rounded.shift_left(31);
    let huge = V::splat(LIMIT).less(x.abs());
    if !huge.any() {
        return result;
    }
    huge.select(V::from_lanes(&x.lanes().map(if COSINE { f32::cos } else { f32::sin })), result)
}

/// Rounds to the nearest integer, ties to even.
#[inline(always)]
pub(crate) fn round<V: Vector>(x: V) -> V {
    let (a, integral) = (x.abs(), V::splat(8_388_608.0));
    a.less(integral).select((a + integral - integral) | x.sign(), x)
}

#[inline(always)]
pub(crate) fn floor<V: Vector>(x: V) -> V {
    let nearest = round(x);
    nearest - (x.less(nearest) & V::splat(1.0))
}
