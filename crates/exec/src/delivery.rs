//! Writing a run's outputs into the caller's memory.
//!
//! A kernel writes its output straight into the destination unless that would spoil an input which a later step
//! reads. If the step itself is the last to read that input, and can overwrite it, it works in place: this is how a
//! cache whose `present` is bound to its `past` gets only its new rows. Any other output is copied at the end.

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::ptr::NonNull;

use sardonyx_ir::{Descriptor, Result, error};
use sardonyx_tensor::{BufferPool, DType, Destination, TensorBuf, Value, ValueRef};

use crate::arena::Base;
use crate::lifetimes::last_uses;
use crate::plan::{Plan, Slot, Step, Store, StoreId};
use crate::values::Values;

/// Where a run's outputs go.
#[derive(Default)]
pub struct Delivery<'a> {
    /// For each output of the plan, its name and the caller's memory for it. Outputs beyond the list have none.
    pub destinations: &'a [Option<(&'a str, &'a Destination<'a>)>],
    /// How many bytes no kernel could write there directly, so that they were copied.
    pub copied_bytes: usize,
}

/// A destination that the kernel which makes a store may write.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    start: Base,
    len: usize,
    dtype: DType,
    /// The input of that step which lies there.
    pub overwritten: Option<usize>,
}

impl Route {
    /// A route into a numeric `buffer`, which must be kept, and not otherwise touched, for as long as the route is.
    pub fn to_own(buffer: &mut TensorBuf) -> Self {
        let view = buffer.view_mut();
        let (dtype, bytes) = (view.dtype(), NonNull::from(view.into_bytes()));
        Self { start: Base(bytes.cast()), len: bytes.len(), dtype, overwritten: None }
    }

    pub fn memory(&self) -> *mut [u8] {
        NonNull::slice_from_raw_parts(self.start.0, self.len).as_ptr()
    }
}

/// What routing needs to know of a plan.
pub(crate) struct Uses {
    /// For each store, the step that makes it, if its size is known beforehand.
    makers: Vec<Option<usize>>,
    /// For each input, the last step that reads it; `usize::MAX` if it is an output too.
    last_readers: Vec<usize>,
}

impl Uses {
    pub fn of(plan: &Plan) -> Self {
        let (mut makers, mut last_use) = (vec![None; plan.stores.len()], last_uses(plan));
        for (index, step) in plan.steps.iter().enumerate() {
            let slots = step.outputs.iter().flatten().map(|&slot| plan.slots[slot]);
            slots.filter(|slot| slot.layout.is_some()).for_each(|slot| makers[slot.store] = Some(index));
        }
        plan.outputs.iter().for_each(|&slot| last_use[plan.slots[slot].store] = usize::MAX);
        let inputs = plan.stores.iter().zip(last_use).filter(|(store, _)| matches!(store, Store::Input(_)));
        Self { makers, last_readers: inputs.map(|(_, step)| step).collect() }
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

fn addresses(value: ValueRef<'_>) -> Range<usize> {
    let ValueRef::Tensor(tensor) = value else { return 0..0 };
    let bytes = tensor.as_bytes().as_ptr_range();
    bytes.start.addr()..bytes.end.addr()
}

/// The position at which `step` reads the plan's `input`, if it does so once and can write `store` over it.
fn overwritable(plan: &Plan, step: &Step, input: usize, store: StoreId) -> Option<usize> {
    let is_input =
        |slot: &usize| matches!(plan.stores[plan.slots[*slot].store], Store::Input(own) if own == input);
    let mut positions = (0..step.inputs.len()).filter(|&at| step.inputs[at].as_ref().is_some_and(is_input));
    let is_first_output = plan.slots[(*step.outputs.first()?)?].store == store;
    positions
        .next()
        .filter(|at| is_first_output && step.overwritable.contains(at) && positions.next().is_none())
}

impl Delivery<'_> {
    fn bound(&self) -> impl Iterator<Item = (usize, &Destination<'_>)> {
        self.destinations.iter().enumerate().filter_map(|(output, own)| Some((output, (*own)?.1)))
    }

    /// Fills in the route of each store that a kernel may write into a destination.
    pub(crate) fn route(
        &self,
        plan: &Plan,
        uses: &Uses,
        inputs: &[ValueRef<'_>],
        routes: &mut Vec<Option<Route>>,
    ) {
        routes.resize(plan.stores.len(), None);
        let inputs = Vec::from_iter(inputs.iter().copied().map(addresses));
        let bound = Vec::from_iter(self.bound().map(|(_, destination)| destination.addresses()));
        for (output, destination) in self.bound() {
            let (store, own) = (plan.slots[plan.outputs[output]].store, destination.addresses());
            let is_alone = bound.iter().filter(|other| overlap(other, &own)).count() == 1;
            let Some(maker) = uses.makers[store].filter(|_| is_alone) else { continue };
            let mut spoilt = (0..inputs.len())
                .filter(|&input| overlap(&inputs[input], &own) && uses.last_readers[input] >= maker);
            let overwritten = match (spoilt.next(), spoilt.next()) {
                (None, _) => None,
                (Some(input), None) if uses.last_readers[input] == maker && inputs[input] == own => {
                    let Some(position) = overwritable(plan, &plan.steps[maker], input, store) else {
                        continue;
                    };
                    Some(position)
                }
                _ => continue,
            };
            let (start, dtype) = (Base(destination.memory().cast()), destination.dtype());
            routes[store] = Some(Route { start, len: own.len(), dtype, overwritten });
        }
    }

    /// The outputs of a finished run. Each that has a destination is then there, and is [`Value::None`] here.
    pub(crate) fn finish(&mut self, values: Values<'_>, pool: &BufferPool) -> Result<Vec<Value>> {
        let mut outputs = Vec::with_capacity(values.plan.outputs.len());
        for (output, &slot) in values.plan.outputs.iter().enumerate() {
            let is_delivered = match self.destinations.get(output) {
                Some(Some((name, destination))) => {
                    let value = values.get(slot)?;
                    check_fit(value, destination, name)?;
                    addresses(value) == destination.addresses()
                }
                _ => false,
            };
            outputs.push(if is_delivered { Value::None } else { values.take_output(slot, pool)? });
        }
        for (destination, output) in self.destinations.iter().zip(&mut outputs) {
            if let Some((_, destination)) = destination
                && let Value::Tensor(tensor) = std::mem::take(output)
            {
                // SAFETY: the run may write its destinations, and has done with its inputs. The tensor owns its
                // memory, which is therefore no destination's.
                unsafe { destination.memory().as_mut() }.copy_from_slice(tensor.as_bytes());
                self.copied_bytes += tensor.as_bytes().len();
            }
        }
        Ok(outputs)
    }
}

fn check_fit(value: ValueRef<'_>, destination: &Destination<'_>, name: &str) -> Result<()> {
    let (dtype, shape) = (destination.dtype(), destination.shape());
    match value {
        ValueRef::Tensor(tensor) if (tensor.dtype(), tensor.shape()) == (dtype, shape) => Ok(()),
        _ => Err(error!(
            InvalidInput,
            "output `{name}` is {}, which does not fit the {dtype}{shape:?} given for it",
            Descriptor::of(value)
        )),
    }
}

impl Values<'_> {
    /// The destination that `step` writes the output in `slot` into, if it has one and this run's sizes fit it.
    #[inline]
    pub(crate) fn route(&self, step: &Step, slot: Slot) -> Option<Route> {
        let (route, layout @ (dtype, shape)) = ((*self.routes.get(slot.store)?)?, slot.layout?);
        let is_like_output = |position: usize| {
            let input = step.inputs[position].and_then(|input| self.get(input).ok()?.tensor().ok());
            input.is_some_and(|own| (own.dtype(), own.shape()) == (dtype, self.sizes.shape(self.plan, shape)))
        };
        let fits = (route.dtype, route.len) == (dtype, self.sizes.bytes(layout));
        (fits && route.overwritten.is_none_or(is_like_output)).then_some(route)
    }
}
