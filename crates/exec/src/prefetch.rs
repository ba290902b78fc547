//! Fetching what a step will need while the one before it runs.
//!
//! Weights stream through the caches and push the plan out of them, so that each step would begin with a chain of
//! misses. The plan lists the cache lines of that chain, and a run asks for them all at once.

use std::ops::Range;

use sardonyx_cpu::prefetch;
use sardonyx_tensor::{Value, ValueRef};

use crate::Frame;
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
    steps: Vec<Entry>,
}

/// What one step reads.
struct Entry {
    /// Its lines. Those before `constants` say where its operands are, and the others hold small constants.
    lines: Range<usize>,
    constants: usize,
    /// Its positions in the lists of a run: its first output's store, its first parameter, and an input of the plan.
    store: usize,
    param: usize,
    input: usize,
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
        if packed + plan.estimated_weight_bytes >= LEAST_WEIGHT_BYTES {
            plan.steps.iter().for_each(|step| all.add_step(plan, step));
            all.lines.shrink_to_fit();
        }
        all
    }

    fn add(&mut self, Range { start, end }: Range<usize>) {
        let lines = start / LINE..end.min(start + MOST_BYTES).div_ceil(LINE);
        self.lines.extend(lines.filter(|_| start < end).map(|line| line * LINE));
    }

    fn add_step(&mut self, plan: &Plan, step: &Step) {
        let (start, mut input) = (self.lines.len(), None);
        let lists =
            [addresses(step), addresses(&*step.inputs), addresses(&*step.outputs), addresses(&*step.frees)];
        lists.into_iter().chain(step.first_reads.iter().cloned()).for_each(|own| self.add(own));
        if let Action::Kernel(kernel, _) = &step.action {
            self.add(addresses(&**kernel));
        }
        let slots =
            step.outputs.iter().chain(&step.inputs).flatten().take(MOST_OPERANDS).map(|&id| &plan.slots[id]);
        for slot in slots.clone() {
            self.add(addresses(slot));
            self.add(addresses(&plan.stores[slot.store]));
            slot.layout.inspect(|&(_, shape)| self.add(addresses(&plan.schedule.shapes[shape].0)));
            match &plan.stores[slot.store] {
                Store::Constant(value) => self.add(addresses(&**value)),
                Store::Input(index) => input = input.or(Some(*index)),
                Store::Arena | Store::Heap => {}
            }
        }
        let constants = self.lines.len().min(start + MOST_LINES);
        for slot in slots.clone() {
            // Of a large constant, such as a table of embeddings, the start is no likelier than the rest.
            if let Store::Constant(value) = &plan.stores[slot.store]
                && let Value::Tensor(tensor) = &**value
                && tensor.as_bytes().len() <= 4 * MOST_BYTES
            {
                self.add(addresses(tensor.as_bytes()));
            }
        }
        self.lines.truncate(start + MOST_LINES);
        let (store, input) = (slots.map(|slot| slot.store).next().unwrap_or(0), input.unwrap_or(0));
        self.steps.push(Entry {
            lines: start..self.lines.len(),
            constants,
            store,
            param: step.params.start,
            input,
        });
    }

    /// Asks for all that the step at `position` starts by reading, if there is one, and for the next one's list.
    #[inline]
    pub fn fetch(&self, position: usize, frame: &Frame, inputs: &[ValueRef<'_>]) {
        let Some(entry) = self.steps.get(position) else { return };
        fetch_lines(&self.lines[entry.lines.clone()]);
        // A step's outputs are numbered in turn, and so, mostly, are the inputs of the plan that it reads.
        for next in 0..3 {
            prefetch(frame.sizes.places.as_ptr().wrapping_add(entry.store + next));
            prefetch(frame.routes.as_ptr().wrapping_add(entry.store + next));
            prefetch(inputs.as_ptr().wrapping_add(entry.input + next));
        }
        prefetch(frame.sizes.params.as_ptr().wrapping_add(entry.param));
        prefetch(std::ptr::from_ref(entry).wrapping_add(2));
        (0..8).for_each(|line| {
            prefetch(self.lines.as_ptr().wrapping_add(entry.lines.end).wrapping_byte_add(line * LINE))
        });
    }

    /// Asks again for the lines that lead to a step's operands, in case the step before has pushed them out.
    #[inline]
    pub fn refresh(&self, position: usize) {
        self.steps
            .get(position)
            .inspect(|entry| fetch_lines(&self.lines[entry.lines.start..entry.constants]));
    }
}

#[inline]
fn fetch_lines(lines: &[usize]) {
    lines.iter().for_each(|&line| prefetch(std::ptr::without_provenance::<u8>(line)));
}
