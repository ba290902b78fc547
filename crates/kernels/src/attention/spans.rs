//! Attention for a few rows. The keys are cut into spans for the threads, and the spans' softmaxes are merged in order.

use std::ops::Range;

use sardonyx_cpu::Executor;

use super::call::{Call, Workspace};
use super::weights::{Row, merge, write_rows};
use crate::blocking::{runs, shared_grain};
use crate::scratch::Scratch;
use crate::tally::Tally;
use crate::view::{Grid, volume};

/// Spans start at multiples of this.
pub(super) const SPAN_UNIT: usize = 16;

/// Keys that follow those of a call's own cache.
#[derive(Clone, Copy)]
pub(super) struct Sequel<'a> {
    /// The same call, with them for its cache.
    pub call: &'a Call<'a>,
    /// Is told of each span of each key head, these keys included, just before it is read.
    pub visit: &'a (dyn Fn(usize, Range<usize>) + Sync),
}

impl Call<'_> {
    /// Computes the whole output, in so many spans for each key head. The last span's thread takes the `sequel` too.
    ///
    /// # Safety
    /// That of [`Self::run`], except that the cache need only reach the sequel, and the sequel's start there. One key head
    /// must have at most [`BAND`](super::call::BAND) rows.
    pub unsafe fn run_in_spans(&self, executor: &Executor, spans: usize, sequel: Option<Sequel>) {
        let (spec, padded) = (self.spec, self.padded());
        let (heads, rows) = (spec.batch * spec.key_heads, spec.queries * self.group());
        let keys = sequel.map_or(spec.keys, |sequel| sequel.call.first_key);
        let start = |span: usize| (keys.div_ceil(SPAN_UNIT) * span / spans * SPAN_UNIT).min(keys);
        let softmaxes = spans + usize::from(sequel.is_some());
        let states = Scratch::<Row>::new(heads * softmaxes * rows);
        let totals = Scratch::new(heads * softmaxes * rows * padded);
        let (states, totals) = (Grid::new(states.ptr(), rows), Grid::new(totals.ptr(), padded));
        let attend = |call: &Call, head: usize, span: usize, keys: Range<usize>| {
            sequel.inspect(|sequel| (sequel.visit)(head, keys.clone()));
            let index = head * softmaxes + span;
            let (states, totals) = (states.at(index, 0), totals.from(index * rows, 0));
            // SAFETY: the caller's contract, and each span has its own room.
            unsafe {
                call.attend(head, 0..rows, rows, keys, Workspace { states, totals, prepacked: Grid::ABSENT })
            };
        };
        // Reading a key costs as much as a few rows do, and so does what a visit does with it.
        let cost = volume([keys.div_ceil(spans), spec.key_cost(rows.max(4) + sequel.map_or(0, |_| 8))]);
        let grain = shared_grain(executor, heads * spans, self.cpu.product_grain(cost));
        Tally::with(heads, spans, |tally| {
            executor.parallel_for("attention", heads * spans, grain, |units| {
                for (head, own) in runs(units, spans) {
                    own.clone().for_each(|span| attend(self, head, span, start(span)..start(span + 1)));
                    if let Some(sequel) = sequel.filter(|_| own.end == spans) {
                        attend(sequel.call, head, spans, keys..spec.keys);
                    }
                    if tally.completes(head, own.len()) {
                        let first = head * softmaxes;
                        // SAFETY: the tally shows that every span of the head is written, to this thread alone.
                        unsafe {
                            self.merge_spans(states.from(first, 0), totals.from(first * rows, 0), softmaxes)
                        };
                    }
                }
            })
        });
    }

    /// Merges the softmaxes of a head's spans, in their order, and writes its output.
    ///
    /// # Safety
    /// That of [`Self::run`]. `states` must have a line of the head's rows for each span, and `totals` their totals.
    /// No other thread may touch either.
    unsafe fn merge_spans(&self, states: Grid<Row>, totals: Grid, spans: usize) {
        let rows = states.stride;
        // SAFETY: the caller's contract.
        unsafe {
            let merged = std::slice::from_raw_parts_mut(states.ptr, rows);
            for span in 1..spans {
                let others = std::slice::from_raw_parts(states.at(span, 0), rows);
                merge(self.cpu, merged, totals, others, totals.from(span * rows, 0));
            }
            write_rows(self.cpu, self, merged, totals);
        }
    }
}
