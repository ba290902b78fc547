//! Fast Fourier transforms of many lines.

use std::sync::{Arc, Mutex, PoisonError};

use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner, FftPlannerScalar};
use sardonyx_cpu::{Executor, Feature, Processor};

use crate::support::broadcast::GRAIN;
use crate::support::prelude::*;

/// The longest transform, which bounds the memory that planning one takes.
const MAX_LENGTH: usize = 1 << 27;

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

/// A transform in one direction, which remembers its plan for the latest length.
pub(super) struct Transform<T> {
    direction: FftDirection,
    latest: Mutex<Option<Arc<dyn Fft<T>>>>,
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

/// Writes the signal at a position along `outer` and `inner` over zeros.
type Load<'a, T> = &'a (dyn Fn(usize, usize, &mut [Complex<T>]) + Sync);

impl<T: Precision> Transform<T> {
    pub(super) fn new(inverse: bool) -> Self {
        Self {
            direction: if inverse { FftDirection::Inverse } else { FftDirection::Forward },
            latest: Mutex::default(),
        }
    }

    fn plan(&self, length: usize) -> Result<Arc<dyn Fft<T>>> {
        ensure!(
            length <= MAX_LENGTH,
            Limit,
            "a transform of {length} points is above the limit of {MAX_LENGTH}"
        );
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        latest.take_if(|plan| plan.len() != length);
        let plan = || {
            claim(length * PLAN_POINTS * size_of::<Complex<T>>());
            T::plan(length, self.direction)
        };
        Ok(latest.get_or_insert_with(plan).clone())
    }

    pub(super) fn run(&self, executor: &Executor, lines: Lines, load: Load<T>, y: &mut [T]) -> Result<()> {
        let Lines { length, bins, inner, parts, is_real } = lines;
        let (plan, block) = (self.plan(length)?, bins * inner * parts);
        let scale = <T as Number>::from_f64(if self.direction == FftDirection::Inverse {
            1.0 / length as f64
        } else {
            1.0
        });
        executor.parallel_chunks("fourier", y, block, GRAIN / 4 / block, |first, chunk| {
            let mut buffer = try_filled(Complex::default(), length + plan.get_inplace_scratch_len())
                .unwrap_or_else(refuse);
            let (line, scratch) = buffer.split_at_mut(length);
            for (outer, y) in (first..).zip(chunk.chunks_mut(block)) {
                for column in 0..inner {
                    line.fill(Complex::default());
                    load(outer, column, line);
                    plan.process_with_scratch(line, scratch);
                    // The bins that are their own mirror images are then real, whatever rounding has left.
                    if is_real {
                        line[0].im = T::zero();
                        line[if length.is_multiple_of(2) { length / 2 } else { 0 }].im = T::zero();
                    }
                    let pairs =
                        |(y, value): (&mut [T; 2], &Complex<T>)| *y = [value.re * scale, value.im * scale];
                    match (parts, inner) {
                        (2, 1) => y.as_chunks_mut().0.iter_mut().zip(&*line).for_each(pairs),
                        (2, _) => y.as_chunks_mut().0[column..]
                            .iter_mut()
                            .step_by(inner)
                            .zip(&*line)
                            .for_each(pairs),
                        _ => y[column..]
                            .iter_mut()
                            .step_by(inner)
                            .zip(&*line)
                            .for_each(|(y, value)| *y = value.re * scale),
                    }
                }
            }
        });
        Ok(())
    }
}
