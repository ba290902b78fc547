//! Feeds one thread's block of a product to the tile.

use std::ops::Range;

use super::operands::{Panels, RowTable, Stream};
use super::pass::Pass;
use crate::blocking::{balanced_block, blocks};
use crate::cpu::Cpu;
use crate::epilogue::CheckedEpilogue;
use crate::scratch::Scratch;
use crate::transpose::copy_matrix;
use crate::view::{Grid, Matrix};

/// From this many rows on, a product is bound by arithmetic rather than by reading its right-hand side.
pub(super) const MANY_ROWS: usize = 36;
/// How much of the right-hand side fewer rows take at a time.
const STREAM_BYTES: usize = 32 << 10;

/// A right-hand side: anything that can present itself as panels.
pub(crate) trait RightOperand {
    /// The length of the sums.
    fn depth(&self) -> usize;

    /// Whether its panels are ready in memory.
    fn is_packed(&self) -> bool {
        false
    }

    /// Panels for a range of depth and the first of `columns`, at least one panel's worth, which
    /// `rows` rows will read. They may be built in `spare`, which has room for a tile's width in `f32`.
    ///
    /// # Safety
    /// The matrix must have been checked, or packed for `cpu`. The ranges must be within it, `columns` must start at a
    /// panel, and for block-quantised weights `depth` at a multiple of 8. `spare` must hold `depth.len()` rows of a
    /// tile's width, unless the matrix is packed and `rows` is below [`MANY_ROWS`].
    unsafe fn panels(
        &self,
        cpu: Cpu,
        depth: Range<usize>,
        columns: Range<usize>,
        rows: usize,
        spare: *mut f32,
    ) -> Panels;
}

/// A block of a product, for one thread. The output and the epilogue have their origin at its first
/// row and at column zero of the right-hand side.
pub(crate) struct Block<'a> {
    pub cpu: Cpu,
    pub right: &'a dyn RightOperand,
    pub columns: Range<usize>,
    pub output: Grid,
    pub epilogue: Option<CheckedEpilogue>,
}

impl Block<'_> {
    /// Adds the terms in `left`, which begin at depth `first`. Calls must cover the depth in order.
    ///
    /// # Safety
    /// The table, the output and the epilogue must be valid for the block, and no other thread may touch its outputs.
    /// Its columns and the table's depth must be ranges that [`RightOperand::panels`] accepts for `cpu`.
    pub unsafe fn accumulate(&self, left: RowTable, first: usize) {
        // SAFETY: the caller's contract.
        unsafe { self.pass(left, first, first > 0) }
    }

    /// Like [`Self::accumulate`], but is told whether the output holds sums to be continued.
    ///
    /// # Safety
    /// That of [`Self::accumulate`]. With `resume`, the block of the output must be initialised.
    pub unsafe fn pass(&self, left: RowTable, first: usize, resume: bool) {
        let depth = first..first + left.segments * left.run;
        let last = depth.end == self.right.depth();
        let spare = Scratch::<f32>::new(depth.len() * self.cpu.tile_width());
        let mut columns = self.columns.clone();
        while !columns.is_empty() {
            // SAFETY: the caller's contract; `spare` has room for a tile's panels.
            unsafe {
                let right =
                    self.right.panels(self.cpu, depth.clone(), columns.clone(), left.rows, spare.ptr());
                let epilogue =
                    self.epilogue.as_ref().filter(|_| last).map(|epilogue| epilogue.from(0, columns.start));
                let output = self.output.from(0, columns.start);
                Pass { left, right, output, resume, epilogue: epilogue.as_ref() }.run(&self.cpu);
                columns.start += right.columns;
            }
        }
    }

    /// Writes the sums over one part of the depth, for `rows` contiguous rows. The block must have no epilogue.
    ///
    /// # Safety
    /// That of [`Self::multiply_rows`]. `part` must be within the depth, not empty, and start at a multiple of 16.
    pub unsafe fn multiply_part(&self, left: Grid, rows: usize, part: Range<usize>) {
        let table = Scratch::new(rows);
        for depth in blocks(part.clone(), balanced_block(part.len(), self.cpu.tuning.depth_block, 16)) {
            // SAFETY: the caller's contract.
            unsafe {
                let left = table_of(&table, left.from(0, depth.start), rows, depth.len());
                self.pass(left, depth.start, depth.start > part.start)
            };
        }
    }

    /// Computes the block from `rows` contiguous rows.
    ///
    /// # Safety
    /// That of [`Self::accumulate`], with `left` for the table: it must hold `rows` rows of the whole depth.
    pub unsafe fn multiply_rows(&self, left: Grid, rows: usize) {
        let table = Scratch::new(rows);
        let piece = STREAM_BYTES / (4 * self.cpu.tile_width());
        if self.right.is_packed()
            && (self.cpu.tile_rows() + 1..MANY_ROWS).contains(&rows)
            && self.right.depth() > piece
        {
            // SAFETY: the caller's contract.
            return unsafe { self.stream(&table, left, rows, balanced_block(self.right.depth(), piece, 16)) };
        }
        for depth in depth_blocks(self.cpu, self.right.depth()) {
            // SAFETY: the caller's contract.
            unsafe {
                self.accumulate(table_of(&table, left.from(0, depth.start), rows, depth.len()), depth.start)
            };
        }
    }

    /// A few tiles of rows are bound by reading packed weights. Taking those in their order in memory, a short
    /// piece at a time, keeps them arriving from the first piece to the last.
    ///
    /// # Safety
    /// That of [`Self::multiply_rows`]. `table` must have room for `rows` pointers. The right-hand side must be packed
    /// and `rows` below [`MANY_ROWS`], because it is given no spare memory to build panels in.
    unsafe fn stream(&self, table: &Scratch<*const f32>, left: Grid, rows: usize, piece: usize) {
        let (cpu, total) = (self.cpu, self.right.depth());
        for columns in blocks(self.columns.clone(), cpu.tile_width()) {
            let (output, epilogue) = (
                self.output.from(0, columns.start),
                self.epilogue.map(|epilogue| epilogue.from(0, columns.start)),
            );
            for depth in blocks(0..total, piece) {
                // SAFETY: the caller's contract. So few rows read packed panels in place.
                unsafe {
                    let right =
                        self.right.panels(cpu, depth.clone(), columns.clone(), rows, std::ptr::null_mut());
                    let (Panels { start, step, stride, .. }, last) = (right, depth.end == total);
                    let onward = if last {
                        cpu.tile_width() / cpu.panel_width() * stride - depth.start * step
                    } else {
                        depth.len() * step
                    };
                    let right = Panels {
                        next_source: Some(Stream { start: start.wrapping_add(onward), step, stride }),
                        ..right
                    };
                    let left = table_of(table, left.from(0, depth.start), rows, depth.len());
                    Pass {
                        left,
                        right,
                        output,
                        resume: depth.start > 0,
                        epilogue: epilogue.as_ref().filter(|_| last),
                    }
                    .run(&cpu);
                }
            }
        }
    }

    /// Computes the block from some rows of a checked matrix, as [`Self::multiply_rows`] does.
    ///
    /// # Safety
    /// That of [`Self::multiply_rows`]. `left` must have been checked, contain `rows`, and have as many columns as the
    /// right-hand side has depth.
    pub unsafe fn multiply(&self, left: &Matrix, rows: Range<usize>) {
        let origin = Grid::new(left.data.as_ptr(), left.row_stride).from(rows.start, 0);
        if left.column_stride == 1 || left.columns <= 1 {
            // SAFETY: the caller's contract.
            return unsafe { self.multiply_rows(origin, rows.len()) };
        }
        let table = Scratch::new(rows.len());
        for depth in depth_blocks(self.cpu, left.columns) {
            let memory = Scratch::new(rows.len() * depth.len());
            let copy = Grid::new(memory.ptr(), depth.len());
            let from = origin.from(0, depth.start * left.column_stride);
            // SAFETY: the caller's contract; `copy` holds these rows at this depth.
            unsafe {
                copy_matrix(self.cpu, from, left.column_stride, copy, rows.len(), depth.len());
                self.accumulate(table_of(&table, copy, rows.len(), depth.len()), depth.start);
            }
        }
    }
}

/// Cuts a depth into passes. A depth of zero still takes one, to write the output.
fn depth_blocks(cpu: Cpu, depth: usize) -> impl Iterator<Item = Range<usize>> {
    let size = balanced_block(depth, cpu.tuning.depth_block, 16);
    blocks(0..depth, size).chain((depth == 0).then_some(0..0))
}

/// Lists evenly spaced rows in `table`.
///
/// # Safety
/// `table` must have room for `rows` pointers.
unsafe fn table_of(table: &Scratch<*const f32>, left: Grid, rows: usize, run: usize) -> RowTable {
    // SAFETY: the caller's contract.
    (0..rows).for_each(|row| unsafe { table.ptr().add(row).write(left.at(row, 0)) });
    RowTable { pointers: table.ptr(), rows, segments: 1, run }
}
