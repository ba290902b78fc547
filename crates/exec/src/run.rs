//! Running a plan's steps.

use std::time::{Duration, Instant};

use sardonyx_cpu::{Collector, Executor};
use sardonyx_ir::{
    ActionHandler, ActionKind, Bodies, Constant, ErrorKind, Evaluator, Io, Kernel, Operand, Origin, Output,
    Result, bail, check_cancelled, error,
};
use sardonyx_tensor::{
    Budget, BufferPool, Charge, DType, TensorBuf, TensorView, TensorViewMut, Value, ValueRef,
};

use crate::arena::Base;
use crate::frame::{Sizes, Spare};
use crate::plan::{Action, Binding, BodyPlan, Plan, SlotId, Step, Store, StoreId};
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

/// Watches a run. Without one, a run reads no clock.
pub trait Observer {
    /// Called before each step. It may give the node under which the step's parallel regions are recorded,
    /// which is otherwise its position in its plan.
    fn step_begins(&mut self, _step: &Step) -> Option<u32> {
        None
    }

    /// Called after each step, those in subgraphs before the step that holds them.
    fn step_ran(&mut self, record: &StepRecord<'_>);
}

/// One step of one run.
#[non_exhaustive]
pub struct StepRecord<'a> {
    /// The step.
    pub step: &'a Step,
    /// When it began.
    pub start: Instant,
    /// How long it took.
    pub elapsed: Duration,
    /// Its arithmetic, where its shape rule gives that.
    pub operations: Option<u64>,
    /// The inputs that it was passed.
    pub inputs: &'a [ValueRef<'a>],
    /// Its outputs.
    pub outputs: &'a [ValueRef<'a>],
    /// The arena memory that its outputs and working memory newly took up.
    pub placed_bytes: usize,
    /// The arena memory that is free again after it.
    pub freed_bytes: usize,
}

/// Read access to the values of a run.
#[derive(Clone, Copy)]
struct Values<'a> {
    plan: &'a Plan,
    inputs: &'a [ValueRef<'a>],
    sizes: &'a Sizes,
    bases: &'a [Base],
    heap: &'a [Value],
}

impl<'a> Values<'a> {
    /// The memory of an arena store, whose first `bytes` are asked for.
    #[inline]
    fn memory(&self, store: StoreId, bytes: usize) -> Result<*mut [u8]> {
        let place = self.sizes.places[store];
        if bytes > place.len {
            bail!(Internal, "a value is larger than the one that it is a view of");
        }
        Ok(std::ptr::slice_from_raw_parts_mut(
            self.bases[place.extent].0.as_ptr().wrapping_add(place.offset),
            bytes,
        ))
    }

    /// A value that has been computed and not yet freed. The result must not outlive the current step.
    #[inline]
    fn get(&self, slot: SlotId) -> Result<ValueRef<'a>> {
        let slot = self.plan.slots[slot];
        let stored = match (&self.plan.stores[slot.store], slot.layout) {
            (Store::Input(index), _) => self.inputs[*index],
            (Store::Constant(value), _) => value.view(),
            (Store::Arena, Some(layout @ (dtype, shape))) => {
                let memory = self.memory(slot.store, self.sizes.bytes(layout))?;
                // SAFETY: the place lies in an extent that stays reserved until the run ends, and arena memory
                // is always initialised. The layout keeps it apart from every store that the current step
                // writes, since both are live; a step that overwrites a store is not given it as an input.
                let bytes = unsafe { &*memory };
                return Ok(TensorView::from_bytes(dtype, self.sizes.shape(self.plan, shape), bytes)?.into());
            }
            _ => self.heap[slot.store].view(),
        };
        match slot.layout {
            Some((_, shape)) => Ok(stored.tensor()?.reshaped(self.sizes.shape(self.plan, shape))?.into()),
            None => Ok(stored),
        }
    }

    fn get_all(&self, slots: &[Option<SlotId>], into: &mut Vec<ValueRef<'a>>) -> Result<()> {
        for slot in slots {
            into.push(slot.map_or(Ok(ValueRef::None), |slot| self.get(slot))?);
        }
        Ok(())
    }

    fn read_symbol(&self, binding: &Binding) -> Result<i64> {
        let tensor = self.get(binding.slot)?.tensor()?;
        let value = match (binding.origin, tensor.dtype()) {
            (Origin::Axis(axis), _) => tensor.shape().get(axis).map(|&size| size as i64),
            (Origin::Element(index), DType::I32) => tensor.as_slice::<i32>()?.get(index).map(|&x| x.into()),
            (Origin::Element(index), DType::Bool) => tensor.as_slice::<bool>()?.get(index).map(|&x| x.into()),
            (Origin::Element(index), _) => tensor.as_slice::<i64>()?.get(index).copied(),
        };
        value.ok_or_else(|| {
            error!(InvalidInput, "`{}` has the unexpected shape {:?}", binding.value, tensor.shape())
        })
    }

    fn take_output(&self, slot: SlotId) -> Result<Value> {
        let (view, store) = (self.get(slot)?, self.plan.slots[slot].store);
        let shared =
            if let Store::Constant(value) = &self.plan.stores[store] { value } else { &self.heap[store] };
        match (shared, view) {
            (Value::Tensor(tensor), ValueRef::Tensor(view)) if tensor.shape() == view.shape() => {
                Ok(shared.clone())
            }
            (Value::Tensor(tensor), ValueRef::Tensor(view)) => {
                Ok(tensor.clone().reshaped(view.shape())?.into())
            }
            _ => Ok(view.to_value()?),
        }
    }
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
        assert!(frame.is_for(self), "the frame is another plan's");
        let mark = resources.arena.mark();
        let outputs = self.run_segments(frame, inputs, resources);
        resources.arena.rewind(mark);
        match outputs {
            Ok(_) => self.outputs.iter().for_each(|&slot| frame.heap[self.slots[slot].store] = Value::None),
            Err(_) => frame.heap.fill(Value::None),
        }
        outputs
    }

    fn run_segments(
        &self,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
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
            for position in segment.steps.clone() {
                let step = &self.steps[position];
                if let Some(handler) = self.scope.actions() {
                    self.run_as_action(handler, position, frame, inputs, resources)?;
                } else if resources.observer.is_some() || sardonyx_kernels::counting() {
                    self.run_observed(position, frame, inputs, resources)?;
                } else {
                    self.run_step(step, frame, inputs, resources)?;
                }
                step.frees.iter().for_each(|&store| frame.heap[store] = Value::None);
            }
        }
        let values = self.values(frame, inputs);
        let mut outputs = Vec::with_capacity(self.outputs.len());
        for &slot in &self.outputs {
            outputs.push(values.take_output(slot)?);
        }
        Ok(Some(outputs))
    }

    fn values<'a>(&'a self, frame: &'a Frame, inputs: &'a [ValueRef<'a>]) -> Values<'a> {
        Values { plan: self, inputs, sizes: &frame.sizes, bases: &frame.bases, heap: &frame.heap }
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
        let result = self.run_step(step, frame, inputs, resources);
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
                inputs: &read,
                outputs: &written,
                placed_bytes: placed.map(|&slot| bytes(self.slots[slot].store)).sum(),
                freed_bytes: step.frees.iter().copied().map(bytes).sum(),
            });
        }
        Ok(())
    }

    fn run_step(
        &self,
        step: &Step,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        self.perform(&step.action, step, frame, inputs, resources)
    }

    fn perform(
        &self,
        action: &Action,
        step: &Step,
        frame: &mut Frame,
        inputs: &[ValueRef<'_>],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        let Frame { sizes, bases, heap, bodies: frames, spare, .. } = frame;
        let values = Values { plan: self, inputs, sizes, bases, heap };
        let result = match action {
            Action::Kernel(kernel, plans) => {
                call_kernel(kernel, step, values, spare, plans, frames, resources)
            }
            Action::Late(constants) => run_late(step, values, constants)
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

fn run_late(step: &Step, values: Values<'_>, constants: &[Option<Constant>]) -> Result<Vec<Value>> {
    let mut views = Vec::new();
    values.get_all(&step.inputs, &mut views)?;
    let operands = constants
        .iter()
        .zip(views)
        .map(|(constant, view)| constant.clone().map_or(Operand::Borrowed(view), Operand::Constant));
    // The model itself was accepted at load, so what goes wrong now comes from this run's values.
    Evaluator::new(&values.plan.scope).run(&step.node, operands.collect()).map_err(|error| {
        match error.kind() {
            ErrorKind::InvalidModel => error.with_kind(ErrorKind::InvalidInput),
            _ => error,
        }
    })
}

/// Runs a kernel, and leaves in `spare.results` the outputs that belong on the heap.
fn call_kernel(
    kernel: &Kernel,
    step: &Step,
    values: Values<'_>,
    spare: &mut Spare,
    plans: &[BodyPlan],
    frames: &mut [Option<Frame>],
    resources: &mut Resources<'_>,
) -> Result<()> {
    let Values { plan, sizes, .. } = values;
    let slots = || step.outputs.iter().map(|slot| slot.map(|slot| plan.slots[slot]));
    spare.buffers.clear();
    for slot in slots() {
        let layout =
            slot.filter(|slot| matches!(plan.stores[slot.store], Store::Heap)).and_then(|slot| slot.layout);
        let buffer = layout
            .map(|(dtype, shape)| TensorBuf::from_pool(resources.pool, dtype, sizes.shape(plan, shape)));
        spare.buffers.push(buffer.transpose()?);
    }
    let mut outputs: Vec<Output<'_>> = recycle(std::mem::take(&mut spare.outputs));
    for (slot, buffer) in slots().zip(&mut spare.buffers) {
        outputs.push(match (slot, slot.and_then(|slot| slot.layout), buffer) {
            (_, _, Some(buffer)) => Output::Shaped(buffer.view_mut()),
            (Some(slot), Some(layout @ (dtype, shape)), None) => {
                let memory = values.memory(slot.store, sizes.bytes(layout))?;
                // SAFETY: as in `Values::get`. Each output has a store of its own, so this is the only
                // reference to these bytes until the kernel returns.
                let bytes = unsafe { &mut *memory };
                Output::Shaped(TensorViewMut::from_bytes(dtype, sizes.shape(plan, shape), bytes)?)
            }
            (Some(_), None, None) => Output::Open,
            (None, ..) => Output::Absent,
        });
    }
    let mut views: Vec<ValueRef<'_>> = recycle(std::mem::take(&mut spare.inputs));
    values.get_all(&step.inputs, &mut views)?;

    let (inputs, captures) = views.split_at(step.node.inputs.len());
    let (params, executor) = (&sizes.params[step.params.clone()], resources.executor);
    let mut bodies = Subplans { step, plans, frames, captures, params, resources };
    let mut io = Io { inputs, outputs, params, overwritten: step.overwritten, executor, bodies: &mut bodies };
    let mut wanted = slots().take(step.node.outputs.len()).flatten();
    if wanted.any(|slot| slot.layout.is_none_or(|(_, shape)| !sizes.is_empty(shape))) {
        kernel(&mut io)?;
    }
    let mut outputs = io.outputs;
    spare.results.clear();
    for output in outputs.drain(..).enumerate() {
        spare.results.push(Output::into_supplied(output)?);
    }
    (spare.outputs, spare.inputs) = (recycle(outputs), recycle(views));
    for (result, buffer) in
        spare.results.iter_mut().zip(spare.buffers.drain(..)).filter(|(_, buffer)| buffer.is_some())
    {
        *result = buffer.map(Value::from);
    }
    Ok(())
}

struct Subplans<'a, 'r> {
    step: &'a Step,
    plans: &'a [BodyPlan],
    frames: &'a mut [Option<Frame>],
    captures: &'a [ValueRef<'a>],
    params: &'a [i64],
    resources: &'a mut Resources<'r>,
}

impl Bodies for Subplans<'_, '_> {
    fn run(&mut self, attribute: &str, inputs: &[ValueRef<'_>]) -> Result<Vec<Value>> {
        let Some(body) = self.plans.iter().find(|body| body.attribute == attribute) else {
            bail!(Internal, "subgraph `{attribute}` was not inferred")
        };
        check_cancelled()?;
        Budget::admit(0)?;
        let plan = body.plan.as_ref().map_err(Clone::clone)?;
        let frame = self.frames[body.frame].get_or_insert_with(|| Frame::new(plan));
        for ((_, register), &value) in plan.schedule.outer.iter().zip(&self.params[body.outer.clone()]) {
            frame.sizes.bind(0, *register, value);
        }
        let mut all_inputs: Vec<ValueRef<'_>> = recycle(std::mem::take(&mut frame.spare.body_inputs));
        all_inputs.extend(inputs.iter().chain(self.captures));
        let outputs = plan.run(frame, &all_inputs, self.resources);
        frame.spare.body_inputs = recycle(all_inputs);
        let outputs = outputs.map_err(|error| error.in_subgraph(self.step.node.label(), &body.attribute))?;
        outputs.ok_or_else(|| error!(Internal, "a subgraph has assumptions of its own"))
    }
}
