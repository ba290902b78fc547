//! Element-wise functions that are computed in `f64`, written without branches so that the compiler vectorises them.

use crate::Elementwise;
use crate::simd::{Vector, vectorized};

impl Elementwise {
    /// Writes the hyperbolic tangent of each element, to within a few units in the last place.
    pub fn tanh_of_doubles(self, executor: &sardonyx_cpu::Executor, input: &[f64], output: &mut [f64]) {
        assert_eq!(input.len(), output.len(), "the input and the output differ in length");
        executor.parallel_chunks("unary", output, 1, self.cpu.flat_grain(8), |first, to| {
            tanh(self.cpu, &input[first..][..to.len()], to)
        });
    }

    /// Replaces each element by its exponential, to within two units in the last place, on this thread.
    pub fn exp_of_doubles(self, values: &mut [f64]) {
        exponentiate(self.cpu, values)
    }

    /// Raises each base to its exponent, on this thread. A power that `f32` holds exactly comes out exactly.
    pub fn powers(self, bases: &[f32], exponents: &[f32], output: &mut [f32]) {
        powers(self.cpu, &bases[..output.len()], &exponents[..output.len()], output)
    }
}

/// `a·b + c`. Only the portable code has four lanes, and it may have no instruction for this.
#[inline(always)]
fn mul_add<V: Vector>(a: f64, b: f64, c: f64) -> f64 {
    if V::LANES > 4 { a.mul_add(b, c) } else { a * b + c }
}

/// Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
const ROUNDER: f64 = (3u64 << 51) as f64 + 1023.0;

/// 2ⁿ, for a whole n from −1022 to 1023.
#[inline(always)]
fn power_of_two(n: f64) -> f64 {
    f64::from_bits((n + ROUNDER).to_bits() << 52)
}

/// The whole n and the small f for which eˣ = 2ⁿ·(1 + f).
#[inline(always)]
fn split_exp<V: Vector>(x: f64) -> (f64, f64) {
    /// ln 2 in two parts; the first has so few bits that its multiples are exact.
    const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
    const INVERSE_FACTORIALS: [f64; 14] = {
        let (mut all, mut n) = ([1.0; 14], 2);
        while n < all.len() {
            all[n] = all[n - 1] / n as f64;
            n += 1;
        }
        all
    };
    let n = mul_add::<V>(x, std::f64::consts::LOG2_E, ROUNDER) - ROUNDER;
    let r = mul_add::<V>(n, -LN_2[1], mul_add::<V>(n, -LN_2[0], x));
    // The even and the odd terms are summed apart, which halves the latency.
    let (square, mut even, mut odd) = (r * r, INVERSE_FACTORIALS[12], INVERSE_FACTORIALS[13]);
    for power in [10, 8, 6, 4, 2] {
        even = mul_add::<V>(even, square, INVERSE_FACTORIALS[power]);
        odd = mul_add::<V>(odd, square, INVERSE_FACTORIALS[power + 1]);
    }
    (n, mul_add::<V>(mul_add::<V>(odd, r, even), square, r))
}

/// eˣ − 1, for x from −40 to 0.
#[inline(always)]
fn exp_m1<V: Vector>(x: f64) -> f64 {
    let (n, fraction) = split_exp::<V>(x);
    mul_add::<V>(fraction, power_of_two(n), power_of_two(n) - 1.0)
}

/// The natural logarithm of a positive, normal number, to 13 digits.
#[inline(always)]
fn ln<V: Vector>(x: f32) -> f64 {
    // x = 2ⁿ·m, with m between √½ and √2.
    let n = x.to_bits().wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let m = f64::from(f32::from_bits(x.to_bits().wrapping_sub((n << 23) as u32)));
    let (s, mut series) = ((m - 1.0) / (m + 1.0), 2.0 / 15.0);
    for divisor in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = mul_add::<V>(series, s * s, 2.0 / divisor);
    }
    mul_add::<V>(n.into(), std::f64::consts::LN_2, s * series)
}

vectorized! {
    fn exponentiate<V>(values: &mut [f64]) {
        for x in values {
            // Scaling in two steps reaches the subnormal results and infinity.
            let (n, fraction) = split_exp::<V>(x.clamp(-750.0, 750.0));
            let half = (0.5 * n + ROUNDER) - ROUNDER;
            *x = (1.0 + fraction) * power_of_two(half) * power_of_two(n - half);
        }
    }
}

vectorized! {
    fn powers<V>(bases: &[f32], exponents: &[f32], to: &mut [f32]) {
        let is_ordinary = |x: f32, y: f32| (f32::MIN_POSITIVE..=f32::MAX).contains(&x) & (y.abs() <= f32::MAX);
        let mut are_ordinary = true;
        for ((power, &x), &y) in to.iter_mut().zip(bases).zip(exponents) {
            let (n, fraction) = split_exp::<V>((f64::from(y) * ln::<V>(x)).clamp(-120.0, 120.0));
            *power = ((1.0 + fraction) * power_of_two(n)) as f32;
            are_ordinary &= is_ordinary(x, y);
        }
        if !are_ordinary {
            let all = to.iter_mut().zip(bases).zip(exponents);
            all.filter(|&((_, &x), &y)| !is_ordinary(x, y)).for_each(|((power, x), &y)| *power = x.powf(y));
        }
    }
}

vectorized! {
    fn tanh<V>(from: &[f64], to: &mut [f64]) {
        for (y, &x) in to.iter_mut().zip(from) {
            let t = exp_m1::<V>(-2.0 * if x.abs() > 20.0 { 20.0 } else { x.abs() });
            *y = (t / (t + 2.0)).copysign(x);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_accurate_up_to_both_ends_of_its_range() {
        let mut inputs = Vec::from_iter((-7600..7600).map(|step| f64::from(step) / 10.0));
        inputs.extend([1e-300, -1e300, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]);
        for kernel in Elementwise::supported() {
            let mut outputs = inputs.clone();
            kernel.exp_of_doubles(&mut outputs);
            for (x, y) in inputs.iter().zip(outputs) {
                let steps = if x.exp().is_finite() && *x != 0.0 { 2 } else { 0 };
                let is_close = y.to_bits().abs_diff(x.exp().to_bits()) <= steps;
                assert!(is_close || (x.is_nan() && y.is_nan()), "{kernel:?}: exp({x}) is {y}");
            }
        }
    }

    #[test]
    fn powers_are_rounded_from_exact_ones() {
        let mut values =
            vec![0.0, 1e-40, 1e-30, 0.3, 0.5, 0.9999999, 1.0, 1.0000001, 1.5, 2.0, 3.0, 4.0, 7.0, 10.0];
        values.extend([127.0, 149.0, 1e8, f32::MAX, f32::INFINITY, f32::NAN]);
        values.extend(values.clone().iter().map(|value| -value));
        let (bases, exponents): (Vec<f32>, Vec<f32>) =
            values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y))).unzip();
        for kernel in Elementwise::supported() {
            let mut outputs = vec![0.0; bases.len()];
            kernel.powers(&bases, &exponents, &mut outputs);
            for ((&x, &y), power) in bases.iter().zip(&exponents).zip(outputs) {
                let exact = f64::from(x).powf(y.into());
                let steps = u32::from(f64::from(exact as f32) != exact);
                let is_close = power.to_bits().abs_diff((exact as f32).to_bits()) <= steps;
                assert!(
                    is_close || (exact.is_nan() && power.is_nan()),
                    "{kernel:?}: {x} to the {y} is {power}"
                );
            }
        }
    }

    #[test]
    fn tanh_is_accurate_relative_to_its_result() {
        let mut inputs = Vec::from_iter((-3000..3000).map(|step| f64::from(step) / 131.0));
        inputs.extend([1e-300, -1e-9, 1e300, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]);
        for kernel in Elementwise::supported() {
            let mut outputs = vec![0.0; inputs.len()];
            kernel.tanh_of_doubles(sardonyx_cpu::Executor::serial(), &inputs, &mut outputs);
            for (x, y) in inputs.iter().zip(outputs) {
                let is_close = (y - x.tanh()).abs() <= 3.0 * f64::EPSILON * x.tanh().abs();
                assert!(is_close || (x.is_nan() && y.is_nan()), "{kernel:?}: tanh({x}) is {y}");
            }
        }
    }
}
