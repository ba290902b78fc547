//! The usual depthwise kernels, along a line of pixels: each input is loaded once for all the taps that use it.
//!
//! The terms are summed in the order of [`super::stencil`], less those in the padding.

use std::ops::Range;

use super::window::Windows;
use crate::cpu::Cpu;
use crate::epilogue::CheckedEpilogue;
use crate::simd::{Vector, each_vector, unrolled, vectorized};
use crate::view::{Grid, volume};

/// The pixels of a tile.
const PIXELS: usize = 8;
/// The most rows of taps.
const MOST_ROWS: usize = 16;

/// Whether there is a kernel for these windows.
pub(super) fn serves(windows: &Windows) -> bool {
    let Some((last, outer)) = windows.axes.split_last() else { return false };
    matches!((last.taps, last.stride, last.tap_step), (3 | 5, 1 | 2, 1) | (7, 1, 1))
        && last.outputs >= PIXELS / 2
        && volume(outer.iter().map(|axis| axis.taps)) <= MOST_ROWS
}

vectorized! {
    /// Computes some outputs of windows that this [`serves`].
    ///
    /// # Safety
    /// That of [`Stencil::run`](super::stencil::Stencil::run), with `weights` as its panels. [`serves`] must hold for
    /// the windows, and `same` must be `cpu`.
    pub(super) unsafe fn convolve<V>(same: Cpu, windows: &Windows, weights: Grid, outputs: Range<usize>, output: Grid, epilogue: &CheckedEpilogue) {
        let (axis, tap_rows) = (windows.axes[windows.axes.len() - 1], windows.segments().0 / windows.axes[windows.axes.len() - 1].taps);
        let (mut line, mut x, mut done) = (outputs.start / axis.outputs, outputs.start % axis.outputs, 0);
        let (mut rows, head) = ([(std::ptr::null(), 0); MOST_ROWS], *epilogue);
        while done < outputs.len() {
            let mut live_rows = 0;
            for tap_row in 0..tap_rows {
                if let Some(source) = windows.line(line, tap_row) {
                    rows[live_rows] = (source, tap_row * axis.taps * 2 * V::LANES);
                    live_rows += 1;
                }
            }
            let (first, end) = (done, done + (outputs.len() - done).min(axis.outputs - x));
            while done < end {
                let (position, pixels) = (axis.position(x, 0), PIXELS.min(end - done));
                let below = |limit: isize| (1u32 << limit.saturating_sub(position).clamp(0, 31)) - 1;
                let inside = below(axis.input as isize) & !below(0);
                let (rows, pitch) = (&rows[..live_rows], windows.input.stride);
                let tile = Tile { rows, position, inside, pitch, weights, output, epilogue: &head, top: done, pixels };
                // SAFETY: the caller's contract.
                unsafe {
                    match (axis.taps, axis.stride) {
                        (3, 1) => tile.run::<V, 3, 1>(windows.channels),
                        (3, _) => tile.run::<V, 3, 2>(windows.channels),
                        (5, 1) => tile.run::<V, 5, 1>(windows.channels),
                        (5, _) => tile.run::<V, 5, 2>(windows.channels),
                        _ => tile.run::<V, 7, 1>(windows.channels),
                    }
                }
                (x, done) = (x + pixels, done + pixels);
            }
            // SAFETY: these outputs were just written.
            unsafe { epilogue.tail_at(same, first, 0, output, end - first, windows.channels) };
            (line, x) = (line + 1, 0);
        }
    }
}

/// Up to [`PIXELS`] outputs of a line.
struct Tile<'a> {
    /// For each row of taps that is inside the input, its line and the offset of its weights.
    rows: &'a [(*const f32, usize)],
    /// The first pixel that is read from each line.
    position: isize,
    /// A bit for each pixel from there on, set if it is inside the line.
    inside: u32,
    pitch: usize,
    weights: Grid,
    output: Grid,
    epilogue: &'a CheckedEpilogue,
    top: usize,
    pixels: usize,
}

impl Tile<'_> {
    /// # Safety
    /// Each line must be readable for `channels` at the pixels that `inside` marks, and `weights` must hold `TAPS` taps
    /// at each offset, in padded panels two vectors wide. The output and the epilogue must be valid for `pixels` rows
    /// from `top` on, and no other thread may touch those outputs.
    #[inline(always)]
    unsafe fn run<V: Vector, const TAPS: usize, const STRIDE: usize>(&self, channels: usize) {
        let (width, start) = (2 * V::LANES, self.position.wrapping_mul(self.pitch as isize));
        // SAFETY: only pixels inside the lines are read, and only live ones written. The weights are padded.
        each_vector!(V, channels, |first, count| unsafe {
            let mut sums = [[V::zero()]; PIXELS];
            for &(line, offset) in self.rows {
                let (mut from, mut weights) =
                    (line.wrapping_offset(start).wrapping_add(first), [V::zero(); TAPS]);
                for tap in 0..TAPS {
                    weights[tap] =
                        V::load(self.weights.at(first / width, offset + tap * width + first % width));
                }
                unrolled!(long input in 0..(PIXELS - 1) * STRIDE + TAPS => {
                    if self.inside & 1 << input != 0 {
                        let value = V::load_some(from, count);
                        unrolled!(pixel in 0..PIXELS => {
                            if let Some(weight) = weights.get(input.wrapping_sub(pixel * STRIDE)) {
                                sums[pixel][0] = value.mul_add(*weight, sums[pixel][0]);
                            }
                        });
                    }
                    from = from.wrapping_add(self.pitch);
                });
                let _ = from;
            }
            // A residual has no rows for pixels that are not live.
            let is_safe = self.pixels == PIXELS || !self.epilogue.residual.present();
            if is_safe {
                self.epilogue.head(&mut sums, self.top, first, count);
            }
            let mut to = self.output.at(self.top, first);
            for pixel in 0..PIXELS {
                if pixel < self.pixels {
                    sums[pixel][0].store_some(to, count);
                }
                to = to.wrapping_add(self.output.stride);
            }
            for row in self.top..self.top + if is_safe { 0 } else { self.pixels } {
                let mut sum = [[V::load_some(self.output.at(row, first), count)]];
                self.epilogue.head(&mut sum, row, first, count);
                sum[0][0].store_some(self.output.at(row, first), count);
            }
        });
    }
}
