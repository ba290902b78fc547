//! Softmax and LogSoftmax.

use std::ops::Range;

use sardonyx_kernels as kernels;

use crate::support::axes::around_axes;
use crate::support::broadcast::GRAIN;
use crate::support::number::is_real;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    for (name, logarithm) in [("Softmax", false), ("LogSoftmax", true)] {
        dialect.op(Schema::new(name).widens(), move |attrs| {
            Ok(Softmax { logarithm, axes: NormalizedAxes::parse(attrs)? })
        });
    }
}

/// The `axis` of Softmax and its kin, which before opset 13 takes all later axes with it.
pub(crate) struct NormalizedAxes {
    axis: i64,
    to_the_end: bool,
}

impl NormalizedAxes {
    pub(crate) fn parse(attrs: &Attrs) -> Result<Self> {
        let to_the_end = attrs.opset() < 13;
        Ok(Self { axis: attrs.or("axis", if to_the_end { 1 } else { -1 })?, to_the_end })
    }

    /// Describes the output, and gives the axes.
    pub(crate) fn infer(&self, cx: &mut Infer) -> Result<Range<usize>> {
        cx.dtype_in(0, is_real)?;
        cx.set(0, cx.tensor(0)?.without_content());
        let rank = cx.rank(0)?;
        let axis = resolve_axis(self.axis, rank)?;
        Ok(axis..if self.to_the_end { rank } else { axis + 1 })
    }
}

/// Exponentials that sum to 1 over a range of axes, which is its geometry.
pub struct Softmax {
    /// Whether the result is their logarithm.
    pub logarithm: bool,
    axes: NormalizedAxes,
}

impl Op for Softmax {
    type Geometry = Range<usize>;

    fn infer(&self, cx: &mut Infer) -> Result<Range<usize>> {
        let axes = self.axes.infer(cx)?;
        cx.work(Dim::product(cx.shape(0)?) * 5);
        Ok(axes)
    }

    fn lower(&self, axes: &Range<usize>, cx: &mut Lower) -> Result<Lowered> {
        let (logarithm, shape, axes) = (self.logarithm, cx.shape(0)?, axes.clone());
        if cx.dtype(0)? == DType::F64 {
            let kernel = kernels::Elementwise::select(cx.target());
            cx.uses(kernel.id());
            let exponentiate = move |y: &mut [f64]| kernel.exp_of_doubles(y);
            return cx.kernel(move |io| over_columns(io, axes.clone(), logarithm, exponentiate));
        }
        if shape[axes.end..].iter().any(|size| *size != 1) {
            let kernel = kernels::Elementwise::select(cx.target());
            cx.uses(kernel.id());
            let exponentiate = move |y: &mut [f32]| kernel.unary_serial(kernels::Unary::Exp, None, y);
            return cx.kernel(move |io| over_columns(io, axes.clone(), logarithm, exponentiate));
        }
        let (kernel, len) = (kernels::Softmax::select(cx.target()), cx.param(Dim::product(&shape[axes])));
        let run = if logarithm { kernels::Softmax::log_softmax } else { kernels::Softmax::softmax };
        cx.uses(kernel.id());
        cx.may_overwrite(0);
        cx.kernel(move |io| {
            run(kernel, io.executor(), io.param(len) as usize, io.read_optional(0)?, io.write(0)?);
            Ok(())
        })
    }
}

/// The columns whose statistics are held at once.
const BAND: usize = 256;

/// Combines the elements of each of some `columns` of a matrix whose rows are `inner` long.
fn fold_columns<T: Real>(
    totals: &mut [T],
    x: &[T],
    inner: usize,
    columns: &Range<usize>,
    identity: T,
    step: impl Fn(T, T) -> T,
) {
    if inner == 1 {
        totals[0] = x.iter().fold(identity, |total, &x| step(total, x));
        return;
    }
    totals[..columns.len()].fill(identity);
    for row in x.chunks_exact(inner) {
        totals.iter_mut().zip(&row[columns.clone()]).for_each(|(total, &x)| *total = step(*total, x));
    }
}

fn over_columns<T: Real>(
    io: &mut Io,
    axes: Range<usize>,
    logarithm: bool,
    exponentiate: impl Fn(&mut [T]) + Sync,
) -> Result<()> {
    let ((_, len, inner), x) = (around_axes(io.input(0)?.shape(), axes), io.read::<T>(0)?);
    let block = len * inner;
    let bands = || (0..inner).step_by(BAND).map(|start| start..inner.min(start + BAND));
    io.executor().parallel_chunks("softmax", io.write::<T>(0)?, block, GRAIN / 4 / block, |first, chunk| {
        let [mut peaks, mut sums, mut ties] = [[T::zero(); BAND]; 3];
        let mut subtract_peaks = |x: &[T], y: &mut [T], columns: &Range<usize>| {
            fold_columns(&mut peaks, x, inner, columns, T::neg_infinity(), |a, b| if b > a { b } else { a });
            if inner == 1 {
                return y.iter_mut().zip(x).for_each(|(y, &x)| *y = x - peaks[0]);
            }
            for (x, y) in x.chunks_exact(inner).zip(y.chunks_exact_mut(inner)) {
                let pairs = x[columns.clone()].iter().zip(&peaks);
                y[columns.clone()].iter_mut().zip(pairs).for_each(|(y, (&x, &peak))| *y = x - peak);
            }
        };
        for (x, y) in x[first * block..].chunks(block).zip(chunk.chunks_mut(block)) {
            bands().for_each(|columns| subtract_peaks(x, y, &columns));
            exponentiate(y);
            for columns in bands() {
                if logarithm {
                    // The peak's own term of 1 is kept apart, or it would swallow a small remainder.
                    let is_peak = |term: T| if term == T::one() { term } else { T::zero() };
                    fold_columns(&mut sums, y, inner, &columns, T::zero(), |sum, term| {
                        sum + (term - is_peak(term))
                    });
                    fold_columns(&mut ties, y, inner, &columns, -T::one(), |count, term| {
                        count + is_peak(term)
                    });
                    sums[..columns.len()]
                        .iter_mut()
                        .zip(&ties)
                        .for_each(|(sum, &ties)| *sum = (*sum + ties).ln_1p());
                    subtract_peaks(x, y, &columns);
                } else {
                    fold_columns(&mut sums, y, inner, &columns, T::zero(), T::plus);
                    sums[..columns.len()].iter_mut().for_each(|sum| *sum = sum.recip());
                }
                let finish = |y: &mut T, sum: T| *y = if logarithm { *y - sum } else { *y * sum };
                if inner == 1 {
                    y.iter_mut().for_each(|y| finish(y, sums[0]));
                    continue;
                }
                for row in y.chunks_exact_mut(inner) {
                    row[columns.clone()].iter_mut().zip(&sums).for_each(|(y, &sum)| finish(y, sum));
                }
            }
        }
    });
    Ok(())
}
