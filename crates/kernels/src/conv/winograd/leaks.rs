//! Telling where Winograd's rounding would show.
//!
//! Every output of a patch gets a rounding error in proportion to the whole patch's input, even from pixels outside
//! its own window. That is harmless among values of like size. It is not beside a filler of -1e9, or where a count
//! should be exactly zero, and there the direct method is used.

use crate::simd::{each_vector, vectorized};

/// How many times a window's energy, its sum of squares, a patch's may be. The error that leaks into the window
/// is then under about 1e-4 of its own values.
const MOST_ENERGY_RATIO: f32 = 16_384.0;

/// Whether a patch of this energy can serve a window of that energy. An infinity or a NaN never can.
#[inline(always)]
pub(super) fn is_even(patch: f32, window: f32) -> bool {
    patch.is_finite() && patch <= MOST_ENERGY_RATIO * window
}

vectorized! {
    /// The sum of the squares of a pixel's channels.
    ///
    /// # Safety
    /// `pixel` must be readable for `channels` elements.
    pub(super) unsafe fn energy<V>(pixel: *const f32, channels: usize) -> f32 {
        let mut sum = V::zero();
        each_vector!(V, channels, |at, count| {
            // SAFETY: the caller's contract.
            let value = unsafe { V::load_some(pixel.add(at), count) };
            sum = value.mul_add(value, sum)
        });
        sum.sum()
    }
}

/// Whether a filter, `[inputs, taps]`, looks designed rather than trained, so that its results may be meant exactly.
///
/// Such are whole numbers and simple fractions (counts, edge detectors), one magnitude throughout (averages), and a
/// tap that is zero in every channel (a mask, which must hide what it covers). Each test ends at the first few
/// weights of a trained filter.
pub(super) fn is_designed(filter: &[f32], taps: usize) -> bool {
    // Packing zeroes subnormal weights, and a filter of zeros gives zeros by any method.
    let is_live = |weight: &f32| weight.abs() >= f32::MIN_POSITIVE;
    let live = || filter.iter().copied().filter(is_live);
    let Some(first) = live().next() else { return false };
    live().all(|weight| (weight * 256.0).fract() == 0.0)
        || live().all(|weight| weight.abs() == first.abs())
        || (0..taps).any(|tap| !filter[tap..].iter().step_by(taps).any(is_live))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn designed_filters_are_told_from_trained_ones() {
        let designed = [[1.0, -2.0, 1.0, 0.25, 3.0, 41.0], [1.0 / 9.0; 6], [0.3, 0.7, 0.0, -0.2, 0.9, 0.0]];
        let trained = [[0.3, 0.7, 0.0, -0.2, 0.9, 0.1], [1.0, 2.0, 3.0, 4.0, 5.0, 0.1], [0.0; 6], [1e-42; 6]];
        assert!(designed.iter().all(|filter| is_designed(filter, 3)));
        assert!(!trained.iter().any(|filter| is_designed(filter, 3)));
    }
}
