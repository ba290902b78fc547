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
use crate::conv::ConvShape;
use crate::conv::integer::{Call, Filters};
use crate::cpu::Cpu;
use crate::gemm::operands::Format;
use crate::quantized::integer::sink::Tables;
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, Vector, vectorized};
use crate::view::Grid;

/// Sums must stay below this in magnitude.
const SUM_LIMIT: u32 = 1 << 25;
/// Nine times this is 1, modulo 2³².
const NINTH: u32 = 0x38e3_8e39;

/// The sampled filters of an 8-bit convolution.
#[derive(Debug)]
pub(in crate::conv) struct IntegerWinograd(Points);

sardonyx_tensor::stored!(struct IntegerWinograd { 0 });

impl IntegerWinograd {
    /// Samples the filters, if that is exact for every input and expected to be faster than a plain product. It
    /// is not where an instruction multiplies bytes exactly.
    pub fn pack(
        executor: &Executor,
        cpu: Cpu,
        shape: &ConvShape,
        filters: &Filters,
    ) -> Result<Option<Self>, OutOfMemory> {
        let (inputs, outputs) = (shape.input_channels, shape.output_channels);
        let is_plain = matches!(
            (shape.groups, shape.kernel, shape.strides, shape.dilations),
            (1, [3, 3], [1, 1], [1, 1])
        );
        let fills_pairs = (2 * MAX_LANES..1 << 16).contains(&inputs) && inputs.is_multiple_of(2);
        let pays = outputs >= 2 * super::MIN_CHANNELS && super::pays(inputs, outputs, shape.output_pixels);
        let is_small = |output| {
            let sums =
                |(sum, size): (i32, i32), step: i16| (sum + i32::from(step), size + i32::from(step.abs()));
            let (sum, size) = filters.steps(output, 0..9 * inputs).fold((0, 0), sums);
            255 * u64::from((size.unsigned_abs() + sum.unsigned_abs()) / 2) < SUM_LIMIT.into()
        };
        if cpu.has_byte_dot() || !(is_plain && fills_pairs && pays && (0..outputs).all(is_small)) {
            return Ok(None);
        }
        let sizes = [POINTS, inputs / 2, outputs];
        // SAFETY: `build` gives this panel of each point.
        let sample = |columns, to| unsafe { transform_filters(cpu, filters, columns, to) };
        Ok(Some(Self(Points::build(executor, cpu, Format::I16Pairs, sizes, &sample)?)))
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// Computes the output of a call.
    ///
    /// # Safety
    /// The call must have been checked against these filters, and they must have been packed for its `Cpu`.
    pub unsafe fn convolve(&self, executor: &Executor, call: &Call) {
        call.sink.with_tables(0..call.channels[1], None, |tables| {
            // SAFETY: the caller's contract.
            unsafe {
                self.0.convolve(
                    executor,
                    call.cpu,
                    call.images * patches(call.window),
                    &Stages { call, tables },
                )
            }
        })
    }
}

struct Stages<'a> {
    call: &'a Call<'a>,
    tables: Tables,
}

impl Transforms for Stages<'_> {
    unsafe fn sample(&self, patches: Range<usize>, samples: Grid) {
        // SAFETY: the caller's contract.
        unsafe { transform_inputs(self.call.cpu, self.call, patches, samples) }
    }

    unsafe fn interpolate(&self, patch: usize, products: Grid) {
        let (&Call { cpu, window, sink, .. }, channels) = (self.call, self.call.channels[1]);
        let (patch, pitch) = (Patch::locate(window, patch), channels.next_multiple_of(cpu.lanes()));
        let memory = Scratch::new(OUTPUTS * OUTPUTS * pitch);
        let sums = Grid::new(memory.ptr(), pitch);
        // SAFETY: the caller vouches for the products, and only the patch's pixels are touched.
        unsafe {
            transform_output(cpu, products, sums);
            for y in 0..patch.rows {
                let first = patch.corner + y * window[1].output;
                sink.receive(
                    self.tables,
                    sums.from(y * OUTPUTS, 0),
                    first..first + patch.columns,
                    0..channels,
                );
            }
        }
    }
}

vectorized! {
    /// Samples the filters of one panel. Row `p` of `points` is that panel of point `p`.
    ///
    /// # Safety
    /// Each of the [`POINTS`] rows of `points` must be writable for a panel two vectors wide, with a row of words for
    /// each pair of input channels. No other thread may touch those panels.
    unsafe fn transform_filters<V>(filters: &Filters, columns: Range<usize>, points: Grid) {
        const POWERS: [[i16; 3]; INPUTS] = [[1, 0, 0], [1, 1, 1], [1, -1, 1], [1, 2, 4], [1, -2, 4], [0, 0, 1]];
        let (len, mut taps) = (4 * V::LANES, [[0i16; 4 * MAX_LANES]; 9]);
        for pair in 0..filters.depth / 9 / 2 {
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
    ///
    /// # Safety
    /// That of [`Transforms::sample`]. The input's channels must be even in number, and at least twice the lanes.
    unsafe fn transform_inputs<V>(call: &Call, patches: Range<usize>, samples: Grid) {
        let (down, across, codes, channels) = (call.window[0], call.window[1], call.codes, call.channels[0]);
        let both = |half: u32| V::splat_bits(half * 0x1_0001);
        let (bytes, flip, borrow) = (both(0xff), both(codes.flip().into()), V::splat_bits(0x8000));
        // Of a constant patch, only the sample at (1, 1) is not zero.
        let zero_sample = both(36 * u32::from(codes.zero()));
        for (row, patch) in patches.enumerate() {
            let Patch { image, top, left, .. } = Patch::locate(&[down, across], patch);
            let pixels = six!(|y| six!(|x| {
                let (y, x) = ((top + y).wrapping_add_signed(-down.pad_begin), (left + x).wrapping_add_signed(-across.pad_begin));
                let is_inside = y < down.input && x < across.input;
                if is_inside { call.windows.input.at((image * down.input + y) * across.input + x, 0) } else { call.windows.filler.ptr }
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
    /// Interpolates a patch. Each of its pixels gets a row of `sums`, whose stride is whole vectors.
    ///
    /// # Safety
    /// `sums.stride` must be a multiple of the lanes. `products` must be readable for [`POINTS`] rows of that length,
    /// and `sums` writable for `OUTPUTS * OUTPUTS` rows.
    unsafe fn transform_output<V>(products: Grid, sums: Grid) {
        let (sign, offset) = (V::splat_bits(1 << 31), V::splat_bits(SUM_LIMIT));
        for at in (0..sums.stride).step_by(V::LANES) {
            // SAFETY: the caller vouches for the products and the sums.
            unsafe {
                let columns = six!(|x| backward(six!(|y| V::load(products.at(y * INPUTS + x, at)))));
                for y in 0..OUTPUTS {
                    for (x, multiple) in backward(six!(|x| columns[x][y])).into_iter().enumerate() {
                        let sum = (multiple.mul_i32(V::splat_bits(NINTH)) ^ sign).shift_right(6).sub_i32(offset);
                        sum.store(sums.at(y * OUTPUTS + x, at));
                    }
                }
            }
        }
    }
}
