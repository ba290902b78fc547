//! Products with too few outputs to share among threads. Their sums are cut into parts, which are added up in order.

use std::ops::Range;

use sardonyx_cpu::Executor;

use super::division::Work;
use super::driver::{Block, RightOperand};
use crate::binary::{Binary, Side, zip_rows};
use crate::blocking::{runs, shared_grain};
use crate::cpu::Cpu;
use crate::epilogue::CheckedEpilogue;
use crate::scratch::Scratch;
use crate::tally::Tally;
use crate::view::Grid;

/// With more outputs than this, the tiles alone keep the threads busy.
const FEW_OUTPUTS: usize = 2048;
/// A part of a product is at least this deep, unless it has just one row.
const LEAST_PART: usize = 2048;
const MOST_PARTS: usize = 64;
/// One row is cut until it has a piece for so many threads, each with a strip of this many columns and this depth.
const ROW_PIECES: usize = 64;
const STRIP: [usize; 2] = [32, 128];

/// How the sums of one product are cut.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    rows: usize,
    columns: usize,
    depth: usize,
    parts: usize,
    /// Each part starts at a multiple of this.
    unit: usize,
}

/// Writes the sums over some depth, for some rows and columns, to a grid whose origin is the first of them.
pub(crate) type PartBody<'a> = &'a (dyn Fn(Range<usize>, Range<usize>, Range<usize>, Grid) + Sync);

impl Cut {
    /// The cut of a product, at multiples of `unit`, if it gains by one. Only the sizes decide.
    #[inline]
    pub fn of([rows, depth, columns]: [usize; 3], unit: usize) -> Option<Self> {
        let is_small = (1..=FEW_OUTPUTS).contains(&rows.saturating_mul(columns));
        let parts = match rows {
            _ if !is_small || depth < 2 * STRIP[1] => return None,
            1 if depth * columns >= 16 * STRIP[0] * STRIP[1] => {
                ROW_PIECES.div_ceil(columns.div_ceil(STRIP[0])).min(depth / STRIP[1])
            }
            _ if columns <= FEW_OUTPUTS / 4 => (depth / LEAST_PART).min(MOST_PARTS),
            _ => return None,
        };
        let parts = parts.min(depth / unit);
        (parts > 1).then_some(Self { rows, columns, depth, parts, unit })
    }

    /// The depth of one part, which is never empty.
    fn part(&self, index: usize) -> Range<usize> {
        let start = |index: usize| self.depth.div_ceil(self.unit) * index / self.parts * self.unit;
        start(index)..start(index + 1).min(self.depth)
    }

    /// The parts as a batch of products. So much of their depth costs as much as one term of floats.
    pub fn work(&self, depth_per_term: usize, prepacked: bool) -> Work {
        let Self { rows, columns, parts, .. } = *self;
        Work { batches: parts, rows, columns, depth: self.depth / parts / depth_per_term, prepacked }
    }

    /// Computes the product in parallel, in blocks of a `height` and a `width` whose parts each have this `cost`. The
    /// thread that ends a block adds up its parts. The grids that `body` gets have rows of that width.
    ///
    /// # Safety
    /// The output and the epilogue must be valid for the product, and `body` must write all that it is asked for.
    #[track_caller]
    pub unsafe fn divide(
        &self,
        (executor, label): (&Executor, &'static str),
        cpu: Cpu,
        [height, width, cost]: [usize; 3],
        (output, epilogue): (Grid, &CheckedEpilogue),
        body: PartBody,
    ) {
        let (parts, across) = (self.parts, self.columns.div_ceil(width));
        let (height, count) = (height.min(self.rows), self.rows.div_ceil(height) * across);
        let memory = Scratch::new(count * parts * height * width);
        let all_sums = Grid::new(memory.ptr(), width);
        let grain = shared_grain(executor, count * parts, cpu.product_grain(cost));
        Tally::with(count, parts, |tally| {
            executor.parallel_for(label, count * parts, grain, |units| {
                for (block, own) in runs(units, parts) {
                    let (top, left) = (block / across * height, block % across * width);
                    let (rows, columns) =
                        (top..self.rows.min(top + height), left..self.columns.min(left + width));
                    let sums = |part: usize| all_sums.from((block * parts + part) * height, 0);
                    own.clone()
                        .for_each(|part| body(self.part(part), rows.clone(), columns.clone(), sums(part)));
                    if !tally.completes(block, own.len()) {
                        continue;
                    }
                    let (total, rows, columns) = (sums(0), rows.len(), columns.len());
                    // SAFETY: every part has written its sums, and this block of the output is this thread's alone.
                    unsafe {
                        for later in (1..parts).map(sums) {
                            zip_rows(
                                cpu,
                                Binary::Add,
                                &Side::rows(total),
                                &Side::rows(later),
                                total,
                                rows,
                                columns,
                            );
                        }
                        epilogue.from(top, left).apply(cpu, total, output.from(top, left), rows, columns);
                    }
                }
            })
        });
    }

    /// Computes the product of contiguous rows of floats.
    ///
    /// # Safety
    /// `left` must hold the rows, and the cut's unit be a multiple of 16. `right` must have been checked or packed for
    /// `cpu`, with the cut's depth and columns. The output and the epilogue must be valid for the product.
    #[track_caller]
    pub unsafe fn multiply(
        &self,
        (executor, label): (&Executor, &'static str),
        cpu: Cpu,
        left: Grid,
        right: &(dyn RightOperand + Sync),
        result: (Grid, &CheckedEpilogue),
    ) {
        let work = self.work(1, right.is_packed());
        let (height, width) = work.block_size(executor, cpu);
        let body = |depth, rows: Range<usize>, columns: Range<usize>, sums: Grid| {
            let output = Grid::new(sums.ptr.wrapping_sub(columns.start), sums.stride);
            let block = Block { cpu, right, columns, output, epilogue: None };
            // SAFETY: the caller's contract, and each part has sums of its own.
            unsafe { block.multiply_part(left.from(rows.start, 0), rows.len(), depth) }
        };
        // SAFETY: the caller's contract.
        unsafe {
            self.divide((executor, label), cpu, [height, width, work.cost(height, width)], result, &body)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_the_depth_in_whole_units() {
        for (sizes, unit, parts) in
            [([1, 576, 576], 32, 4), ([1, 961, 240], 16, 7), ([1, 1000, 100], 256, 3), ([9, 5000, 9], 16, 2)]
        {
            let cut = Cut::of(sizes, unit).unwrap();
            assert_eq!(cut.parts, parts);
            assert!(
                (0..parts)
                    .all(|part| !cut.part(part).is_empty() && cut.part(part).start.is_multiple_of(unit))
            );
            assert!((0..parts).flat_map(|part| cut.part(part)).eq(0..sizes[1]));
        }
        for sizes in [[1, 4096, 4096], [1, 300, 100], [8, 576, 64], [0, 9000, 9]] {
            assert!(Cut::of(sizes, 16).is_none());
        }
    }
}
