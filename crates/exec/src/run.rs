//! Running a plan's steps.

use std::ops::Range;
use std::time::Instant;

use sardonyx_cpu::{Collector, Executor};
use sardonyx_ir::{ActionHandler, ActionKind, Io, Output, Result, bail, check_cancelled};
use sardonyx_tensor::{Budget, BufferPool, Charge, DType, Value, ValueRef};

use crate::call::{call_kernel, run_late};
use crate::delivery::{Delivery, Uses};
use crate::frame::Turn;
use crate::observer::{Observer, StepRecord};
use crate::plan::{Action, Plan, Step, StoreId};
use crate::values::Values;
use crate::{Arena, Frame};

/// What a run works with.
pub struct Resources<'a> {
    /// Memory for everything but the outputs.
    pub arena: &'a mut Arena,
    /// Memory for the outputs.
    pub pool: &'a BufferPool,
    /// The threads.
    pub executor: &'a Executor,
    /// Who is told of each step.
    pub observer: Option<&'a mut dyn Observer>,
}

/// An empty vector with the allocation of `used`, for elements of another lifetime.
pub fn recycle<T, U>(mut used: Vec<T>) -> Vec<U> {
    used.clear();
    used.into_iter().filter_map(|_| None).collect()
}

impl Plan {
    /// Runs the plan on inputs of the types and ranks that it was inferred for. `None` means that they break
    /// one of its assumptions, and that nothing has run.
    pub fn run(
        &self,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
        resources: &mut Resources<'_>,
    ) -> Result<Option<Vec<Value>>> {
        self.run_into(frame, inputs, &mut Delivery::default(), resources)
    }

    /// [`run`](Self::run), with some outputs written into the caller's memory. Those are [`Value::None`] in the
    /// result. If the run fails, that memory may hold anything.
    pub fn run_into(
        &self,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
        delivery: &mut Delivery<'_>,
        resources: &mut Resources<'_>,
    ) -> Result<Option<Vec<Value>>> {
        assert!(frame.is_for(self), "the frame is another plan's");
        frame.routes.clear();
        frame.allocated.clear();
        if !delivery.destinations.is_empty() {
            delivery.route(self, frame.uses.get_or_insert_with(|| Uses::of(self)), inputs, &mut frame.routes);
        }
        let mark = resources.arena.mark();
        let outputs = self.run_segments(frame, inputs, delivery, resources);
        resources.arena.rewind(mark);
        match outputs {
            Ok(_) => self.outputs.iter().for_each(|&slot| frame.heap[self.slots[slot].store] = Value::None),
            Err(_) => {
                frame.heap.fill(Value::None);
                frame.allocated.clear();
            }
        }
        outputs
    }

    fn run_segments(
        &self,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
        delivery: &mut Delivery<'_>,
        resources: &mut Resources<'_>,
    ) -> Result<Option<Vec<Value>>> {
        let mut reserved = Charge::default();
        for (index, segment) in self.schedule.segments.iter().enumerate() {
            for binding in &segment.bindings {
                let value = self.values(frame, inputs).read_symbol(binding)?;
                frame.sizes.bind(index, binding.register, value);
            }
            if !frame.sizes.settle(self, index)? {
                return Ok(None);
            }
            let extent_len = frame.sizes.extent_len(index);
            if Budget::is_installed() {
                Budget::admit(extent_len.saturating_add(frame.sizes.output_bytes(self, index)))?;
            }
            frame.bases[index] = resources.arena.reserve(extent_len)?;
            reserved.add(extent_len);
            if index == 0 {
                self.prefetches.fetch(0, frame, inputs);
            }
            frame.allocate_outputs(self, index, resources.pool)?;
            self.run_steps(segment.steps.clone(), frame, inputs, resources)?;
        }
        frame.share_outputs();
        delivery.finish(self.values(frame, inputs), resources.pool).map(Some)
    }

    fn run_steps(
        &self,
        mut steps: Range<usize>,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        let is_observed = resources.observer.is_some() || sardonyx_target::counting();
        while !steps.is_empty() {
            let group = steps.start..steps.start + usize::from(frame.sizes.group_lens[steps.start]);
            steps.start = group.end;
            (group.start + 1..=group.end).for_each(|position| self.prefetches.fetch(position, frame, inputs));
            // Steps that are watched, or charged to this thread's budget, take turns.
            if group.len() > 1 && !(is_observed || self.scope.actions().is_some() || Budget::is_installed()) {
                self.run_group(group.clone(), frame, inputs, resources)?;
            } else {
                for position in group.clone() {
                    match self.scope.actions() {
                        Some(handler) => self.run_as_action(handler, position, frame, inputs, resources)?,
                        None if is_observed => self.run_observed(position, frame, inputs, resources)?,
                        None => self.run_step(position, frame, inputs, resources)?,
                    }
                }
            }
            let freed = self.steps[group].iter().flat_map(|step| &step.frees);
            freed
                .filter(|&&store| !self.is_in_arena(store))
                .for_each(|&store| frame.heap[store] = Value::None);
        }
        Ok(())
    }

    fn values<'a>(&'a self, frame: &'a Frame, inputs: &'a [ValueRef<'a>]) -> Values<'a> {
        // SAFETY: no step can run while the frame is borrowed, and each caller reads what the steps so far left live.
        unsafe { Values::new(self, inputs, &frame.sizes, &frame.bases, &frame.heap, &frame.routes) }
    }

    fn run_as_action(
        &self,
        handler: &ActionHandler,
        position: usize,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        let (step, node) = (&self.steps[position], &self.steps[position].node);
        let performed = handler.dispatch(ActionKind::Execution, &node.op_type, Some(node), |inspector| {
            self.run_observed(position, frame, inputs, resources)?;
            if let Some(inspect) = inspector {
                let mut written = Vec::new();
                self.values(frame, inputs).get_all(&step.outputs[..node.outputs.len()], &mut written)?;
                inspect(&written);
            }
            Ok(())
        });
        performed.unwrap_or_else(|| {
            self.perform(&Action::Kernel(Box::new(write_zeros), Vec::new()), step, frame, inputs, resources)
        })
    }

    fn run_observed(
        &self,
        position: usize,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        let step = &self.steps[position];
        let number = resources.observer.as_mut().and_then(|observer| observer.step_begins(step));
        let (enclosing, start) = (Collector::set_node(number.or(position.try_into().ok())), Instant::now());
        let result = self.run_step(position, frame, inputs, resources);
        let elapsed = start.elapsed();
        Collector::set_node(enclosing);
        result?;
        let operations = step.work.and_then(|work| frame.sizes.registers.get(work)?.try_into().ok());
        step.kernel_id.record(operations.unwrap_or_default(), elapsed);
        if let Some(observer) = &mut resources.observer {
            let (values, mut read, mut written) = (self.values(frame, inputs), Vec::new(), Vec::new());
            values.get_all(&step.inputs, &mut read)?;
            values.get_all(&step.outputs[..step.node.outputs.len()], &mut written)?;
            let placed = step.outputs.iter().skip(usize::from(step.overwritten.is_some())).flatten();
            let bytes = |store: StoreId| frame.sizes.places[store].len;
            observer.step_ran(&StepRecord {
                step,
                start,
                elapsed,
                operations,
                is_view: frame.sizes.turns[position] == Turn::Skipped,
                inputs: &read,
                outputs: &written,
                placed_bytes: placed.map(|&slot| bytes(self.slots[slot].store)).sum(),
                freed_bytes: step.frees.iter().copied().map(bytes).sum(),
            });
        }
        Ok(())
    }

    #[inline]
    fn run_step(
        &self,
        position: usize,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        self.prefetches.refresh(position);
        let step = &self.steps[position];
        match frame.sizes.turns[position] {
            Turn::Called => self.perform(&step.action, step, frame, inputs, resources),
            Turn::Skipped => Ok(()),
        }
    }

    fn perform(
        &self,
        action: &Action,
        step: &Step,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        let Frame { sizes, bases, heap, routes, bodies: frames, spare, .. } = frame;
        // SAFETY: a step reads only its inputs and writes only its outputs. All are live, so the layout keeps them
        // apart; an input that is overwritten is not passed. The tests of `lifetimes` check both.
        let values = unsafe { Values::new(self, inputs, sizes, bases, heap, routes) };
        let result = match action {
            Action::Kernel(kernel, plans) => {
                call_kernel(kernel, step, values, spare, plans, frames, resources)
            }
            Action::Late(constants, last) => run_late(step, values, constants, last)
                .map(|results| spare.results = results.into_iter().map(Some).collect()),
        }
        .and_then(|()| Ok(Budget::admit(0)?));
        // A cancelled kernel may have tripped over its own incomplete results, so that is reported first.
        check_cancelled().and(result).map_err(|error| error.at(&step.node))?;
        for (slot, result) in step.outputs.iter().zip(spare.results.drain(..)) {
            if let Some((slot, result)) = slot.zip(result) {
                heap[self.slots[slot].store] = result;
            }
        }
        Ok(())
    }
}

/// The kernel of a step that is skipped.
fn write_zeros(io: &mut Io<'_>) -> Result<()> {
    for output in io.outputs.iter_mut() {
        match output {
            Output::Shaped(tensor) if tensor.dtype() != DType::String => {
                tensor.reborrow().into_bytes().fill(0)
            }
            Output::Open => {
                bail!(Cancelled, "the node was skipped, but only running it gives its outputs' sizes")
            }
            _ => {}
        }
    }
    Ok(())
}
