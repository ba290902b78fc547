//! Fast Fourier transforms of many lines.

use std::sync::Arc;

use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner, FftPlannerScalar};
use sardonyx_cpu::{Executor, Feature, Lock, Processor};

use super::long::{Long, Points};
use crate::support::broadcast::GRAIN;
use crate::support::prelude::*;

/// The longest transform.
const MAX_LENGTH: usize = 1 << 27;

/// The longest transform that is planned whole, which cannot be cancelled. Its plan is kept for the next run.
pub(super) const LONGEST_PLAN: usize = 1 << 16;

/// The most numbers that planning takes for each point, which is when the length has a large prime factor.
const PLAN_POINTS: usize = 16;

/// A type that transforms are computed in.
pub(super) trait Precision: Real + FftNum {
    fn plan(length: usize, direction: FftDirection) -> Arc<dyn Fft<Self>> {
        FftPlannerScalar::new().plan_fft(length, direction)
    }
}

impl Precision for f64 {}

impl Precision for f32 {
    fn plan(length: usize, direction: FftDirection) -> Arc<dyn Fft<f32>> {
        let features = Processor::usable().features;
        if features.has(Feature::Avx2) || features.has(Feature::Neon) {
            FftPlanner::new().plan_fft(length, direction)
        } else {
            FftPlannerScalar::new().plan_fft(length, direction)
        }
    }
}

pub(super) fn narrowed<T: Precision>(value: Complex<f64>) -> Complex<T> {
    Complex::new(<T as Number>::from_f64(value.re), <T as Number>::from_f64(value.im))
}

/// The plan for the latest length.
struct Latest<T>(Lock<Option<Arc<dyn Fft<T>>>>);

impl<T: Precision> Latest<T> {
    fn plan(&self, length: usize, direction: FftDirection) -> Arc<dyn Fft<T>> {
        let kept = self.0.lock().clone().filter(|plan| plan.len() == length);
        kept.unwrap_or_else(|| {
            claim(length * PLAN_POINTS * size_of::<Complex<T>>());
            let plan = T::plan(length, direction);
            self.0.lock().insert(plan).clone()
        })
    }
}

/// A transform in one direction.
pub(super) struct Transform<T> {
    direction: FftDirection,
    usual: Latest<T>,
    precise: Latest<f64>,
}

/// The lines to be transformed.
pub(super) trait Signal: Sync {
    /// Writes the line at a position along `outer` and `inner` over zeros, computing in the precision `P`.
    fn load<P: Precision>(&self, outer: usize, inner: usize, line: &mut [Complex<P>]);
}

/// The shape of an output, as `[outer, bins, inner, parts]`, and the length of the transform along `bins`.
pub(super) struct Lines {
    pub length: usize,
    pub bins: usize,
    pub inner: usize,
    /// 2 for complex numbers, and 1 for their real parts alone.
    pub parts: usize,
    /// Whether the signal has no imaginary parts.
    pub is_real: bool,
}

impl Lines {
    /// Writes a transformed line to its column of a block of the output.
    fn store<T: Real>(&self, line: &mut [Complex<T>], divisor: Option<T>, column: usize, y: &mut [T]) {
        // The bins that are their own mirror images are then real, whatever rounding has left.
        if self.is_real {
            line[0].im = T::zero();
            line[if self.length.is_multiple_of(2) { self.length / 2 } else { 0 }].im = T::zero();
        }
        if let Some(divisor) = divisor {
            line.iter_mut().for_each(|value| *value = Complex::new(value.re / divisor, value.im / divisor));
        }
        let pairs = |(y, value): (&mut [T; 2], &Complex<T>)| *y = [value.re, value.im];
        match (self.parts, self.inner) {
            (2, 1) => y.as_chunks_mut().0.iter_mut().zip(&*line).for_each(pairs),
            (2, inner) => y.as_chunks_mut().0[column..].iter_mut().step_by(inner).zip(&*line).for_each(pairs),
            (_, inner) => {
                y[column..].iter_mut().step_by(inner).zip(&*line).for_each(|(y, value)| *y = value.re)
            }
        }
    }
}

/// Whether some bins, but not all, are exactly zero.
///
/// In `float32` that is mostly chance: the true values of a windowed constant's high bins are tiny, and rounding is
/// as large. A vocoder that takes their phase would then divide zero by zero.
fn has_vanished<T: Precision>(bins: &[Complex<T>]) -> bool {
    let zeros = bins.iter().filter(|bin| (bin.re == T::zero()) & (bin.im == T::zero())).count();
    0 < zeros && zeros < bins.len()
}

impl<T: Precision> Transform<T> {
    pub(super) fn new(inverse: bool) -> Self {
        let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
        Self { direction, usual: Latest(Lock::default()), precise: Latest(Lock::default()) }
    }

    pub(super) fn run(
        &self,
        executor: &Executor,
        lines: Lines,
        signal: &impl Signal,
        y: &mut [T],
    ) -> Result<()> {
        let (length, block) = (lines.length, lines.bins * lines.inner * lines.parts);
        ensure!(
            length <= MAX_LENGTH,
            Limit,
            "a transform of {length} points is above the limit of {MAX_LENGTH}"
        );
        let divisor =
            (self.direction == FftDirection::Inverse).then(|| <T as Number>::from_f64(length as f64));
        if length > LONGEST_PLAN {
            let (long, mut line) = (Long::new(length, self.direction)?, Points::zeros(length)?);
            for (outer, y) in y.chunks_mut(block).enumerate() {
                for column in 0..lines.inner {
                    line.values.fill(Complex::default());
                    signal.load(outer, column, &mut line.values);
                    long.apply(&mut line.values)?;
                    lines.store(&mut line.values, divisor, column, y);
                }
            }
            return Ok(());
        }
        let plan = self.usual.plan(length, self.direction);
        executor.parallel_chunks("fourier", y, block, GRAIN / 4 / block, |first, chunk| {
            let mut buffer = try_filled(Complex::default(), length + plan.get_inplace_scratch_len())
                .unwrap_or_else(refuse);
            let ((line, scratch), mut precise) = (buffer.split_at_mut(length), Vec::new());
            let mut cancel_check = CancelCheck::default();
            for (outer, y) in (first..).zip(chunk.chunks_mut(block)) {
                for column in cancel_check.during(16 * length, 0..lines.inner) {
                    line.fill(Complex::default());
                    signal.load(outer, column, line);
                    plan.process_with_scratch(line, scratch);
                    lines.store(line, divisor, column, y);
                    if size_of::<T>() < size_of::<f64>() && has_vanished(&line[..lines.bins]) {
                        let plan = self.precise.plan(length, self.direction);
                        precise.clear();
                        precise.resize(length + plan.get_inplace_scratch_len(), Complex::default());
                        let (wide, scratch) = precise.split_at_mut(length);
                        signal.load(outer, column, wide);
                        plan.process_with_scratch(wide, scratch);
                        line.iter_mut().zip(&*wide).for_each(|(value, wide)| *value = narrowed(*wide));
                        lines.store(line, divisor, column, y);
                    }
                }
            }
        });
        Ok(())
    }
}
