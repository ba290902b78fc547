//! Reductions along one axis.

use sardonyx_cpu::Executor;

use crate::blocking::{blocks, shared_grain};
use crate::family::{Members, kernel, probe_values};
use crate::simd::{MAX_LANES, Vector, each_vector, vectorized};
use crate::view::{Grid, volume};

kernel! {
    /// Reductions of `f32` along one axis.
    Reduce: "f32_reduce", ["f32"], Members::PLAIN, scratch: false
}

/// How the elements along an axis are combined. All give NaN if one of them is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Mean,
    SumOfSquares,
    Max,
    Min,
}

/// The terms that are summed on their own before joining the total, which keeps long sums accurate.
const STRETCH: usize = 256;
/// The vectors of independent totals.
const WAYS: usize = 4;

impl Reduce {
    /// Reduces the middle axis of a dense array of shape `[outer, len, inner]`. So `inner = 1` reduces
    /// rows, and `[images, pixels, channels]` with [`Reduction::Mean`] is global average pooling.
    pub fn reduce(
        self,
        executor: &Executor,
        reduction: Reduction,
        shape: [usize; 3],
        input: &[f32],
        output: &mut [f32],
    ) {
        let [outer, len, inner] = shape;
        assert_eq!(
            (input.len(), output.len()),
            (volume(shape), volume([outer, inner])),
            "lengths differ from the shape"
        );
        if inner == 1 {
            return executor.parallel_chunks(
                "reduce",
                output,
                1,
                self.cpu.element_grain(len),
                |first, totals| {
                    reduce_rows(self.cpu, reduction, &input[first * len..][..totals.len() * len], totals)
                },
            );
        }
        // Narrower strips, of at least a cache line, go round more threads.
        let is_narrow =
            executor.threads() > 2 && outer * inner < executor.threads() * WAYS * self.cpu.lanes();
        let width = if is_narrow { MAX_LANES } else { WAYS * self.cpu.lanes() };
        let (across, output) = (inner.div_ceil(width), Grid::new(output.as_mut_ptr(), inner));
        let grain = shared_grain(executor, outer * across, self.cpu.element_grain(len * width));
        executor.parallel_for("reduce", outer * across, grain, |units| {
            for (index, column) in units.map(|unit| (unit / across, unit % across * width)) {
                let from = Grid::new(input.as_ptr(), inner).from(index * len, column);
                // SAFETY: the lengths were checked, and each unit has its own outputs.
                unsafe {
                    reduce_columns(
                        self.cpu,
                        reduction,
                        from,
                        len,
                        width.min(inner - column),
                        output.at(index, column),
                    )
                }
            }
        });
    }

    fn probe(self) -> Vec<f32> {
        let (input, mut output) = (probe_values(75 * 75), vec![0.0; 150]);
        self.reduce(Executor::serial(), Reduction::Max, [75, 75, 1], &input, &mut output[..75]);
        self.reduce(Executor::serial(), Reduction::Mean, [1, 75, 75], &input, &mut output[75..]);
        output
    }
}

impl Reduction {
    #[inline(always)]
    fn identity(self) -> f32 {
        match self {
            Self::Max => f32::NEG_INFINITY,
            Self::Min => f32::INFINITY,
            _ => 0.0,
        }
    }

    #[inline(always)]
    fn merge<V: Vector>(self, a: V, b: V) -> V {
        match self {
            Self::Max => a.maximum(b),
            Self::Min => a.minimum(b),
            _ => a + b,
        }
    }

    #[inline(always)]
    fn include<V: Vector>(self, total: V, value: V) -> V {
        if self == Self::SumOfSquares { value.mul_add(value, total) } else { self.merge(total, value) }
    }

    /// Reduces `len` values, which `load` gives from an offset and a number of live lanes.
    #[inline(always)]
    pub(crate) fn over<V: Vector>(self, len: usize, mut load: impl FnMut(usize, usize) -> V) -> f32 {
        let identity = V::splat(self.identity());
        let (mut total, mut at) = (identity, 0);
        while len - at >= WAYS * V::LANES {
            let mut ways = [identity; WAYS];
            for _ in 0..STRETCH.min((len - at) / (WAYS * V::LANES)) {
                for way in &mut ways {
                    *way = self.include(*way, load(at, V::LANES));
                    at += V::LANES;
                }
            }
            total = self.merge(total, self.merge(self.merge(ways[0], ways[1]), self.merge(ways[2], ways[3])));
        }
        each_vector!(V, len - at, |offset, count| {
            total = self.include(total, load(at + offset, count).first(count, identity))
        });
        let unordered =
            matches!(self, Self::Max | Self::Min) && (total.equal(total) ^ V::splat_bits(!0)).any();
        match self {
            _ if unordered => f32::NAN,
            Self::Max => total.fold(|a, b| if a > b { a } else { b }),
            Self::Min => total.fold(|a, b| if a < b { a } else { b }),
            Self::Mean => total.sum() / len as f32,
            Self::Sum | Self::SumOfSquares => total.sum(),
        }
    }
}

/// Expands `$body` once for each reduction, so that it sees a constant.
macro_rules! specialize {
    ($reduction:ident => $body:expr) => {
        specialize!($reduction => $body; Sum, Mean, SumOfSquares, Max, Min)
    };
    ($reduction:ident => $body:expr; $($variant:ident),*) => {
        match $reduction {
            $(Reduction::$variant => {
                let $reduction = Reduction::$variant;
                $body
            })*
        }
    };
}

vectorized! {
    /// Reduces each of the equal rows of `input` to one total.
    fn reduce_rows<V>(reduction: Reduction, input: &[f32], totals: &mut [f32]) {
        let len = input.len().checked_div(totals.len()).unwrap_or(0);
        // Combining the lanes of a vector would take longer than adding up so few.
        if matches!(reduction, Reduction::Sum) && (2..=4).contains(&len) {
            return match len {
                2 => totals.iter_mut().zip(input.as_chunks().0).for_each(|(total, [a, b])| *total = 0.0 + a + b),
                3 => totals.iter_mut().zip(input.as_chunks().0).for_each(|(total, [a, b, c])| *total = 0.0 + a + b + c),
                _ => totals.iter_mut().zip(input.as_chunks().0).for_each(|(total, [a, b, c, d])| *total = 0.0 + (a + c) + (b + d)),
            };
        }
        specialize!(reduction => for (row, total) in totals.iter_mut().enumerate() {
            let row = input[row * len..][..len].as_ptr();
            // SAFETY: `over` asks only for elements of the row.
            *total = reduction.over(len, #[inline(always)] |at, count| unsafe { V::load_some(row.add(at), count) });
        })
    }
}

vectorized! {
    /// Reduces up to `WAYS` vectors of columns.
    ///
    /// # Safety
    /// `from` must be readable for `rows` by `columns` elements. `to` must be writable for `columns` elements, which no
    /// other thread touches.
    unsafe fn reduce_columns<V>(reduction: Reduction, from: Grid, rows: usize, columns: usize, to: *mut f32) {
        let mut counts = [0; WAYS];
        for (way, count) in counts.iter_mut().enumerate() {
            *count = columns.saturating_sub(way * V::LANES).min(V::LANES);
        }
        let identity = V::splat(reduction.identity());
        let mut totals = [identity; WAYS];
        for stretch in blocks(0..rows, STRETCH) {
            let mut ways = [identity; WAYS];
            specialize!(reduction => for row in stretch {
                for way in 0..WAYS {
                    if counts[way] > 0 {
                        // SAFETY: the caller's contract.
                        let value = unsafe { V::load_some(from.at(row, way * V::LANES), counts[way]) };
                        ways[way] = reduction.include(ways[way], value);
                    }
                }
            });
            for way in 0..WAYS {
                totals[way] = reduction.merge(totals[way], ways[way]);
            }
        }
        let divisor = V::splat(if reduction == Reduction::Mean { rows as f32 } else { 1.0 });
        for way in (0..WAYS).filter(|&way| counts[way] > 0) {
            // SAFETY: the caller's contract.
            unsafe { (totals[way] / divisor).store_some(to.add(way * V::LANES), counts[way]) };
        }
    }
}
