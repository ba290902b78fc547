//! Rounding activations to bytes, block by block, for block-quantised products.

use super::block_tile::{Layout, MAX_CHUNK};
use crate::blocking::blocks;
use crate::math::ROUNDER;
use crate::simd::{MAX_LANES, Vector, vectorized};

vectorized! {
    /// Rounds each block of a row to `i8`, with its largest magnitude at 127.
    ///
    /// # Safety
    /// `from` must be readable for `layout.depth` elements, and `to` writable for [`Layout::activation_words`].
    pub(super) unsafe fn quantize_row<V>(layout: &Layout, from: *const f32, to: *mut f32) {
        // SAFETY: the caller's contract.
        unsafe {
            if layout.block == MAX_CHUNK && layout.depth.is_multiple_of(MAX_CHUNK) {
                // The usual case, with its loops known.
                quantize_blocks::<V, true>(Layout { block: MAX_CHUNK, ..*layout }, from, to)
            } else {
                quantize_blocks::<V, false>(*layout, from, to)
            }
        }
    }
}

/// The vector at `at` in a row of `len` elements that is followed by zeros.
///
/// # Safety
/// The row must be readable. If `WHOLE`, the vector must be within it.
#[inline(always)]
unsafe fn load_or_zero<V: Vector, const WHOLE: bool>(row: *const f32, len: usize, at: usize) -> V {
    // SAFETY: the caller's contract.
    unsafe {
        match len.saturating_sub(at) {
            _ if WHOLE => V::load(row.add(at)),
            0 => V::zero(),
            left => V::load_some(row.add(at), left.min(V::LANES)),
        }
    }
}

/// Takes as many blocks at a time as there are lanes, so that their peaks and their sums are found side by side.
///
/// # Safety
/// That of [`quantize_row`]. If `WHOLE`, the row must be whole blocks.
#[inline(always)]
unsafe fn quantize_blocks<V: Vector, const WHOLE: bool>(layout: Layout, from: *const f32, to: *mut f32) {
    let (chunk, mut poison) = (layout.chunk(), V::zero());
    // SAFETY: the caller vouches for both rows.
    unsafe {
        for own in blocks(0..layout.blocks(), V::LANES) {
            let mut vectors = [V::zero(); MAX_LANES];
            for (peak, block) in vectors.iter_mut().zip(own.clone()) {
                let mut spoilt = V::zero();
                for at in 0..layout.block / V::LANES {
                    let value =
                        load_or_zero::<V, WHOLE>(from, layout.depth, block * layout.block + at * V::LANES);
                    (*peak, spoilt) = (value.abs().at_least(*peak), value.mul_add(V::zero(), spoilt));
                }
                poison = poison | spoilt;
            }
            let peaks = V::fold_each(
                vectors,
                #[inline(always)]
                |a, b| a.at_least(b),
            );
            let factors =
                V::splat(127.0 / f32::MAX).less(peaks).select(V::splat(127.0) / peaks, V::zero()).lanes();
            let scales = (peaks / V::splat(127.0)).lanes();
            for index in 0..layout.block / chunk {
                let place = |block: usize| to.add(block * layout.block_words() + index * (chunk / 4 + 2));
                for ((sum, block), factor) in vectors.iter_mut().zip(own.clone()).zip(factors) {
                    *sum = V::zero();
                    for at in 0..chunk / V::LANES {
                        let value = load_or_zero::<V, WHOLE>(
                            from,
                            layout.depth,
                            block * layout.block + index * chunk + at * V::LANES,
                        );
                        let rounded = value * V::splat(factor) + V::splat(ROUNDER);
                        rounded.store_low_bytes(place(block).cast::<u8>().add(at * V::LANES));
                        *sum = *sum + (rounded - V::splat(ROUNDER));
                    }
                }
                let sums = V::fold_each(
                    vectors,
                    #[inline(always)]
                    |a, b| a + b,
                )
                .lanes();
                for (lane, block) in own.clone().enumerate() {
                    place(block).add(chunk / 4).cast::<[f32; 2]>().write([scales[lane], sums[lane]]);
                }
            }
        }
        // After a NaN or an infinity, one scale that is NaN reaches all results of the row.
        if poison.sum().is_nan() {
            to.add(chunk / 4).write(f32::NAN);
        }
    }
}
