//! The statistics that group normalisation needs, of channels-last images.

use sardonyx_cpu::{Cancel, Executor};

use crate::norm::Normalize;
use crate::scratch::Scratch;
use crate::simd::{each_vector, vectorized};
use crate::view::{Grid, Rows, volume};

/// The pixels that are read twice while they are in cache.
const BLOCK: usize = 64;

/// Channels-last images, whose channels are normalised in groups of equal size.
#[derive(Clone, Copy, Debug)]
pub struct Groups {
    /// The number of images.
    pub images: usize,
    /// The pixels of each.
    pub pixels: usize,
    /// The channels of each pixel.
    pub channels: usize,
    /// The number of groups.
    pub groups: usize,
    /// Added to the variance.
    pub epsilon: f32,
}

impl Normalize {
    /// Gives, for each channel of each image, the mean of its group and `1/√(variance + epsilon)`.
    pub fn moments(
        self,
        executor: &Executor,
        shape: &Groups,
        input: &[f32],
        [means, factors]: [&mut [f32]; 2],
    ) {
        let Groups { images, pixels, channels, groups, epsilon } = *shape;
        assert!(channels.is_multiple_of(groups), "the groups do not divide the channels");
        assert!(
            [means.len(), factors.len()] == [volume([images, channels]); 2],
            "each channel needs a result"
        );
        if means.is_empty() {
            return;
        }
        let (input, blocks) =
            (Rows::new(input, channels).checked(volume([images, pixels]), channels), pixels.div_ceil(BLOCK));
        let height = |block: usize| BLOCK.min(pixels - block * BLOCK);
        let memory = Scratch::new(images * blocks * 2 * channels);
        let parts = Grid::new(memory.ptr(), 2 * channels);
        executor.parallel_for(
            "moments",
            images * blocks,
            self.cpu.element_grain(BLOCK * channels),
            |units| {
                for unit in units {
                    let from = input.from(unit / blocks * pixels + unit % blocks * BLOCK, 0);
                    // SAFETY: the input was checked, and each unit has its own row of `parts`.
                    unsafe {
                        column_moments(self.cpu, from, height(unit % blocks), channels, parts.at(unit, 0))
                    }
                }
            },
        );
        // A cancelled region leaves units undone.
        if Cancel::requested() {
            return;
        }
        let size = channels / groups;
        for (index, (means, factors)) in
            means.chunks_exact_mut(size).zip(factors.chunks_exact_mut(size)).enumerate()
        {
            let (image, first) = (index / groups, index % groups * size);
            let total = |term: &dyn Fn(f64, f64, f64) -> f64| -> f64 {
                let of_block = |block: usize| -> f64 {
                    // SAFETY: every row of `parts` was just written.
                    let row = unsafe {
                        std::slice::from_raw_parts(parts.at(image * blocks + block, 0), 2 * channels)
                    };
                    let own =
                        |at: usize| term(height(block) as f64, row[at].into(), row[channels + at].into());
                    (first..first + size).map(own).sum()
                };
                (0..blocks).map(of_block).sum::<f64>() / (pixels * size) as f64
            };
            let mean = total(&|count, own, _| count * own);
            let variance = total(&|count, own, squares| squares + count * (own - mean).powi(2));
            means.fill(mean as f32);
            factors.fill((variance + f64::from(epsilon)).sqrt().recip() as f32);
        }
    }
}

vectorized! {
    /// Writes the mean of each column of a block, and then the sum of its squared deviations.
    ///
    /// # Safety
    /// `block` must be readable for `rows` by `columns` elements, with at least one row. `to` must be writable for
    /// `2 * columns` elements, which no other thread touches.
    unsafe fn column_moments<V>(block: Grid, rows: usize, columns: usize, to: *mut f32) {
        // SAFETY: the caller vouches for the block and for the room.
        each_vector!(V, columns, |at, count| unsafe {
            // Summing differences from the first row keeps a large mean from swamping them.
            let (first, mut sum, mut squares) = (V::load_some(block.at(0, at), count), V::zero(), V::zero());
            for row in 0..rows {
                sum = sum + (V::load_some(block.at(row, at), count) - first);
            }
            let mean = first + sum / V::splat(rows as f32);
            for row in 0..rows {
                let deviation = V::load_some(block.at(row, at), count) - mean;
                squares = squares + deviation * deviation;
            }
            mean.store_some(to.add(at), count);
            squares.store_some(to.add(columns + at), count)
        });
    }
}
