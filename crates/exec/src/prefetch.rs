//! Fetching what a step will need while the one before it runs.
//!
//! Weights stream through the caches and push the plan out of them, so that each step would begin with a chain of
//! misses. The plan lists the cache lines of that chain, and a run asks for them all at once.

use std::ops::Range;

use sardonyx_cpu::prefetch;

use crate::plan::{Action, Plan, Step, Store};

const LINE: usize = 64;
/// With fewer weights than this, a plan mostly stays in cache.
const LEAST_WEIGHT_BYTES: usize = 1 << 20;
/// The most that is fetched of one thing, such as a bias. Beyond it, the processor sees the pattern.
const MOST_BYTES: usize = 2560;
/// The most lines that are fetched for one step.
const MOST_LINES: usize = 128;
/// The most inputs and outputs of a step that are looked at.
const MOST_OPERANDS: usize = 16;

/// The addresses of the cache lines that each step starts by reading. They are never read through.
#[derive(Default)]
pub(crate) struct Prefetches {
    lines: Vec<usize>,
    /// Where each step's lines start, and where the last one's end.
    starts: Vec<usize>,
}

fn addresses<T: ?Sized>(value: &T) -> Range<usize> {
    let start = std::ptr::from_ref(value).addr();
    start..start + size_of_val(value)
}

impl Prefetches {
    /// The lines of a plan whose lists are complete.
    pub fn of(plan: &Plan) -> Self {
        let mut all = Self::default();
        let packed: usize = plan.steps.iter().filter_map(Step::packed_bytes).sum();
        if packed + plan.estimated_weight_bytes < LEAST_WEIGHT_BYTES {
            return all;
        }
        for step in &plan.steps {
            let start = all.lines.len();
            all.starts.push(start);
            all.add(plan, step);
            all.lines.truncate(start + MOST_LINES);
        }
        all.starts.push(all.lines.len());
        all.lines.shrink_to_fit();
        all
    }

    fn add(&mut self, plan: &Plan, step: &Step) {
        let mut add = |Range { start, end }| {
            let lines = start / LINE..usize::min(end, start + MOST_BYTES).div_ceil(LINE);
            self.lines.extend(lines.filter(|_| start < end).map(|line| line * LINE));
        };
        let lists =
            [addresses(step), addresses(&*step.inputs), addresses(&*step.outputs), addresses(&*step.frees)];
        lists.into_iter().chain(step.first_reads.iter().cloned()).for_each(&mut add);
        if let Action::Kernel(kernel, _) = &step.action {
            add(addresses(&**kernel));
        }
        for &slot in step.outputs.iter().chain(&step.inputs).flatten().take(MOST_OPERANDS) {
            let (slot, store) = (&plan.slots[slot], &plan.stores[plan.slots[slot].store]);
            [addresses(slot), addresses(store)].into_iter().for_each(&mut add);
            slot.layout.inspect(|&(_, shape)| add(addresses(&plan.schedule.shapes[shape].0)));
            if let Store::Constant(value) = store {
                add(addresses(&**value));
                // Of a large constant, such as a table of embeddings, the start is no likelier than the rest.
                let bytes = value.tensor().map_or(&[][..], |tensor| tensor.as_bytes());
                add(addresses(if bytes.len() <= 4 * MOST_BYTES { bytes } else { &[] }));
            }
        }
    }

    /// Asks for the lines of the step at `position`, if there is one, and for the list of the next.
    #[inline]
    pub fn fetch(&self, position: usize) {
        let Some(&[start, end]) = self.starts.get(position..position + 2) else { return };
        self.lines[start..end].iter().for_each(|&line| prefetch(std::ptr::without_provenance::<u8>(line)));
        (0..8).for_each(|line| {
            prefetch(self.lines.as_ptr().wrapping_add(end + line * LINE / size_of::<usize>()))
        });
    }
}
