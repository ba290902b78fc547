//! Transforms too long to plan or to run in one piece.
//!
//! They are made of short transforms, so that they can be cancelled, and their memory counts against the run's limit
//! and is given back. A length that is a product of two short ones is transformed as a matrix: the columns, then
//! the rows. Any other becomes a convolution whose length is a power of two, by Bluestein's method.

use std::f64::consts::TAU;
use std::sync::Arc;

use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection};
use sardonyx_ir::check_cancelled;
use sardonyx_tensor::Charge;

use super::transform::{LONGEST_PLAN, Precision, narrowed};
use crate::support::prelude::*;

/// Complex numbers that count against the run's memory limit while they live.
pub(super) struct Points<T> {
    pub values: Vec<Complex<T>>,
    _charge: Charge,
}

impl<T: Precision> Points<T> {
    pub fn zeros(len: usize) -> Result<Self> {
        let (values, mut charge) = (try_filled(Complex::default(), len)?, Charge::default());
        charge.add(size_of_val(&values[..]));
        Ok(Self { values, _charge: charge })
    }
}

/// The powers of a root of unity, each as the product of entries from two short tables.
pub(super) struct Roots {
    coarse: Vec<Complex<f64>>,
    fine: Vec<Complex<f64>>,
}

impl Roots {
    const STEP: usize = 1 << 14;

    fn new(order: usize, direction: FftDirection) -> Self {
        let turn = if direction == FftDirection::Forward { -TAU } else { TAU };
        let power = |exponent: usize| Complex::cis(turn * exponent as f64 / order as f64);
        Self {
            coarse: (0..order).step_by(Self::STEP).map(power).collect(),
            fine: (0..Self::STEP).map(power).collect(),
        }
    }

    /// `exponent` must be below the order.
    fn power<T: Precision>(&self, exponent: usize) -> Complex<T> {
        narrowed(self.coarse[exponent / Self::STEP] * self.fine[exponent % Self::STEP])
    }
}

/// The transform of a length that is `rows·columns`.
pub(super) struct Factored<T> {
    /// The transforms of one column and of one row.
    plans: [Arc<dyn Fft<T>>; 2],
    roots: Roots,
}

impl<T: Precision> Factored<T> {
    /// The lines that are copied together, so that each cache line is fetched once.
    const BATCH: usize = 8;

    fn new(length: usize, direction: FftDirection) -> Option<Self> {
        let rows = (1..=length.isqrt()).rfind(|&rows| length.is_multiple_of(rows))?;
        let plans = (length / rows <= LONGEST_PLAN)
            .then(|| [rows, length / rows].map(|len| T::plan(len, direction)))?;
        Some(Self { plans, roots: Roots::new(length, direction) })
    }

    fn apply(&self, line: &mut [Complex<T>]) -> Result<()> {
        let [down, across] = &self.plans;
        let (rows, columns) = (down.len(), across.len());
        let mut matrix = Points::zeros(line.len())?;
        let mut batch = Points::zeros(Self::BATCH * rows)?;
        let mut scratch =
            Points::zeros(down.get_inplace_scratch_len().max(across.get_inplace_scratch_len()))?;
        for first in (0..columns).step_by(Self::BATCH) {
            check_cancelled()?;
            let own = first..columns.min(first + Self::BATCH);
            let places = || (0..rows).flat_map(|row| own.clone().map(move |column| (row, column)));
            let batch = &mut batch.values[..own.len() * rows];
            places().for_each(|(row, column)| {
                batch[(column - first) * rows + row] = line[row * columns + column]
            });
            down.process_with_scratch(batch, &mut scratch.values);
            places().for_each(|(row, column)| {
                matrix.values[row * columns + column] =
                    batch[(column - first) * rows + row] * self.roots.power(row * column)
            });
        }
        for (first, batch) in (0..).step_by(Self::BATCH).zip(matrix.values.chunks_mut(Self::BATCH * columns))
        {
            check_cancelled()?;
            across.process_with_scratch(batch, &mut scratch.values);
            for (column, bins) in line.chunks_exact_mut(rows).enumerate() {
                bins[first..]
                    .iter_mut()
                    .zip(batch[column..].iter().step_by(columns))
                    .for_each(|(bin, value)| *bin = *value);
            }
        }
        Ok(())
    }
}

/// A transform longer than [`LONGEST_PLAN`].
pub(super) enum Long<T> {
    Factored(Factored<T>),
    /// The forward transform of the convolution's length, the roots of twice the line's, and the chirp's spectrum.
    Chirped(Factored<T>, Roots, Points<T>),
}

/// Calls `change` with each of `values` and its index, unless the run is cancelled.
fn update<T>(values: &mut [T], mut change: impl FnMut(usize, &mut T)) -> Result<()> {
    CancelCheck::default()
        .during(8, values.iter_mut().enumerate())
        .for_each(|(index, value)| change(index, value));
    check_cancelled()
}

fn chirp<T: Precision>(roots: &Roots, index: usize, length: usize) -> Complex<T> {
    roots.power(((index as u64).pow(2) % (2 * length as u64)) as usize)
}

impl<T: Precision> Long<T> {
    pub fn new(length: usize, direction: FftDirection) -> Result<Self> {
        if let Some(factored) = Factored::new(length, direction) {
            return Ok(Self::Factored(factored));
        }
        let (padded, roots) = ((2 * length).next_power_of_two(), Roots::new(2 * length, direction));
        let mut filter = Points::zeros(padded)?;
        let forward = Factored::new(padded, FftDirection::Forward)
            .ok_or_else(|| error!(Limit, "the transform is too long"))?;
        update(&mut filter.values, |index, value| {
            let distance = index.min(padded - index);
            if distance < length {
                *value = chirp::<T>(&roots, distance, length).conj();
            }
        })?;
        forward.apply(&mut filter.values)?;
        Ok(Self::Chirped(forward, roots, filter))
    }

    pub fn apply(&self, line: &mut [Complex<T>]) -> Result<()> {
        let (forward, roots, filter) = match self {
            Self::Factored(factored) => return factored.apply(line),
            Self::Chirped(forward, roots, filter) => (forward, roots, &filter.values),
        };
        let (length, mut padded) = (line.len(), Points::zeros(filter.len())?);
        let (padded, scale) = (&mut padded.values, <T as Number>::from_f64(1.0 / filter.len() as f64));
        update(&mut padded[..length], |index, value| *value = line[index] * chirp(roots, index, length))?;
        forward.apply(padded)?;
        // The inverse transform is the forward one between conjugations.
        update(padded, |index, value| *value = (*value * filter[index]).conj())?;
        forward.apply(padded)?;
        update(line, |index, value| *value = padded[index].conj().scale(scale) * chirp(roots, index, length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_transforms_match_planned_ones() {
        // A product of short lengths, and a prime.
        for (length, direction) in
            [(3 * 5 * 7 * 1259, FftDirection::Forward), (131_101, FftDirection::Inverse)]
        {
            let signal = (0..length).map(|index| Complex::new((index as f64).sin(), (index % 7) as f64));
            let mut lines = [(); 2].map(|()| Vec::from_iter(signal.clone()));
            let long = Long::new(length, direction).unwrap();
            assert_eq!(matches!(long, Long::Factored(_)), direction == FftDirection::Forward);
            long.apply(&mut lines[0]).unwrap();
            f64::plan(length, direction).process(&mut lines[1]);
            assert!(lines[0].iter().zip(&lines[1]).all(|(got, want)| (got - want).norm() < 1e-7));
        }
    }
}
