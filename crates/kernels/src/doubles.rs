//! Element-wise functions of `f64`, written without branches so that the compiler vectorises them.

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
}

/// `a·b + c`. Only the portable code has four lanes, and it may have no instruction for this.
#[inline(always)]
fn mul_add<V: Vector>(a: f64, b: f64, c: f64) -> f64 {
    if V::LANES > 4 { a.mul_add(b, c) } else { a * b + c }
}

/// eˣ − 1, for x from −40 to 0.
#[inline(always)]
fn exp_m1<V: Vector>(x: f64) -> f64 {
    /// Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64 + 1023.0;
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
    let biased = mul_add::<V>(x, std::f64::consts::LOG2_E, ROUNDER);
    let n = biased - ROUNDER;
    let r = mul_add::<V>(n, -LN_2[1], mul_add::<V>(n, -LN_2[0], x));
    // The even and the odd terms are summed apart, which halves the latency.
    let (square, mut even, mut odd) = (r * r, INVERSE_FACTORIALS[12], INVERSE_FACTORIALS[13]);
    for power in [10, 8, 6, 4, 2] {
        even = mul_add::<V>(even, square, INVERSE_FACTORIALS[power]);
        odd = mul_add::<V>(odd, square, INVERSE_FACTORIALS[power + 1]);
    }
    let scale = f64::from_bits(biased.to_bits() << 52);
    mul_add::<V>(mul_add::<V>(mul_add::<V>(odd, r, even), square, r), scale, scale - 1.0)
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
