//! Finding a value of a run: among the inputs or the constants, in the arena, on the heap, or in a destination.

use sardonyx_ir::{Origin, Result, bail, error};
use sardonyx_tensor::{BufferPool, DType, TensorView, Value, ValueRef};

use crate::arena::Base;
use crate::delivery::Route;
use crate::frame::Sizes;
use crate::plan::{Binding, Plan, SlotId, Store, StoreId};

/// Read access to the values of a run, at one point of it.
#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    pub plan: &'a Plan,
    pub inputs: &'a [ValueRef<'a>],
    pub sizes: &'a Sizes,
    bases: &'a [Base],
    heap: &'a [Value],
    pub routes: &'a [Option<Route>],
}

impl<'a> Values<'a> {
    /// # Safety
    /// `sizes`, `bases` and `routes` must be those of a run of `plan` that is under way. While `'a` lasts, only values that are
    /// live may be asked for, and the arena be written only where a store lies that none of those shares.
    pub unsafe fn new(
        plan: &'a Plan,
        inputs: &'a [ValueRef<'a>],
        sizes: &'a Sizes,
        bases: &'a [Base],
        heap: &'a [Value],
        routes: &'a [Option<Route>],
    ) -> Self {
        Self { plan, inputs, sizes, bases, heap, routes }
    }

    /// The memory of an arena store, whose first `bytes` are asked for.
    #[inline]
    pub fn memory(&self, store: StoreId, bytes: usize) -> Result<*mut [u8]> {
        let place = self.sizes.places[store];
        if bytes > place.len {
            bail!(Internal, "a value is larger than the one that it is a view of");
        }
        Ok(std::ptr::slice_from_raw_parts_mut(
            self.bases[place.extent].0.as_ptr().wrapping_add(place.offset),
            bytes,
        ))
    }

    /// A value that has been computed and not yet freed.
    pub fn get(&self, slot: SlotId) -> Result<ValueRef<'a>> {
        self.find(slot)
    }

    #[inline(always)]
    fn find(&self, slot: SlotId) -> Result<ValueRef<'a>> {
        let slot = self.plan.slots[slot];
        let stored = match (&self.plan.stores[slot.store], slot.layout) {
            (Store::Input(index), _) => self.inputs[*index],
            (Store::Constant(value), _) => value.view(),
            (Store::Arena, Some(layout @ (dtype, shape))) => {
                let memory = self.memory(slot.store, self.sizes.bytes(layout))?;
                // SAFETY: by the contract of `new`, the place lies in a reserved extent and nothing writes it.
                // Arena memory is always initialised.
                let bytes = unsafe { &*memory };
                return Ok(TensorView::from_bytes(dtype, self.sizes.shape(self.plan, shape), bytes)?.into());
            }
            (_, layout) => match (&self.heap[slot.store], self.routes.get(slot.store), layout) {
                // A kernel that did not follow its route has left its output on the heap.
                (Value::None, Some(Some(route)), Some((dtype, shape))) => {
                    // SAFETY: the run may use its destinations, and only the step that made this value writes this one.
                    let bytes = unsafe { &*route.memory() };
                    return Ok(
                        TensorView::from_bytes(dtype, self.sizes.shape(self.plan, shape), bytes)?.into()
                    );
                }
                (value, ..) => value.view(),
            },
        };
        match slot.layout {
            Some((_, shape)) => Ok(stored.tensor()?.reshaped(self.sizes.shape(self.plan, shape))?.into()),
            None => Ok(stored),
        }
    }

    pub fn get_all(&self, slots: &[Option<SlotId>], into: &mut Vec<ValueRef<'a>>) -> Result<()> {
        for slot in slots {
            into.push(if let Some(slot) = *slot { self.find(slot)? } else { ValueRef::None });
        }
        Ok(())
    }

    pub fn read_symbol(&self, binding: &Binding) -> Result<i64> {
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

    pub fn take_output(&self, slot: SlotId, pool: &BufferPool) -> Result<Value> {
        let (view, store) = (self.get(slot)?, self.plan.slots[slot].store);
        let shared =
            if let Store::Constant(value) = &self.plan.stores[store] { &**value } else { &self.heap[store] };
        match (shared, view) {
            (Value::Tensor(tensor), ValueRef::Tensor(view)) if tensor.shape() == view.shape() => {
                Ok(shared.clone())
            }
            (Value::Tensor(tensor), ValueRef::Tensor(view)) => {
                Ok(tensor.clone().reshaped(view.shape())?.into())
            }
            (_, ValueRef::Tensor(view)) => Ok(view.to_pooled_tensor(pool)?.into()),
            _ => Ok(view.to_value()?),
        }
    }
}
