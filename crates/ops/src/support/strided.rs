//! Copies between strides, for every element type.

use std::ops::Range;

use sardonyx_cpu::Executor;
pub use sardonyx_kernels::CopyAxis;
use sardonyx_kernels::shared_grain;
use sardonyx_tensor::Value;
use smallvec::SmallVec;

use super::prelude::*;

/// The axes of a copy; on the stack for the usual ranks.
pub type CopyAxes = SmallVec<[CopyAxis; 12]>;

/// From so many rows on, tensors are joined in bands of about this size, which stay in cache.
const MANY_ROWS: usize = 2048;
const BAND_BYTES: usize = 192 << 10;
/// A few parts whose rows are this long on average are joined row by row.
const LONG_RUN_BYTES: usize = 256;
const FEW_PARTS: usize = 64;
/// The most that one thread copies without starting a region.
const PARALLEL_BYTES: usize = 64 << 10;

/// The strides of a dense tensor, in elements.
pub fn strides(shape: &[usize]) -> Shape {
    let mut strides = Shape::from_elem(1, shape.len());
    (1..shape.len()).rev().for_each(|axis| strides[axis - 1] = strides[axis] * shape[axis]);
    strides
}

/// The axes of a copy into a dense tensor, from each one's size and stride in the source.
pub fn into_dense(axes: impl IntoIterator<Item = (usize, isize)>) -> CopyAxes {
    let mut axes: CopyAxes = axes.into_iter().map(|(size, from)| CopyAxis { size, from, to: 0 }).collect();
    axes.iter_mut().rev().fold(1, |stride, axis| {
        axis.to = stride;
        stride * axis.size
    });
    axes
}

/// Says that the first output has the same elements as the first input, each at least once unless it is empty.
pub fn keep_extremes(cx: &mut Infer) {
    if let Some((min, max)) = cx.extremes(0) {
        cx.set_extremes(0, min, max);
    }
}

/// Moves elements of any type, with the vector kernel for all but strings.
#[derive(Clone, Copy)]
pub struct Mover(sardonyx_kernels::Transpose);

impl Mover {
    /// A mover for a node whose main work is something else.
    pub fn auxiliary(cx: &Lower) -> Self {
        Self(sardonyx_kernels::Transpose::select(cx.target()))
    }

    /// The mover that does the work of the node being lowered.
    pub fn new(cx: &mut Lower) -> Self {
        let mover = Self::auxiliary(cx);
        cx.uses(mover.0.id());
        mover
    }

    /// Copies an array whose first element is at the given index of each tensor.
    pub fn copy(
        self,
        executor: &Executor,
        axes: &[CopyAxis],
        (from, origin): (TensorView, usize),
        (to, start): (TensorViewMut, usize),
    ) -> Result<()> {
        match from.dtype().size() {
            _ if axes.iter().any(|axis| axis.size == 0) => {}
            0 => copy_strings(axes, from.as_slice()?, origin, &mut to.into_slice()?[start..]),
            size => self.0.copy(
                executor,
                size,
                axes,
                from.as_bytes(),
                origin,
                &mut to.into_bytes()[start * size..],
            ),
        }
        Ok(())
    }

    /// Writes `from`, taken to have `shape`, with its axes in the order `perm`.
    pub fn permute(
        self,
        executor: &Executor,
        shape: &[usize],
        perm: &[usize],
        from: TensorView,
        to: TensorViewMut,
    ) -> Result<()> {
        let strides = strides(shape);
        let axes = into_dense(perm.iter().map(|&axis| (shape[axis], strides[axis] as isize)));
        self.copy(executor, &axes, (from, 0), (to, 0))
    }

    /// Writes the part of `from` that lies at `range` along `axis`.
    pub fn take(
        self,
        executor: &Executor,
        from: TensorView,
        axis: usize,
        range: Range<usize>,
        to: TensorViewMut,
    ) -> Result<()> {
        let (outer, size, inner) = around_axis(from.shape(), axis);
        let axes = into_dense([(outer, (size * inner) as isize), (range.len() * inner, 1)]);
        self.copy(executor, &axes, (from, range.start * inner), (to, 0))
    }

    /// The part of `from` that lies at `range` along `axis`, which is dropped unless `keep_axis`.
    pub fn part(
        self,
        executor: &Executor,
        from: TensorView,
        axis: usize,
        range: Range<usize>,
        keep_axis: bool,
    ) -> Result<Tensor> {
        let mut shape = Shape::from(from.shape());
        shape[axis] = range.len();
        if !keep_axis {
            shape.remove(axis);
        }
        let mut part = TensorBuf::zeros(from.dtype(), &shape)?;
        self.take(executor, from, axis, range, part.view_mut())?;
        Ok(part.into())
    }

    /// Writes `parts`, whose sizes add up to that of `to`, one after the other along `axis`.
    pub fn join(
        self,
        executor: &Executor,
        parts: &mut dyn Iterator<Item = TensorView>,
        axis: usize,
        mut to: TensorViewMut,
    ) -> Result<()> {
        let (outer, size, inner) = around_axis(to.shape(), axis);
        let (bytes, mut start) = (to.dtype().size(), 0);
        if outer >= MANY_ROWS && bytes > 0 && !to.is_empty() {
            let parts: SmallVec<[&[u8]; 8]> = parts.map(|part| part.as_bytes()).collect();
            self.join_in_bands(executor, &parts, [outer, bytes], to.into_bytes());
            return Ok(());
        }
        let parts: SmallVec<[_; 8]> = parts.filter(|part| !part.is_empty()).collect();
        if bytes > 0 && parts.len() <= FEW_PARTS && size * inner * bytes >= LONG_RUN_BYTES * parts.len() {
            let runs: SmallVec<[_; 8]> =
                parts.iter().map(|part| (part.as_bytes(), part.len() / outer * bytes)).collect();
            join_runs(executor, &runs, to.into_bytes());
            return Ok(());
        }
        for part in parts {
            let run = part.len() / outer;
            let axes = [
                CopyAxis { size: outer, from: run as isize, to: size * inner },
                CopyAxis { size: run, from: 1, to: 1 },
            ];
            self.copy(executor, &axes, (part, 0), (to.reborrow(), start))?;
            start += run;
        }
        Ok(())
    }

    /// Joins matrices side by side, a band of rows at a time. A narrow one would otherwise bring in every cache line
    /// of the output for a few bytes.
    fn join_in_bands(self, executor: &Executor, parts: &[&[u8]], [rows, bytes]: [usize; 2], to: &mut [u8]) {
        let width = to.len() / rows / bytes;
        let height = (BAND_BYTES / (width * bytes)).max(1);
        executor.parallel_chunks(
            "join",
            to,
            width * bytes,
            super::indexed::copy_grain(width),
            |first, to| {
                for (top, band) in (first..).step_by(height).zip(to.chunks_mut(height * width * bytes)) {
                    let (size, mut start) = (band.len() / (width * bytes), 0);
                    for part in parts {
                        let run = part.len() / rows / bytes;
                        let axes = [
                            CopyAxis { size, from: run as isize, to: width },
                            CopyAxis { size: run, from: 1, to: 1 },
                        ];
                        self.0.copy(
                            Executor::serial(),
                            bytes,
                            &axes,
                            part,
                            top * run,
                            &mut band[start * bytes..],
                        );
                        start += run;
                    }
                }
            },
        );
    }

    /// Makes an output of values whose shapes have not been checked, joined along an axis that they have or, if
    /// `stack`, a new one.
    pub fn join_into(
        self,
        io: &mut Io,
        output: usize,
        items: &[Value],
        axis: i64,
        stack: bool,
    ) -> Result<()> {
        let parts = &try_collect_results(items.iter().map(|item| item.view().tensor()))?;
        let Some(first) = parts.first() else { bail!(InvalidInput, "there are no tensors to join") };
        let axis = resolve_axis(axis, first.rank() + usize::from(stack))?;
        let mut shape = Shape::from(first.shape());
        for part in parts {
            let agrees = |other: usize| part.shape()[other] == shape[other] || (other == axis && !stack);
            let (a, b) = (first.shape(), part.shape());
            ensure!(
                a.len() == b.len() && (0..a.len()).all(agrees),
                InvalidInput,
                "shapes {a:?} and {b:?} cannot be joined"
            );
        }
        if stack {
            shape.insert(axis, parts.len());
        } else {
            shape[axis] = parts.iter().fold(0, |sum, part| part.shape()[axis].saturating_add(sum));
        }
        let dtype = first.dtype();
        ensure!(
            parts.iter().all(|part| part.dtype() == dtype),
            InvalidInput,
            "tensors of several types cannot be joined"
        );
        let executor = io.executor();
        io.fill(output, (dtype, &shape), &mut |to| self.join(executor, &mut parts.iter().copied(), axis, to))
    }
}

/// Joins matrices side by side in one region. Each comes with the bytes of its rows.
fn join_runs(executor: &Executor, parts: &[(&[u8], usize)], to: &mut [u8]) {
    const LINE: usize = 64;
    let width: usize = parts.iter().map(|(_, run)| run).sum();
    let grain = shared_grain(executor, to.len().div_ceil(LINE), PARALLEL_BYTES / LINE);
    executor.parallel_chunks("join", to, LINE, grain, |first, mut to| {
        let (mut row, mut skipped) = (first * LINE / width, first * LINE % width);
        while !to.is_empty() {
            for &(part, run) in parts {
                let from = &part[row * run..][skipped.min(run)..run];
                let place;
                (place, to) = to.split_at_mut(from.len().min(to.len()));
                place.copy_from_slice(&from[..place.len()]);
                skipped = skipped.saturating_sub(run);
            }
            row += 1;
        }
    });
}

fn copy_strings(axes: &[CopyAxis], from: &[String], origin: usize, to: &mut [String]) {
    let Some((axis, inner)) = axes.split_first() else { return to[0] = copy_text(&from[origin]) };
    for index in 0..axis.size {
        copy_strings(
            inner,
            from,
            origin.wrapping_add_signed(index as isize * axis.from),
            &mut to[index * axis.to..],
        );
    }
}
