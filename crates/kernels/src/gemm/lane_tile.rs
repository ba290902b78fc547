//! Four depths of a full NEON tile at once.
//!
//! One load brings four words of a row, and each product takes its factor from a lane. That saves the instructions
//! that a core with four vector units could not otherwise issue in time.

use std::arch::aarch64::*;
use std::arch::asm;

use super::strip::keep_loads_apart;
use crate::simd::{Vector, unrolled};

/// Adds the terms of four depths to a tile that is one panel wide. They are quads of `BYTES`, or else floats.
///
/// # Safety
/// `V` must be `Neon`, and have the dot product if `BYTES`. Each row must be readable at the four words from `depth`.
/// `panel` must point at that depth of a panel of `W` vectors, whose depths are `step` bytes apart.
#[inline(always)]
pub(super) unsafe fn add_four_depths<V: Vector, const BYTES: bool, const R: usize, const W: usize>(
    sums: &mut [[V; W]; R],
    rows: &[*const f32; R],
    depth: usize,
    panel: *const u8,
    step: usize,
) {
    // SAFETY: the caller's contract, and a `Neon` is laid out as two registers.
    unsafe {
        let sums = &mut *std::ptr::from_mut(sums).cast::<[[[float32x4_t; 2]; W]; R]>();
        let mut words = [vdupq_n_f32(0.0); R];
        unrolled!(long row in 0..R => words[row] = vld1q_f32(rows[row].add(depth)));
        add_lane::<BYTES, 0, R, W>(sums, &words, panel);
        add_lane::<BYTES, 1, R, W>(sums, &words, panel.add(step));
        add_lane::<BYTES, 2, R, W>(sums, &words, panel.add(2 * step));
        add_lane::<BYTES, 3, R, W>(sums, &words, panel.add(3 * step));
    }
}

/// Adds the terms of the depth whose words are in `LANE`.
///
/// # Safety
/// That of [`add_four_depths`], with `panel` at this depth.
#[inline(always)]
unsafe fn add_lane<const BYTES: bool, const LANE: i32, const R: usize, const W: usize>(
    sums: &mut [[[float32x4_t; 2]; W]; R],
    words: &[float32x4_t; R],
    panel: *const u8,
) {
    // SAFETY: the caller vouches for the panel and for `sdot`, which touches only these registers.
    unsafe {
        unrolled!(vector in 0..W => {
            // The sums and the words leave two registers.
            keep_loads_apart();
            let from = panel.cast::<f32>().add(8 * vector);
            let right = [vld1q_f32(from), vld1q_f32(from.add(4))];
            unrolled!(long row in 0..R => for half in 0..2 {
                let sum = &mut sums[row][vector][half];
                if BYTES {
                    asm!(
                        ".arch_extension dotprod",
                        "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]",
                        inout(vreg) *sum, in(vreg) right[half], in(vreg) words[row], const LANE,
                        options(nomem, nostack, preserves_flags)
                    );
                } else {
                    asm!(
                        "fmla {0:v}.4s, {1:v}.4s, {2:v}.s[{3}]",
                        inout(vreg) *sum, in(vreg) right[half], in(vreg) words[row], const LANE,
                        options(nomem, nostack, preserves_flags)
                    );
                }
            });
        });
    }
}
