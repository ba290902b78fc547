//! Handing one step its operands, and a control-flow step its subgraphs.

use sardonyx_ir::{
    Bodies, Constant, ErrorKind, Evaluator, Io, Kernel, LastLowering, Operand, Output, Result, Updated, bail,
    check_cancelled, error,
};
use sardonyx_tensor::{Budget, Destination, TensorBuf, TensorView, TensorViewMut, Value, ValueRef};

use crate::delivery::Delivery;
use crate::frame::{Frame, Spare};
use crate::plan::{BodyPlan, Slot, Step};
use crate::run::{Resources, recycle};
use crate::values::Values;

pub(crate) fn run_late(
    step: &Step,
    values: Values<'_>,
    constants: &[Option<Constant>],
    last: &LastLowering,
) -> Result<Vec<Value>> {
    let mut views = Vec::new();
    values.get_all(&step.inputs, &mut views)?;
    let operands = constants
        .iter()
        .zip(views)
        .map(|(constant, view)| constant.clone().map_or(Operand::Borrowed(view), Operand::Constant));
    // The model itself was accepted at load, so what goes wrong now comes from this run's values.
    Evaluator::new(&values.plan.scope).run_again(&step.node, operands.collect(), last).map_err(|error| {
        match error.kind() {
            ErrorKind::InvalidModel => error.with_kind(ErrorKind::InvalidInput),
            _ => error,
        }
    })
}

/// Runs a kernel, and leaves in `spare.results` the outputs that belong on the heap.
pub(crate) fn call_kernel(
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
    let mut views: Vec<ValueRef<'_>> = recycle(std::mem::take(&mut spare.inputs));
    values.get_all(&step.inputs, &mut views)?;

    let mut overwritten = step.overwritten;
    spare.buffers.clear();
    for (index, slot) in slots().enumerate() {
        let Some(slot @ Slot { layout: Some((dtype, shape)), .. }) =
            slot.filter(|slot| !plan.is_in_arena(slot.store))
        else {
            continue;
        };
        match values.route(step, slot) {
            Some(route) => overwritten = overwritten.or(route.overwritten),
            None => spare
                .buffers
                .push((index, TensorBuf::from_pool(resources.pool, dtype, sizes.shape(plan, shape))?)),
        }
    }
    overwritten.into_iter().for_each(|position| views[position] = ValueRef::None);
    let mut outputs: Vec<Output<'_>> = recycle(std::mem::take(&mut spare.outputs));
    let mut buffers = spare.buffers.iter_mut().peekable();
    for (index, slot) in slots().enumerate() {
        outputs.push(match (slot, buffers.next_if(|(own, _)| *own == index)) {
            (_, Some((_, buffer))) => Output::Shaped(buffer.view_mut()),
            (Some(Slot { store, layout: Some(layout @ (dtype, shape)) }), None) => {
                let route = if plan.is_in_arena(store) { None } else { values.routes[store] };
                let memory = route
                    .map_or_else(|| values.memory(store, sizes.bytes(layout)), |route| Ok(route.memory()))?;
                // SAFETY: the step is under way, so its extent is reserved. Each output has a store of its own,
                // and a route overlaps no other, and no input that is passed to this step or a later one. So this is
                // the only reference to these bytes that is used until the kernel returns.
                let bytes = unsafe { &mut *memory };
                Output::Shaped(TensorViewMut::from_bytes(dtype, sizes.shape(plan, shape), bytes)?)
            }
            (Some(_), None) => Output::Open,
            (None, None) => Output::Absent,
        });
    }

    let (inputs, captures) = views.split_at(step.node.inputs.len());
    let (params, executor, pool) =
        (&sizes.params[step.params.clone()], resources.executor, Some(resources.pool));
    let mut bodies = Subplans { step, plans, frames, captures, params, resources };
    let mut io = Io { inputs, outputs, params, overwritten, executor, bodies: &mut bodies, pool };
    io.call(kernel, step.node.outputs.len(), &mut spare.results)?;
    (spare.outputs, spare.inputs) = (recycle(io.outputs), recycle(views));
    spare.buffers.drain(..).for_each(|(index, buffer)| spare.results[index] = Some(buffer.into()));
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
        self.run_into(attribute, inputs, &mut Delivery::default())
    }

    fn run_updating(
        &mut self,
        attribute: &str,
        inputs: &[ValueRef<'_>],
        updated: &mut [Updated],
    ) -> Result<Vec<Value>> {
        let (mut inputs, mut places) = (inputs.to_vec(), Vec::new());
        for Updated { input, output, buffer } in updated {
            let view = buffer.view_mut();
            let (dtype, shape) = (view.dtype(), view.shape());
            let bytes: *mut [u8] = view.into_bytes();
            // SAFETY: the buffer is borrowed exclusively until this returns, and only the run below is given the
            // destination and the view, as `Destination::new` allows.
            unsafe {
                places.push((*output, Destination::new(dtype, shape, bytes.cast())?));
                inputs[*input] = TensorView::from_bytes(dtype, shape, &*bytes)?.into();
            }
        }
        let mut destinations = vec![None; places.iter().map(|(output, _)| output + 1).max().unwrap_or(0)];
        places.iter().for_each(|(output, place)| destinations[*output] = Some((attribute, place)));
        self.run_into(attribute, &inputs, &mut Delivery { destinations: &destinations, copied_bytes: 0 })
    }
}

impl Subplans<'_, '_> {
    fn run_into(
        &mut self,
        attribute: &str,
        inputs: &[ValueRef<'_>],
        delivery: &mut Delivery<'_>,
    ) -> Result<Vec<Value>> {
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
        let outputs = plan.run_into(frame, &all_inputs, delivery, self.resources);
        frame.spare.body_inputs = recycle(all_inputs);
        let outputs = outputs.map_err(|error| error.in_subgraph(self.step.node.label(), &body.attribute))?;
        outputs.ok_or_else(|| error!(Internal, "a subgraph has assumptions of its own"))
    }
}
