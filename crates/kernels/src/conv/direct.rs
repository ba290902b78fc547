//! Convolution term by term: on the matrix tile, or as a stencil where each channel is on its own.

use smallvec::SmallVec;

use super::phase::Taps;
use super::stencil::{STENCIL_ROWS, Stencil};
use super::window::{Walk, WindowAxis, Windows};
use super::{Call, ConvWeights, few_outputs, groups};
use crate::blocking::{balanced_block, blocks, shared_grain};
use crate::gemm::division::Work;
use crate::gemm::driver::Block;
use crate::gemm::long_sums::Cut;
use crate::gemm::pack::PackedMatrix;
use crate::scratch::Scratch;
use crate::view::{Grid, volume};

/// Below this many channels, a tap is too short to be a segment of its own.
const FEW_CHANNELS: usize = 16;

impl Call<'_> {
    /// Gives every output the value that it has if no tap reaches it.
    pub fn finish_zeros(&self, pixels: usize, channels: usize) {
        let filler = Scratch::filled(channels, 0f32);
        let zeros = Grid::new(filler.ptr(), 0);
        self.executor.parallel_for("conv", pixels, self.cpu.element_grain(channels), |pixels| {
            let (epilogue, output) = (self.epilogue.from(pixels.start, 0), self.output.from(pixels.start, 0));
            // SAFETY: the output was checked, and the ranges are disjoint.
            unsafe { epilogue.apply(self.cpu, zeros, output, pixels.len(), channels) }
        });
    }

    /// Computes the output pixels that are `wanted`, with `direct` in place of the call's own weights. Those must
    /// be of the same layer, which has one group and is not transposed.
    pub fn recompute(&self, direct: &ConvWeights, wanted: &(dyn Fn(usize) -> bool + Sync)) {
        let (cpu, [inputs, outputs]) = (self.cpu, self.weights.channels);
        direct.check(cpu, self.window);
        assert!(
            (direct.groups, direct.channels, direct.transposed) == (1, [inputs, outputs], false)
                && !direct.has_few_outputs(),
            "the weights are of another layer"
        );
        let (matrix, filler) = (&direct.phases[0].1, Scratch::filled(inputs, 0f32));
        let axes: SmallVec<[Walk; 4]> = self.window.iter().map(WindowAxis::walk).collect();
        let windows = Windows::new(&axes, self.input, inputs, Grid::new(filler.ptr(), 0));
        let longest_run = 16 * cpu.tile_rows();
        let grain = cpu.product_grain(matrix.rows() * outputs).next_multiple_of(longest_run);
        self.executor.parallel_for("conv", self.output_pixels(), grain, |mut pixels| {
            while let Some(first) = pixels.find(|&pixel| wanted(pixel)) {
                pixels.start +=
                    pixels.clone().take(longest_run - 1).take_while(|&pixel| wanted(pixel)).count();
                let (output, epilogue) = (self.output.from(first, 0), Some(self.epilogue.from(first, 0)));
                let block = Block { cpu, right: &matrix.view(0), columns: 0..outputs, output, epilogue };
                // SAFETY: the operands were checked, and runs are disjoint. The filler is as long as a pixel.
                unsafe {
                    windows
                        .each_table(cpu, first..pixels.start, |table, depth| block.accumulate(table, depth))
                };
            }
        });
    }

    fn narrow_groups(&self, windows: &Windows, matrix: &PackedMatrix, pixels: usize) {
        let (cpu, size, (taps, channels)) = (self.cpu, self.weights.channels[0], windows.segments());
        let grain = shared_grain(self.executor, pixels, cpu.product_grain(taps * size * channels));
        // Few enough pixels that their table, and their outputs until the epilogue, stay in L1.
        let limit = (4096 / channels).min(1024 / taps).max(2 * STENCIL_ROWS);
        self.executor.parallel_for("conv", pixels, grain.next_multiple_of(STENCIL_ROWS), |pixels| {
            for pixels in blocks(pixels.clone(), balanced_block(pixels.len(), limit, STENCIL_ROWS)) {
                let (output, epilogue) =
                    (self.output.from(pixels.start, 0), &self.epilogue.from(pixels.start, 0));
                // SAFETY: the operands were checked, and each pixel is written by one thread.
                unsafe {
                    windows.with_table(cpu, pixels.clone(), 0..taps, |table| {
                        let weights = matrix.rows_of_panels();
                        groups::convolve(cpu, &groups::Pass { table, size, weights, output, epilogue })
                    });
                    epilogue.tail(cpu, output, pixels.len(), channels);
                }
            }
        });
    }

    /// Computes the outputs that these taps reach: all of them, unless the convolution is transposed.
    pub fn phase(&self, taps: &[Taps], matrix: &PackedMatrix) {
        let Self { executor, weights, window, .. } = *self;
        let (cpu, [inputs, outputs]) = (self.cpu, weights.channels);
        let walk = |(axis, taps): (&WindowAxis, &Taps)| {
            if weights.transposed { taps.walk(axis) } else { (0, axis.walk()) }
        };
        let (firsts, axes): (SmallVec<[usize; 4]>, SmallVec<[Walk; 4]>) =
            window.iter().zip(taps).map(walk).unzip();
        let (last, pixels) =
            (axes[axes.len() - 1], volume(axes.iter().map(|axis| axis.outputs)) * self.images);
        if pixels == 0 {
            return;
        }
        // A phase's outputs are evenly spaced only within a line.
        let scattered = weights.transposed && window.iter().any(|axis| axis.stride > 1);
        let (line_len, spacing) =
            if scattered { (last.outputs, window[window.len() - 1].stride) } else { (pixels, 1) };
        let pointwise = axes.iter().all(Walk::is_identity);
        // The output and the epilogue from a pixel of a line on.
        let place = |mut line: usize, pixel: usize, channel: usize| {
            let mut row = pixel;
            if scattered {
                let (mut size, outer) = (window[window.len() - 1].output, window.len() - 1);
                row = firsts[outer] + pixel * spacing;
                for index in (0..outer).rev() {
                    row += (firsts[index] + line % axes[index].outputs * window[index].stride) * size;
                    (size, line) = (size * window[index].output, line / axes[index].outputs);
                }
                row += line * size;
            }
            let output = Grid::new(self.output.at(row, channel), self.output.stride.wrapping_mul(spacing));
            (output, self.epilogue.from(row, channel).every(spacing))
        };

        let takes_all_groups = weights.is_depthwise() || weights.has_narrow_groups();
        let channels = if takes_all_groups { weights.groups * inputs } else { inputs };
        let adjacent = last.taps > 1 && last.tap_step == 1 && self.input.stride == inputs;
        let merged = adjacent && weights.groups == 1 && inputs < FEW_CHANNELS;
        let mut windows = Windows { merged, ..Windows::new(&axes, self.input, channels, Grid::ABSENT) };
        let (segments, run) = windows.segments();
        let filler = Scratch::filled(if pointwise { 0 } else { run.max(weights.groups * inputs) }, 0f32);
        windows.filler = Grid::new(filler.ptr(), 0);

        if weights.has_narrow_groups() {
            return self.narrow_groups(&windows, matrix, pixels);
        }
        if weights.has_few_outputs() {
            let grain = shared_grain(executor, pixels, cpu.product_grain(matrix.rows() * (outputs + 1)));
            // Few enough pixels that their table stays in L1.
            let limit = (1024 / segments).next_multiple_of(4);
            return executor.parallel_for("conv", pixels, grain, |mut pixels| {
                while !pixels.is_empty() {
                    let (line, pixel) = (pixels.start / line_len, pixels.start % line_len);
                    let own = pixels.start..pixels.end.min((line + 1) * line_len).min(pixels.start + limit);
                    let (sums, epilogue) = place(line, pixel, 0);
                    // SAFETY: the operands were checked, and each pixel is written by one thread.
                    unsafe {
                        windows.with_table(cpu, own.clone(), 0..segments, |table| {
                            few_outputs::convolve(cpu, table, matrix.rows_of_panels(), outputs, sums)
                        });
                        epilogue.apply(cpu, sums, sums, own.len(), outputs);
                    }
                    pixels.start = own.end;
                }
            });
        }
        if self.is_mostly_padding() {
            return self.live_taps_only(&windows, matrix);
        }
        if weights.is_depthwise() {
            let stencil =
                Stencil::Weighted { panels: matrix.rows_of_panels(), is_finite: weights.skips_padding };
            let grain = shared_grain(executor, pixels, cpu.element_grain(segments * channels / 2));
            let grain = grain.next_multiple_of(STENCIL_ROWS);
            return executor.parallel_for("depthwise", pixels, grain, |mut pixels| {
                while !pixels.is_empty() {
                    let (line, pixel) = (pixels.start / line_len, pixels.start % line_len);
                    let (end, (output, epilogue)) =
                        (pixels.end.min((line + 1) * line_len), place(line, pixel, 0));
                    // SAFETY: the operands were checked, and each pixel is written by one thread.
                    unsafe { stencil.run(cpu, &windows, pixels.start..end, output, &epilogue) };
                    pixels.start = end;
                }
            });
        }
        if let Some(cut) = Cut::of([pixels, matrix.rows(), outputs], 16)
            && pointwise
            && weights.groups == 1
            && !scattered
        {
            // SAFETY: the operands were checked, and each pixel of the input is a row of the product.
            return unsafe {
                cut.multiply(
                    (executor, "conv"),
                    cpu,
                    self.input,
                    &matrix.view(0),
                    (self.output, &self.epilogue),
                )
            };
        }
        // Narrow groups take turns on a few pixels, which they read through one table while those are in cache.
        let width = cpu.panel_width();
        let (batched, turns) = if outputs <= width { (1, weights.groups) } else { (weights.groups, 1) };
        let columns = if turns > 1 { turns * width } else { outputs };
        let work = Work {
            batches: pixels / line_len * batched,
            rows: line_len,
            columns,
            depth: matrix.rows(),
            prepacked: true,
        };
        work.divide(executor, "conv", cpu, &|batch, rows, columns| {
            let (line, group) = (batch / batched, batch % batched);
            let (groups, columns) = if turns > 1 {
                (columns.start / width..columns.end / width, 0..outputs)
            } else {
                (group..group + 1, columns)
            };
            let windows = Windows { input: self.input.from(0, groups.start * inputs), ..windows };
            let pixels = line * line_len + rows.start..line * line_len + rows.end;
            let for_each_group = |compute: &dyn Fn(usize, &Block)| {
                for (turn, group) in groups.clone().enumerate() {
                    let (output, epilogue) = place(line, rows.start, group * outputs);
                    compute(
                        turn,
                        &Block {
                            cpu,
                            right: &matrix.view(group),
                            columns: columns.clone(),
                            output,
                            epilogue: Some(epilogue),
                        },
                    );
                }
            };
            // SAFETY: the operands were checked, and blocks are disjoint. The filler is as long as a pixel.
            unsafe {
                if pointwise {
                    return for_each_group(&|turn, block| {
                        block.multiply_rows(windows.input.from(pixels.start, turn * inputs), pixels.len())
                    });
                }
                windows.each_table(cpu, pixels, |table, first| {
                    for_each_group(&|turn, block| {
                        if turn > 0 {
                            let pointers = std::slice::from_raw_parts_mut(
                                table.pointers.cast_mut(),
                                table.rows * table.segments,
                            );
                            pointers.iter_mut().for_each(|pointer| *pointer = pointer.wrapping_add(inputs));
                        }
                        block.accumulate(table, first)
                    })
                });
            }
        });
    }
}
