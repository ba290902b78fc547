//! Convolution along one axis, sampled at 0, ±1, ±2, ±½ and ∞.
//!
//! Eight points give six outputs of three taps, five of four, or four of five. A longer kernel is cut
//! into pieces, which are summed like further channels. With a dilation, the pixels of a patch are that
//! far apart, and so many patches interleave.

use std::ops::Range;

use super::leaks::{energy, is_even};
use crate::conv::Call;
use crate::conv::window::WindowAxis;
use crate::cpu::Cpu;
use crate::scratch::Scratch;
use crate::simd::{each_vector, vectorized};
use crate::view::Grid;

pub(super) const POINTS: usize = 8;
/// The points that come in pairs, and the coefficients of 1 and x² in the quartic whose roots are the
/// other two pairs.
const PAIRS: [(f32, [f32; 2]); 3] = [(1.0, [1.0, -4.25]), (2.0, [0.25, -1.25]), (0.5, [4.0, -5.0])];
/// The polynomial with all six as roots is `x⁶ − SPREAD·x⁴ + SPREAD·x² − 1`.
const SPREAD: f32 = 5.25;

/// How a kernel is cut into pieces.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    kernel: usize,
    pub pieces: usize,
    /// The taps of a piece.
    taps: usize,
    /// The outputs of a patch.
    outputs: usize,
}

sardonyx_tensor::stored!(struct Line { kernel, pieces, taps, outputs });

impl Line {
    /// The cut with the fewest products for each output.
    pub fn new(kernel: usize) -> Self {
        let cuts = [3, 4, 5].map(|taps| Self {
            kernel,
            pieces: kernel.div_ceil(taps),
            taps,
            outputs: POINTS + 1 - taps,
        });
        cuts.into_iter().fold(cuts[0], |best, cut| {
            if cut.pieces * best.outputs < best.pieces * cut.outputs { cut } else { best }
        })
    }

    /// The patches of one image. Interleaved patches that would start past its end are left out.
    pub fn patches(&self, axis: &WindowAxis) -> usize {
        let span = self.outputs.saturating_mul(axis.dilation);
        axis.output / span * axis.dilation + (axis.output % span).min(axis.dilation)
    }

    /// The image of a patch, and its first output there.
    #[inline(always)]
    fn locate(&self, axis: &WindowAxis, patch: usize) -> (usize, usize) {
        let (image, index) = (patch / self.patches(axis), patch % self.patches(axis));
        (image, index / axis.dilation * axis.dilation * self.outputs + index % axis.dilation)
    }

    /// The patch that gives an output pixel. Both are counted over all images.
    pub fn patch_of(&self, axis: &WindowAxis, pixel: usize) -> usize {
        let (image, at) = (pixel / axis.output, pixel % axis.output);
        image * self.patches(axis) + at / axis.dilation / self.outputs * axis.dilation + at % axis.dilation
    }

    /// The outputs that lie within the image, of the patch that starts at `first`.
    #[inline(always)]
    fn live_outputs(&self, axis: &WindowAxis, first: usize) -> usize {
        self.outputs.min((axis.output - first).div_ceil(axis.dilation))
    }

    /// Whether the rounding of a patch would show in one of its windows.
    ///
    /// # Safety
    /// The patch must be one of the call's, and `zeros` a whole pixel.
    #[cold]
    unsafe fn leaks(&self, call: &Call, zeros: Grid, start: (usize, usize)) -> bool {
        let span = (self.pieces - 1) * self.taps + POINTS;
        let memory = Scratch::filled(span, 0f32);
        // SAFETY: the memory was just filled.
        let energies = unsafe { std::slice::from_raw_parts_mut(memory.ptr(), span) };
        for (index, own) in energies.iter_mut().enumerate() {
            // SAFETY: the caller's contract.
            *own =
                unsafe { energy(call.cpu, input_pixel(call, zeros, start, index), call.weights.channels[0]) };
        }
        let (total, outputs) = (energies.iter().sum(), self.live_outputs(&call.window[0], start.1));
        !energies.windows(self.kernel).take(outputs).all(|window| is_even(total, window.iter().sum()))
    }

    /// Samples the filters of one panel, in `f64`. Row `p` of `points` is that panel of point `p`.
    ///
    /// # Safety
    /// `filters` must be those of at most a panel's width of outputs. Each of the [`POINTS`] rows of `points` must be
    /// writable for a panel whose depth is `pieces` times `inputs` rounded up to whole vectors, which no other thread
    /// touches.
    pub unsafe fn transform_filters(&self, cpu: Cpu, filters: &[f32], inputs: usize, points: Grid) {
        let kernel = self.kernel;
        let (width, padded) = (cpu.panel_width(), inputs.next_multiple_of(cpu.lanes()));
        for (lane, filter) in filters.chunks_exact(inputs * kernel).enumerate() {
            for (input, taps) in filter.chunks_exact(kernel).enumerate() {
                for (piece, taps) in taps.chunks(self.taps).enumerate() {
                    let mut samples = [0.0; POINTS];
                    (samples[0], samples[POINTS - 1]) =
                        (-taps[0], taps.get(self.taps - 1).copied().unwrap_or(0.0));
                    for (pair, (point, [q0, q2])) in samples[1..].chunks_exact_mut(2).zip(PAIRS) {
                        let norm =
                            f64::from(2.0 * point * point * (q0 + point * point * (q2 + point * point)));
                        for (sample, x) in pair.iter_mut().zip([point, -point].map(f64::from)) {
                            *sample =
                                (taps.iter().rfold(0.0, |sum, &tap| sum * x + f64::from(tap)) / norm) as f32;
                        }
                    }
                    for (point, sample) in samples.into_iter().enumerate() {
                        // SAFETY: the caller vouches for the panel of every point.
                        unsafe { *points.at(point, (piece * padded + input) * width + lane) = sample };
                    }
                }
            }
        }
    }
}

/// Input pixel `index` of the patch with the given image and first output, or `zeros` if that is padding.
#[inline(always)]
fn input_pixel(call: &Call, zeros: Grid, (image, first): (usize, usize), index: usize) -> *const f32 {
    let axis = &call.window[0];
    let reach = index.saturating_mul(axis.dilation).saturating_add(first);
    let position = reach.checked_add_signed(-axis.pad_begin).filter(|&at| at < axis.input);
    position.map_or(zeros.ptr, |position| call.input.at(image * axis.input + position, 0))
}

vectorized! {
    /// Samples some patches. Row `p` of `samples` gets, for point `p`, a padded row for each piece of each.
    /// `on_leak` is told of those whose rounding would show.
    ///
    /// # Safety
    /// The call must have been checked against the filters of `line`, the patches must be its own, and `zeros` must be
    /// a whole pixel. Each of the [`POINTS`] rows of `samples` must be writable for the input channels, rounded up to
    /// whole vectors, for each piece of each patch.
    pub(super) unsafe fn sample_inputs<V>(
        line: &Line,
        call: &Call,
        zeros: Grid,
        patches: Range<usize>,
        samples: Grid,
        on_leak: &dyn Fn(usize),
    ) {
        let (axis, channels, mut to) = (call.window[0], call.weights.channels[0], samples);
        for patch in patches {
            // Every window holds pixel 2 or pixel 5, so a patch that is even with both needs no closer look.
            let (start, mut total, mut least) = (line.locate(&axis, patch), V::zero(), 0.0);
            for piece in 0..line.pieces {
                let (mut pixels, mut middle) = ([zeros.ptr.cast_const(); POINTS], [V::zero(); 2]);
                for (index, pixel) in pixels.iter_mut().enumerate() {
                    *pixel = input_pixel(call, zeros, start, piece * line.taps + index);
                }
                // SAFETY: the pixels are in the checked input, and the caller vouches for the samples.
                each_vector!(V, channels, |at, count| unsafe {
                    let (mut d, mut squares) = ([V::zero(); POINTS], V::zero());
                    for index in 0..POINTS {
                        d[index] = V::load_some(pixels[index].add(at), count);
                        squares = d[index].mul_add(d[index], squares);
                    }
                    (total, middle) = (total + squares, [d[2].mul_add(d[2], middle[0]), d[5].mul_add(d[5], middle[1])]);
                    (d[2] - d[4]).mul_add(V::splat(SPREAD), d[6] - d[0]).store(to.at(0, at));
                    (d[3] - d[5]).mul_add(V::splat(SPREAD), d[7] - d[1]).store(to.at(POINTS - 1, at));
                    for (index, &(point, [q0, q2])) in PAIRS.iter().enumerate() {
                        let even = d[2].mul_add(V::splat(q0), d[4].mul_add(V::splat(q2), d[6]));
                        let odd = d[1].mul_add(V::splat(q0), d[3].mul_add(V::splat(q2), d[5]));
                        odd.mul_add(V::splat(point), even).store(to.at(1 + 2 * index, at));
                        odd.mul_add(V::splat(-point), even).store(to.at(2 + 2 * index, at));
                    }
                });
                to = to.from(0, channels.next_multiple_of(V::LANES));
                least = if piece == 0 { middle[0].sum().min(middle[1].sum()) } else { least };
            }
            // SAFETY: the caller's contract.
            if !is_even(total.sum(), least) && unsafe { line.leaks(call, zeros, start) } {
                on_leak(patch);
            }
        }
    }
}

vectorized! {
    /// Interpolates one patch and applies the epilogue. Row `p` of `products` is its padded row for point `p`.
    ///
    /// # Safety
    /// The call must have been checked against the filters of `line`, and the patch must be its own, with no other
    /// thread at its outputs. `products` must hold [`POINTS`] rows of the output channels, rounded up to whole vectors.
    pub(super) unsafe fn transform_output<V>(line: &Line, call: &Call, patch: usize, products: Grid) {
        let (axis, channels) = (call.window[0], call.weights.channels[1]);
        let (image, first) = line.locate(&axis, patch);
        let (rows, pixel) = (line.live_outputs(&axis, first), image * axis.output + first);
        let output = Grid::new(call.output.at(pixel, 0), call.output.stride.wrapping_mul(axis.dilation));
        let epilogue = call.epilogue.from(pixel, 0).every(axis.dilation);
        // SAFETY: the caller vouches for the products, and only pixels within the image are touched.
        unsafe {
            each_vector!(V, channels, |at, count| {
                // The terms of each pair for even powers, and for odd ones.
                let mut terms = [[V::zero(); 3]; 2];
                for index in 0..PAIRS.len() {
                    let (plus, minus) = (V::load(products.at(1 + 2 * index, at)), V::load(products.at(2 + 2 * index, at)));
                    (terms[0][index], terms[1][index]) = (plus + minus, plus - minus);
                }
                macro_rules! rows {
                    ($($row:literal)*) => {$(
                        if $row < rows {
                            let ([one, two, half], power) = (terms[usize::rem_euclid($row, 2)], 2f32.powi($row));
                            let mut sum = two.mul_add(V::splat(power), half.mul_add(V::splat(1.0 / power), one));
                            if $row == 0 || $row == line.outputs - 1 {
                                sum = sum + V::load(products.at(if $row == 0 { 0 } else { POINTS - 1 }, at));
                            }
                            let mut tile = [[sum]];
                            epilogue.head(&mut tile, $row, at, count);
                            tile[0][0].store_some(output.at($row, at), count);
                        }
                    )*};
                }
                rows!(0 1 2 3 4 5);
            });
            epilogue.tail(call.cpu, output, rows, channels);
        }
    }
}
