//! Divides a product into blocks for the caches and the threads.

use std::ops::Range;

use sardonyx_cpu::Executor;

use crate::blocking::{balanced_block, blocks, runs, shared_grain, wanted_pieces};
use crate::cpu::Cpu;

/// A tile of fewer rows has too few sums to hide their latency.
const LOWEST_TILE: usize = 4;
/// The most rows in a block.
const TALLEST_BLOCK: usize = 192;
/// The fewest sums that repay setting up a block.
const SHORT_BLOCK_SUMS: usize = 4 << 10;
/// Up to this depth, a product is bound by writing its output.
const SHALLOW: usize = 24;

/// The sizes of a batch of products.
pub(crate) struct Work {
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// Whether the right-hand side is packed beforehand, and so costs nothing to revisit.
    pub prepacked: bool,
}

/// Computes the given rows and columns of one product of a batch.
pub(crate) type BlockBody<'a> = &'a (dyn Fn(usize, Range<usize>, Range<usize>) + Sync);

impl Work {
    /// The multiply-adds of a block. Short blocks are bound by reading the right-hand side, as if they had a few rows more.
    pub fn cost(&self, height: usize, width: usize) -> usize {
        height.min(self.rows).max(4) * width * (self.depth + 8)
    }

    /// The height and the width of the blocks: `tallest` and the widest tile's, or less where the threads would
    /// otherwise have too few.
    fn refined(&self, executor: &Executor, cpu: Cpu, tallest: usize) -> (usize, usize) {
        let (mut height, mut width) = (tallest, cpu.microkernel().widest(self.rows));
        while self.batches * self.rows.div_ceil(height) * self.columns.div_ceil(width)
            < wanted_pieces(executor)
            && self.cost(height, width) >= cpu.tuning.parallel_products / 2
        {
            if width.is_multiple_of(2 * cpu.panel_width()) {
                width /= 2;
            } else if height > cpu.tile_rows() {
                height = balanced_block(self.rows, height / 2, cpu.tile_rows());
            } else {
                break;
            }
        }
        // Blocks that go down a column are joined again by the thread that takes several, so they may as well be low.
        if height < tallest && self.goes_down_columns(executor) {
            height = height.min(cpu.tile_rows());
        }
        // With a tile or two for each thread, lower tiles can end sooner by coming out even.
        if height <= cpu.tile_rows() && executor.threads() > 2 && cpu.microkernel().unit.is_none() {
            let across = self.batches * self.columns.div_ceil(width);
            let time =
                |own: &usize| (across * self.rows.div_ceil(*own)).div_ceil(executor.threads()) * (own + 1);
            height = (LOWEST_TILE.min(height)..=height).rev().min_by_key(time).unwrap_or(height);
        }
        (height, width)
    }

    /// Whether a thread's blocks should lie in one column, rather than in one row, if the rows are cut for the threads'
    /// sake. Each thread then reads a part of the larger operand, and all of the smaller.
    fn goes_down_columns(&self, executor: &Executor) -> bool {
        executor.threads() > 2 && self.columns >= self.rows
    }

    /// The height and the width of the blocks, for the caches and the threads. The product must not be empty.
    pub fn block_size(&self, executor: &Executor, cpu: Cpu) -> (usize, usize) {
        self.refined(executor, cpu, self.tallest(cpu))
    }

    /// The most rows that a block can have for the caches.
    fn tallest(&self, cpu: Cpu) -> usize {
        let (tuning, tile_rows) = (cpu.tuning, cpu.tile_rows());
        let depth = balanced_block(self.depth, tuning.depth_block, 1);
        let mut limit = (tuning.row_block_bytes / (4 * depth)).min(TALLEST_BLOCK);
        // When the right-hand side stays in cache, short blocks write the output nearly in order.
        let cached = self.prepacked && self.depth.saturating_mul(self.columns) <= tuning.row_block_bytes / 12;
        if cached && self.rows >= TALLEST_BLOCK {
            limit = limit.min((4 * tile_rows).max(SHORT_BLOCK_SUMS / self.columns));
        }
        // So they do when it is too shallow for packing it again to matter.
        if !self.prepacked && self.depth <= SHALLOW {
            limit = limit.min(4 * tile_rows);
        }
        balanced_block(self.rows, limit, tile_rows)
    }

    /// Calls `body` in parallel on disjoint blocks that cover the output. Their columns start at
    /// multiples of the panel width.
    #[track_caller]
    pub fn divide(&self, executor: &Executor, label: &'static str, cpu: Cpu, body: BlockBody) {
        if self.rows == 0 || self.columns == 0 {
            return;
        }
        let tallest = self.tallest(cpu);
        let (height, width) = self.refined(executor, cpu, tallest);
        let (down, across) = (self.rows.div_ceil(height), self.columns.div_ceil(width));
        let grain = cpu.product_grain(self.cost(height, width));
        if height < tallest && self.goes_down_columns(executor) {
            let grain = shared_grain(executor, self.batches * down * across, grain);
            return executor.parallel_for(label, self.batches * down * across, grain, |units| {
                for (strip, own) in runs(units, down) {
                    let (left, rows) =
                        (strip % across * width, own.start * height..self.rows.min(own.end * height));
                    for rows in blocks(rows, tallest) {
                        body(strip / across, rows, left..self.columns.min(left + width));
                    }
                }
            });
        }
        let grain = if 2 * grain >= across && down > 8 { grain.next_multiple_of(across) } else { grain };
        let grain = shared_grain(executor, self.batches * down * across, grain);
        executor.parallel_for(label, self.batches * down * across, grain, |units| {
            for (band, own) in runs(units, across) {
                let (top, columns) =
                    (band % down * height, own.start * width..self.columns.min(own.end * width));
                body(band / down, top..self.rows.min(top + height), columns);
            }
        });
    }
}
