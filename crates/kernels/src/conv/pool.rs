//! Pooling of channels-last images.

use std::ops::Range;

use sardonyx_cpu::Executor;
use smallvec::SmallVec;

use super::pool_line::Lines;
use super::stencil::{STENCIL_ROWS, Stencil, tap_blocks};
use super::window::{WindowAxis, Windows};
use super::{checked_pixels, probe_window};
use crate::binary::{Binary, Side, zip_rows};
use crate::blocking::{blocks, shared_grain};
use crate::epilogue::CheckedEpilogue;
use crate::family::{Members, kernel, probe_values};
use crate::gemm::operands::RowTable;
use crate::scratch::Scratch;
use crate::simd::{each_vector, vectorized};
use crate::view::{Grid, Rows, RowsMut, volume};

kernel! {
    /// Pooling of channels-last images. Global pooling is a [`Reduce`](crate::Reduce).
    Pool: "f32_pool", ["f32", "u8", "i8"], Members::Sets(&[], Some(|_| (STENCIL_ROWS, 2))), scratch: true
}

/// How a window is pooled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The largest element, or NaN if there is one. A window of nothing but padding gives −∞.
    Max,
    /// The mean.
    Average {
        /// Whether padding counts as zeros. What overhangs the padding never does.
        count_padding: bool,
    },
    /// The sum.
    Sum,
}

impl Pool {
    /// Pools a batch of shape `[images, channels]`. The rows of `input` and `output` are pixels.
    pub fn pool(
        self,
        executor: &Executor,
        pooling: Pooling,
        [images, channels]: [usize; 2],
        window: &[WindowAxis],
        input: Rows,
        output: RowsMut,
    ) {
        let (inputs, outputs) = checked_pixels(images, window);
        if let (&[axis], true) = (window, input.stride == channels && output.stride == channels) {
            let lines = Lines { cpu: self.cpu, pooling, axis, channels, input: input.data };
            if lines.pay() {
                return lines.pool(executor, &mut output.data[..outputs * channels]);
            }
        }
        let (input, output) = (input.checked(inputs, channels), output.checked(outputs, channels));
        let (stencil, padding) =
            if pooling == Pooling::Max { (Stencil::Max, f32::NEG_INFINITY) } else { (Stencil::Sum, 0.0) };
        let axes: SmallVec<[_; 4]> = window.iter().map(|axis| axis.trimmed().walk()).collect();
        let filler = Scratch::filled(if outputs > 0 { channels } else { 0 }, padding);
        let windows = Windows::new(&axes, input, channels, Grid::new(filler.ptr(), 0));
        let grain = self.cpu.element_grain(volume([windows.segments().0, channels]) / 2);
        let grain = shared_grain(executor, outputs, grain).next_multiple_of(STENCIL_ROWS);
        executor.parallel_for("pool", if channels > 0 { outputs } else { 0 }, grain, |pixels| {
            for pixels in blocks(pixels, 8 * STENCIL_ROWS) {
                let output = output.from(pixels.start, 0);
                // SAFETY: the images were checked, and each pixel is written by one thread.
                unsafe { stencil.run(self.cpu, &windows, pixels.clone(), output, &CheckedEpilogue::NOTHING) };
                if let Pooling::Average { count_padding } = pooling {
                    let mut counts = [0.0; 8 * STENCIL_ROWS];
                    for (count, pixel) in counts.iter_mut().zip(pixels.clone()) {
                        *count = counted_taps(window, pixel, count_padding);
                    }
                    let divisor = Side { grid: Grid::new(counts.as_ptr(), 1), splat: true };
                    // SAFETY: these pixels were just written, and each has a count.
                    unsafe {
                        zip_rows(
                            self.cpu,
                            Binary::Div,
                            &Side::rows(output),
                            &divisor,
                            output,
                            pixels.len(),
                            channels,
                        )
                    };
                }
            }
        });
    }

    /// Takes the largest byte of each window, or of nothing but padding the least that there is. The pixels are dense.
    pub fn max_of_bytes(
        self,
        executor: &Executor,
        signed: bool,
        [images, channels]: [usize; 2],
        window: &[WindowAxis],
        input: &[u8],
        output: &mut [u8],
    ) {
        let ((inputs, outputs), least) = (checked_pixels(images, window), if signed { 0x80 } else { 0 });
        let input = Rows::new(input, channels).checked(inputs, channels);
        let output = RowsMut::new(output, channels).checked(outputs, channels);
        let axes: SmallVec<[_; 4]> = window.iter().map(|axis| axis.trimmed().walk()).collect();
        let filler = Scratch::filled(if outputs > 0 { channels } else { 0 }, least);
        let windows = Windows::new(&axes, input, channels, Grid::new(filler.ptr(), 0));
        let taps = windows.segments().0;
        let grain = self.cpu.element_grain(volume([taps, channels]) / 8);
        executor.parallel_for("pool", if channels > 0 { outputs } else { 0 }, grain, |pixels| {
            for pixels in blocks(pixels, 8 * STENCIL_ROWS) {
                for block in tap_blocks(taps) {
                    let (resume, output) = (block.start > 0, output.from(pixels.start, 0));
                    // SAFETY: the images were checked, and each pixel is written by one thread.
                    unsafe {
                        windows.with_table(self.cpu, pixels.clone(), block, |table| {
                            largest_bytes(self.cpu, table, least, resume, output)
                        })
                    };
                }
            }
        });
    }

    fn probe(self) -> Vec<f32> {
        let (input, mut output) = (probe_values(9 * 53), vec![0.0; 9 * 53]);
        let (from, to) = (Rows::new(&input, 53), RowsMut::new(&mut output, 53));
        self.pool(Executor::serial(), Pooling::Max, [1, 53], &[probe_window(9)], from, to);
        output
    }
}

vectorized! {
    /// Writes the maximum of each row of a table of bytes, and with `resume` of what the output holds.
    ///
    /// # Safety
    /// Every segment of the table must be readable for `table.run` bytes. `output` must hold `table.rows` rows of that
    /// length, which no other thread touches.
    unsafe fn largest_bytes<V>(table: RowTable, least: u8, resume: bool, output: Grid<u8>) {
        let flip = V::splat_byte(least);
        for row in 0..table.rows {
            // SAFETY: the caller vouches for the table and the output.
            each_vector!(V, bytes: table.run, |at, count| unsafe {
                let mut largest = if resume { V::load_some_bytes(output.at(row, at), count) ^ flip } else { V::zero() };
                for tap in 0..table.segments {
                    largest = largest.max_bytes(V::load_some_bytes(table.bytes(row, tap).add(at), count) ^ flip);
                }
                (largest ^ flip).store_some_bytes(output.at(row, at), count)
            });
        }
    }
}

/// The number of taps of an output that an average divides by.
pub(super) fn counted_taps(window: &[WindowAxis], mut pixel: usize, count_padding: bool) -> f32 {
    let mut count = 1.0;
    for axis in window.iter().rev() {
        let (before, after) = if count_padding { (axis.pad_begin, axis.pad_end) } else { (0, 0) };
        let Range { start, end } = -before..axis.input as isize + after;
        let first = axis.walk().position(pixel % axis.output, 0);
        let taps_below =
            |limit: isize| ((limit - first).max(0) as usize).div_ceil(axis.dilation).min(axis.kernel);
        count *= taps_below(end).saturating_sub(taps_below(start)) as f32;
        pixel /= axis.output;
    }
    count
}
