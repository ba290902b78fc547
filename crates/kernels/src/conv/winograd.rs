//! Winograd's F(4×4, 3×3): a 3×3 convolution of stride 1 in a quarter of the multiplications.
//!
//! Each 6×6 patch of the input is transformed, multiplied by transformed weights in 36 independent
//! matrix products, and transformed back into 4×4 outputs. The polynomials are sampled at 0, ±⅝, ±³⁄₂
//! and ∞, which round several times less than the textbook's ±1 and ±2.

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::{Buffer, OutOfMemory};

use super::window::{Walk, WindowAxis, Windows};
use super::{Call, ConvShape};
use crate::gemm::driver::{Block, Work};
use crate::gemm::pack::PanelView;
use crate::gemm::tile::{Format, RowTable, TILE_ROWS};
use crate::isa::Isa;
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, Vector, each_vector, vectorized};
use crate::tuning::{Tuning, balanced_block, blocks, element_grain};
use crate::view::{Grid, volume};

const A: f32 = 0.625;
const B: f32 = 1.5;
/// The side of a patch of outputs, and of inputs.
const OUTPUTS: usize = 4;
const INPUTS: usize = 6;
const POINTS: usize = INPUTS * INPUTS;
/// The fewest patches for which it is worth reading all the weights.
const MIN_PATCHES: usize = 4 * TILE_ROWS;
/// The size of what is expected to stay in the last-level cache.
const SHARED_CACHE_BYTES: usize = 4 << 20;

/// Transformed weights: a packed matrix for each point.
#[derive(Debug)]
pub(super) struct Winograd(Buffer);

impl Winograd {
    /// Whether it applies and is faster. Its weights are four times as large, so small maps lose more
    /// in reading them than they gain, and few channels do not repay the transforms.
    pub fn suits(shape: &ConvShape) -> bool {
        let applies = shape.kernel == [3, 3] && shape.strides == [1, 1] && shape.dilations == [1, 1];
        let (inputs, outputs) = (shape.input_channels, shape.output_channels);
        let large =
            shape.output_pixels.map_or(volume([inputs, outputs]) <= 256 * 256, |pixels| pixels >= 128);
        applies && shape.groups == 1 && !shape.transposed && inputs.min(outputs) >= 16 && large
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn pack(
        executor: &Executor,
        isa: Isa,
        [inputs, outputs]: [usize; 2],
        weights: &[f32],
    ) -> Result<Self, OutOfMemory> {
        let (width, padded) = (isa.panel_width(), outputs.next_multiple_of(isa.panel_width()));
        let mut buffer = Buffer::zeroed(volume([POINTS, inputs, padded, 4]))?;
        let points = Grid::new(buffer.as_mut_slice::<f32>().as_mut_ptr(), inputs * padded);
        executor.parallel_for("pack", padded / width, element_grain(POINTS * inputs * width), |panels| {
            for first in panels.map(|panel| panel * width) {
                let filters = &weights[first * inputs * 9..outputs.min(first + width) * inputs * 9];
                // SAFETY: each panel of each point is written by one thread.
                unsafe { transform_filters(isa, filters, inputs, points.from(0, first * inputs)) };
            }
        });
        Ok(Self(buffer))
    }

    pub fn convolve(&self, call: &Call) {
        let (executor, [inputs, outputs]) = (call.executor, call.weights.channels);
        let walk = |axis: &WindowAxis| Walk {
            outputs: axis.output.div_ceil(OUTPUTS),
            taps: INPUTS,
            stride: OUTPUTS as isize,
            ..axis.walk()
        };
        let axes = [walk(&call.window[0]), walk(&call.window[1])];
        let zeros = Scratch::filled(inputs, 0f32);
        let windows = Windows {
            axes: &axes,
            input: call.input,
            channels: inputs,
            filler: Grid::new(zeros.ptr(), 0),
            merged: false,
        };
        let (patches, patch_bytes) =
            (call.images * axes[0].outputs * axes[1].outputs, 4 * POINTS * (inputs + outputs));
        let threads = executor.threads();
        if self.bytes() <= SHARED_CACHE_BYTES && patches >= 2 * MIN_PATCHES * threads {
            // Each thread takes its own patches through all three stages, within its own cache.
            let limit = (Tuning::current().row_block_bytes / patch_bytes).max(MIN_PATCHES);
            let count = (patches / limit).next_multiple_of(threads).max(1);
            executor.parallel_for("winograd", count, 1, |parts| {
                for part in parts {
                    self.run(
                        call,
                        Executor::serial(),
                        &windows,
                        part * patches / count..(part + 1) * patches / count,
                    );
                }
            });
        } else {
            let size = balanced_block(patches, (SHARED_CACHE_BYTES / patch_bytes).max(MIN_PATCHES), 1);
            blocks(0..patches, size).for_each(|part| self.run(call, executor, &windows, part));
        }
    }

    /// Computes the outputs of some patches, which no other thread is at.
    fn run(&self, call: &Call, executor: &Executor, windows: &Windows, patches: Range<usize>) {
        let (isa, [inputs, outputs], rows) = (call.weights.isa, call.weights.channels, patches.len());
        // Rows are whole vectors, and the padding keeps the points from falling in the same cache sets.
        let [depth, columns] = [inputs, outputs].map(|channels| channels.next_multiple_of(isa.lanes()));
        let planes = [depth, columns].map(|len| (rows * len).next_multiple_of(32) + 16);
        let memory = Scratch::<f32>::new(POINTS * (planes[0] + planes[1]));
        let samples = Grid::new(memory.ptr(), planes[0]);
        let products = Grid::new(samples.at(POINTS, 0), planes[1]);

        executor.parallel_for("winograd input", rows, element_grain(POINTS * inputs), |part| {
            for part in blocks(part, 32) {
                let (to, part) = (
                    samples.from(0, part.start * depth),
                    patches.start + part.start..patches.start + part.end,
                );
                // SAFETY: the input was checked, and each patch has its own row of each plane.
                unsafe {
                    windows.with_table(isa, part, 0..POINTS, |table| transform_inputs(isa, &table, to))
                };
            }
        });
        let (weights, matrix) = (self.0.as_bytes(), self.bytes() / POINTS);
        let work = Work { batches: POINTS, rows, columns, depth: inputs, prepacked: true };
        work.divide(executor, "winograd gemm", isa, &|point, rows, range| {
            let right = &PanelView::dense(isa, weights[point * matrix..].as_ptr(), Format::F32, inputs);
            let output = Grid::new(products.at(point, rows.start * columns), columns);
            let block = Block { isa, right, columns: range, output, finish: None };
            // SAFETY: the planes hold these rows, and blocks are disjoint.
            unsafe {
                block.multiply_rows(Grid::new(samples.at(point, rows.start * depth), depth), rows.len())
            };
        });
        executor.parallel_for("winograd output", rows, element_grain(POINTS * outputs), |part| {
            // SAFETY: the output was checked, and each patch has its own pixels.
            part.for_each(|row| unsafe {
                transform_output(isa, call, patches.start + row, products.from(0, row * columns))
            })
        });
    }
}

vectorized! {
    /// Transforms the filters of one panel, in `f64`. Row `p` of `points` is that panel of point `p`.
    unsafe fn transform_filters<V>(filters: &[f32], inputs: usize, points: Grid) {
        let (a, b, width) = (f64::from(A), f64::from(B), 2 * V::LANES);
        let sample = |x: f64, other: f64| [1.0, x, x * x].map(|power| power / (2.0 * x * x * (x * x - other * other)));
        let g = [[1.0 / (a * a * b * b), 0.0, 0.0], sample(a, b), sample(-a, b), sample(b, a), sample(-b, a), [0.0, 0.0, 1.0]];
        let mut taps = [[0f64; 2 * MAX_LANES]; 9];
        for input in 0..inputs {
            for (lane, filter) in filters.chunks_exact(9 * inputs).enumerate() {
                for (tap, &weight) in taps.iter_mut().zip(&filter[9 * input..][..9]) {
                    tap[lane] = weight.into();
                }
            }
            for (i, down) in g.iter().enumerate() {
                let mut line = [[0f64; 2 * MAX_LANES]; 3];
                for (x, line) in line.iter_mut().enumerate() {
                    for lane in 0..width {
                        line[lane] = down[0] * taps[x][lane] + down[1] * taps[3 + x][lane] + down[2] * taps[6 + x][lane];
                    }
                }
                for (j, across) in g.iter().enumerate() {
                    // SAFETY: the caller vouches for the panel of every point.
                    let to = unsafe { std::slice::from_raw_parts_mut(points.at(i * INPUTS + j, input * width), width) };
                    for (lane, to) in to.iter_mut().enumerate() {
                        *to = (across[0] * line[0][lane] + across[1] * line[1][lane] + across[2] * line[2][lane]) as f32;
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn forward<V: Vector>(d: [V; INPUTS]) -> [V; INPUTS] {
    let (product, sum) = (V::splat(A * A * B * B), V::splat(-(A * A + B * B)));
    let (minus_aa, minus_bb) = (V::splat(-A * A), V::splat(-B * B));
    let (even_a, odd_a) = (d[2].mul_add(minus_bb, d[4]), d[1].mul_add(minus_bb, d[3]));
    let (even_b, odd_b) = (d[2].mul_add(minus_aa, d[4]), d[1].mul_add(minus_aa, d[3]));
    [
        d[0].mul_add(product, d[2].mul_add(sum, d[4])),
        odd_a.mul_add(V::splat(A), even_a),
        odd_a.mul_add(V::splat(-A), even_a),
        odd_b.mul_add(V::splat(B), even_b),
        odd_b.mul_add(V::splat(-B), even_b),
        d[1].mul_add(product, d[3].mul_add(sum, d[5])),
    ]
}

#[inline(always)]
fn backward<V: Vector>(m: [V; INPUTS]) -> [V; OUTPUTS] {
    let (even_a, odd_a, even_b, odd_b) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        m[0] + even_a + even_b,
        odd_a.mul_add(V::splat(A), odd_b * V::splat(B)),
        even_a.mul_add(V::splat(A * A), even_b * V::splat(B * B)),
        odd_a.mul_add(V::splat(A * A * A), odd_b.mul_add(V::splat(B * B * B), m[5])),
    ]
}

/// An array of six expressions of the index. Unlike `array::from_fn`, it is sure to be inlined.
macro_rules! six {
    (|$i:ident| $body:expr) => {
        six!($i, $body, 0 1 2 3 4 5)
    };
    ($i:ident, $body:expr, $($index:literal)*) => {
        [$({
            let $i: usize = $index;
            $body
        }),*]
    };
}

vectorized! {
    /// Transforms the patches of a table. Row `p` of `samples` gets their padded rows for point `p`.
    unsafe fn transform_inputs<V>(table: &RowTable, samples: Grid) {
        let padded = table.run.next_multiple_of(V::LANES);
        for patch in 0..table.rows {
            // SAFETY: the caller vouches for the table and the samples.
            unsafe {
                let pixels = six!(|y| six!(|x| *table.pointers.add((y * INPUTS + x) * table.rows + patch)));
                each_vector!(V, table.run, |at, count| {
                    let mut lines = std::mem::MaybeUninit::<[[V; INPUTS]; INPUTS]>::uninit();
                    for (y, pixels) in pixels.iter().enumerate() {
                        let line = forward(six!(|x| V::load_some(pixels[x].add(at), count)));
                        lines.as_mut_ptr().cast::<[V; INPUTS]>().add(y).write(line);
                    }
                    let (lines, mut to) = (lines.assume_init_ref(), samples.at(0, patch * padded + at));
                    #[allow(clippy::needless_range_loop)]
                    for x in 0..INPUTS {
                        let column = forward(six!(|y| lines[y][x]));
                        six!(|y| column[y].store(to.add(y * INPUTS * samples.stride)));
                        to = to.wrapping_add(samples.stride);
                    }
                });
            }
        }
    }
}

vectorized! {
    /// Transforms one patch back and finishes it. Row `p` of `products` is its padded row for point `p`.
    unsafe fn transform_output<V>(call: &Call, patch: usize, products: Grid) {
        let ([height, width], channels) = ([call.window[0].output, call.window[1].output], call.weights.channels[1]);
        let (down, across) = (height.div_ceil(OUTPUTS), width.div_ceil(OUTPUTS));
        let (image, top, left) = (patch / across / down, patch / across % down * OUTPUTS, patch % across * OUTPUTS);
        let (rows, columns) = (OUTPUTS.min(height - top), OUTPUTS.min(width - left));
        let corner = (image * height + top) * width + left;
        let (output, finish) = (call.output.from(corner, 0), call.finish.from(corner, 0));
        // SAFETY: the caller vouches for the products, and only pixels within the image are touched.
        unsafe {
            each_vector!(V, channels, |at, count| {
                let lines = six!(|x| backward(six!(|y| V::load(products.at(y * INPUTS + x, at)))));
                for y in 0..rows {
                    let line = backward(six!(|x| lines[x][y % OUTPUTS]));
                    if columns == OUTPUTS {
                        let mut tile = [[line[0]], [line[1]], [line[2]], [line[3]]];
                        finish.head(&mut tile, y * width, at, count);
                        for (x, [value]) in tile.into_iter().enumerate() {
                            value.store_some(output.at(y * width + x, at), count);
                        }
                    } else {
                        for (x, &value) in line[..columns].iter().enumerate() {
                            let mut tile = [[value]];
                            finish.head(&mut tile, y * width + x, at, count);
                            tile[0][0].store_some(output.at(y * width + x, at), count);
                        }
                    }
                }
            });
            for y in 0..rows {
                finish.from(y * width, 0).tail(call.weights.isa, output.from(y * width, 0), columns, channels);
            }
        }
    }
}
