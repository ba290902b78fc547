//! F(4×4, 3×3) on 8-bit images, without any rounding.
//!
//! Sampled at 0, ±1, ±2 and ∞, bytes grow a hundredfold and weights 49-fold, so both fit in 16 bits.
//! Interpolation gives 576 times each sum, modulo 2³². The factor 9 has an inverse there and the factor 64
//! takes six bits, which leaves the sum itself if that fits in 26.

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::OutOfMemory;

use super::points::{Points, Transforms};
use super::square::{INPUTS, OUTPUTS, POINTS, Patch, patches, six};
use crate::conv::window::WindowAxis;
use crate::conv::{checked_pixels, probe_window};
use crate::epilogue::{Epilogue, Finish};
use crate::gemm::operands::Format;
use crate::gemm::tile;
use crate::isa::{InstructionSet, Isa};
use crate::quantized::convert::quantize_rows;
use crate::quantized::integer::IntegerGemm;
use crate::quantized::{Codes, Quantization};
use crate::registry::{kernel, probe_values};
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, Vector, each_vector, vectorized};
use crate::view::{Grid, Rows, RowsMut, volume};

kernel! {
    /// Exact 3×3 convolutions of stride 1, of channels-last `u8` or `i8` images.
    IntegerConv: "q8_conv", ["u8", "i8", "f32"], tile: Some(tile::shape), scratch: true
}

/// Sums must stay below this in magnitude.
const SUM_LIMIT: u64 = 1 << 25;
/// Nine times this is 1, modulo 2³².
const NINTH: u32 = 0x38e3_8e39;

/// Weights of shape `[outputs, inputs, 3, 3]`. A channel of their quantisation is an output.
#[derive(Clone, Copy, Debug)]
pub struct IntegerFilters<'a> {
    /// The weights.
    pub bytes: &'a [u8],
    /// The channels of the output.
    pub outputs: usize,
    /// Their zero points; scales play no part.
    pub quantization: Quantization<'a>,
}

impl IntegerFilters<'_> {
    fn inputs(&self) -> usize {
        self.bytes.len() / self.outputs.max(1) / 9
    }

    /// The weights of one output, less their zero point.
    #[inline(always)]
    fn steps(&self, output: usize, taps: Range<usize>) -> impl Iterator<Item = i16> {
        let (flip, zero) = (self.quantization.flip(), i16::from(self.quantization.zero(output)));
        self.bytes[output * 9 * self.inputs()..][taps].iter().map(move |&byte| i16::from(byte ^ flip) - zero)
    }

    /// Whether [`IntegerConv`] takes them: it needs a vector of pairs of channels, and sums that no input can
    /// make too large.
    pub fn are_usable(&self) -> bool {
        let (inputs, outputs) = (self.inputs(), self.outputs);
        let is_small = |output| {
            let sums =
                |(sum, size): (i32, i32), step: i16| (sum + i32::from(step), size + i32::from(step.abs()));
            let (sum, size) = self.steps(output, 0..9 * inputs).fold((0, 0), sums);
            255 * u64::from((size.unsigned_abs() + sum.unsigned_abs()) / 2) < SUM_LIMIT
        };
        self.quantization.check(outputs);
        (2 * MAX_LANES..1 << 16).contains(&inputs)
            && inputs.is_multiple_of(2)
            && self.bytes.len() == 9 * inputs * outputs
            && (0..outputs).all(is_small)
    }
}

/// [`IntegerFilters`], sampled for one kernel.
#[derive(Debug)]
pub struct PackedFilters {
    isa: Isa,
    inputs: usize,
    outputs: usize,
    points: Points,
}

impl PackedFilters {
    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.points.bytes()
    }
}

/// The operands of an integer convolution.
#[derive(Clone, Copy, Debug)]
pub struct IntegerImages<'a> {
    /// The number of images.
    pub images: usize,
    /// Both axes. Padding stands for zero.
    pub window: [WindowAxis; 2],
    /// The dense pixels.
    pub pixels: &'a [u8],
    /// Their quantisation.
    pub codes: Codes,
    /// The weights.
    pub filters: &'a PackedFilters,
    /// Their scales: one for each output, one for all, or none.
    pub scales: &'a [f32],
    /// Added to the sums of each output channel, before any scale.
    pub bias: Option<&'a [i32]>,
}

/// The dense pixels that an integer convolution yields.
#[derive(Debug)]
pub enum IntegerPixels<'a> {
    /// The sums times both scales, through the epilogue.
    Floats(&'a mut [f32]),
    /// Those values quantised again.
    Codes(&'a mut [u8], Codes),
}

impl IntegerConv {
    /// Whether this is faster than a product of patches, for images of so many output pixels if that is known.
    /// With an instruction that multiplies bytes exactly, it is not expected to be.
    pub fn pays(inputs: usize, outputs: usize, pixels: Option<usize>) -> bool {
        let has_dot =
            matches!(IntegerGemm::select().isa.set(), InstructionSet::Avx512Vnni | InstructionSet::NeonDot);
        !has_dot && outputs >= 2 * super::MIN_CHANNELS && super::pays(inputs, outputs, pixels)
    }

    /// Samples filters that [are usable](IntegerFilters::are_usable).
    pub fn pack(self, executor: &Executor, filters: &IntegerFilters) -> Result<PackedFilters, OutOfMemory> {
        assert!(filters.are_usable(), "the filters cannot be convolved exactly");
        let (isa, inputs, outputs) = (self.isa, filters.inputs(), filters.outputs);
        let points =
            Points::build(executor, isa, Format::I16Pairs, [POINTS, inputs / 2, outputs], &|columns, to| {
                // SAFETY: `build` gives this panel of each point.
                unsafe { transform_filters(isa, filters, columns, to) }
            })?;
        Ok(PackedFilters { isa, inputs, outputs, points })
    }

    /// Convolves some images. The rows of the epilogue's matrices are pixels.
    pub fn convolve(
        self,
        executor: &Executor,
        images: &IntegerImages,
        output: IntegerPixels,
        epilogue: &Epilogue,
    ) {
        let (&IntegerImages { window, codes, filters, .. }, isa) = (images, self.isa);
        let is_plain = |axis: &WindowAxis| [axis.kernel, axis.stride, axis.dilation] == [3, 1, 1];
        assert!(filters.isa == isa && window.iter().all(is_plain), "the filters are another convolution's");
        let ((inputs, outputs), channels) = (checked_pixels(images.images, &window), filters.outputs);
        let scales = Quantization { scales: images.scales, ..Quantization::default() };
        scales.check(channels);
        let (padding, factors) =
            (Scratch::filled(filters.inputs, codes.zero_point), Scratch::<f32>::new(channels));
        for channel in 0..channels {
            // SAFETY: there is room for each channel.
            unsafe { factors.ptr().add(channel).write(codes.scale * scales.scale(channel)) };
        }
        let (floats, quantized) = match output {
            IntegerPixels::Floats(to) => (RowsMut::new(to, channels).checked(outputs, channels), None),
            IntegerPixels::Codes(to, codes) => {
                (Grid::ABSENT, Some((RowsMut::new(to, channels).checked(outputs, channels), codes)))
            }
        };
        let call = Call {
            images,
            input: Rows::new(images.pixels, filters.inputs).checked(inputs, filters.inputs),
            padding: Grid::new(padding.ptr(), 0),
            bias: Grid::optional_row(images.bias, channels),
            factors: Grid::new(factors.ptr(), 0),
            finish: epilogue.checked(outputs, channels),
            floats,
            quantized,
        };
        // SAFETY: the operands were just checked.
        unsafe { filters.points.convolve(executor, volume([images.images, patches(&window)]), &call) }
    }

    fn probe(self) -> Vec<f32> {
        let bytes: Vec<u8> = probe_values(9 * 34 * 37).iter().map(|value| value.to_bits() as u8).collect();
        let (codes, mut output) = (Codes { signed: true, zero_point: 3, scale: 1e-4 }, vec![0.0; 25 * 37]);
        let filters = IntegerFilters { bytes: &bytes, outputs: 37, quantization: codes.as_lists() };
        if let Ok(filters) = &self.pack(Executor::serial(), &filters) {
            let window = [probe_window(5); 2];
            let images =
                IntegerImages { images: 1, window, pixels: &bytes, codes, filters, scales: &[], bias: None };
            self.convolve(
                Executor::serial(),
                &images,
                IntegerPixels::Floats(&mut output),
                &Epilogue::default(),
            );
        }
        output
    }
}

/// A checked call.
struct Call<'a> {
    images: &'a IntegerImages<'a>,
    input: Grid<u8>,
    /// A pixel of zero points.
    padding: Grid<u8>,
    bias: Grid<i32>,
    /// The product of the scales, for each output channel.
    factors: Grid,
    finish: Finish,
    /// The output, unless it is `quantized`.
    floats: Grid,
    quantized: Option<(Grid<u8>, Codes)>,
}

impl Transforms for Call<'_> {
    unsafe fn sample(&self, patches: Range<usize>, samples: Grid) {
        // SAFETY: the caller's contract.
        unsafe { transform_inputs(self.images.filters.isa, self, patches, samples) }
    }

    unsafe fn interpolate(&self, patch: usize, products: Grid) {
        let (&PackedFilters { isa, outputs: channels, .. }, window) =
            (self.images.filters, &self.images.window);
        let (patch, width) = (Patch::locate(window, patch), window[1].output);
        let memory = Scratch::new(if self.floats.present() { 0 } else { OUTPUTS * OUTPUTS * channels });
        let lines = match self.floats.present() {
            true => Grid::new(self.floats.at(patch.corner, 0), width * channels),
            false => Grid::new(memory.ptr(), OUTPUTS * channels),
        };
        // SAFETY: the caller vouches for the products, and only the patch's pixels are touched.
        unsafe {
            transform_output(isa, self, &patch, products, lines);
            for (line, pixel) in
                (0..patch.rows).map(|y| (Grid::new(lines.at(y, 0), channels), patch.corner + y * width))
            {
                self.finish.from(pixel, 0).tail(isa, line, patch.columns, channels);
                if let Some((output, codes)) = self.quantized {
                    quantize_rows(isa, codes, line, output.from(pixel, 0), patch.columns, channels);
                }
            }
        }
    }
}

vectorized! {
    /// Samples the filters of one panel. Row `p` of `points` is that panel of point `p`.
    unsafe fn transform_filters<V>(filters: &IntegerFilters, columns: Range<usize>, points: Grid) {
        const POWERS: [[i16; 3]; INPUTS] = [[1, 0, 0], [1, 1, 1], [1, -1, 1], [1, 2, 4], [1, -2, 4], [0, 0, 1]];
        let (len, mut taps) = (4 * V::LANES, [[0i16; 4 * MAX_LANES]; 9]);
        for pair in 0..filters.inputs() / 2 {
            for (lane, output) in columns.clone().enumerate() {
                for (index, step) in filters.steps(output, 18 * pair..18 * pair + 18).enumerate() {
                    taps[index % 9][2 * lane + index / 9] = step;
                }
            }
            for (i, down) in POWERS.iter().enumerate() {
                let mut line = [[0i16; 4 * MAX_LANES]; 3];
                for (x, line) in line.iter_mut().enumerate() {
                    for at in 0..len {
                        line[at] = down[0] * taps[x][at] + down[1] * taps[3 + x][at] + down[2] * taps[6 + x][at];
                    }
                }
                for (j, across) in POWERS.iter().enumerate() {
                    // SAFETY: the caller vouches for the panel of every point.
                    let to = unsafe { std::slice::from_raw_parts_mut(points.at(i * INPUTS + j, pair * len / 2).cast(), len) };
                    for (at, to) in to.iter_mut().enumerate() {
                        *to = across[0] * line[0][at] + across[1] * line[1][at] + across[2] * line[2][at];
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn forward<V: Vector>(d: [V; INPUTS]) -> [V; INPUTS] {
    let (even_one, odd_one) = (d[4].sub_i32(d[2].shift_left(2)), d[3].sub_i32(d[1].shift_left(2)));
    let (even_two, odd) = (d[4].sub_i32(d[2]), d[3].sub_i32(d[1]));
    [
        d[0].sub_i32(d[2]).shift_left(2).add_i32(even_two),
        even_one.add_i32(odd_one),
        even_one.sub_i32(odd_one),
        even_two.add_i32(odd.shift_left(1)),
        even_two.sub_i32(odd.shift_left(1)),
        d[5].sub_i32(d[3]).sub_i32(odd.shift_left(2)),
    ]
}

/// 24 times the outputs.
#[inline(always)]
fn backward<V: Vector>(m: [V; INPUTS]) -> [V; OUTPUTS] {
    let (even_one, odd_one) = (m[1].add_i32(m[2]).shift_left(2), m[1].sub_i32(m[2]).shift_left(2));
    let (even_two, odd_two) = (m[3].add_i32(m[4]), m[3].sub_i32(m[4]));
    [
        m[0].mul_i32(V::splat_bits(6)).add_i32(even_two).sub_i32(even_one),
        odd_two.shift_left(1).sub_i32(odd_one),
        even_two.shift_left(2).sub_i32(even_one),
        m[5].mul_i32(V::splat_bits(24)).add_i32(odd_two.shift_left(3)).sub_i32(odd_one),
    ]
}

vectorized! {
    /// A lane holds two channels as the number `low + 2¹⁶·high`, on which the transform is linear.
    unsafe fn transform_inputs<V>(call: &Call, patches: Range<usize>, samples: Grid) {
        let (&IntegerImages { window: [down, across], codes, .. }, channels) = (call.images, call.images.filters.inputs);
        let both = |half: u32| V::splat_bits(half * 0x1_0001);
        let (bytes, flip, borrow) = (both(0xff), both(codes.as_lists().flip().into()), V::splat_bits(0x8000));
        // Of a constant patch, only the sample at (1, 1) is not zero.
        let zero_sample = both(36 * u32::from(codes.as_lists().zero(0)));
        for (row, patch) in patches.enumerate() {
            let Patch { image, top, left, .. } = Patch::locate(&[down, across], patch);
            let pixels = six!(|y| six!(|x| {
                let (y, x) = ((top + y).wrapping_add_signed(-down.pad_begin), (left + x).wrapping_add_signed(-across.pad_begin));
                let is_inside = y < down.input && x < across.input;
                if is_inside { call.input.at((image * down.input + y) * across.input + x, 0) } else { call.padding.ptr }
            }));
            // The last vector overlaps the one before.
            for at in (0..channels).step_by(2 * V::LANES).map(|at| at.min(channels - 2 * V::LANES)) {
                let mut lines = [[V::zero(); INPUTS]; INPUTS];
                // SAFETY: the pixels are in the checked input, and the caller vouches for the samples.
                unsafe {
                    for (line, pixels) in lines.iter_mut().zip(&pixels) {
                        *line = forward(six!(|x| (V::load_i8_pairs(pixels[x].add(at).cast()) & bytes) ^ flip));
                    }
                    for x in 0..INPUTS {
                        let mut column = forward(six!(|y| lines[y][x]));
                        if x == 1 {
                            column[1] = column[1].sub_i32(zero_sample);
                        }
                        let to = samples.at(x, row * (channels / 2).next_multiple_of(V::LANES) + at / 2);
                        // This gives back what a negative low half has borrowed from the high one.
                        six!(|y| (column[y].add_i32(borrow) ^ borrow).store(to.add(y * INPUTS * samples.stride)));
                    }
                }
            }
        }
    }
}

vectorized! {
    /// Interpolates a patch, and applies the epilogue's head. A row of `lines` gets a line of its dense pixels.
    unsafe fn transform_output<V>(call: &Call, patch: &Patch, products: Grid, lines: Grid) {
        let (width, channels) = (call.images.window[1].output, call.images.filters.outputs);
        let finish = call.finish.from(patch.corner, 0);
        let (sign, unsigned) = (V::splat_bits(1 << 31), V::splat_bits(SUM_LIMIT as u32));
        // SAFETY: the caller vouches for the products and the lines.
        each_vector!(V, channels, |at, count| unsafe {
            let bias = if call.bias.present() { V::load_some(call.bias.at(0, at).cast(), count) } else { V::zero() };
            let (bias, factor) = (bias.sub_i32(unsigned), V::load_some(call.factors.at(0, at), count));
            let columns = six!(|x| backward(six!(|y| V::load(products.at(y * INPUTS + x, at)))));
            for y in 0..patch.rows {
                let mut tile = [[V::zero()]; OUTPUTS];
                for (value, multiple) in tile.iter_mut().zip(backward(six!(|x| columns[x][y % OUTPUTS]))) {
                    let sum = (multiple.mul_i32(V::splat_bits(NINTH)) ^ sign).shift_right(6).add_i32(bias);
                    value[0] = sum.i32_to_f32() * factor;
                }
                finish.store_line(tile, patch.columns, y * width, at, count, Grid::new(lines.at(y, at), channels));
            }
        });
    }
}
