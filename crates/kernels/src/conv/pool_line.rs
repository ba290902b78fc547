//! Pooling along one axis, in vectors that run along it. It serves few channels, and long windows.
//!
//! Windows of two taps are combined into windows of four, those into windows of eight, and so on. So the cost of an
//! output grows only with the logarithm of its taps, and unlike with a running sum no value leaves its windows.

use std::ops::Range;

use sardonyx_cpu::{Cancel, Executor};

use super::pool::{Pooling, counted_taps};
use super::window::WindowAxis;
use crate::blocking::{blocks, shared_grain};
use crate::cpu::Cpu;
use crate::reduce::Reduction;
use crate::scratch::Temporary;
use crate::simd::{Vector, each_vector, vectorized};
use crate::view::{Grid, volume};

/// Up to this stride, every position is computed and the wanted ones are then picked.
const SMALL_STRIDE: usize = 4;
/// The elements that are worked on at a time, unless one window has more.
const BLOCK: usize = 2048;

/// Dense lines of pixels, pooled along their one axis.
pub(super) struct Lines<'a> {
    pub cpu: Cpu,
    pub pooling: Pooling,
    pub axis: WindowAxis,
    pub channels: usize,
    pub input: &'a [f32],
}

impl Lines<'_> {
    /// Whether this is faster than a vector of channels for each tap.
    pub fn pay(&self) -> bool {
        let WindowAxis { kernel, stride, dilation, .. } = self.axis.trimmed();
        let is_contiguous = self.channels == 1 && dilation == 1 && stride <= 2 * kernel;
        let is_narrow = self.channels < self.cpu.lanes() && (stride <= SMALL_STRIDE || is_contiguous);
        self.channels > 0 && (is_narrow || (kernel >= 12 * stride && self.channels * dilation <= BLOCK))
    }

    /// Pools into the dense `output`, which has a whole line for each of the input's.
    pub fn pool(&self, executor: &Executor, output: &mut [f32]) {
        let (axis, channels) = (self.axis.trimmed(), self.channels);
        let span = (axis.kernel - 1) * axis.dilation + 1;
        let most = (BLOCK / channels).max(2 * span).div_ceil(axis.stride).min(axis.output);
        let grain = self.cpu.element_grain(volume([2, channels, axis.stride])).max(span / axis.stride);
        let grain = shared_grain(executor, output.len() / channels, grain);
        executor.parallel_chunks("pool", output, channels, grain, |mut next, mut rest| {
            let padded = volume([(most - 1) * axis.stride + span, channels]);
            let together = if axis.stride == 1 && most == axis.output { (BLOCK / padded).max(1) } else { 1 };
            let room = together * padded;
            let (mut values, mut results) = (Temporary::<f32>::zeros(room), Temporary::<f32>::zeros(room));
            while !rest.is_empty() && !Cancel::requested() {
                let (line, first) = (next / axis.output, next % axis.output);
                let lines = together.min(rest.len() / (axis.output * channels));
                if first == 0 && lines > 1 {
                    let to = rest.split_off_mut(..lines * axis.output * channels).unwrap_or_default();
                    self.pool_short_lines(line, &mut values[..lines * padded], &mut results, to);
                    next += lines * axis.output;
                    continue;
                }
                for own in blocks(first..axis.output.min(first + rest.len() / channels), most) {
                    let to = rest.split_off_mut(..own.len() * channels).unwrap_or_default();
                    let values = &mut values[..((own.len() - 1) * axis.stride + span) * channels];
                    self.read(line, axis.walk().position(own.start, 0), values);
                    self.pool_block(values, &mut results, to);
                    next += own.len();
                    self.divide(own, to);
                }
            }
        });
    }

    /// The combination of the window at each of the first `len` of `values`; see [`double_up`].
    fn windows_at<'a>(&self, len: usize, values: &'a mut [f32], results: &'a mut [f32]) -> &'a [f32] {
        let (is_max, axis) = (self.pooling == Pooling::Max, self.axis.trimmed());
        if double_up(self.cpu, is_max, &axis, self.channels, len, values, results) {
            &values[..len]
        } else {
            &results[..len]
        }
    }

    /// Fills `to` with the maxima or the sums of the windows that just cover `values`. Both that and `results`, which
    /// must be as long, are overwritten.
    fn pool_block(&self, values: &mut [f32], results: &mut [f32], to: &mut [f32]) {
        let (axis, channels) = (self.axis.trimmed(), self.channels);
        let pitch = axis.stride * channels;
        if axis.stride > SMALL_STRIDE && axis.dilation * channels == 1 {
            return reduce_windows(self.cpu, self.pooling == Pooling::Max, axis.kernel, pitch, values, to);
        }
        let positions = self.windows_at((to.len() / channels - 1) * pitch + channels, values, results);
        match (channels, axis.stride) {
            (_, 1) => to.copy_from_slice(positions),
            (1, _) => to.iter_mut().zip(positions.iter().step_by(pitch)).for_each(|(to, from)| *to = *from),
            _ => to
                .chunks_exact_mut(channels)
                .zip(positions.chunks(pitch))
                .for_each(|(to, from)| to.copy_from_slice(&from[..channels])),
        }
    }

    /// Pools whole lines with a stride of 1, as if they were one. `values` has room for them with their padding.
    fn pool_short_lines(&self, first: usize, values: &mut [f32], results: &mut [f32], to: &mut [f32]) {
        let (axis, width) = (self.axis.trimmed(), self.axis.output * self.channels);
        let padded = values.len() / (to.len() / width);
        for (line, values) in (first..).zip(values.chunks_exact_mut(padded)) {
            self.read(line, axis.walk().position(0, 0), values);
        }
        let len = values.len() - (padded - width);
        let pooled = self.windows_at(len, values, results);
        for (to, pooled) in to.chunks_exact_mut(width).zip(pooled.chunks(padded)) {
            to.copy_from_slice(&pooled[..width]);
            self.divide(0..axis.output, to);
        }
    }

    /// Fills `values` with the pixels of a line from `start` on, padding included.
    fn read(&self, line: usize, start: isize, values: &mut [f32]) {
        let (channels, len) = (self.channels, values.len() / self.channels);
        let [before, end] =
            [0, self.axis.input as isize].map(|edge| (edge - start).clamp(0, len as isize) as usize);
        let padding = if self.pooling == Pooling::Max { f32::NEG_INFINITY } else { 0.0 };
        values[..before * channels].fill(padding);
        values[end * channels..].fill(padding);
        if before < end {
            let inside = &self.input[(line * self.axis.input + start.max(0) as usize) * channels..];
            values[before * channels..end * channels].copy_from_slice(&inside[..(end - before) * channels]);
        }
    }

    /// Turns the sums of some outputs into means, if those are wanted.
    fn divide(&self, outputs: Range<usize>, sums: &mut [f32]) {
        let Pooling::Average { count_padding } = self.pooling else { return };
        let (axis, channels) = (&self.axis, self.channels);
        let is_whole = |&output: &usize| {
            axis.walk().position(output, 0) >= 0
                && axis.walk().position(output, axis.kernel - 1) < axis.input as isize
        };
        let start = outputs.clone().find(is_whole).unwrap_or(outputs.end);
        let end = (start..outputs.end).rfind(is_whole).map_or(start, |last| last + 1);
        let mut scale = |own: Range<usize>, count: f32| {
            let sums =
                &mut sums[(own.start - outputs.start) * channels..(own.end - outputs.start) * channels];
            sums.iter_mut().for_each(|sum| *sum /= count);
        };
        scale(start..end, axis.kernel as f32);
        for output in (outputs.start..start).chain(end..outputs.end) {
            scale(output..output + 1, counted_taps(&[*axis], output, count_padding));
        }
    }
}

/// Writes to `to` the combination of `len` elements of `a` and of `b`, in rising order.
///
/// # Safety
/// All must be valid for `len` elements. `to` may be `a`, and `b` may then lie further on in the same array.
#[inline(always)]
unsafe fn combine<V: Vector>(is_max: bool, a: *const f32, b: *const f32, to: *mut f32, len: usize) {
    // SAFETY: the caller's contract.
    each_vector!(V, len, |at, count| unsafe {
        let (a, b) = (V::load_some(a.add(at), count), V::load_some(b.add(at), count));
        (if is_max { a.maximum(b) } else { a + b }).store_some(to.add(at), count)
    });
}

vectorized! {
    /// Fills `to` with the maximum or the sum of each window of `kernel` values, which start `pitch` apart.
    fn reduce_windows<V>(is_max: bool, kernel: usize, pitch: usize, values: &[f32], to: &mut [f32]) {
        for (to, window) in to.iter_mut().zip(values.windows(kernel).step_by(pitch)) {
            // SAFETY: `over` asks only for elements of the window.
            *to = unsafe {
                match is_max {
                    true => Reduction::Max.over(kernel, #[inline(always)] |at, count| V::load_some(window.as_ptr().add(at), count)),
                    false => Reduction::Sum.over(kernel, #[inline(always)] |at, count| V::load_some(window.as_ptr().add(at), count)),
                }
            };
        }
    }
}

vectorized! {
    /// Combines the window that starts at each of the first `len` of `values`, which those windows just cover. The
    /// results are then at the start of `results`, or of `values` if this gives `true`. Both are overwritten.
    fn double_up<V>(is_max: bool, axis: &WindowAxis, channels: usize, len: usize, values: &mut [f32], results: &mut [f32]) -> bool {
        let (kernel, step) = (axis.kernel, axis.dilation * channels);
        assert!(values.len() == len + (kernel - 1) * step && results.len() >= values.len());
        let (all, sums) = (Grid::new(values.as_mut_ptr(), step), results.as_mut_ptr());
        let (mut width, mut taken, mut so_far) = (1, 0, all.ptr);
        // Each element holds the window of `width` taps that starts at it. The result takes one such window for each
        // bit of the kernel's size.
        while taken < kernel {
            // SAFETY: no window reaches past `kernel` taps from the last position, which is the end of `values`.
            unsafe {
                if kernel & width != 0 {
                    if taken > 0 {
                        combine::<V>(is_max, sums, all.at(taken, 0), sums, len);
                    } else if width < kernel {
                        sums.copy_from_nonoverlapping(all.ptr, len);
                        so_far = sums;
                    }
                    taken += width;
                }
                if taken < kernel {
                    combine::<V>(is_max, all.ptr, all.at(width, 0), all.ptr, len + (kernel - 2 * width) * step);
                }
            }
            width *= 2;
        }
        so_far == all.ptr
    }
}
