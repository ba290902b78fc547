//! Softmax over rows.

use sardonyx_cpu::Executor;

use crate::blocking::shared_grain;
use crate::family::{Members, kernel, probe_values};
use crate::math::exp_nonpositive;
use crate::reduce::Reduction;
use crate::simd::{Vector, each_vector, vectorized};

kernel! {
    /// Softmax and its logarithm, over rows of `f32`.
    Softmax: "f32_softmax", ["f32"], Members::PLAIN, scratch: false
}

impl Softmax {
    /// Takes the softmax of each row of `len` elements of `input`, or without one of `output` in place.
    /// A row that holds NaN or +∞, or only −∞, becomes NaN.
    pub fn softmax(self, executor: &Executor, len: usize, input: Option<&[f32]>, output: &mut [f32]) {
        self.run(executor, false, len, input, output);
    }

    /// Like [`Self::softmax`], but gives the logarithm.
    pub fn log_softmax(self, executor: &Executor, len: usize, input: Option<&[f32]>, output: &mut [f32]) {
        self.run(executor, true, len, input, output);
    }

    fn run(
        self,
        executor: &Executor,
        logarithm: bool,
        len: usize,
        input: Option<&[f32]>,
        output: &mut [f32],
    ) {
        assert!(
            input.is_none_or(|input| input.len() == output.len()),
            "the input and the output differ in length"
        );
        assert!(output.len().is_multiple_of(len), "the output is not a whole number of rows");
        executor.parallel_chunks(
            "softmax",
            output,
            len,
            shared_grain(executor, output.len() / len.max(1), self.cpu.element_grain(4 * len + 128)),
            |first, chunk| {
                let to = chunk.as_mut_ptr();
                let from = input.map_or(to.cast_const(), |input| input[first * len..].as_ptr());
                // SAFETY: both hold the chunk's rows.
                unsafe { softmax_rows(self.cpu, logarithm, from, to, chunk.len() / len, len) }
            },
        );
    }

    fn probe(self) -> Vec<f32> {
        let mut values = probe_values(2 * 85);
        self.softmax(Executor::serial(), 85, None, &mut values);
        values
    }
}

/// The largest element of a row. A NaN may be overlooked; it spoils the sum of exponentials anyway.
///
/// # Safety
/// `row` must be readable for `len` elements.
#[inline(always)]
pub(crate) unsafe fn row_peak<V: Vector>(row: *const f32, len: usize) -> f32 {
    let lowest = V::splat(f32::NEG_INFINITY);
    let (mut peaks, whole) = ([lowest; 2], len / (2 * V::LANES) * (2 * V::LANES));
    // SAFETY: the caller vouches for the row.
    unsafe {
        for at in (0..whole).step_by(2 * V::LANES) {
            peaks =
                [V::load(row.add(at)).at_least(peaks[0]), V::load(row.add(at + V::LANES)).at_least(peaks[1])];
        }
        each_vector!(V, len - whole, |at, count| {
            peaks[0] = V::load_some(row.add(whole + at), count).first(count, lowest).at_least(peaks[0])
        });
    }
    peaks[0].at_least(peaks[1]).largest()
}

/// Writes `exp(x − peak)` for a row, and returns the sum.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` elements, and the two must be the same or disjoint.
#[inline(always)]
unsafe fn exponentiate<V: Vector>(from: *const f32, to: *mut f32, len: usize, peak: f32) -> f32 {
    Reduction::Sum.over(
        len,
        // SAFETY: the caller vouches for both rows.
        #[inline(always)]
        |at, count| unsafe {
            let term = exp_nonpositive(V::load_some(from.add(at), count) - V::splat(peak));
            term.store_some(to.add(at), count);
            term
        },
    )
}

/// The logarithm of the sum of `exp(x − peak)` over a row. Terms of 1 are counted apart, so that they do
/// not swallow the small ones, which are all that the peak's own log-probability consists of.
///
/// # Safety
/// `row` must be readable for `len` elements.
#[inline(always)]
unsafe fn log_sum<V: Vector>(row: *const f32, len: usize, peak: f32) -> f32 {
    let (one, mut ones) = (V::splat(1.0), V::zero());
    let rest = Reduction::Sum.over(
        len,
        #[inline(always)]
        |at, count| {
            // SAFETY: the caller vouches for the row.
            let term = exp_nonpositive(unsafe { V::load_some(row.add(at), count) } - V::splat(peak));
            let whole = term.equal(one).first(count, V::zero()) & one;
            ones = ones + whole;
            term - whole
        },
    );
    (rest + (ones.sum() - 1.0)).ln_1p()
}

vectorized! {
    /// Takes the softmax, or its logarithm, of dense rows.
    ///
    /// # Safety
    /// `from` must be readable and `to` writable for `rows * len` elements, and the two must be the same or disjoint.
    unsafe fn softmax_rows<V>(logarithm: bool, from: *const f32, to: *mut f32, rows: usize, len: usize) {
        for row in 0..rows {
            // SAFETY: the caller's contract.
            unsafe {
                let (from, to) = (from.add(row * len), to.add(row * len));
                let peak = row_peak::<V>(from, len);
                if logarithm {
                    let log_sum = V::splat(log_sum::<V>(from, len, peak));
                    each_vector!(V, len, |at, count| {
                        (V::load_some(from.add(at), count) - V::splat(peak) - log_sum).store_some(to.add(at), count)
                    });
                } else {
                    let scale = V::splat(1.0 / exponentiate::<V>(from, to, len, peak));
                    each_vector!(V, len, |at, count| {
                        (V::load_some(to.add(at), count) * scale).store_some(to.add(at), count)
                    });
                }
            }
        }
    }
}
