//! Leaving the outputs of a Split, Slice, Gather or Transpose where they lie in its input.
//!
//! Whether they are contiguous there depends on the sizes of the run: a batch of one, a single token. So the plan
//! keeps the step, and each layout decides whether to skip it. A buffer then lives until its last view is freed.

use sardonyx_ir::{Locate, Sizing};
use smallvec::SmallVec;

use crate::frame::Sizes;
use crate::layout::Place;
use crate::lifetimes::last_uses;
use crate::plan::{Plan, Slot, Step, Store, StoreId};

/// A view may keep a buffer alive that has this many bytes, or this many times its own.
const SMALL_BYTES: usize = 64 << 10;
const MOST_EXCESS: usize = 4;

/// What the layout must know to skip a step.
pub(crate) struct View {
    locate: Locate,
    /// Whether a later step overwrites an output, which nothing else may then be a view of.
    is_overwritten: bool,
    /// Whether an output is read after the input's last use.
    outlives_input: bool,
}

impl View {
    pub fn new(locate: Locate) -> Self {
        Self { locate, is_overwritten: false, outlives_input: false }
    }
}

/// Takes the [`View`] from each step for which it could never be safe, and completes the others.
pub(crate) fn keep_safe_views(plan: &mut Plan) {
    let (last_use, count) = (last_uses(plan), plan.stores.len());
    let (mut first_write, mut last_write) = (vec![usize::MAX; count], vec![0; count]);
    for (index, step) in plan.steps.iter().enumerate() {
        for store in step.outputs.iter().flatten().map(|&slot| plan.slots[slot].store) {
            (first_write[store], last_write[store]) = (first_write[store].min(index), index);
        }
    }
    // An action handler may fill a step's outputs with zeros instead.
    let is_handled = plan.scope.actions().is_some();
    for steps in plan.schedule.segments.iter().map(|segment| &segment.steps) {
        // A segment can be laid out again by itself, so no view may reach beyond it.
        let is_local = |store: StoreId| {
            matches!(plan.stores[store], Store::Arena)
                && steps.contains(&first_write[store])
                && steps.contains(&last_use[store])
        };
        for (index, step) in steps.clone().zip(&mut plan.steps[steps.clone()]) {
            step.view = step.view.take().and_then(|view| {
                let input = plan.slots[(*step.inputs.first()?)?].store;
                let outputs = || step.outputs.iter().flatten().map(|&slot| plan.slots[slot].store);
                let is_overwritten = outputs().any(|output| last_write[output] > index);
                let is_safe = is_local(input)
                    && outputs().all(is_local)
                    && last_write[input] < index
                    && (!is_overwritten || last_use[input] == index);
                let outlives_input = outputs().any(|output| last_use[output] > last_use[input]);
                (is_safe && !is_handled).then_some(View { is_overwritten, outlives_input, ..view })
            });
        }
    }
}

/// Whose memory a store lies in.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tenancy {
    /// The store that was allocated it, which is the store itself unless that is a view.
    pub owner: StoreId,
    /// For an owner, how many live stores lie in its memory, less one.
    pub others: usize,
}

impl Sizes {
    /// Places a step's outputs within its first input, or does nothing and gives `None`.
    pub(crate) fn place_views(&mut self, plan: &Plan, step: &Step) -> Option<()> {
        let (view, input) = (step.view.as_ref()?, plan.slots[step.inputs[0]?]);
        let (layout @ (dtype, shape), whole) = (input.layout?, self.places[input.store]);
        let sizing = Sizing { shape: self.shape(plan, shape), params: &self.params[step.params.clone()] };
        let (mut parts, mut end) = (SmallVec::<[(StoreId, Place); 4]>::new(), 0);
        for (index, slot) in step.outputs.iter().enumerate() {
            let Some(Slot { store, layout }) = slot.map(|slot| plan.slots[slot]) else { continue };
            let (start, len) =
                ((view.locate)(&sizing, index)?.checked_mul(dtype.size())?, self.bytes(layout?));
            end = start.checked_add(len).filter(|_| start >= end)?;
            parts.push((store, Place { offset: whole.offset.checked_add(start)?, len, ..whole }));
        }
        let owner = self.tenancies[input.store].owner;
        let used: usize = parts.iter().map(|(_, place)| place.len).sum();
        let wastes =
            view.outlives_input && self.places[owner].len > SMALL_BYTES.max(used.saturating_mul(MOST_EXCESS));
        let spoils = view.is_overwritten && self.tenancies[owner].others > 0;
        (end <= self.bytes(layout) && !wastes && !spoils).then_some(())?;
        for (store, place) in parts {
            (self.places[store], self.tenancies[store].owner) = (place, owner);
            self.tenancies[owner].others += 1;
        }
        Some(())
    }

    /// Notes that a store is freed, and gives the memory that nothing lies in any more.
    pub(crate) fn vacate(&mut self, store: StoreId) -> Option<Place> {
        let owner = self.tenancies[store].owner;
        match &mut self.tenancies[owner].others {
            0 => Some(self.places[owner]),
            others => {
                *others -= 1;
                None
            }
        }
    }
}
