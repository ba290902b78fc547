//! Running small independent steps side by side, in one parallel region.
//!
//! Each would run on one thread by itself, so the results are the same. The plan knows which neighbours are
//! independent; each layout groups those that are small at its sizes, and keeps their buffers apart.

use std::ops::Range;

use sardonyx_ir::{Result, check_cancelled};
use sardonyx_tensor::ValueRef;

use crate::call::call_kernel;
use crate::frame::{Sizes, Spare, Turn};
use crate::plan::{Action, Plan, SlotId, Step, Store};
use crate::values::Values;
use crate::{Arena, Frame, Resources};

/// The most steps in one region.
pub(crate) const MOST_SHARED: usize = 16;
/// The work that other threads must be able to take on, in the unit of [`Sizes::cost`].
const LEAST_GAIN: f32 = 0.75;

/// What one step of a group runs with.
#[derive(Default)]
pub(crate) struct Lane {
    spare: Spare,
    error: Option<sardonyx_ir::Error>,
}

/// Fills in each step's `independent_from`.
pub(crate) fn find_independent_steps(plan: &mut Plan) {
    // For each store, the position after the last step that wrote it, and after the last that used it at all.
    let (mut written, mut used) = (vec![0; plan.stores.len()], vec![0; plan.stores.len()]);
    let store = |slot: &SlotId| plan.slots[*slot].store;
    for (index, step) in plan.steps.iter_mut().enumerate() {
        let [inputs, outputs] = [&step.inputs, &step.outputs].map(|slots| slots.iter().flatten().map(store));
        let after =
            inputs.clone().map(|input| written[input]).chain(outputs.clone().map(|output| used[output]));
        step.independent_from = after.max().unwrap_or(0);
        step.is_shareable &= matches!(&step.action, Action::Kernel(_, bodies) if bodies.is_empty())
            && outputs.clone().all(|output| matches!(plan.stores[output], Store::Arena));
        outputs.clone().for_each(|output| written[output] = index + 1);
        inputs.chain(outputs).for_each(|own| used[own] = index + 1);
    }
}

impl Sizes {
    /// A step's work, where 1 is the most that its kernel leaves to one thread. `None` if it is more, or unknown.
    fn cost(&self, plan: &Plan, step: &Step) -> Option<f32> {
        step.is_shareable.then_some(())?;
        let tuning = plan.scope.target().tuning();
        let slots = step.inputs.iter().chain(&step.outputs).flatten();
        let bytes = slots.filter_map(|&slot| plan.slots[slot].layout).map(|layout| self.bytes(layout)).max();
        let products = step.work.map_or(Some(0), |work| self.registers.get(work))? as f32 / 2.0;
        // Weights take as long to read as four rows take to multiply by them.
        let products = products.max(step.packed_bytes.unwrap_or(0) as f32);
        let cost = (bytes? as f32 / 4.0 / tuning.parallel_elements as f32)
            .max(products / tuning.parallel_products as f32);
        (cost <= 1.0).then_some(cost)
    }

    /// How many of `steps`, from the first on, are to share a region. It is 1 unless that is worth a region's cost.
    pub(crate) fn group_len(&self, plan: &Plan, steps: Range<usize>) -> usize {
        let candidates = plan.steps[steps.clone()].iter().take(MOST_SHARED);
        let independent = candidates.take_while(|step| step.independent_from <= steps.start);
        if plan.scope.executor().threads() == 1 || independent.clone().nth(1).is_none() {
            return 1;
        }
        let (mut len, mut total, mut largest) = (0, 0.0, 0.0);
        for cost in independent.map_while(|step| self.cost(plan, step)) {
            (len, total, largest) = (len + 1, total + cost, cost.max(largest));
        }
        if total - largest >= LEAST_GAIN { len } else { 1 }
    }
}

impl Plan {
    /// Runs a group of steps that the frame's layout has formed.
    pub(crate) fn run_group(
        &self,
        group: Range<usize>,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
        resources: &Resources<'_>,
    ) -> Result<()> {
        let Frame { sizes, bases, heap, routes, lanes, .. } = frame;
        lanes.resize_with(lanes.len().max(group.len()), Lane::default);
        // SAFETY: as for one step, since none of these touches what another writes, and the layout frees nothing
        // before the last of them. The tests of `lifetimes` check both.
        let values = unsafe { Values::new(self, inputs, sizes, bases, heap, routes) };
        let (Resources { pool, executor, .. }, lanes) = (resources, &mut lanes[..group.len()]);
        let (pool, executor) = (*pool, *executor);
        executor.parallel_chunks("steps", lanes, 1, 1, |first, lanes| {
            for (position, lane) in (group.start + first..).zip(lanes) {
                let step = &self.steps[position];
                if let Action::Kernel(kernel, _) = &step.action
                    && values.sizes.turns[position] != Turn::Skipped
                {
                    let own = &mut Resources { arena: &mut Arena::default(), pool, executor, observer: None };
                    let result = call_kernel(kernel, step, values, &mut lane.spare, &[], &mut [], own);
                    lane.error = result.err().map(|error| error.at(&step.node));
                }
            }
        });
        let first_error = lanes.iter_mut().filter_map(|lane| lane.error.take()).reduce(|first, _| first);
        check_cancelled().map_err(|error| error.at(&self.steps[group.start].node))?;
        first_error.map_or(Ok(()), Err)
    }
}
