//! F(4×4, 3×3): 6×6 inputs give 4×4 outputs of a 3×3 kernel.
//!
//! Each axis is sampled at 0, ±⅝, ±³⁄₂ and ∞, which round less than the textbook's ±1 and ±2.

use std::ops::Range;

use super::leaks::{energy, is_even};
use crate::blocking::blocks;
use crate::conv::Call;
use crate::conv::window::{Walk, WindowAxis, Windows};
use crate::gemm::microkernel::WIDEST_PANEL;
use crate::gemm::operands::RowTable;
use crate::simd::{Vector, each_vector, unrolled, vectorized};
use crate::view::Grid;

const A: f32 = 0.625;
const B: f32 = 1.5;
/// The side of a patch of outputs, and of inputs.
pub(super) const OUTPUTS: usize = 4;
pub(super) const INPUTS: usize = 6;
pub(super) const POINTS: usize = INPUTS * INPUTS;

/// The patches of one image.
pub(super) fn patches(window: &[WindowAxis]) -> usize {
    window.iter().map(|axis| axis.output.div_ceil(OUTPUTS)).product()
}

/// The patch that gives an output pixel. Both are counted over all images.
pub(super) fn patch_of(window: &[WindowAxis], pixel: usize) -> usize {
    let (height, width) = (window[0].output, window[1].output);
    let (image, y, x) = (pixel / width / height, pixel / width % height, pixel % width);
    image * patches(window) + y / OUTPUTS * width.div_ceil(OUTPUTS) + x / OUTPUTS
}

/// The outputs of one patch.
pub(super) struct Patch {
    pub image: usize,
    pub top: usize,
    pub left: usize,
    pub rows: usize,
    pub columns: usize,
    /// The first of them, counted over all images.
    pub corner: usize,
}

impl Patch {
    #[inline(always)]
    pub fn locate(window: &[WindowAxis], patch: usize) -> Self {
        let (height, width) = (window[0].output, window[1].output);
        let (down, across) = (height.div_ceil(OUTPUTS), width.div_ceil(OUTPUTS));
        let (image, top, left) =
            (patch / across / down, patch / across % down * OUTPUTS, patch % across * OUTPUTS);
        let (rows, columns) = (OUTPUTS.min(height - top), OUTPUTS.min(width - left));
        Self { image, top, left, rows, columns, corner: (image * height + top) * width + left }
    }
}

/// Samples some patches. Row `p` of `samples` gets their padded rows for point `p`. `on_leak` is told of those
/// whose rounding would show.
///
/// # Safety
/// The call must be a checked 3×3 one, the patches must be its own, and `zeros` must be a whole pixel. Each of the
/// [`POINTS`] rows of `samples` must be writable for the input channels, rounded up to whole vectors, for each patch.
pub(super) unsafe fn sample_inputs(
    call: &Call,
    zeros: Grid,
    patches: Range<usize>,
    samples: Grid,
    on_leak: &dyn Fn(usize),
) {
    let (cpu, channels) = (call.cpu, call.weights.channels[0]);
    let walk = |axis: WindowAxis| Walk {
        outputs: axis.output.div_ceil(OUTPUTS),
        taps: INPUTS,
        stride: OUTPUTS as isize,
        ..axis.walk()
    };
    let axes = &[call.window[0], call.window[1]].map(walk);
    let windows = Windows::new(axes, call.input, channels, zeros);
    for part in blocks(patches.clone(), u32::BITS as usize) {
        let to = samples.from(0, (part.start - patches.start) * channels.next_multiple_of(cpu.lanes()));
        // SAFETY: the input was checked, and the caller vouches for the samples.
        unsafe {
            windows.with_table(cpu, part.clone(), 0..POINTS, |table| {
                let doubtful = transform_inputs(cpu, &table, to);
                for (row, patch) in part.enumerate().filter(|(row, _)| doubtful >> row & 1 == 1) {
                    let pixel = |at: usize| *table.pointers.add(at * table.rows + row);
                    if leaks(
                        &std::array::from_fn(|at| energy(cpu, pixel(at), channels)),
                        Patch::locate(call.window, patch),
                    ) {
                        on_leak(patch);
                    }
                }
            })
        };
    }
}

/// Whether the rounding of a patch would show in one of its windows, given the energy of each input pixel.
fn leaks(energies: &[f32; POINTS], patch: Patch) -> bool {
    let window = |y: usize, x: usize| (y..y + 3).flat_map(|y| &energies[y * INPUTS + x..][..3]).sum();
    let total = energies.iter().sum();
    !(0..patch.rows).all(|y| (0..patch.columns).all(|x| is_even(total, window(y, x))))
}

vectorized! {
    /// Transforms the filters of one panel, in `f64`. Row `p` of `points` is that panel of point `p`.
    ///
    /// # Safety
    /// Each of the [`POINTS`] rows of `points` must be writable for `inputs * width` elements, which no other thread
    /// touches.
    pub(super) unsafe fn transform_filters<V>(filters: &[f32], inputs: usize, width: usize, points: Grid) {
        let (a, b, width) = (f64::from(A), f64::from(B), width.min(WIDEST_PANEL));
        let sample = |x: f64, other: f64| [1.0, x, x * x].map(|power| power / (2.0 * x * x * (x * x - other * other)));
        let g = [[1.0 / (a * a * b * b), 0.0, 0.0], sample(a, b), sample(-a, b), sample(b, a), sample(-b, a), [0.0, 0.0, 1.0]];
        let mut taps = [[0f64; WIDEST_PANEL]; 9];
        let mut line = [[0f64; WIDEST_PANEL]; 3];
        for input in 0..inputs {
            for (lane, filter) in filters.chunks_exact(9 * inputs).enumerate() {
                for (tap, &weight) in taps.iter_mut().zip(&filter[9 * input..][..9]) {
                    tap[lane] = weight.into();
                }
            }
            for (i, down) in g.iter().enumerate() {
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
pub(super) use six;

vectorized! {
    /// Transforms the patches of a table. Row `p` of `samples` gets their padded rows for point `p`.
    ///
    /// Gives a bit for each patch that might leak. Every window holds one of the four middle pixels, so a patch
    /// that is even with each of those needs no closer look.
    ///
    /// # Safety
    /// The table must be valid, with [`POINTS`] segments and at most 32 rows. Each of the [`POINTS`] rows of `samples`
    /// must be writable for `table.run`, rounded up to whole vectors, for each patch.
    unsafe fn transform_inputs<V>(table: &RowTable, samples: Grid) -> u32 {
        let (padded, mut doubtful) = (table.run.next_multiple_of(V::LANES), 0);
        for patch in 0..table.rows {
            let (mut total, mut middle) = (V::zero(), [V::zero(); 4]);
            // SAFETY: the caller vouches for the table and the samples.
            unsafe {
                let pixels = six!(|y| six!(|x| *table.pointers.add((y * INPUTS + x) * table.rows + patch)));
                each_vector!(V, table.run, |at, count| {
                    let mut lines = std::mem::MaybeUninit::<[[V; INPUTS]; INPUTS]>::uninit();
                    for (y, pixels) in pixels.iter().enumerate() {
                        let line = six!(|x| V::load_some(pixels[x].add(at), count));
                        let mut squares = V::zero();
                        six!(|x| squares = line[x].mul_add(line[x], squares));
                        total = total + squares;
                        lines.as_mut_ptr().cast::<[V; INPUTS]>().add(y).write(forward(line));
                    }
                    unrolled!(index in 0..4 => {
                        let value = V::load_some(pixels[2 + index / 2][2 + index % 2].add(at), count);
                        middle[index] = value.mul_add(value, middle[index])
                    });
                    let (lines, mut to) = (lines.assume_init_ref(), samples.at(0, patch * padded + at));
                    for x in 0..INPUTS {
                        let column = forward(six!(|y| lines[y][x]));
                        six!(|y| column[y].store(to.add(y * INPUTS * samples.stride)));
                        to = to.wrapping_add(samples.stride);
                    }
                });
            }
            let least = middle[0].sum().min(middle[1].sum()).min(middle[2].sum().min(middle[3].sum()));
            doubtful |= u32::from(!is_even(total.sum(), least)) << patch;
        }
        doubtful
    }
}

vectorized! {
    /// Transforms one patch back and applies the epilogue. Row `p` of `products` is its padded row for point `p`.
    ///
    /// # Safety
    /// The call must be a checked 3×3 one, and the patch must be its own, with no other thread at its outputs.
    /// `products` must hold [`POINTS`] rows of the output channels, rounded up to whole vectors.
    pub(super) unsafe fn transform_output<V>(call: &Call, patch: usize, products: Grid) {
        let (width, channels) = (call.window[1].output, call.weights.channels[1]);
        let Patch { rows, columns, corner, .. } = Patch::locate(call.window, patch);
        let (output, epilogue) = (call.output.from(corner, 0), call.epilogue.from(corner, 0));
        // SAFETY: the caller vouches for the products, and only pixels within the image are touched.
        unsafe {
            each_vector!(V, channels, |at, count| {
                let lines = six!(|x| backward(six!(|y| V::load(products.at(y * INPUTS + x, at)))));
                for y in 0..rows {
                    let line = backward(six!(|x| lines[x][y % OUTPUTS]));
                    let tile = [[line[0]], [line[1]], [line[2]], [line[3]]];
                    epilogue.store_line(tile, columns, y * width, at, count, output.from(y * width, at));
                }
            });
            for y in 0..rows {
                epilogue.from(y * width, 0).tail(call.cpu, output.from(y * width, 0), columns, channels);
            }
        }
    }
}
