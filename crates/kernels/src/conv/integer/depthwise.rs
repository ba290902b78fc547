//! Depthwise convolution of bytes.
//!
//! Interleaving the pixels under a few taps puts those of one channel in each lane, where one dot product
//! weighs them all. It also shuffles the channels: see [`place`].

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::{Buffer, OutOfMemory};

use super::{Call, Filters};
use crate::blocking::{balanced_block, blocks};
use crate::cpu::Cpu;
use crate::gemm::operands::RowTable;
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, Vector, each_vector, unrolled, vectorized};
use crate::view::{Grid, volume};

/// The sums, and the pointers to taps, that are held at a time.
const HELD_SUMS: usize = 3 << 10;
const HELD_POINTERS: usize = 1 << 10;

#[derive(Debug)]
pub(super) struct Depthwise {
    /// The taps in a lane: four of `i8`, or two of `i16`.
    lane_taps: usize,
    /// For each vector of channels and each lane's worth of taps, four vectors of weights less their zero points.
    weights: Buffer,
    /// Of each channel's weights.
    sums: Buffer,
}

sardonyx_tensor::stored!(struct Depthwise { lane_taps, weights, sums });

/// The lane, counted over four vectors, in which interleaving leaves a channel of a vector of bytes.
#[inline(always)]
fn place(channel: usize, lanes: usize) -> usize {
    channel / 4 % 4 * lanes + channel / 16 * 4 + channel % 4
}

impl Depthwise {
    pub fn pack(cpu: Cpu, filters: &Filters, channels: usize) -> Result<Self, OutOfMemory> {
        let (taps, width) = (filters.depth, 4 * cpu.lanes());
        let fits_bytes = |channel| filters.steps(channel, 0..taps).all(|step| i8::try_from(step).is_ok());
        let lane_taps = if cpu.has_byte_dot() && (0..channels).all(fits_bytes) { 4 } else { 2 };
        let rounds = taps.div_ceil(lane_taps);
        let mut weights = Buffer::zeroed(volume([channels.next_multiple_of(width), rounds, 4]))?;
        let mut sums = Buffer::zeroed(4 * channels)?;
        let (words, bits) = (weights.as_mut_slice::<u32>(), 32 / lane_taps);
        for (channel, sum) in sums.as_mut_slice::<i32>().iter_mut().enumerate() {
            let first = channel / width * rounds * width + place(channel % width, cpu.lanes());
            for (tap, step) in filters.steps(channel, 0..taps).enumerate() {
                words[first + tap / lane_taps * width] |=
                    (step as u32 & ((1 << bits) - 1)) << (tap % lane_taps * bits);
                *sum = sum.wrapping_add(step.into());
            }
        }
        Ok(Self { lane_taps, weights, sums })
    }

    pub fn bytes(&self) -> usize {
        self.weights.len() + self.sums.len()
    }

    /// Computes the output of a call.
    ///
    /// # Safety
    /// The call must have been checked against these filters, and they must have been packed for its `Cpu`.
    pub unsafe fn convolve(&self, executor: &Executor, call: &Call) {
        let (&Call { cpu, windows, codes, sink, .. }, (taps, channels)) = (call, call.windows.segments());
        let dot_flip = if self.lane_taps == 4 { cpu.dot_flip() } else { 0 };
        let (flip, zero) = (codes.flip() ^ dot_flip, i32::from(codes.zero()) - i32::from(dot_flip));
        let held = (HELD_SUMS / channels).max(1);
        sink.with_tables(0..channels, Some((self.sums.as_slice(), zero)), |tables| {
            executor.parallel_for(
                "depthwise",
                call.pixels[1],
                cpu.element_grain(taps * channels / 16),
                |pixels| {
                    let memory = Scratch::new(held * channels + 4 * MAX_LANES);
                    let sums = Grid::new(memory.ptr(), channels);
                    for listed in
                        blocks(pixels.clone(), balanced_block(pixels.len(), HELD_POINTERS / taps, 1))
                    {
                        // SAFETY: the caller's contract. The scratch has a vector of bytes to spare, and each pixel
                        // is written by one thread.
                        unsafe {
                            windows.with_table(cpu, listed.clone(), 0..taps, |table| {
                                for rows in blocks(0..table.rows, balanced_block(table.rows, held, 1)) {
                                    weigh(cpu, self, table, rows.clone(), flip, sums);
                                    sink.receive(
                                        tables,
                                        sums,
                                        listed.start + rows.start..listed.start + rows.end,
                                        0..channels,
                                    );
                                }
                            })
                        };
                    }
                },
            )
        })
    }
}

vectorized! {
    /// Writes the raw sums of some rows of a table of bytes, from the first row of `sums` on.
    ///
    /// # Safety
    /// `filters` must have been packed for `cpu`. The table must be valid for `rows`, with a segment for each of the
    /// filters' taps and a run of their channels. `sums` must have a row for each, writable for the channels rounded up
    /// to 16: a row's excess spills into the next, or past the last.
    unsafe fn weigh<V, dot = true>(filters: &Depthwise, table: RowTable, rows: Range<usize>, flip: u8, sums: Grid) {
        let weights = filters.weights.as_slice::<f32>().as_ptr();
        // SAFETY: the caller's contract.
        unsafe {
            match filters.lane_taps {
                4 if V::HAS_BYTE_DOT => weigh_rows::<V, 4>(weights, table, rows, flip, sums),
                _ => weigh_rows::<V, 2>(weights, table, rows, flip, sums),
            }
        }
    }
}

/// # Safety
/// That of [`weigh`]. `weights` must be the filters' own, packed with `N` taps in a lane.
#[inline(always)]
unsafe fn weigh_rows<V: Vector, const N: usize>(
    weights: *const f32,
    table: RowTable,
    rows: Range<usize>,
    flip: u8,
    sums: Grid,
) {
    // SAFETY: the contract of `weigh`.
    unsafe {
        for (index, row) in rows.enumerate() {
            let to = sums.at(index, 0);
            // The usual kernel is unrolled, with its pointers in registers.
            if table.segments == 9 {
                let pixels: [_; 9] = std::array::from_fn(|tap| table.bytes(row, tap));
                match flip {
                    0 => weigh_pixel::<V, N>(weights, 9, |tap| pixels[tap], table.run, 0, to),
                    _ => weigh_pixel::<V, N>(weights, 9, |tap| pixels[tap], table.run, flip, to),
                }
            } else {
                weigh_pixel::<V, N>(
                    weights,
                    table.segments,
                    |tap| table.bytes(row, tap),
                    table.run,
                    flip,
                    to,
                );
            }
        }
    }
}

/// # Safety
/// `pixel` must give `channels` readable bytes for each tap, and `weights` must be packed for `V`, `N` and these sizes.
/// `to` must be writable for `channels` rounded up to 16.
#[inline(always)]
unsafe fn weigh_pixel<V: Vector, const N: usize>(
    mut weights: *const f32,
    taps: usize,
    pixel: impl Fn(usize) -> *const u8,
    channels: usize,
    flip: u8,
    to: *mut f32,
) {
    // SAFETY: the contract of `weigh`. A tap past the last has a weight of zero, and reads the last again.
    each_vector!(V, bytes: channels, |at, count| unsafe {
        let mut sums = [V::zero(); 4];
        macro_rules! add {
            (|$lane:ident| $tap:expr) => {{
                let mut pixels = [V::zero(); N];
                unrolled!($lane in 0..N => pixels[$lane] = V::load_some_bytes(pixel($tap).add(at), count) ^ V::splat_byte(flip));
                add_taps(&mut sums, pixels, weights);
                weights = weights.add(4 * V::LANES);
            }};
        }
        for round in 0..taps / N {
            add!(|lane| round * N + lane);
        }
        match taps % N {
            0 => {}
            // All odd squares end like this.
            1 => add!(|_lane| taps - 1),
            left => add!(|lane| taps - left + lane.min(left - 1)),
        }
        for run in (0..V::LANES / 4).take_while(|run| 16 * run < count) {
            unrolled!(vector in 0..4 => {
                to.add(at + 16 * run + 4 * vector).cast::<[f32; 4]>().write(sums[vector].lanes().as_chunks().0[run])
            });
        }
    });
    let _ = weights;
}

/// Adds the terms of two or four taps to the sums of a vector of channels.
///
/// # Safety
/// `weights` must be readable for four vectors.
#[inline(always)]
unsafe fn add_taps<V: Vector, const N: usize>(sums: &mut [V; 4], pixels: [V; N], weights: *const f32) {
    let (even, odd) = match N {
        2 => (pixels[0].interleave_bytes(pixels[1]), [V::zero(); 2]),
        _ => (pixels[0].interleave_bytes(pixels[2 % N]), pixels[1].interleave_bytes(pixels[N - 1])),
    };
    let lanes = [even[0].interleave_bytes(odd[0]), even[1].interleave_bytes(odd[1])];
    unrolled!(vector in 0..4 => {
        // SAFETY: the caller vouches for four vectors of weights.
        let (codes, weights) = (lanes[vector / 2][vector % 2], unsafe { V::load(weights.add(vector * V::LANES)) });
        sums[vector] = if N == 2 { sums[vector].add_dot_i16(codes, weights) } else { sums[vector].add_dot_bytes(codes, weights) };
    });
}
