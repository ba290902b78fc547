//! Convolution in groups of a few channels, with several groups side by side in a vector.
//!
//! A group has 2, 4, 8 or 16 channels, in and out. Each input lane is multiplied once for every output of its group:
//! in turn `t`, lane `i` gets the weight that leads from channel `i` to channel `i ^ t`. Each turn has sums of its own,
//! so lanes change places only once, when those are added up, and no value meets another group's weights.

use crate::epilogue::CheckedEpilogue;
use crate::gemm::operands::RowTable;
use crate::simd::{Vector, each_vector, vectorized};
use crate::view::Grid;

/// The pixels of a tile.
const PIXELS: usize = 3;

/// Whether groups with these input and output channels fit vectors of so many lanes.
pub(super) fn fit(groups: usize, [inputs, outputs]: [usize; 2], lanes: usize) -> bool {
    inputs == outputs && inputs.is_power_of_two() && (2..=lanes).contains(&inputs) && groups > 1
}

/// Some pixels to be computed.
pub(super) struct Pass<'a> {
    /// Every tap of each pixel, with all channels.
    pub table: RowTable,
    /// The channels of a group.
    pub size: usize,
    /// Panels two vectors wide, with a row for each turn of each tap.
    pub weights: Grid,
    pub output: Grid,
    pub epilogue: &'a CheckedEpilogue,
}

vectorized! {
    /// Computes the pixels, up to the head of the epilogue.
    ///
    /// # Safety
    /// The groups must [`fit`], the table must be valid and not empty, and the weights be padded to whole panels. The
    /// output and the epilogue must cover the table's rows by its run, which no other thread may touch.
    pub(super) unsafe fn convolve<V>(pass: &Pass) {
        let (rows, epilogue) = (pass.table.rows, *pass.epilogue);
        // SAFETY: the caller's contract. A tile at the end repeats the last pixel, and stores only its own.
        each_vector!(V, pass.table.run, |first, count| unsafe {
            for top in (0..rows).step_by(PIXELS) {
                let pixels = [top, (top + 1).min(rows - 1), (top + 2).min(rows - 1)];
                let mut totals = [[V::zero()]; PIXELS];
                if pass.size == 2 {
                    add_turns::<V, 2>(pass, pixels, [first, count, 0], &mut totals);
                } else {
                    for turn in (0..pass.size).step_by(4) {
                        add_turns::<V, 4>(pass, pixels, [first, count, turn], &mut totals);
                    }
                }
                epilogue.store_line(totals, PIXELS.min(rows - top), top, first, count, pass.output.from(top, first));
            }
        });
    }
}

/// Adds the terms of `TURNS` turns from `turn` on, for `count` channels from `first` on.
///
/// # Safety
/// That of [`convolve`]. The pixels, the channels and the turns must be the pass's, and `first` a multiple of the lanes.
#[inline(always)]
unsafe fn add_turns<V: Vector, const TURNS: usize>(
    pass: &Pass,
    pixels: [usize; PIXELS],
    [first, count, turn]: [usize; 3],
    totals: &mut [[V; 1]; PIXELS],
) {
    let (width, mut pointers) = (2 * V::LANES, pass.table.pointers);
    let mut weights = pass.weights.at(first / width, turn * width + first % width);
    let mut sums = [[V::zero(); 4]; PIXELS];
    for _ in 0..pass.table.segments {
        let mut inputs = [V::zero(); PIXELS];
        // SAFETY: the caller's contract.
        unsafe {
            for pixel in 0..PIXELS {
                inputs[pixel] = V::load_some((*pointers.add(pixels[pixel])).add(first), count);
            }
            for own in 0..TURNS {
                let weight = V::load(weights.add(own * width));
                for pixel in 0..PIXELS {
                    sums[pixel][own] = inputs[pixel].mul_add(weight, sums[pixel][own]);
                }
            }
        }
        (weights, pointers) =
            (weights.wrapping_add(pass.size * width), pointers.wrapping_add(pass.table.rows));
    }
    for pixel in 0..PIXELS {
        let [a, b, c, d] = sums[pixel];
        let mut sum = a + b.exchange_lanes(1);
        if TURNS == 4 {
            sum = sum + (c + d.exchange_lanes(1)).exchange_lanes(2);
        }
        totals[pixel][0] = totals[pixel][0] + sum.exchange_lanes(turn);
    }
}
