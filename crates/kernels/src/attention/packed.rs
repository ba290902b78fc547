//! Self-attention over a batch whose padding has been taken out. Each item attends within its own tokens.

use sardonyx_cpu::Executor;

use super::call::Call;
use super::{Attention, AttentionSpec, Heads, KeysAndValues, Mask, check_masks, check_operands};
use crate::blocking::enough_pieces;
use crate::view::{Grid, volume};

/// The consecutive tokens that are left of one item of a batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct TokenSpan {
    /// The position of the first within its item.
    pub start: usize,
    /// Its row in the operands, which hold the tokens of one item after those of the other.
    pub row: usize,
    /// Their number.
    pub len: usize,
}

impl<T> Heads<'_, T> {
    /// The part from the element at `index` on.
    fn from(self, index: [usize; 4]) -> Self {
        Self { data: self.data.get(self.offset(index)..).unwrap_or_default(), ..self }
    }
}

impl Attention {
    /// Like [`Self::attend`], where the operands and the output are one item that has the rows of all `spans`.
    ///
    /// `spec` describes the padded batch, with as many queries as keys and a span for each item, in order.
    pub fn attend_within(
        self,
        executor: &Executor,
        spec: &AttentionSpec,
        spans: &[TokenSpan],
        [query, key, value]: [Heads; 3],
        output: &mut [f32],
        output_strides: [usize; 3],
    ) {
        let place = |row, span: &TokenSpan| {
            (span.row == row && span.start + span.len <= spec.keys).then(|| row + span.len)
        };
        let rows = spans.iter().try_fold(0, place).expect("the spans do not follow each other");
        assert!(spans.len() == spec.batch && spec.queries == spec.keys, "the spans do not fit the batch");
        if volume([rows, spec.query_heads, spec.value_size]) == 0 {
            return;
        }
        check_masks(spec);
        let packed = AttentionSpec { batch: 1, queries: rows, keys: rows, ..*spec };
        check_operands(&packed, query, KeysAndValues::Floats([key, value]), output.len(), output_strides);

        let (heads, group, output) =
            (spec.key_heads, spec.query_heads / spec.key_heads, Grid::new(output.as_mut_ptr(), 0));
        let attend = |executor: &Executor, item: usize, first: usize, count: usize| {
            let TokenSpan { start, row, len } = spans[item];
            let length = spec.key_lengths.map_or(spec.keys, |lengths| lengths[item]);
            let (corner, lengths) =
                ([item, first * group, start, start], [length.saturating_sub(start).min(len)]);
            let own = AttentionSpec {
                batch: 1,
                query_heads: count * group,
                key_heads: count,
                queries: len,
                keys: len,
                mask: match spec.mask {
                    Mask::None => Mask::None,
                    Mask::Additive(mask) => Mask::Additive(mask.from(corner)),
                    Mask::Boolean(mask) => Mask::Boolean(mask.from(corner)),
                },
                kept: spec.kept.map(|kept| kept.from(corner)),
                key_lengths: Some(&lengths),
                first_position: Some(spec.first_position_among(length)),
                sinks: spec.sinks.map(|sinks| &sinks[first * group..]),
                ..*spec
            };
            let call = Call {
                cpu: self.cpu,
                spec: &own,
                query: query.from([0, first * group, row, 0]),
                cache: KeysAndValues::Floats([key, value].map(|side| side.from([0, first, row, 0]))),
                first_key: 0,
                output: output.from(0, first * group * output_strides[1] + row * output_strides[2]),
                output_strides,
            };
            if len > 0 {
                // SAFETY: this is a part of what was checked, and no other call has these heads of this item.
                unsafe { call.run(executor) }
            }
        };
        // A few items divide themselves among the threads; the heads of many are shared out whole.
        if spec.batch * heads < 4 * enough_pieces(executor) {
            return (0..spec.batch).for_each(|item| attend(executor, item, 0, heads));
        }
        let typical = rows.div_ceil(spec.batch);
        let grain =
            self.cpu.product_grain(volume([group, typical, typical, spec.head_size + spec.value_size + 16]));
        executor.parallel_for("attention", spec.batch * heads, grain, |mut units| {
            while !units.is_empty() {
                let (item, first) = (units.start / heads, units.start % heads);
                let count = units.len().min(heads - first);
                attend(Executor::serial(), item, first, count);
                units.start += count;
            }
        });
    }
}
