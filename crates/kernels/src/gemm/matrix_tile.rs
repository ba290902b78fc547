//! The inner loop for Arm's `smmla`, which adds the product of 2×8 and 8×2 bytes to 2×2 sums.
//!
//! A register of sums holds two columns of two rows, so they are put in rows only when they are stored.
#![allow(
    unconditional_panic,
    reason = "`unrolled!` writes out indexes past the pairs, in branches that are never taken"
)]

use std::arch::aarch64::*;
use std::arch::asm;

use super::strip::Strip;
use crate::simd::{prefetch, unrolled};

/// The bytes of eight columns at two steps of depth.
const VECTOR_BYTES: usize = 64;
const MOST_PAIRS: usize = 3;

/// For each two rows and each eight columns, four registers.
type Sums<const W: usize> = [[[int32x4_t; 4]; W]; MOST_PAIRS];

/// # Safety
/// The processor must have the `i8mm` extension.
#[inline(always)]
unsafe fn smmla(mut sums: int32x4_t, rows: int8x16_t, columns: int8x16_t) -> int32x4_t {
    // SAFETY: it touches only these registers. Its intrinsic is not stable yet.
    unsafe {
        asm!(
            ".arch_extension i8mm",
            "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) rows, in(vreg) columns,
            options(pure, nomem, nostack, preserves_flags)
        )
    };
    sums
}

impl Strip<'_> {
    /// [`Self::run`] for panels of `I8Eights`, which are sixteen columns wide.
    ///
    /// # Safety
    /// That of [`Self::run`], on a processor with `i8mm`. Each segment must start at an even depth, and the panels be
    /// padded to one.
    #[inline(always)]
    pub(super) unsafe fn run_matrices<const R: usize, const W: usize>(&mut self, count: usize) {
        let (left, right, mut ahead) = (self.left, *self.right, self.ahead.start);
        for top in (self.row..).step_by(R).take(count) {
            // SAFETY: the contract covers the table, the panels and the output.
            unsafe {
                let (mut sums, mut panel) = ([[[vdupq_n_s32(0); 4]; W]; MOST_PAIRS], self.panel);
                for segment in 0..left.segments {
                    let rows = left.pointers.add(segment * left.rows + top).cast::<[*const f32; R]>().read();
                    for depth in (0..left.run / 2).map(|step| 2 * step) {
                        for index in 0..W.div_ceil(2) {
                            prefetch(ahead.wrapping_add(index * self.ahead.stride));
                        }
                        ahead = ahead.wrapping_add(2 * self.ahead.step);
                        let codes = |row: usize| vld1_s8(rows[row].add(depth).cast());
                        multiply_add::<R, W>(&mut sums, codes, panel, right.stride);
                        panel = panel.wrapping_add(2 * right.step);
                    }
                    if left.run % 2 == 1 {
                        let word = |row: usize| rows[row].add(left.run - 1).cast::<u32>().read_unaligned();
                        multiply_add::<R, W>(
                            &mut sums,
                            |row| vcreate_s8(word(row).into()),
                            panel,
                            right.stride,
                        );
                    }
                }
                unrolled!(row in 0..R => unrolled!(vector in 0..W => for half in 0..2 {
                    let own = &sums[row / 2][vector];
                    let (a, b) = (vreinterpretq_s64_s32(own[2 * half]), vreinterpretq_s64_s32(own[2 * half + 1]));
                    let four = vreinterpretq_s32_s64(if row.is_multiple_of(2) { vzip1q_s64(a, b) } else { vzip2q_s64(a, b) });
                    let place = self.output.at(top + row, 8 * vector + 4 * half).cast::<i32>();
                    vst1q_s32(place, if self.resume { vaddq_s32(four, vld1q_s32(place)) } else { four });
                }));
            }
        }
        (self.row, self.ahead.start) = (self.row + R * count, ahead);
    }
}

/// Adds the terms of eight bytes of each row, which `codes` gives.
///
/// # Safety
/// That of [`smmla`]. `panel` must point at that depth of the first of `W.div_ceil(2)` panels, `stride` bytes apart.
#[inline(always)]
unsafe fn multiply_add<const R: usize, const W: usize>(
    sums: &mut Sums<W>,
    codes: impl Fn(usize) -> int8x8_t,
    panel: *const u8,
    stride: usize,
) {
    // SAFETY: the caller's contract.
    unsafe {
        let mut pairs = [vdupq_n_s8(0); MOST_PAIRS];
        unrolled!(pair in 0..R.div_ceil(2) => pairs[pair] = vcombine_s8(codes(2 * pair), codes((2 * pair + 1).min(R - 1))));
        unrolled!(vector in 0..W => unrolled!(part in 0..4 => {
            let columns = vld1q_s8(panel.add(vector / 2 * stride + vector % 2 * VECTOR_BYTES + 16 * part).cast());
            unrolled!(pair in 0..R.div_ceil(2) => {
                sums[pair][vector][part] = smmla(sums[pair][vector][part], pairs[pair], columns);
            });
        }));
    }
}
