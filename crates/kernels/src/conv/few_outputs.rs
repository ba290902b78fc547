//! Convolution to so few channels that a tile would be nearly empty, as in the last layer of a vocoder or a decoder of
//! images. Each output is a dot product, taken in vector lanes along the input channels.

use super::ConvWeights;
use crate::gemm::operands::RowTable;
use crate::simd::{Vector, each_vector, unrolled, vectorized};
use crate::view::{Grid, volume};

/// The pixels of a tile.
const PIXELS: usize = 4;

/// With fewer input channels, adding up the lanes would cost more than the products.
const LEAST_CHANNELS: usize = 16;

impl ConvWeights {
    /// Whether it is computed here, which is when that at least halves the multiplications. Its weights are then a row
    /// for each output.
    pub(super) fn has_few_outputs(&self) -> bool {
        // One phase of a transposed convolution has only some of the taps.
        let taps = |&[kernel, stride, dilation]: &[usize; 3]| {
            if self.transposed && dilation == 1 { kernel.div_ceil(stride) } else { kernel }
        };
        let ([inputs, outputs], taps) = (self.channels, volume(self.steps.iter().map(taps)));
        let is_plain = self.groups == 1 && (2..=256).contains(&taps);
        is_plain && inputs >= LEAST_CHANNELS && outputs <= inputs / inputs.div_ceil(self.cpu.lanes()) / 2
    }
}

vectorized! {
    /// Writes the sums of `outputs` channels for each row of the table.
    ///
    /// # Safety
    /// The table must be valid and hold every tap, and `weights` a row of all its segments for each output. `sums` must
    /// cover the table's rows by `outputs`, which no other thread may touch.
    pub(super) unsafe fn convolve<V>(table: RowTable, weights: Grid, outputs: usize, sums: Grid) {
        for top in (0..table.rows).step_by(PIXELS) {
            for first in (0..outputs).step_by(3) {
                let (weights, sums) = (weights.from(first, 0), sums.from(0, first));
                // SAFETY: the caller's contract.
                unsafe {
                    match outputs - first {
                        1 => tile::<V, 1>(table, top, weights, sums),
                        2 => tile::<V, 2>(table, top, weights, sums),
                        _ => tile::<V, 3>(table, top, weights, sums),
                    }
                }
            }
        }
    }
}

/// Computes `N` outputs of the pixels from `top` on. A tile at the end repeats the last pixel.
///
/// # Safety
/// That of [`convolve`], for `N` outputs. `top` must be a row of the table.
#[inline(always)]
unsafe fn tile<V: Vector, const N: usize>(table: RowTable, top: usize, weights: Grid, sums: Grid) {
    let rows: [usize; PIXELS] = std::array::from_fn(|pixel| (top + pixel).min(table.rows - 1));
    let mut lanes = [[V::zero(); N]; PIXELS];
    // SAFETY: the caller's contract.
    unsafe {
        for tap in 0..table.segments {
            let pixels = rows.map(|row| *table.pointers.add(tap * table.rows + row));
            each_vector!(V, table.run, |at, count| {
                let mut factors = [V::zero(); N];
                unrolled!(own in 0..N => factors[own] = V::load_some(weights.at(own, tap * table.run + at), count));
                unrolled!(pixel in 0..4 => {
                    let values = V::load_some(pixels[pixel].add(at), count);
                    unrolled!(own in 0..N => lanes[pixel][own] = values.mul_add(factors[own], lanes[pixel][own]));
                });
            });
        }
        unrolled!(pixel in 0..4 => unrolled!(own in 0..N => *sums.at(rows[pixel], own) = lanes[pixel][own].sum()));
    }
}
