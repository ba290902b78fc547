//! Attention that also writes its keys and values out, as a decoding step does whose cache grows by being copied.
//!
//! The thread that attends to some keys copies them first, so that they come from memory once.

use std::ops::Range;

use sardonyx_cpu::Executor;

use super::call::{BAND, Call};
use super::spans::{SPAN_UNIT, Sequel};
use super::{Attention, AttentionSpec, Heads, KeysAndValues, check_masks, check_operands};
use crate::view::{Grid, volume};

/// The spans of all heads together, unless there are more heads, and the most for one head.
const ALL_SPANS: usize = 256;
const MOST_SPANS: usize = 32;
/// The fewest keys in a span.
const LEAST_SPAN: usize = 2 * SPAN_UNIT;

/// The keys, or the values, of a decoding step. All are dense, as `[batch, heads, rows, size]`.
#[derive(Debug)]
pub struct GrowingCache<'a> {
    /// The rows from earlier steps.
    pub past: &'a [f32],
    /// The rows that follow them.
    pub new: &'a [f32],
    /// Receives both.
    pub present: &'a mut [f32],
}

impl AttentionSpec<'_> {
    /// Whether [`Attention::attend_growing`] serves these sizes, when so many of the keys are new.
    pub fn suits_growing(&self, new_keys: usize) -> bool {
        let rows = self.queries.saturating_mul(self.query_heads.checked_div(self.key_heads).unwrap_or(0));
        (1..=BAND).contains(&rows)
            && (1..self.keys).contains(&new_keys)
            && self.batch.min(self.value_size) > 0
    }
}

impl Attention {
    /// Like [`Self::attend`], for keys and values of which the last `new_keys` are apart, and are to be joined to the rest.
    ///
    /// # Panics
    /// Unless the sizes [suit](AttentionSpec::suits_growing) it.
    pub fn attend_growing(
        self,
        executor: &Executor,
        spec: &AttentionSpec,
        (query, sides, new_keys): (Heads, [GrowingCache; 2], usize),
        output: &mut [f32],
        output_strides: [usize; 3],
    ) {
        assert!(spec.suits_growing(new_keys), "these sizes are for plain attention");
        check_masks(spec);
        let (heads, past_keys) = (volume([spec.batch, spec.key_heads]), spec.keys - new_keys);
        let sizes = [spec.head_size, spec.value_size];
        let sources = sides.each_ref().map(|side| [side.past, side.new]);
        let output_len = output.len();
        let output = Grid::new(output.as_mut_ptr(), 0);
        let [past, new] = [(0, 0, past_keys), (1, past_keys, new_keys)].map(|(part, first_key, keys)| {
            let cache = KeysAndValues::Floats([0, 1].map(|side| {
                let per_head = volume([keys, sizes[side]]);
                let strides = [volume([spec.key_heads, per_head]), per_head, sizes[side], 1];
                Heads { data: sources[side][part], strides }
            }));
            check_operands(&AttentionSpec { keys, ..*spec }, query, cache, output_len, output_strides);
            Call { cpu: self.cpu, spec, query, cache, first_key, output, output_strides }
        });
        let mut sizes_left = sizes.into_iter();
        let present = sides.map(|side| {
            let size = sizes_left.next().unwrap_or(0);
            assert_eq!(
                side.present.len(),
                volume([heads, spec.keys, size]),
                "the joined cache has another size"
            );
            Grid::new(side.present.as_mut_ptr(), size)
        });
        let copy = |head: usize, keys: Range<usize>| {
            let is_new = keys.start >= past_keys;
            let row = if is_new { head * new_keys } else { head * past_keys + keys.start };
            for (source, to) in sources.iter().zip(present) {
                let from = &source[usize::from(is_new)][row * to.stride..][..keys.len() * to.stride];
                // SAFETY: the joined cache was checked, and each span is visited once.
                unsafe {
                    to.at(head * spec.keys + keys.start, 0)
                        .copy_from_nonoverlapping(from.as_ptr(), from.len())
                };
            }
        };
        // A power of two shares evenly among the usual numbers of threads.
        let spans = 1 << (ALL_SPANS / heads).min(past_keys / LEAST_SPAN).clamp(1, MOST_SPANS).ilog2();
        // SAFETY: each part of the cache was checked for its own keys, and the rest for all.
        unsafe { past.run_in_spans(executor, spans, Some(Sequel { call: &new, visit: &copy })) };
    }
}
