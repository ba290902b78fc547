//! The softmax of attention, which is carried from one block of keys to the next.

use std::ops::Range;

use super::call::Call;
use super::{Heads, Mask};
use crate::math;
use crate::simd::{MAX_LANES, Vector, each_vector, vectorized};
use crate::softmax::row_peak;
use crate::view::Grid;

/// One query of one head, and its softmax so far.
pub(super) struct Row {
    /// The batch, head and query.
    pub index: [usize; 3],
    pub visible: Range<usize>,
    pub peak: f32,
    pub sum: f32,
}

pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.clamp(b.start, b.end);
    start..a.end.clamp(start, b.end)
}

/// Applies the cap and the mask to `len` scores, the first of which has the given index in the mask.
///
/// # Safety
/// `line` must be readable and writable for `len` scores. The call must have been checked, and the `len` keys from
/// `first` on must be within its shape.
#[inline(always)]
unsafe fn adjust<V: Vector>(call: &Call, line: *mut f32, len: usize, first: [usize; 4]) {
    // SAFETY: the caller vouches for the scores, and the mask was checked.
    unsafe {
        if let Some(cap) = call.spec.softcap.map(V::splat) {
            each_vector!(V, len, |at, count| {
                (math::tanh(V::load_some(line.add(at), count) / cap) * cap).store_some(line.add(at), count)
            });
        }
        if let Some(kept) = call.spec.kept {
            replace::<V>(line, len, kept, first, 0.0);
        }
        match call.spec.mask {
            Mask::None => {}
            Mask::Additive(mask) if mask.strides[3] == 1 => {
                let mask = mask.at(first);
                each_vector!(V, len, |at, count| {
                    let sum = V::load_some(line.add(at), count) + V::load_some(mask.add(at), count);
                    sum.store_some(line.add(at), count)
                });
            }
            Mask::Additive(mask) => {
                let (mask, step) = (mask.at(first), mask.strides[3]);
                for (key, score) in std::slice::from_raw_parts_mut(line, len).iter_mut().enumerate() {
                    *score += *mask.add(key * step);
                }
            }
            Mask::Boolean(mask) => replace::<V>(line, len, mask, first, f32::NEG_INFINITY),
        }
    }
}

/// Puts `filler` in place of those of `len` scores whose flag is zero. The first has the given index in `flags`.
///
/// # Safety
/// `line` must be readable and writable for `len` scores, and `flags` must hold `len` columns from `first` on.
#[inline(always)]
unsafe fn replace<V: Vector>(line: *mut f32, len: usize, flags: Heads<u8>, first: [usize; 4], filler: f32) {
    let (flags, step, mut gathered) = (flags.at(first), flags.strides[3], [0; MAX_LANES]);
    // SAFETY: the caller vouches for the scores, and the flags were checked.
    each_vector!(V, len, |at, count| unsafe {
        let mut own = flags.add(at * step);
        if step != 1 || count < V::LANES {
            (0..count).for_each(|key| gathered[key] = *own.add(key * step));
            own = gathered.as_ptr();
        }
        let hidden = V::load_bytes(own).i32_to_f32().equal(V::zero());
        hidden.select(V::splat(filler), V::load_some(line.add(at), count)).store_some(line.add(at), count)
    });
}

/// Replaces `len` scores by their weights, and returns the sum.
///
/// # Safety
/// `line` must be readable and writable for `len` rounded up to whole vectors. The excess is overwritten.
#[inline(always)]
unsafe fn exponentiate<V: Vector>(line: *mut f32, len: usize, peak: f32) -> f32 {
    let mut sum = V::zero();
    // SAFETY: the caller's contract.
    each_vector!(V, len, |at, count| unsafe {
        let score = V::load(line.add(at)).first(count, V::splat(f32::NEG_INFINITY));
        let weight = math::exp_weight(score - V::splat(peak));
        weight.store(line.add(at));
        sum = sum + weight
    });
    sum.sum()
}

vectorized! {
    /// Turns the scores of the keys `seen` into weights, and rescales the totals to match. Column zero of
    /// `scores` is the key `origin`, and its rows are padded by a vector.
    ///
    /// Each stage takes all the rows before the next begins, so that no row waits for its own results.
    ///
    /// # Safety
    /// The call must have been checked, and `band` and `seen` must be among its rows and keys, with
    /// `origin <= seen.start`. For each row, `scores` must hold the scores of `seen` and room for a vector more, and
    /// `totals` a whole stride, which must be a multiple of the lanes.
    pub(super) unsafe fn weigh<V>(call: &Call, band: &mut [Row], origin: usize, seen: Range<usize>, scores: Grid, totals: Grid) {
        let own_scores = |index: usize, row: &Row| {
            let own = overlap(&row.visible, &seen);
            (scores.at(index, own.start - origin), own)
        };
        // SAFETY: the scores of `seen` were just written, and the caller vouches for the totals.
        unsafe {
            for (index, row) in band.iter().enumerate() {
                let ((line, own), [item, head, query]) = (own_scores(index, row), row.index);
                adjust::<V>(call, line, own.len(), [item, head, query, own.start]);
            }
            for (index, row) in band.iter_mut().enumerate() {
                let (line, own) = own_scores(index, row);
                let peak = row_peak::<V>(line, own.len()).max(row.peak);
                if row.sum != 0.0 && peak > row.peak {
                    let decay = math::exp_nonpositive(V::splat(row.peak - peak));
                    for at in (0..totals.stride).step_by(V::LANES) {
                        (V::load(totals.at(index, at)) * decay).store(totals.at(index, at));
                    }
                    row.sum *= decay.lanes()[0];
                }
                row.peak = peak;
            }
            for (index, row) in band.iter_mut().enumerate() {
                let (line, own) = own_scores(index, row);
                call.prefetch_next_head(row);
                row.sum += exponentiate::<V>(line, own.len(), row.peak.max(f32::MIN));
                if own.len() < seen.len() {
                    scores.at(index, seen.start - origin).write_bytes(0, own.start - seen.start);
                    line.add(own.len()).write_bytes(0, seen.end - own.end);
                }
            }
        }
    }
}

vectorized! {
    /// Divides the totals by the sums of their weights, into the output.
    ///
    /// # Safety
    /// The call must have been checked, and `rows` must be its own, with no other thread at their outputs. For each,
    /// `totals` must be readable for `value_size` rounded up to whole vectors.
    pub(super) unsafe fn write_rows<V>(call: &Call, rows: &[Row], totals: Grid) {
        for (index, row) in rows.iter().enumerate() {
            let offset = (0..3).map(|axis| row.index[axis] * call.output_strides[axis]).sum();
            let sum = row.sum + call.spec.sinks.map_or(0.0, |sinks| (sinks[row.index[1]] - row.peak.max(f32::MIN)).exp());
            let (to, scale) = (call.output.at(0, offset), V::splat(1.0 / sum));
            let is_zeroed = (sum == 0.0 && call.spec.zero_if_masked) || (call.spec.zero_if_nan && (sum == 0.0 || sum.is_nan()));
            let keep = V::splat_bits(if is_zeroed { 0 } else { !0 });
            // SAFETY: the totals are padded to whole vectors, and the output was checked.
            each_vector!(V, call.spec.value_size, |at, count| unsafe {
                ((V::load(totals.at(index, at)) * scale) & keep).store_some(to.add(at), count)
            });
        }
    }
}

vectorized! {
    /// Adds to some rows' softmaxes those of the same rows over other keys.
    ///
    /// # Safety
    /// Both grids must hold `totals.stride` elements, a multiple of the lanes, for each row, and must not overlap.
    pub(super) unsafe fn merge<V>(rows: &mut [Row], totals: Grid, others: &[Row], other_totals: Grid) {
        for (index, (row, other)) in rows.iter_mut().zip(others).enumerate() {
            let peak = row.peak.max(other.peak).max(f32::MIN);
            let ours = math::exp_nonpositive(V::splat(row.peak - peak));
            let theirs = math::exp_nonpositive(V::splat(other.peak - peak));
            for at in (0..totals.stride).step_by(V::LANES) {
                let (to, from) = (totals.at(index, at), other_totals.at(index, at));
                // SAFETY: the caller vouches for both totals, whose rows are whole vectors.
                unsafe { V::load(to).mul_add(ours, V::load(from) * theirs).store(to) };
            }
            (row.peak, row.sum) = (peak, row.sum * ours.lanes()[0] + other.sum * theirs.lanes()[0]);
        }
    }
}
