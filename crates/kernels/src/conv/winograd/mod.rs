//! Winograd's convolutions of stride 1, which need a half to a quarter of the multiplications.
//!
//! A patch of the input is read as a polynomial and sampled at a few points. For each point, one matrix
//! product multiplies all the patches by the sampled filters. Interpolating gives a patch of outputs.
//! An infinity or a NaN in the input therefore spoils its whole patch.

mod line;
mod square;

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::{Buffer, OutOfMemory};

use self::line::Line;
use super::{Call, ConvShape};
use crate::gemm::driver::{Block, Work};
use crate::gemm::pack::PanelView;
use crate::gemm::tile::{Format, TILE_ROWS};
use crate::isa::Isa;
use crate::scratch::Scratch;
use crate::tuning::{Tuning, balanced_block, blocks, element_grain};
use crate::view::{Grid, volume};

/// The fewest pixels in an image that repay reading the larger weights.
pub(super) const MIN_PIXELS: usize = 128;
/// The fewest channels that repay the transforms.
const MIN_CHANNELS: usize = 16;
/// The fewest patches that a thread multiplies by all the weights.
const MIN_PATCHES: usize = 4 * TILE_ROWS;
/// The size of what is expected to stay in the last-level cache.
const SHARED_CACHE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
enum Form {
    Square,
    Line(Line),
}

/// Sampled filters: a packed matrix for each point.
#[derive(Debug)]
pub(super) struct Winograd {
    form: Form,
    points: usize,
    /// The rows of each matrix.
    depth: usize,
    buffer: Buffer,
}

impl Winograd {
    /// Samples the filters, if the convolution has a form that may be faster.
    pub fn pack(
        executor: &Executor,
        isa: Isa,
        shape: &ConvShape,
        weights: &[f32],
    ) -> Result<Option<Self>, OutOfMemory> {
        let (inputs, outputs, channels) =
            (shape.input_channels, shape.output_channels, shape.input_channels.min(shape.output_channels));
        let (form, points, depth) = match (shape.kernel, shape.strides, shape.dilations) {
            ([3, 3], [1, 1], [1, 1]) if channels >= MIN_CHANNELS => (Form::Square, square::POINTS, inputs),
            (&[kernel], [1], _) if kernel >= 3 && channels >= 2 * MIN_CHANNELS => {
                let line = Line::new(kernel);
                (Form::Line(line), line::POINTS, line.pieces * inputs.next_multiple_of(isa.lanes()))
            }
            _ => return Ok(None),
        };
        // For images of unknown size, the direct weights are kept too, so only small layers qualify.
        let pays = shape.output_pixels.map_or(inputs * outputs <= 256 * 256, |pixels| pixels >= MIN_PIXELS);
        if shape.groups != 1 || shape.transposed || !pays {
            return Ok(None);
        }
        let (width, padded) = (isa.panel_width(), outputs.next_multiple_of(isa.panel_width()));
        let mut buffer = Buffer::long_lived(volume([points, depth, padded, 4]))?;
        let (matrices, filter) =
            (Grid::new(buffer.as_mut_slice::<f32>().as_mut_ptr(), depth * padded), weights.len() / outputs);
        executor.parallel_for("pack", padded / width, element_grain(points * depth * width), |panels| {
            for first in panels.map(|panel| panel * width) {
                let (filters, to) = (
                    &weights[first * filter..outputs.min(first + width) * filter],
                    matrices.from(0, first * depth),
                );
                // SAFETY: each panel of each point is written by one thread.
                unsafe {
                    match &form {
                        Form::Square => square::transform_filters(isa, filters, inputs, to),
                        Form::Line(line) => line.transform_filters(isa, filters, inputs, to),
                    }
                }
            }
        });
        Ok(Some(Self { form, points, depth, buffer }))
    }

    pub fn bytes(&self) -> usize {
        self.buffer.len()
    }

    pub fn convolve(&self, call: &Call) {
        let (executor, [inputs, outputs]) = (call.executor, call.weights.channels);
        let memory = Scratch::filled(inputs, 0f32);
        let zeros = Grid::new(memory.ptr(), 0);
        let patches = call.images
            * match self.form {
                Form::Square => square::patches(call.window),
                Form::Line(line) => line.patches(&call.window[0]),
            };
        let (threads, patch_bytes) = (executor.threads(), 4 * self.points * (self.depth + outputs));
        if self.bytes() <= SHARED_CACHE_BYTES && patches >= 2 * MIN_PATCHES * threads {
            // Each thread takes its own patches through all three stages, within its own cache.
            let limit = (Tuning::current().row_block_bytes / patch_bytes).max(MIN_PATCHES);
            let count = (patches / limit).max(1).next_multiple_of(threads);
            executor.parallel_for("winograd", count, 1, |parts| {
                for part in parts {
                    self.run(
                        call,
                        Executor::serial(),
                        zeros,
                        part * patches / count..(part + 1) * patches / count,
                    );
                }
            });
        } else {
            let size = balanced_block(patches, (SHARED_CACHE_BYTES / patch_bytes).max(MIN_PATCHES), 1);
            blocks(0..patches, size).for_each(|part| self.run(call, executor, zeros, part));
        }
    }

    /// Computes the outputs of some patches, which no other thread is at.
    fn run(&self, call: &Call, executor: &Executor, zeros: Grid, patches: Range<usize>) {
        let (isa, points, rows) = (call.weights.isa, self.points, patches.len());
        // Rows are whole vectors, and the padding keeps the points from falling in the same cache sets.
        let [depth, columns] =
            [self.depth, call.weights.channels[1]].map(|len| len.next_multiple_of(isa.lanes()));
        let planes = [depth, columns].map(|len| (rows * len).next_multiple_of(32) + 16);
        let memory = Scratch::<f32>::new(points * (planes[0] + planes[1]));
        let samples = Grid::new(memory.ptr(), planes[0]);
        let products = Grid::new(samples.at(points, 0), planes[1]);

        executor.parallel_for("winograd input", rows, element_grain(points * depth), |part| {
            let (to, part) =
                (samples.from(0, part.start * depth), patches.start + part.start..patches.start + part.end);
            // SAFETY: the input was checked, and each patch has its own row of each plane.
            unsafe {
                match &self.form {
                    Form::Square => square::sample_inputs(call, zeros, part, to),
                    Form::Line(line) => line::sample_inputs(isa, line, call, zeros, part, to),
                }
            }
        });
        let (weights, matrix) = (self.buffer.as_bytes(), self.bytes() / points);
        let work = Work { batches: points, rows, columns, depth: self.depth, prepacked: true };
        work.divide(executor, "winograd gemm", isa, &|point, rows, range| {
            let right = &PanelView::dense(isa, weights[point * matrix..].as_ptr(), Format::F32, self.depth);
            let output = Grid::new(products.at(point, rows.start * columns), columns);
            let block = Block { isa, right, columns: range, output, finish: None };
            // SAFETY: the planes hold these rows, and blocks are disjoint.
            unsafe {
                block.multiply_rows(Grid::new(samples.at(point, rows.start * depth), depth), rows.len())
            };
        });
        executor.parallel_for("winograd output", rows, element_grain(points * columns), |part| {
            for (patch, products) in part.map(|row| (patches.start + row, products.from(0, row * columns))) {
                // SAFETY: the output was checked, and each patch has its own pixels.
                unsafe {
                    match &self.form {
                        Form::Square => square::transform_output(isa, call, patch, products),
                        Form::Line(line) => line::transform_output(isa, line, call, patch, products),
                    }
                }
            }
        });
    }
}
