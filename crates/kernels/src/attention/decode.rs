//! The two products of attention for a few rows, as in a decoding step. They are bound by reading the keys and the
//! values, so those are read once, in place and in order, as `f32` or `f16`.

use std::ops::Range;

use crate::blocking::blocks;
use crate::simd::{MAX_LANES, Vector, prefetch, unrolled, vectorized};
use crate::view::Grid;

/// The most rows for each key head that are computed this way.
pub(super) const FEW_ROWS: usize = 8;
/// Rows of keys and of values must be multiples of this.
pub(super) const COLUMNS: usize = MAX_LANES;
/// The rows of a tile.
const TILE_ROWS: usize = 3;
/// The keys that stay in the first-level cache while each tile reads them.
const PIECE: usize = 16;

/// Consecutive keys or values.
#[derive(Clone, Copy)]
pub(super) struct Cached {
    /// Their rows, in bytes.
    pub rows: Grid<u8>,
    pub count: usize,
    pub columns: usize,
    pub is_half: bool,
}

impl Cached {
    /// # Safety
    /// The vector must be within the rows, and `HALF` be true of them.
    #[inline(always)]
    unsafe fn load<V: Vector, const HALF: bool>(&self, row: usize, column: usize) -> V {
        let (start, size) = (self.rows.at(row, 0), if HALF { 2 } else { 4 });
        let from = start.wrapping_add(column * size);
        prefetch(from.wrapping_add(PIECE * self.rows.stride));
        // SAFETY: the caller's contract.
        unsafe { if HALF { V::load_f16(from.cast()) } else { V::load(from.cast()) } }
    }
}

/// Calls a tile's function for the number of its rows and the type of the cache.
macro_rules! tile {
    ($function:ident::<$v:ty>($rows:expr, $is_half:expr; $($argument:expr),*)) => {
        match ($rows, $is_half) {
            (1, false) => $function::<$v, 1, false>($($argument),*),
            (2, false) => $function::<$v, 2, false>($($argument),*),
            (_, false) => $function::<$v, TILE_ROWS, false>($($argument),*),
            (1, true) => $function::<$v, 1, true>($($argument),*),
            (2, true) => $function::<$v, 2, true>($($argument),*),
            (_, true) => $function::<$v, TILE_ROWS, true>($($argument),*),
        }
    };
}

vectorized! {
    /// Writes a row of scores for each query: its product with each key, times `scale`.
    ///
    /// # Safety
    /// The keys must be valid, and each query as long as one, which is a multiple of [`COLUMNS`]. `scores` must have
    /// room for them.
    pub(super) unsafe fn score<V>(queries: &[*const f32], keys: &Cached, scale: f32, scores: Grid) {
        for own in blocks(0..keys.count, PIECE) {
            for rows in blocks(0..queries.len(), TILE_ROWS) {
                let (queries, scores) = (&queries[rows.clone()], scores.from(rows.start, 0));
                // SAFETY: the caller's contract.
                unsafe { tile!(score_tile::<V>(rows.len(), keys.is_half; queries, *keys, own.clone(), scale, scores)) }
            }
        }
    }
}

/// # Safety
/// That of [`score`], for `R` queries and the keys `own`.
#[inline(always)]
unsafe fn score_tile<V: Vector, const R: usize, const HALF: bool>(
    queries: &[*const f32],
    keys: Cached,
    own: Range<usize>,
    scale: f32,
    scores: Grid,
) {
    let queries: [*const f32; R] = std::array::from_fn(|row| queries[row]);
    // Two keys share each load of a query. An odd one out is taken twice.
    for first in own.clone().step_by(2) {
        let (pair, mut sums) = ([first, (first + 1).min(own.end - 1)], [[V::zero(); 2]; R]);
        // SAFETY: the caller's contract.
        unsafe {
            for at in (0..keys.columns).step_by(V::LANES) {
                let both = [keys.load::<V, HALF>(pair[0], at), keys.load::<V, HALF>(pair[1], at)];
                unrolled!(row in 0..R => {
                    let query = V::load(queries[row].add(at));
                    sums[row] = [query.mul_add(both[0], sums[row][0]), query.mul_add(both[1], sums[row][1])];
                });
            }
            unrolled!(row in 0..R => {
                *scores.at(row, pair[0]) = sums[row][0].sum() * scale;
                *scores.at(row, pair[1]) = sums[row][1].sum() * scale;
            });
        }
    }
}

vectorized! {
    /// Adds to each of `rows` rows of totals the values, weighted by that row of `weights`.
    ///
    /// # Safety
    /// The values must be valid, with a multiple of [`COLUMNS`] columns. Both grids must hold those rows.
    pub(super) unsafe fn accumulate<V>(weights: Grid, rows: usize, values: &Cached, totals: Grid) {
        for own in blocks(0..values.count, PIECE) {
            for rows in blocks(0..rows, TILE_ROWS) {
                let (weights, totals) = (weights.from(rows.start, 0), totals.from(rows.start, 0));
                // SAFETY: the caller's contract.
                unsafe { tile!(accumulate_tile::<V>(rows.len(), values.is_half; weights, *values, own.clone(), totals)) }
            }
        }
    }
}

/// # Safety
/// That of [`accumulate`], for `R` rows and the values `own`.
#[inline(always)]
unsafe fn accumulate_tile<V: Vector, const R: usize, const HALF: bool>(
    weights: Grid,
    values: Cached,
    own: Range<usize>,
    totals: Grid,
) {
    const VECTORS: usize = 4;
    for first in (0..values.columns).step_by(VECTORS * V::LANES) {
        // Where the columns end, the last vector is taken again.
        let columns: [usize; VECTORS] =
            std::array::from_fn(|at| (first + at * V::LANES).min(values.columns - V::LANES));
        let mut sums = [[V::zero(); VECTORS]; R];
        // SAFETY: the caller's contract.
        unsafe {
            unrolled!(row in 0..R => unrolled!(at in 0..4 => sums[row][at] = V::load(totals.at(row, columns[at]))));
            for key in own.clone() {
                let mut factors = [V::zero(); R];
                unrolled!(row in 0..R => factors[row] = V::splat(*weights.at(row, key)));
                unrolled!(at in 0..4 => {
                    let value = values.load::<V, HALF>(key, columns[at]);
                    unrolled!(row in 0..R => sums[row][at] = factors[row].mul_add(value, sums[row][at]));
                });
            }
            unrolled!(row in 0..R => unrolled!(at in 0..4 => sums[row][at].store(totals.at(row, columns[at]))));
        }
    }
}
