//! Fast Fourier transforms of many lines. They are computed in `f64`, whatever the tensors' type.

use std::sync::{Arc, Mutex, PoisonError};

use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftDirection, FftPlannerScalar};
use sardonyx_cpu::Executor;

use crate::support::broadcast::GRAIN;
use crate::support::prelude::*;

/// The longest transform, which bounds the memory that planning one takes.
const MAX_LENGTH: usize = 1 << 27;

/// A transform in one direction, which remembers its plan for the latest length.
pub(super) struct Transform {
    direction: FftDirection,
    latest: Mutex<Option<Arc<dyn Fft<f64>>>>,
}

/// The shape of an output, as `[outer, bins, inner, parts]`, and the length of the transform along `bins`.
pub(super) struct Lines {
    pub length: usize,
    pub bins: usize,
    pub inner: usize,
    /// 2 for complex numbers, and 1 for their real parts alone.
    pub parts: usize,
}

/// Writes the signal at a position along `outer` and `inner` over zeros.
type Load<'a> = &'a (dyn Fn(usize, usize, &mut [Complex64]) + Sync);

impl Transform {
    pub(super) fn new(inverse: bool) -> Self {
        Self {
            direction: if inverse { FftDirection::Inverse } else { FftDirection::Forward },
            latest: Mutex::default(),
        }
    }

    fn plan(&self, length: usize) -> Result<Arc<dyn Fft<f64>>> {
        ensure!(
            length <= MAX_LENGTH,
            Limit,
            "a transform of {length} points is above the limit of {MAX_LENGTH}"
        );
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        latest.take_if(|plan| plan.len() != length);
        Ok(latest.get_or_insert_with(|| FftPlannerScalar::new().plan_fft(length, self.direction)).clone())
    }

    pub(super) fn run<T: Real>(
        &self,
        executor: &Executor,
        lines: Lines,
        load: Load,
        y: &mut [T],
    ) -> Result<()> {
        let Lines { length, bins, inner, parts } = lines;
        let (plan, block) = (self.plan(length)?, bins * inner * parts);
        let scale = if self.direction == FftDirection::Inverse { 1.0 / length as f64 } else { 1.0 };
        executor.parallel_chunks("fourier", y, block, GRAIN / 8 / block, |first, chunk| {
            let mut buffer = vec![Complex64::ZERO; length + plan.get_inplace_scratch_len()];
            let (line, scratch) = buffer.split_at_mut(length);
            for (outer, y) in (first..).zip(chunk.chunks_mut(block)) {
                for column in 0..inner {
                    line.fill(Complex64::ZERO);
                    load(outer, column, line);
                    plan.process_with_scratch(line, scratch);
                    for (y, value) in y.chunks_exact_mut(parts).skip(column).step_by(inner).zip(&*line) {
                        y.iter_mut()
                            .zip([value.re, value.im])
                            .for_each(|(y, part)| *y = T::from_f64(part * scale));
                    }
                }
            }
        });
        Ok(())
    }
}
