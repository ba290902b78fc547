//! Joining tensors along an axis.

use sardonyx_cpu::Executor;
use sardonyx_kernels::shared_grain;
use sardonyx_tensor::Value;
use smallvec::SmallVec;

use super::prelude::*;
use super::strided::{CopyAxis, Mover};

/// From so many rows on, tensors are joined in bands of about this size, which stay in cache.
const MANY_ROWS: usize = 2048;
const BAND_BYTES: usize = 192 << 10;
/// A few parts whose rows are this long on average are joined row by row.
const LONG_RUN_BYTES: usize = 256;
const FEW_PARTS: usize = 64;
/// The most that one thread copies without starting a region.
const PARALLEL_BYTES: usize = 64 << 10;

impl Mover {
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
