//! Layer and RMS normalisation over rows.

use sardonyx_cpu::Executor;

use crate::blocking::{blocks, shared_grain};
use crate::family::{Members, kernel, probe_values};
use crate::reduce::Reduction;
use crate::simd::{each_vector, vectorized};
use crate::view::Grid;

/// The most rows that are normalised together, and the most elements that they have.
const BAND: usize = 8;
const BAND_ELEMENTS: usize = 2048;

kernel! {
    /// Layer and RMS normalisation, over rows of `f32`.
    Normalize: "f32_normalize", ["f32"], Members::PLAIN, scratch: false
}

/// A normalisation of rows: `(x − mean)/√(variance + epsilon)·scale + bias`, where
/// `x = input + residual`.
#[derive(Debug, Default)]
pub struct Norm<'a> {
    /// The length of a row.
    pub len: usize,
    /// Whether to take the mean as zero, which gives RMS normalisation.
    pub rms: bool,
    /// Added to the variance.
    pub epsilon: f32,
    /// A factor for each column.
    pub scale: Option<&'a [f32]>,
    /// A term for each column.
    pub bias: Option<&'a [f32]>,
    /// Added to the input first; as long as the input.
    pub residual: Option<&'a [f32]>,
    /// Receives `x`; as long as the input.
    pub sum: Option<&'a mut [f32]>,
    /// Receives the mean of each row.
    pub mean: Option<&'a mut [f32]>,
    /// Receives `1/√(variance + epsilon)` for each row.
    pub inverse_deviation: Option<&'a mut [f32]>,
}

/// A checked call.
#[derive(Clone, Copy)]
struct Call {
    len: usize,
    rms: bool,
    epsilon: f32,
    input: Grid,
    residual: Grid,
    scale: Grid,
    bias: Grid,
    sum: Grid,
    mean: Grid,
    inverse_deviation: Grid,
    output: Grid,
}

impl Normalize {
    /// Normalises each row of `input`, or without one of `output` in place.
    pub fn normalize(self, executor: &Executor, norm: Norm, input: Option<&[f32]>, output: &mut [f32]) {
        let Norm { len, rms, epsilon, .. } = norm;
        if output.is_empty() {
            return;
        }
        assert!(output.len().is_multiple_of(len), "the output is not a whole number of rows");
        let rows = output.len() / len;
        let read = |data: Option<&[f32]>| Grid { stride: len, ..Grid::optional_row(data, rows * len) };
        let write = |data: Option<&mut [f32]>, width: usize| {
            data.map_or(Grid::ABSENT, |data| {
                assert_eq!(data.len(), rows * width, "an output differs in length from the rows");
                Grid::new(data.as_mut_ptr(), width)
            })
        };
        let output = write(Some(output), len);
        let call = Call {
            len,
            rms,
            epsilon,
            input: if input.is_some() { read(input) } else { output },
            residual: read(norm.residual),
            scale: Grid::optional_row(norm.scale, len),
            bias: Grid::optional_row(norm.bias, len),
            sum: write(norm.sum, len),
            mean: write(norm.mean, 1),
            inverse_deviation: write(norm.inverse_deviation, 1),
            output,
        };
        let grain = shared_grain(executor, rows, self.cpu.element_grain(3 * len + 32));
        // SAFETY: the operands were checked, and each row is written by one thread.
        executor
            .parallel_for("normalize", rows, grain, |rows| unsafe { normalize_rows(self.cpu, &call, rows) });
    }

    fn probe(self) -> Vec<f32> {
        let mut values = probe_values(2 * 85);
        self.normalize(Executor::serial(), Norm { len: 85, ..Norm::default() }, None, &mut values);
        values
    }
}

vectorized! {
    /// # Safety
    /// The call must have been checked, and `rows` must be among its own. No other thread may touch those rows of its
    /// outputs.
    unsafe fn normalize_rows<V>(call: &Call, rows: std::ops::Range<usize>) {
        let Call { len, residual, scale, bias, .. } = *call;
        let is_summed = residual.present() || call.sum.present();
        let x = if call.sum.present() { call.sum } else if is_summed { call.output } else { call.input };
        // Each stage takes several short rows, so that none waits for its own sums.
        for rows in blocks(rows, (BAND_ELEMENTS / len).clamp(1, BAND)) {
            let (mut means, mut factors) = ([0.0; BAND], [0.0; BAND]);
            // SAFETY: the operands that are present hold these rows.
            unsafe {
                for (row, mean) in rows.clone().zip(&mut means) {
                    if is_summed {
                        each_vector!(V, len, |at, count| {
                            let mut value = V::load_some(call.input.at(row, at), count);
                            if residual.present() {
                                value = value + V::load_some(residual.at(row, at), count);
                            }
                            value.store_some(x.at(row, at), count)
                        });
                    }
                    if !call.rms {
                        *mean = Reduction::Mean.over(len, #[inline(always)] |at, count| V::load_some(x.at(row, at), count));
                    }
                }
                // The variance is taken about the mean, in a pass of its own, so nothing cancels.
                for ((row, mean), factor) in rows.clone().zip(means).zip(&mut factors) {
                    let squares = Reduction::SumOfSquares
                        .over(len, #[inline(always)] |at, count| V::load_some(x.at(row, at), count) - V::splat(mean));
                    *factor = 1.0 / (squares / len as f32 + call.epsilon).sqrt();
                }
                for ((row, mean), factor) in rows.zip(means).zip(factors) {
                    each_vector!(V, len, |at, count| {
                        let value = (V::load_some(x.at(row, at), count) - V::splat(mean)) * V::splat(factor);
                        let scale = if scale.present() { V::load_some(scale.at(0, at), count) } else { V::splat(1.0) };
                        let bias = if bias.present() { V::load_some(bias.at(0, at), count) } else { V::splat(-0.0) };
                        value.mul_add(scale, bias).store_some(call.output.at(row, at), count)
                    });
                    for (grid, value) in [(call.mean, mean), (call.inverse_deviation, factor)] {
                        if grid.present() {
                            *grid.at(row, 0) = value;
                        }
                    }
                }
            }
        }
    }
}
