//! The vector code of block-quantised products. [`super::block`] describes the layout of the weights.

use std::hint::select_unpredictable;
use std::ops::Range;

use crate::blocking::blocks;
use crate::simd::prefetch;
use crate::simd::{MAX_LANES, Vector, vectorized};
use crate::view::Grid;

/// The rows of a full tile, for vectors of so many lanes.
pub(super) const fn tile_rows(lanes: usize) -> usize {
    if lanes > 8 { 6 } else { 4 }
}

/// The most weights whose products are summed in 16 bits: half of them, times 15 × 127, just fit.
pub(super) const MAX_CHUNK: usize = 32;
/// How far ahead the first tile prefetches the weights, in words.
const AHEAD: usize = 512;

/// The shape of packed weights. Its sizes count rows of a panel's width in 32-bit words.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub depth: usize,
    pub block: usize,
    pub planes: usize,
    pub zero_points: bool,
}

sardonyx_tensor::stored!(struct Layout { depth, block, planes, zero_points });

impl Layout {
    pub fn blocks(&self) -> usize {
        (self.depth + self.block - 1) >> self.block.trailing_zeros()
    }

    pub fn header_rows(&self) -> usize {
        1 + usize::from(self.zero_points)
    }

    pub fn record_rows(&self) -> usize {
        self.header_rows() + self.planes * self.block / 8
    }

    pub fn panel_rows(&self) -> usize {
        self.blocks() * self.record_rows()
    }

    pub fn chunk(&self) -> usize {
        self.block.min(MAX_CHUNK)
    }

    /// The words of a rounded block. Each chunk is its bytes, its scale, and its sum as a float.
    pub fn block_words(&self) -> usize {
        self.block.div_ceil(MAX_CHUNK) * (self.chunk() / 4 + 2)
    }

    /// The words of a rounded row.
    pub fn activation_words(&self) -> usize {
        self.blocks() * self.block_words()
    }

    /// Where the negated zero points of one vector of a record are. Choosing an address rather than a vector
    /// keeps branches out of the tiles, around which the compiler would spill them.
    #[inline(always)]
    fn negated_zeros<V: Vector>(&self, record: *const f32) -> *const f32 {
        const MIDDLES: &[[f32; MAX_LANES]; 2] = &[[-8.0; MAX_LANES], [-128.0; MAX_LANES]];
        let middle = MIDDLES[usize::from(self.planes == 2)].as_ptr();
        select_unpredictable(self.zero_points, record.wrapping_add(2 * V::LANES), middle)
    }
}

/// Rows that [`quantize_row`](super::block_rounding::quantize_row) wrote.
pub(super) struct Activations {
    pub rows: Grid,
    pub count: usize,
    /// Where their results will go, to be prefetched.
    pub output: Grid,
}

vectorized! {
    /// Writes a range of depth of a panel in `f32`.
    ///
    /// # Safety
    /// `panel` must be a whole panel packed with `layout` for `cpu`, and `depth` must be within it and start at a
    /// multiple of 8. `to` must be writable for `depth.len()` rows of two vectors.
    pub(super) unsafe fn dequantize_panel<V>(layout: &Layout, panel: *const f32, depth: Range<usize>, to: *mut f32) {
        let (width, nibble, layout) = (2 * V::LANES, V::splat_bits(15), *layout);
        for first in depth.clone().step_by(8) {
            let (index, word) = (first >> layout.block.ilog2(), (first & (layout.block - 1)) / 8);
            for lane in [0, V::LANES] {
                // SAFETY: the caller vouches for this depth of the panel, and of `to`.
                unsafe {
                    let record = panel.add(index * layout.record_rows() * width + lane);
                    let (words, to) = (record.add((layout.header_rows() + word) * width), to.add((first - depth.start) * width + lane));
                    prefetch(words.wrapping_add(AHEAD));
                    let (scale, zero, low) = (V::load(record), V::load(layout.negated_zeros::<V>(record)), V::load(words));
                    let high = if layout.planes == 2 { V::load(words.add(layout.block / 8 * width)) } else { low };
                    for (step, shift) in [0, 8, 16, 24, 4, 12, 20, 28].into_iter().enumerate() {
                        let mut code = low.shift_right(shift) & nibble;
                        if layout.planes == 2 {
                            code = code | (high.shift_right(shift) & nibble).shift_left(4);
                        }
                        if first + step < depth.end {
                            ((code.i32_to_f32() + zero) * scale).store(to.add(step * width));
                        }
                    }
                }
            }
        }
    }
}

vectorized! {
    /// Multiplies rounded rows by a panel, into `sums`, whose rows are a panel wide.
    ///
    /// # Safety
    /// `panel` must be a whole panel packed with `layout` for `cpu`, and the rows must have been written by
    /// [`quantize_row`](super::block_rounding::quantize_row) with that layout. `sums` must be writable for `left.count` rows of two vectors.
    pub(super) unsafe fn multiply_panel<V, dot = true>(layout: &Layout, left: &Activations, panel: *const f32, sums: *mut f32) {
        // SAFETY: the caller vouches for the rows, the panel and the sums.
        unsafe {
            sums.write_bytes(0, left.count * 2 * V::LANES);
            for own in blocks(0..left.count, tile_rows(V::LANES)) {
                let (rows, sums) = (left.rows.from(own.start, 0), sums.add(own.start * 2 * V::LANES));
                for row in own.clone() {
                    [0, 2 * V::LANES - 1].into_iter().for_each(|column| prefetch(left.output.at(row, column)));
                }
                match own.len() {
                    6 if V::LANES > 8 => tile::<V, 6>(layout, rows, panel, sums),
                    5 if V::LANES > 8 => tile::<V, 5>(layout, rows, panel, sums),
                    4 => tile::<V, 4>(layout, rows, panel, sums),
                    3 => tile::<V, 3>(layout, rows, panel, sums),
                    2 => tile::<V, 2>(layout, rows, panel, sums),
                    _ => tile::<V, 1>(layout, rows, panel, sums),
                }
            }
        }
    }
}

/// Adds to `R` rows of sums. They stay in memory, leaving the registers to the integer sums.
///
/// # Safety
/// That of [`multiply_panel`], for `R` rows. The sums must be initialised.
#[inline(always)]
unsafe fn tile<V: Vector, const R: usize>(layout: &Layout, rows: Grid, panel: *const f32, sums: *mut f32) {
    let (layout, width) = (*layout, 2 * V::LANES);
    let (steps, mut record, mut left) = (layout.chunk() / 8, panel, rows);
    for _ in 0..layout.blocks() {
        // SAFETY: the caller vouches for every block of the rows and of the panel.
        unsafe {
            let mut words = record.add(layout.header_rows() * width);
            prefetch(record.wrapping_add(AHEAD));
            if layout.block == MAX_CHUNK && layout.planes == 1 {
                // The usual case, with its loops known.
                add_chunk::<V, R>(&layout, record, words, left, MAX_CHUNK / 8, false, sums);
                left = left.from(0, MAX_CHUNK / 4 + 2);
            } else {
                let first = left;
                for plane in 0..layout.planes {
                    left = first;
                    for _ in 0..layout.block.div_ceil(MAX_CHUNK) {
                        add_chunk::<V, R>(&layout, record, words, left, steps, plane == 1, sums);
                        (words, left) = (words.add(steps * width), left.from(0, 2 * steps + 2));
                    }
                }
            }
            record = record.add(layout.record_rows() * width);
        }
    }
}

/// Adds the products of `8·steps` nibbles of each column, which are `high` ones or carry the zero point.
///
/// # Safety
/// `record` must be a record of a panel packed with `layout` for `V`, and `words` the start of `steps` rows in one of
/// its planes. `left` must be at the matching chunk of `R` rounded rows, and `sums` hold `R` rows of two vectors.
#[inline(always)]
unsafe fn add_chunk<V: Vector, const R: usize>(
    layout: &Layout,
    record: *const f32,
    words: *const f32,
    left: Grid,
    steps: usize,
    high: bool,
    sums: *mut f32,
) {
    let (width, nibbles) = (2 * V::LANES, V::splat_bits(0x0f0f_0f0f));
    let mut partial = [[V::zero(); 2]; R];
    // SAFETY: the caller vouches for this chunk of the rows and of the record.
    unsafe {
        for step in 0..steps {
            let words = words.add(step * width);
            prefetch(words.wrapping_add(AHEAD));
            for half in 0..2 {
                let shift = 4 * half as i32;
                let codes = [
                    V::load(words).shift_right(shift) & nibbles,
                    V::load(words.add(V::LANES)).shift_right(shift) & nibbles,
                ];
                for row in 0..R {
                    let bytes = V::splat(*left.at(row, 2 * step + half));
                    for vector in 0..2 {
                        partial[row][vector] = partial[row][vector].add_partial_dot(codes[vector], bytes);
                    }
                }
            }
        }
        for vector in 0..2 {
            let record = record.add(vector * V::LANES);
            let (weight, share) =
                (V::splat(f32::from(1 + 15 * u8::from(high))), V::splat(f32::from(u8::from(!high))));
            let (scale, zero) =
                (V::load(record) * weight, V::load(layout.negated_zeros::<V>(record)) * share);
            for row in 0..R {
                let (step, total) =
                    (V::splat(*left.at(row, 2 * steps)), V::splat(*left.at(row, 2 * steps + 1)));
                let dot = zero.mul_add(total, partial[row][vector].finish_dot().i32_to_f32());
                let sum = sums.add(row * width + vector * V::LANES);
                dot.mul_add(scale * step, V::load(sum)).store(sum);
            }
        }
    }
}

/// Where the weights of a word are, within each of its halves.
const NIBBLE_SHIFTS: [u32; 4] = [0, 8, 4, 12];
/// For each half of a word and each of those nibbles, which of its eight weights that is.
const NIBBLE_DEPTHS: [[usize; 4]; 2] = [[0, 1, 4, 5], [2, 3, 6, 7]];

/// Writes a row for [`multiply_row`]: each block as its values and then their sum. A nibble is read
/// where it stands, as a multiple of itself, so its activation is divided to match.
pub(super) fn prescale_row(layout: &Layout, row: impl Fn(usize) -> f32, to: &mut [f32]) {
    for (index, block) in to.chunks_exact_mut(layout.block + 1).enumerate() {
        let mut sums = [0.0; 8];
        for (word, to) in block.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            for (slot, &offset) in NIBBLE_DEPTHS.as_flattened().iter().enumerate() {
                let depth = index * layout.block + 8 * word + offset;
                let value = if depth < layout.depth { row(depth) } else { 0.0 };
                to[slot] = value * (1.0 / (1 << NIBBLE_SHIFTS[slot % 4]) as f32);
                sums[slot] += value;
            }
        }
        block[layout.block] = sums.iter().sum();
    }
}

vectorized! {
    /// Multiplies a row that [`prescale_row`] wrote by a panel, in `f32`, without dequantising it.
    ///
    /// # Safety
    /// `panel` must be a whole panel packed with `layout` for `cpu`. `row` must be readable for `block + 1` elements
    /// for each of its blocks, and `sums` writable for two vectors.
    pub(super) unsafe fn multiply_row<V>(layout: &Layout, row: *const f32, panel: *const f32, sums: *mut f32) {
        let (layout, width, mut totals) = (*layout, 2 * V::LANES, [V::zero(); 2]);
        // SAFETY: the caller vouches for every block of the row and of the panel, and for the sums.
        unsafe {
            for index in 0..layout.blocks() {
                let (record, row) = (panel.add(index * layout.record_rows() * width), row.add(index * (layout.block + 1)));
                let (mut words, mut dots) = (record.add(layout.header_rows() * width), [V::zero(); 2]);
                prefetch(record.wrapping_add(AHEAD));
                for vector in 0..2 {
                    dots[vector] = V::load(layout.negated_zeros::<V>(record.add(vector * V::LANES))) * V::splat(*row.add(layout.block));
                }
                for plane in 0..layout.planes {
                    let mut partial = [[V::zero(); 2]; 2];
                    for word in 0..layout.block / 8 {
                        prefetch(words.wrapping_add(AHEAD));
                        for (half, partial) in partial.iter_mut().enumerate() {
                            for (nibble, shift) in NIBBLE_SHIFTS.into_iter().enumerate() {
                                let value = V::splat(*row.add(8 * word + 4 * half + nibble));
                                for (vector, sum) in partial.iter_mut().enumerate() {
                                    let codes = V::load(words.add(vector * V::LANES)).shift_right(16 * half as i32);
                                    *sum = (codes & V::splat_bits(15 << shift)).i32_to_f32().mul_add(value, *sum);
                                }
                            }
                        }
                        words = words.add(width);
                    }
                    let weight = V::splat(if plane == 0 { 1.0 } else { 16.0 });
                    for vector in 0..2 {
                        dots[vector] = (partial[0][vector] + partial[1][vector]).mul_add(weight, dots[vector]);
                    }
                }
                for vector in 0..2 {
                    totals[vector] = dots[vector].mul_add(V::load(record.add(vector * V::LANES)), totals[vector]);
                }
            }
            totals[0].store(sums);
            totals[1].store(sums.add(V::LANES));
        }
    }
}
