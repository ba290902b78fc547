//! Quantising and dequantising slices.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use sardonyx_cpu::Executor;

use super::{Codes, Quantization};
use crate::cpu::Cpu;
use crate::family::{Members, kernel, probe_values};
use crate::math::ROUNDER;
use crate::simd::{Vector, each_vector, unrolled, vectorized};
use crate::view::Grid;

kernel! {
    /// Conversion between `f32` and 8-bit integers.
    Quantize: "q8_convert", ["f32", "u8", "i8"], Members::PLAIN, scratch: false
}

impl Quantize {
    /// The least and the greatest of zero and the values that are not NaN.
    pub fn range(self, executor: &Executor, values: &[f32]) -> (f32, f32) {
        let range = Mutex::new((0f32, 0f32));
        executor.parallel_for("range", values.len(), self.cpu.flat_grain(1), |part| {
            let (low, high) = scan(self.cpu, &values[part]);
            let mut range = range.lock().unwrap_or_else(PoisonError::into_inner);
            *range = (range.0.min(low), range.1.max(high));
        });
        let (low, high) = range.into_inner().unwrap_or_else(PoisonError::into_inner);
        // Adding zero settles the sign of a zero, which would otherwise depend on the order.
        (low + 0.0, high + 0.0)
    }

    /// Computes `round(x/scale) + zero_point`, with ties to even, saturated. NaN gives the lowest byte.
    /// The channel changes every `inner` elements.
    pub fn quantize(
        self,
        executor: &Executor,
        quantization: &Quantization,
        inner: usize,
        input: &[f32],
        output: &mut [u8],
    ) {
        convert(self.cpu, executor, quantization, inner, input, output, &|channels, from, to| {
            quantize_run(self.cpu, quantization, channels, from, to)
        });
    }

    /// Computes `(byte − zero_point)·scale`. The channel changes every `inner` elements.
    pub fn dequantize(
        self,
        executor: &Executor,
        quantization: &Quantization,
        inner: usize,
        input: &[u8],
        output: &mut [f32],
    ) {
        convert(self.cpu, executor, quantization, inner, input, output, &|channels, from, to| {
            dequantize_run(self.cpu, quantization, channels, from, to)
        });
    }

    fn probe(self) -> Vec<f32> {
        let (mut values, mut bytes) = (probe_values(150), [0; 150]);
        let (low, high) = self.range(Executor::serial(), &values);
        let quantization = Quantization { signed: true, zero_points: &[3], scales: &[(high - low) / 300.0] };
        self.quantize(Executor::serial(), &quantization, 1, &values, &mut bytes);
        self.dequantize(Executor::serial(), &quantization, 1, &bytes, &mut values);
        values
    }
}

/// Converts elements that all have one channel, or each their own.
type Run<'a, A, B> = &'a (dyn Fn(Range<usize>, &[A], &mut [B]) + Sync);

fn convert<A: Sync, B: Send>(
    cpu: Cpu,
    executor: &Executor,
    quantization: &Quantization,
    inner: usize,
    input: &[A],
    output: &mut [B],
    run: Run<A, B>,
) {
    assert_eq!(input.len(), output.len(), "the input and the output differ in length");
    let channels = quantization.scales.len().max(quantization.zero_points.len()).max(1);
    quantization.check(channels);
    let inner = if channels == 1 { input.len() } else { inner };
    executor.parallel_chunks("quantize", output, 1, cpu.flat_grain(1), |mut at, mut rest| {
        while !rest.is_empty() {
            let channel = at / inner % channels;
            let len = rest.len().min(if inner == 1 { channels - channel } else { inner - at % inner });
            let (piece, after) = rest.split_at_mut(len);
            run(channel..channel + if inner == 1 { len } else { 1 }, &input[at..][..len], piece);
            (at, rest) = (at + len, after);
        }
    });
}

/// Maps elements that each have their own channel, in loops simple enough to be vectorised.
#[inline(always)]
fn map_run<A: Copy, B>(
    quantization: &Quantization,
    channels: Range<usize>,
    from: &[A],
    to: &mut [B],
    f: impl Fn(A, u8, f32) -> B,
) {
    let (first, pairs) = (channels.start, to.iter_mut().zip(from));
    if quantization.zero_points.len() == quantization.scales.len() {
        let parameters = quantization.zero_points[first..].iter().zip(&quantization.scales[first..]);
        for ((to, &from), (&zero, &scale)) in pairs.zip(parameters) {
            *to = f(from, zero ^ quantization.flip(), scale);
        }
    } else {
        for ((to, &from), channel) in pairs.zip(channels) {
            *to = f(from, quantization.zero(channel), quantization.scale(channel));
        }
    }
}

vectorized! {
    fn quantize_channels<V>(quantization: &Quantization, channels: Range<usize>, from: &[f32], to: &mut [u8]) {
        let flip = quantization.flip();
        map_run(quantization, channels, from, to, #[inline(always)] |value, zero, scale| {
            let (steps, low, high) = (value / scale, -f32::from(zero), f32::from(255 - zero));
            let steps = if steps > low { steps } else { low };
            let steps = if steps < high { steps } else { high };
            ((steps + ROUNDER).to_bits() as u8).wrapping_add(zero) ^ flip
        });
    }
}

vectorized! {
    fn dequantize_channels<V>(quantization: &Quantization, channels: Range<usize>, from: &[u8], to: &mut [f32]) {
        let flip = quantization.flip();
        map_run(quantization, channels, from, to, #[inline(always)] |byte, zero, scale| {
            (i32::from(byte ^ flip) - i32::from(zero)) as f32 * scale
        });
    }
}

/// A [`Run`] that quantises.
fn quantize_run(cpu: Cpu, quantization: &Quantization, channels: Range<usize>, from: &[f32], to: &mut [u8]) {
    if channels.len() > 1 {
        return quantize_channels(cpu, quantization, channels, from, to);
    }
    let (from, len) = (Grid::optional_row(Some(from), to.len()), to.len());
    // SAFETY: both are one row of this length.
    unsafe {
        quantize_rows(
            cpu,
            quantization.of_channel(channels.start),
            from,
            Grid::new(to.as_mut_ptr(), 0),
            1,
            len,
        )
    }
}

/// A [`Run`] that dequantises.
fn dequantize_run(
    cpu: Cpu,
    quantization: &Quantization,
    channels: Range<usize>,
    from: &[u8],
    to: &mut [f32],
) {
    if channels.len() > 1 {
        return dequantize_channels(cpu, quantization, channels, from, to);
    }
    let (from, len) = (Grid::optional_row(Some(from), to.len()), to.len());
    // SAFETY: both are one row of this length.
    unsafe {
        dequantize_rows(
            cpu,
            quantization.of_channel(channels.start),
            from,
            Grid::new(to.as_mut_ptr(), 0),
            1,
            len,
        )
    }
}

impl Codes {
    /// Rounds the lanes of four vectors, which count steps, into `count` consecutive bytes.
    ///
    /// # Safety
    /// `count` must be at most `4 * V::LANES`, and `to` writable for that many bytes.
    #[inline(always)]
    pub(crate) unsafe fn store<V: Vector>(self, steps: [V; 4], to: *mut u8, count: usize) {
        let bytes = V::to_codes(steps, self.zero()) ^ V::splat_byte(self.flip());
        // SAFETY: the caller vouches for `count` bytes.
        unsafe { bytes.store_some_bytes(to, count) }
    }

    /// Loads `count <= LANES` codes, as their steps from zero.
    ///
    /// # Safety
    /// `count` must be at most `V::LANES`, and `from` readable for that many bytes.
    #[inline(always)]
    pub(crate) unsafe fn load<V: Vector>(self, from: *const u8, count: usize) -> V {
        // SAFETY: the caller vouches for `count` bytes; a partial vector is read through a whole one.
        let bytes = unsafe {
            match count == V::LANES {
                true => V::load_bytes(from),
                false => V::load_bytes(V::load_some_bytes(from, count).lanes().as_ptr().cast()),
            }
        };
        (bytes ^ V::splat_bits(self.flip().into())).i32_to_f32() - V::splat(self.zero().into())
    }
}

vectorized! {
    /// Quantises a block.
    ///
    /// # Safety
    /// The grids must be disjoint and hold `rows` by `columns` elements. No other thread may touch those of `to`.
    pub(crate) unsafe fn quantize_rows<V>(codes: Codes, from: Grid, to: Grid<u8>, rows: usize, columns: usize) {
        let (rows, columns) = if from.stride == columns && to.stride == columns { (1, rows * columns) } else { (rows, columns) };
        for row in 0..rows {
            // SAFETY: the caller vouches for both rows.
            each_vector!(V, bytes: columns, |at, count| unsafe {
                let mut steps = [V::zero(); 4];
                unrolled!(vector in 0..4 => if vector * V::LANES < count {
                    let live = V::LANES.min(count - vector * V::LANES);
                    steps[vector] = V::load_some(from.at(row, at + vector * V::LANES), live).steps_of(codes.scale);
                });
                codes.store(steps, to.at(row, at), count)
            });
        }
    }
}

vectorized! {
    /// Dequantises a block.
    ///
    /// # Safety
    /// The grids must be disjoint and hold `rows` by `columns` elements. No other thread may touch those of `to`.
    pub(crate) unsafe fn dequantize_rows<V>(codes: Codes, from: Grid<u8>, to: Grid, rows: usize, columns: usize) {
        let (rows, columns) = if from.stride == columns && to.stride == columns { (1, rows * columns) } else { (rows, columns) };
        for row in 0..rows {
            // SAFETY: the caller vouches for both rows.
            each_vector!(V, columns, |at, count| unsafe {
                (codes.load::<V>(from.at(row, at), count) * V::splat(codes.scale)).store_some(to.at(row, at), count)
            });
        }
    }
}

vectorized! {
    fn scan<V>(values: &[f32]) -> (f32, f32) {
        // Four of each, since one comparison must wait for the last.
        let (mut lows, mut highs) = ([V::zero(); 4], [V::zero(); 4]);
        for values in values.chunks(4 * V::LANES) {
            for index in 0..4 {
                let count = if values.len() == 4 * V::LANES { V::LANES } else { values.len().saturating_sub(index * V::LANES).min(V::LANES) };
                // SAFETY: the elements are in the slice.
                let value = unsafe { V::load_some(values.as_ptr().add((index * V::LANES).min(values.len())), count) };
                let value = value & value.equal(value);
                (lows[index], highs[index]) = (lows[index].at_most(value), highs[index].at_least(value));
            }
        }
        let low = lows[0].at_most(lows[1]).at_most(lows[2].at_most(lows[3]));
        let high = highs[0].at_least(highs[1]).at_least(highs[2].at_least(highs[3]));
        (low.fold(f32::min), high.fold(f32::max))
    }
}
