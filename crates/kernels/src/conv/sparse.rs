//! Convolutions whose taps often fall in the padding, as with a large dilation or a tiny image. Each tap is
//! multiplied only for the pixels at which it is inside the image, and then added to their sums.

use sardonyx_cpu::Cancel;

use super::window::{WindowAxis, Windows};
use super::{Call, ConvShape};
use crate::gemm::division::Work;
use crate::gemm::driver::Block;
use crate::gemm::operands::RowTable;
use crate::gemm::pack::PackedMatrix;
use crate::scratch::Scratch;
use crate::simd::{each_vector, vectorized};
use crate::view::Grid;

/// With fewer input channels, adding up the taps would cost more than it saves.
const LEAST_CHANNELS: usize = 64;
/// Above this share of taps inside the image, all are multiplied.
const MOST_INSIDE: f64 = 0.85;

/// Whether a layer is of the kind that this is for.
pub(super) fn may_serve(shape: &ConvShape) -> bool {
    shape.groups == 1 && !shape.transposed && shape.taps() > 1 && shape.input_channels >= LEAST_CHANNELS
}

/// The share of an axis's taps, over all outputs, that are inside the input.
fn share_inside(axis: &WindowAxis) -> f64 {
    let outputs_below = |tap: usize, limit: isize| {
        let distance = limit - axis.walk().position(0, tap);
        (distance.max(0) as usize).div_ceil(axis.stride).min(axis.output)
    };
    let inside =
        (0..axis.kernel).map(|tap| (outputs_below(tap, axis.input as isize) - outputs_below(tap, 0)) as f64);
    inside.sum::<f64>() / axis.kernel as f64 / axis.output as f64
}

impl Call<'_> {
    /// Whether [`Self::live_taps_only`] serves this call.
    pub(super) fn is_mostly_padding(&self) -> bool {
        let is_dense = self.weights.skips_padding && self.weights.groups == 1;
        is_dense && self.window.iter().map(share_inside).product::<f64>() <= MOST_INSIDE
    }

    /// Computes the output. `windows` must be the call's, with a segment for each tap.
    pub(super) fn live_taps_only(&self, windows: &Windows, matrix: &PackedMatrix) {
        let (cpu, (taps, inputs), right) = (self.cpu, windows.segments(), &matrix.view(0));
        let (rows, columns) = (self.output_pixels(), matrix.columns());
        let work = Work { batches: 1, rows, columns, depth: matrix.rows(), prepacked: true };
        work.divide(self.executor, "conv", cpu, &|_, pixels, columns| {
            let (len, output) = (columns.len(), self.output.from(pixels.start, columns.start));
            let (live, memory) =
                (Scratch::<usize>::new(pixels.len()), Scratch::<f32>::new(pixels.len() * len));
            let terms = Grid::new(memory.ptr().wrapping_sub(columns.start), len);
            let block = Block { cpu, right, columns: columns.clone(), output: terms, epilogue: None };
            // SAFETY: the operands were checked, and blocks are disjoint. The table is this thread's scratch memory,
            // and there is room for a row of terms and its place for each pixel.
            unsafe {
                (0..pixels.len()).for_each(|row| output.at(row, 0).write_bytes(0, len));
                for tap in (0..taps).take_while(|_| !Cancel::requested()) {
                    windows.with_table(cpu, pixels.clone(), tap..tap + 1, |table| {
                        let mut count = 0;
                        for row in 0..table.rows {
                            let pointer = *table.pointers.add(row);
                            (*table.pointers.add(count).cast_mut(), *live.ptr().add(count)) = (pointer, row);
                            count += usize::from(pointer != windows.filler.ptr);
                        }
                        if count > 0 {
                            block.pass(RowTable { rows: count, ..table }, tap * inputs, false);
                            add_rows(
                                cpu,
                                Grid::new(memory.ptr(), len),
                                std::slice::from_raw_parts(live.ptr(), count),
                                output,
                            );
                        }
                    });
                }
                self.epilogue.from(pixels.start, columns.start).apply(cpu, output, output, pixels.len(), len);
            }
        });
    }
}

vectorized! {
    /// Adds each of the dense rows of `terms` to the row of `sums` that `places` gives.
    ///
    /// # Safety
    /// Both grids must hold those rows, and no other thread may touch the sums.
    unsafe fn add_rows<V>(terms: Grid, places: &[usize], sums: Grid) {
        for (row, &place) in places.iter().enumerate() {
            // SAFETY: the caller's contract.
            each_vector!(V, terms.stride, |at, count| unsafe {
                let sum = sums.at(place, at);
                (V::load_some(sum, count) + V::load_some(terms.at(row, at), count)).store_some(sum, count)
            });
        }
    }
}
