//! The three stages that every form of Winograd's convolution goes through.

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::{Buffer, OutOfMemory};

use crate::blocking::{balanced_block, blocks, shared_grain};
use crate::cpu::Cpu;
use crate::gemm::division::Work;
use crate::gemm::driver::Block;
use crate::gemm::operands::Format;
use crate::gemm::pack::{PanelView, flush_subnormals};
use crate::scratch::Scratch;
use crate::view::{Grid, volume};

/// The fewest patches that a thread multiplies by all the weights.
const MIN_PATCHES: usize = 24;
/// The size of what is expected to stay in the last-level cache.
const SHARED_CACHE_BYTES: usize = 4 << 20;

/// The first and last stage of a checked convolution. A row for a point is padded to whole vectors.
pub(super) trait Transforms: Sync {
    /// Samples some patches of the input. Row `p` of `samples` gets their rows for point `p`.
    ///
    /// # Safety
    /// The patches must be the call's, and `samples` have room for them.
    unsafe fn sample(&self, patches: Range<usize>, samples: Grid);

    /// Writes the outputs of one patch. Row `p` of `products` is its row for point `p`.
    ///
    /// # Safety
    /// The patch must be the call's, no other thread be at it, and `products` hold its rows.
    unsafe fn interpolate(&self, patch: usize, products: Grid);
}

/// Sampled filters: a packed matrix of 32-bit words for each point.
#[derive(Debug)]
pub(super) struct Points {
    format: Format,
    count: usize,
    depth: usize,
    columns: usize,
    buffer: Buffer,
}

sardonyx_tensor::stored!(struct Points { format, count, depth, columns, buffer });

impl Points {
    /// Has `sample` write the panels for each range of columns. Row `p` of its grid is that panel of point `p`.
    pub fn build(
        executor: &Executor,
        cpu: Cpu,
        format: Format,
        [count, depth, columns]: [usize; 3],
        sample: &(dyn Fn(Range<usize>, Grid) + Sync),
    ) -> Result<Self, OutOfMemory> {
        let (width, padded) = (cpu.panel_width(), columns.next_multiple_of(cpu.panel_width()));
        let mut buffer = Buffer::long_lived(volume([count, depth, padded, 4]))?;
        let matrices = Grid::new(buffer.as_mut_slice::<f32>().as_mut_ptr(), depth * padded);
        executor.parallel_for("pack", padded / width, cpu.element_grain(count * depth * width), |panels| {
            for own in blocks(panels.start * width..columns.min(panels.end * width), width) {
                let panels = matrices.from(0, own.start * depth);
                sample(own, panels);
                for point in (0..count).filter(|_| format == Format::F32) {
                    // SAFETY: this panel of each point is in the buffer, and no other thread is at it.
                    flush_subnormals(cpu, unsafe {
                        std::slice::from_raw_parts_mut(panels.at(point, 0), depth * width)
                    });
                }
            }
        });
        Ok(Self { format, count, depth, columns, buffer })
    }

    pub fn bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Computes all outputs of a convolution that has `patches` patches, and these filters.
    ///
    /// # Safety
    /// The filters must have been built for `cpu`, and `transforms` be of a call that was checked against them and has
    /// that many patches.
    pub unsafe fn convolve(
        &self,
        executor: &Executor,
        cpu: Cpu,
        patches: usize,
        transforms: &dyn Transforms,
    ) {
        let (threads, patch_bytes) = (executor.threads(), 4 * self.count * (self.depth + self.columns));
        if self.bytes() <= SHARED_CACHE_BYTES && patches >= 2 * MIN_PATCHES * threads {
            // Each thread takes its own patches through all three stages, within its own cache.
            let limit = (cpu.tuning.row_block_bytes / patch_bytes).max(MIN_PATCHES);
            let count = (patches / limit).max(1).next_multiple_of(threads);
            executor.parallel_for("winograd", count, 1, |parts| {
                for part in parts {
                    let own = part * patches / count..(part + 1) * patches / count;
                    // SAFETY: the caller's contract, and parts are disjoint.
                    unsafe { self.run(Executor::serial(), cpu, own, transforms) };
                }
            });
        } else {
            let size = balanced_block(patches, (SHARED_CACHE_BYTES / patch_bytes).max(MIN_PATCHES), 1);
            // SAFETY: the caller's contract.
            blocks(0..patches, size).for_each(|part| unsafe { self.run(executor, cpu, part, transforms) });
        }
    }

    /// Computes the outputs of some patches.
    ///
    /// # Safety
    /// That of [`Self::convolve`]. The patches must be among the call's, and no other thread be at them.
    unsafe fn run(&self, executor: &Executor, cpu: Cpu, patches: Range<usize>, transforms: &dyn Transforms) {
        let (points, rows) = (self.count, patches.len());
        // Rows are whole vectors, and the padding keeps the points from falling in the same cache sets.
        let [depth, columns] = [self.depth, self.columns].map(|len| len.next_multiple_of(cpu.lanes()));
        let planes = [depth, columns].map(|len| (rows * len).next_multiple_of(32) + 16);
        let memory = Scratch::<f32>::new(points * (planes[0] + planes[1]));
        let samples = Grid::new(memory.ptr(), planes[0]);
        let products = Grid::new(samples.at(points, 0), planes[1]);

        let grain = |len: usize| shared_grain(executor, rows, cpu.element_grain(points * len));
        executor.parallel_for("winograd input", rows, grain(depth), |part| {
            let own = patches.start + part.start..patches.start + part.end;
            // SAFETY: the input was checked, and each patch has its own row of each plane.
            unsafe { transforms.sample(own, samples.from(0, part.start * depth)) }
        });
        let (weights, matrix) = (self.buffer.as_bytes(), self.bytes() / points);
        let work = Work { batches: points, rows, columns, depth: self.depth, prepacked: true };
        work.divide(executor, "winograd gemm", cpu, &|point, rows, range| {
            let right = &PanelView::dense(cpu, weights[point * matrix..].as_ptr(), self.format, self.depth);
            let output = Grid::new(products.at(point, rows.start * columns), columns);
            let block = Block { cpu, right, columns: range, output, epilogue: None };
            // SAFETY: the planes hold these rows, and blocks are disjoint.
            unsafe {
                block.multiply_rows(Grid::new(samples.at(point, rows.start * depth), depth), rows.len())
            };
        });
        executor.parallel_for("winograd output", rows, grain(columns), |part| {
            for row in part {
                // SAFETY: the output was checked, and each patch has its own pixels.
                unsafe { transforms.interpolate(patches.start + row, products.from(0, row * columns)) }
            }
        });
    }
}
