//! Leaving out the keys that a mask hides at either end of a row, as a causal mask or padding does.
//!
//! A key is left out only if its weight would be exactly zero and its value finite, so no bit of the result changes.

use std::ops::Range;

use super::Mask;
use super::call::Call;
use super::weights::Row;
use crate::simd::{each_vector, vectorized};
use crate::view::Matrix;

/// Fewer rows do not repay looking through the keys and the values.
const LEAST_ROWS: usize = 12;
/// Keys are left out in runs of this many, which keeps each in its lane of the softmax's sum.
const RUN: usize = 16;
/// A row must have a key whose mask is at least this.
const VISIBLE: f32 = -1000.0;
/// A mask below this, less twice the largest score, then leaves a weight that underflows.
const HIDDEN: f32 = VISIBLE - 200.0;

/// A row of a mask whose keys are contiguous.
#[derive(Clone, Copy)]
enum MaskRow<'a> {
    Additive(&'a [f32]),
    Boolean(&'a [u8]),
}

impl MaskRow<'_> {
    fn hides(self, keys: Range<usize>, limit: f32) -> bool {
        match self {
            Self::Additive(row) => row[keys].iter().fold(true, |all, &mask| all & (mask < limit)),
            Self::Boolean(row) => row[keys].iter().fold(0, |any, flag| any | flag) == 0,
        }
    }

    /// `keys` without the hidden runs at either end, if a visible key remains.
    fn narrowed(self, keys: Range<usize>, limit: f32) -> Range<usize> {
        let Range { mut start, mut end } = keys;
        while end - start > RUN && self.hides(end - RUN..end, limit) {
            end -= RUN;
        }
        while start % RUN == 0 && end - start > RUN && self.hides(start..start + RUN, limit) {
            start += RUN;
        }
        let shows_one = match self {
            Self::Additive(row) => row[start..end].iter().any(|&mask| mask >= VISIBLE),
            Self::Boolean(row) => row[start..end].iter().any(|&flag| flag != 0),
        };
        if shows_one { start..end } else { keys }
    }
}

impl Call<'_> {
    /// The mask of a row, and its place in the whole mask.
    fn mask_row(&self, &Row { index: [item, head, query], .. }: &Row) -> Option<(MaskRow<'_>, usize)> {
        let index = [item, head, query, 0];
        match &self.spec.mask {
            Mask::Additive(mask) if mask.strides[3] == 1 => {
                Some((MaskRow::Additive(&mask.data[mask.offset(index)..]), mask.offset(index)))
            }
            Mask::Boolean(mask) if mask.strides[3] == 1 => {
                Some((MaskRow::Boolean(&mask.data[mask.offset(index)..]), mask.offset(index)))
            }
            _ => None,
        }
    }

    /// Narrows what `rows`, which are consecutive ones of one key head, see of `keys`.
    pub fn skip_masked(&self, head: usize, rows: &mut [Row], keys: Range<usize>) {
        let narrows = |row: &Row| {
            let mask = self.mask_row(row).filter(|_| row.visible.len() > RUN);
            mask.is_some_and(|(mask, _)| mask.narrowed(row.visible.clone(), HIDDEN) != row.visible)
        };
        if rows.len() < LEAST_ROWS || !(narrows(&rows[0]) || narrows(&rows[rows.len() - 1])) {
            return;
        }
        let Some(limit) = self.hiding_limit(head, rows, keys) else { return };
        let mut last = (usize::MAX, 0..0, 0..0);
        for row in rows {
            let Some((mask, place)) = self.mask_row(row) else { return };
            if (place, &row.visible) != (last.0, &last.1) {
                last = (place, row.visible.clone(), mask.narrowed(row.visible.clone(), limit));
            }
            row.visible = last.2.clone();
        }
    }

    /// The mask below which a key cannot show in these rows; `None` if an operand is not finite.
    fn hiding_limit(&self, head: usize, rows: &[Row], keys: Range<usize>) -> Option<f32> {
        let spec = self.spec;
        let query = |&Row { index: [item, head, query], .. }: &Row| {
            magnitude(self.cpu, self.query.matrix([item, head], query..query + 1, spec.head_size))
        };
        let largest_query =
            rows.iter().map(query).try_fold(0f32, |most, own| own.is_finite().then(|| most.max(own)))?;
        let mut largest_key = 0f32;
        for keys in crate::blocking::blocks(keys, self.blocks().0) {
            let [key, value] =
                self.with_sides(head, keys, |sides| sides.map(|side| magnitude(self.cpu, side)));
            largest_key = (key + value).is_finite().then(|| largest_key.max(key))?;
        }
        // The product comes first, as in the tile, where it could overflow before it is scaled.
        let largest_score = 2.0 * largest_query * largest_key * spec.head_size as f32 * spec.scale.abs();
        largest_score.is_finite().then_some(HIDDEN - largest_score)
    }
}

vectorized! {
    /// The largest magnitude in a matrix. It is NaN if an element is not finite, or neither axis is contiguous.
    fn magnitude<V>(matrix: Matrix) -> f32 {
        let lines = if matrix.column_stride == 1 { matrix } else { matrix.transposed() };
        if lines.column_stride != 1 {
            return f32::NAN;
        }
        let (mut peak, mut poison) = (V::zero(), V::zero());
        for row in 0..if lines.columns > 0 { lines.rows } else { 0 } {
            let (line, mut own_peak, mut own_poison) = (&lines.data[row * lines.row_stride..][..lines.columns], V::zero(), V::zero());
            each_vector!(V, line.len(), |at, count| {
                // SAFETY: these elements are in the line.
                let value = unsafe { V::load_some(line.as_ptr().add(at), count) };
                (own_peak, own_poison) = (value.abs().at_least(own_peak), own_poison | (value * V::zero()).abs())
            });
            (peak, poison) = (own_peak.at_least(peak), poison | own_poison);
        }
        peak.largest() + poison.sum()
    }
}
