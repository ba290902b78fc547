//! Windows in which each channel is on its own: depthwise convolution and pooling.

use std::ops::Range;

use sardonyx_cpu::Cancel;

use super::sliding;
use super::window::Windows;
use crate::epilogue::Finish;
use crate::gemm::operands::RowTable;
use crate::gemm::tile::TILE_ROWS;
use crate::isa::Isa;
use crate::simd::{Vector, vectorized};
use crate::tuning::{balanced_block, blocks};
use crate::view::Grid;

/// How the taps of a window are combined.
#[derive(Clone, Copy)]
pub(crate) enum Stencil {
    /// A sum weighted by panels of `f32` that hold a row for each tap.
    Weighted {
        panels: Grid,
        /// Whether padding can be skipped, which it cannot if zero times a weight is NaN.
        is_finite: bool,
    },
    Sum,
    Max,
}

const WEIGHTED: u8 = 0;
const SUM: u8 = 1;
const MAX: u8 = 2;

/// The taps that are listed at a time, until the run is cancelled.
pub(super) fn tap_blocks(taps: usize) -> impl Iterator<Item = Range<usize>> {
    blocks(0..taps, 256).take_while(|block| block.start == 0 || !Cancel::requested())
}

#[derive(Clone, Copy)]
struct Pass {
    table: RowTable,
    weights: Grid,
    output: Grid,
    resume: bool,
    finish: Option<Finish>,
}

impl Stencil {
    /// Computes some outputs into `output`, whose origin, like that of `finish`, is the first of them.
    ///
    /// # Safety
    /// All must be valid for those outputs, and the windows not merged.
    pub unsafe fn run(
        self,
        isa: Isa,
        windows: &Windows,
        outputs: Range<usize>,
        output: Grid,
        finish: &Finish,
    ) {
        if let Self::Weighted { panels: weights, is_finite: true } = self
            && sliding::serves(windows)
        {
            // SAFETY: the caller's contract.
            return unsafe { sliding::convolve(isa, isa, windows, weights, outputs, output, finish) };
        }
        let (taps, channels) = windows.segments();
        // Few enough pixels that their table, and their outputs until the epilogue, stay in L1.
        let limit = (4096 / channels.max(1)).min(1024 / taps.max(1)).max(2 * TILE_ROWS);
        for pixels in blocks(outputs.clone(), balanced_block(outputs.len(), limit, TILE_ROWS)) {
            let row = pixels.start - outputs.start;
            let (output, finish) = (output.from(row, 0), finish.from(row, 0));
            for block in tap_blocks(taps) {
                let (kind, weights) = match self {
                    Self::Weighted { panels, .. } => {
                        (WEIGHTED, panels.from(0, block.start * isa.panel_width()))
                    }
                    Self::Sum => (SUM, Grid::ABSENT),
                    Self::Max => (MAX, Grid::ABSENT),
                };
                let (resume, finish) = (block.start > 0, (block.end == taps).then_some(finish));
                // SAFETY: the caller's contract.
                unsafe {
                    windows.with_table(isa, pixels.clone(), block, |table| {
                        sweep(isa, kind, &Pass { table, weights, output, resume, finish })
                    });
                }
            }
            // SAFETY: these outputs were just written.
            unsafe { finish.tail(isa, output, pixels.len(), channels) };
        }
    }
}

vectorized! {
    unsafe fn sweep<V>(kind: u8, pass: &Pass) {
        // SAFETY: the contract of `Stencil::run`.
        unsafe {
            match kind {
                WEIGHTED => pass.all_rows::<V, WEIGHTED>(),
                SUM => pass.all_rows::<V, SUM>(),
                _ => pass.all_rows::<V, MAX>(),
            }
        }
    }
}

impl Pass {
    #[inline(always)]
    unsafe fn all_rows<V: Vector, const KIND: u8>(&self) {
        // Computing some pixels twice is quicker than computing the last ones singly.
        let rows = self.table.rows;
        let whole = if rows >= TILE_ROWS && !self.resume { rows } else { rows / TILE_ROWS * TILE_ROWS };
        // SAFETY: the rows are in the table.
        unsafe {
            for top in (0..whole).step_by(TILE_ROWS) {
                self.all_channels::<V, KIND, TILE_ROWS>(top.min(rows - TILE_ROWS));
            }
            for top in whole..rows {
                self.all_channels::<V, KIND, 1>(top);
            }
        }
    }

    #[inline(always)]
    unsafe fn all_channels<V: Vector, const KIND: u8, const R: usize>(&self, top: usize) {
        let (channels, mut first) = (self.table.run, 0);
        // SAFETY: the tiles cover the channels exactly.
        unsafe {
            while first + 2 * V::LANES <= channels {
                self.tile::<V, KIND, R, 2>(top, first, V::LANES);
                first += 2 * V::LANES;
            }
            if first + V::LANES <= channels {
                self.tile::<V, KIND, R, 1>(top, first, V::LANES);
                first += V::LANES;
            }
            if first < channels {
                self.tile::<V, KIND, R, 1>(top, first, (channels - first) % V::LANES);
            }
        }
    }

    /// Computes `R` pixels by `W` vectors of `count` channels.
    #[inline(always)]
    unsafe fn tile<V: Vector, const KIND: u8, const R: usize, const W: usize>(
        &self,
        top: usize,
        first: usize,
        count: usize,
    ) {
        let width = 2 * V::LANES;
        let mut sums = [[V::splat(if KIND == MAX { f32::NEG_INFINITY } else { 0.0 }); W]; R];
        let (mut weights, mut pointers) =
            (self.weights.at(first / width, first % width), self.table.pointers.wrapping_add(top));
        // SAFETY: the caller vouches for these pixels and channels, and the weights are padded.
        unsafe {
            for row in 0..if self.resume { R } else { 0 } {
                for vector in 0..W {
                    sums[row][vector] =
                        V::load_some(self.output.at(top + row, first + vector * V::LANES), count);
                }
            }
            for _ in 0..self.table.segments {
                let mut weight = [V::zero(); W];
                for vector in 0..if KIND == WEIGHTED { W } else { 0 } {
                    weight[vector] = V::load(weights.add(vector * V::LANES));
                }
                for row in 0..R {
                    let pixel = pointers.add(row).read().add(first);
                    for vector in 0..W {
                        let (value, sum) =
                            (V::load_some(pixel.add(vector * V::LANES), count), sums[row][vector]);
                        sums[row][vector] = match KIND {
                            WEIGHTED => value.mul_add(weight[vector], sum),
                            SUM => sum + value,
                            _ => sum.maximum(value),
                        };
                    }
                }
                (weights, pointers) = (weights.wrapping_add(width), pointers.wrapping_add(self.table.rows));
            }
            if let Some(finish) = self.finish.as_ref().filter(|_| KIND == WEIGHTED) {
                finish.head(&mut sums, top, first, W * count);
            }
            for row in 0..R {
                for vector in 0..W {
                    sums[row][vector].store_some(self.output.at(top + row, first + vector * V::LANES), count);
                }
            }
        }
    }
}
