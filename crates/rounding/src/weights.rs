//! A layer's weights as a matrix.

use half::f16;
use half::slice::HalfFloatSliceExt;
use sardonyx_tensor::{TensorError, try_filled};

/// Weights with a row for each output. A row holds one or more taps, each with a weight for every input channel
/// of the row's group. A matrix product has one tap and one group.
#[derive(Clone, Debug)]
pub struct Weights {
    /// The rows, one after another.
    pub values: Vec<f32>,
    /// The length of a row.
    pub depth: usize,
    /// The input channels of one group.
    pub channels: usize,
    /// The number of equal groups that inputs and outputs are divided into.
    pub groups: usize,
}

impl Weights {
    /// The number of rows.
    pub fn outputs(&self) -> usize {
        self.values.len() / self.depth
    }

    pub(crate) fn row(&self, output: usize) -> &[f32] {
        &self.values[output * self.depth..][..self.depth]
    }

    /// The part of a list with an entry for each input channel that belongs to the group of `output`.
    pub(crate) fn of_group<'a>(&self, list: &'a [f32], output: usize) -> &'a [f32] {
        &list[output / (self.outputs() / self.groups) * self.channels..][..self.channels]
    }

    /// Multiplies the weights of each input channel by its factor.
    pub fn scale_channels(&mut self, factors: &[f32]) {
        for output in 0..self.outputs() {
            let factors = self.of_group(factors, output);
            for tap in self.values[output * self.depth..][..self.depth].chunks_exact_mut(self.channels) {
                tap.iter_mut().zip(factors).for_each(|(weight, factor)| *weight *= factor);
            }
        }
    }

    /// The sum of the squared weights of each input channel.
    pub(crate) fn channel_energy(&self) -> Vec<f32> {
        let mut sums = vec![0.0; self.channels * self.groups];
        let groups = self.values.chunks_exact(self.values.len() / self.groups);
        for (sums, group) in sums.chunks_exact_mut(self.channels).zip(groups) {
            for tap in group.chunks_exact(self.channels) {
                sums.iter_mut().zip(tap).for_each(|(sum, weight)| *sum += weight * weight);
            }
        }
        sums
    }
}

/// The largest magnitude, or a NaN if there is one.
pub fn peak(values: &[f32]) -> f32 {
    // Magnitudes are in the order of their bits, with NaN last, and integer maxima vectorise.
    f32::from_bits(values.iter().map(|value| value.abs().to_bits() as i32).fold(0, i32::max) as u32)
}

/// The nearest 16-bit floats.
pub fn to_halves(values: &[f32]) -> Result<Vec<f16>, TensorError> {
    let mut halves = try_filled(f16::ZERO, values.len())?;
    halves.convert_from_f32_slice(values);
    Ok(halves)
}

/// Each matrix of `rows` by `columns` in `values`, transposed.
pub fn transposed(values: &[f32], rows: usize, columns: usize) -> Result<Vec<f32>, TensorError> {
    transpose(values, rows, columns)
}

pub(crate) fn transpose<T: Copy + Default>(
    values: &[T],
    rows: usize,
    columns: usize,
) -> Result<Vec<T>, TensorError> {
    const BAND: usize = 16;
    let mut result = try_filled(T::default(), values.len())?;
    if rows == 1 || columns == 1 {
        result.copy_from_slice(values);
        return Ok(result);
    }
    for (from, to) in values.chunks_exact(rows * columns).zip(result.chunks_exact_mut(rows * columns)) {
        for first in (0..rows).step_by(BAND) {
            for column in 0..columns {
                for row in first..rows.min(first + BAND) {
                    to[column * rows + row] = from[row * columns + column];
                }
            }
        }
    }
    Ok(result)
}
