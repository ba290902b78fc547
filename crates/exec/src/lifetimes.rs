//! Deciding when each store dies, and which outputs overwrite an input.

#[cfg(test)]
mod tests;

use crate::plan::{Plan, Slot, Step, Store, StoreId};

/// Fills in each step's `frees` and `overwritten`, and moves the graph's outputs out of the arena.
pub(crate) fn assign_lifetimes(plan: &mut Plan) {
    let mut last_use = last_uses(plan);
    for &slot in &plan.outputs {
        let store = plan.slots[slot].store;
        last_use[store] = usize::MAX;
        if matches!(plan.stores[store], Store::Arena) {
            plan.stores[store] = Store::Heap;
        }
    }

    // An output that overwrites an input takes over the input's store.
    let mut successor_of: Vec<StoreId> = (0..plan.stores.len()).collect();
    for (index, step) in plan.steps.iter_mut().enumerate() {
        let slot = |id: usize| Slot { store: successor_of[plan.slots[id].store], ..plan.slots[id] };
        let in_arena = |slot: &Slot| matches!(plan.stores[slot.store], Store::Arena);
        let Some(output) = step.outputs.first().copied().flatten().map(slot).filter(in_arena) else {
            continue;
        };
        let is_free =
            |input: &Slot| in_arena(input) && last_use[input.store] == index && input.layout == output.layout;
        if let Some((position, input)) = overwritable_input(step, slot, is_free) {
            step.overwritten = Some(position);
            step.inputs[position] = None;
            successor_of[output.store] = input.store;
            last_use[input.store] = last_use[output.store];
            last_use[output.store] = usize::MAX;
        }
    }
    plan.slots.iter_mut().for_each(|slot| slot.store = successor_of[slot.store]);

    for (store, &index) in last_use.iter().enumerate() {
        if let (Store::Arena | Store::Heap, Some(step)) = (&plan.stores[store], plan.steps.get_mut(index)) {
            step.frees.push(store);
        }
    }
}

/// The last step that needs each store.
pub(crate) fn last_uses(plan: &Plan) -> Vec<usize> {
    let mut last_use = vec![0; plan.stores.len()];
    for segment in &plan.schedule.segments {
        for binding in &segment.bindings {
            last_use[plan.slots[binding.slot].store] = segment.steps.start;
        }
        for index in segment.steps.clone() {
            let step = &plan.steps[index];
            step.inputs
                .iter()
                .chain(&step.outputs)
                .flatten()
                .for_each(|&slot| last_use[plan.slots[slot].store] = index);
        }
    }
    last_use
}

/// The first input that the kernel can overwrite, is free, and is not also read as another input.
fn overwritable_input(
    step: &Step,
    slot: impl Fn(usize) -> Slot,
    is_free: impl Fn(&Slot) -> bool,
) -> Option<(usize, Slot)> {
    step.overwritable.iter().find_map(|&position| {
        let input = step.inputs.get(position).copied().flatten().map(&slot).filter(&is_free)?;
        let readers = step.inputs.iter().flatten().filter(|&&other| slot(other).store == input.store);
        (readers.count() == 1).then_some((position, input))
    })
}
