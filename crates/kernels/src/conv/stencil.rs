//! Windows in which each channel is on its own: depthwise convolution and pooling.

use std::ops::Range;

use sardonyx_cpu::Cancel;

use super::sliding;
use super::window::Windows;
use crate::blocking::{balanced_block, blocks};
use crate::cpu::Cpu;
use crate::epilogue::CheckedEpilogue;
use crate::gemm::operands::RowTable;
use crate::simd::{Vector, vectorized};
use crate::view::Grid;

/// The pixels of a tile.
pub(super) const STENCIL_ROWS: usize = 6;

/// The channels in a panel of depthwise weights: two vectors.
pub(super) fn panel_width(cpu: Cpu) -> usize {
    2 * cpu.lanes()
}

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
    epilogue: Option<CheckedEpilogue>,
}

impl Stencil {
    /// Computes some outputs into `output`, whose origin, like that of `epilogue`, is the first of them.
    ///
    /// # Safety
    /// All must be valid for those outputs, and the windows not merged.
    pub unsafe fn run(
        self,
        cpu: Cpu,
        windows: &Windows,
        outputs: Range<usize>,
        output: Grid,
        epilogue: &CheckedEpilogue,
    ) {
        if let Self::Weighted { panels: weights, is_finite: true } = self
            && sliding::serves(windows)
        {
            // SAFETY: the caller's contract.
            return unsafe { sliding::convolve(cpu, cpu, windows, weights, outputs, output, epilogue) };
        }
        let (taps, channels) = windows.segments();
        // Few enough pixels that their table, and their outputs until the epilogue, stay in L1.
        let limit = (4096 / channels.max(1)).min(1024 / taps.max(1)).max(2 * STENCIL_ROWS);
        for pixels in blocks(outputs.clone(), balanced_block(outputs.len(), limit, STENCIL_ROWS)) {
            let row = pixels.start - outputs.start;
            let (output, epilogue) = (output.from(row, 0), epilogue.from(row, 0));
            for block in tap_blocks(taps) {
                let (kind, weights) = match self {
                    Self::Weighted { panels, .. } => {
                        (WEIGHTED, panels.from(0, block.start * panel_width(cpu)))
                    }
                    Self::Sum => (SUM, Grid::ABSENT),
                    Self::Max => (MAX, Grid::ABSENT),
                };
                let (resume, epilogue) = (block.start > 0, (block.end == taps).then_some(epilogue));
                // SAFETY: the caller's contract.
                unsafe {
                    windows.with_table(cpu, pixels.clone(), block, |table| {
                        sweep(cpu, kind, &Pass { table, weights, output, resume, epilogue })
                    });
                }
            }
            // SAFETY: these outputs were just written.
            unsafe { epilogue.tail(cpu, output, pixels.len(), channels) };
        }
    }
}

vectorized! {
    /// # Safety
    /// The table must be valid, and the output and the epilogue must cover its rows by `table.run` channels, which no
    /// other thread may touch. If `kind` is [`WEIGHTED`], the weights must hold a row for each segment, in panels
    /// padded to the [`panel_width`] of `cpu`.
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
    /// # Safety
    /// That of [`sweep`].
    #[inline(always)]
    unsafe fn all_rows<V: Vector, const KIND: u8>(&self) {
        // Computing some pixels twice is quicker than computing the last ones singly.
        let rows = self.table.rows;
        let whole =
            if rows >= STENCIL_ROWS && !self.resume { rows } else { rows / STENCIL_ROWS * STENCIL_ROWS };
        // SAFETY: the rows are in the table.
        unsafe {
            for top in (0..whole).step_by(STENCIL_ROWS) {
                self.all_channels::<V, KIND, STENCIL_ROWS>(top.min(rows - STENCIL_ROWS));
            }
            for top in whole..rows {
                self.all_channels::<V, KIND, 1>(top);
            }
        }
    }

    /// # Safety
    /// That of [`sweep`]. The `R` rows from `top` on must be in the table.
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
    ///
    /// # Safety
    /// That of [`Self::all_channels`]. The channels from `first` on must be within the run and within one panel, and
    /// `first` must be a multiple of the lanes. `count` is at most a vector, and a whole one unless `W` is 1.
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
            if let Some(epilogue) = self.epilogue.as_ref().filter(|_| KIND == WEIGHTED) {
                epilogue.head(&mut sums, top, first, W * count);
            }
            for row in 0..R {
                for vector in 0..W {
                    sums[row][vector].store_some(self.output.at(top + row, first + vector * V::LANES), count);
                }
            }
        }
    }
}
