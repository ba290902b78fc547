//! Making the memory of many outputs at once.
//!
//! A language model has two outputs for each layer. Each would be allocated, and then shared, by code that the weights
//! have just pushed out of the caches, while the other threads wait. Done together, before and after the steps, it is
//! warm code. The kernels reach that memory as they do a caller's: by a [`Route`].

use sardonyx_ir::Result;
use sardonyx_tensor::{Budget, BufferPool, DType, TensorBuf};

use crate::Frame;
use crate::delivery::Route;
use crate::plan::{Plan, Slot, Store};

/// With fewer outputs than this, each step makes its own.
const MANY_OUTPUTS: usize = 8;

/// Fills in each segment's `outputs`, if the plan has many.
pub(crate) fn list_outputs(plan: &mut Plan) {
    if plan.outputs.len() < MANY_OUTPUTS {
        return;
    }
    let mut is_output = vec![false; plan.stores.len()];
    plan.outputs.iter().for_each(|&slot| is_output[plan.slots[slot].store] = true);
    let is_planned = |slot: &Slot| {
        let is_numeric = slot.layout.is_some_and(|(dtype, _)| dtype != DType::String);
        is_numeric && is_output[slot.store] && matches!(plan.stores[slot.store], Store::Heap)
    };
    for segment in &mut plan.schedule.segments {
        let written = plan.steps[segment.steps.clone()].iter().flat_map(|step| step.outputs.iter().flatten());
        segment.outputs = written.map(|&slot| plan.slots[slot]).filter(is_planned).collect();
    }
}

impl Frame {
    /// Allocates the listed outputs of a settled segment that the caller has no memory for.
    pub(crate) fn allocate_outputs(&mut self, plan: &Plan, segment: usize, pool: &BufferPool) -> Result<()> {
        let outputs = &plan.schedule.segments[segment].outputs;
        // A budget counts a tensor only once it is shared.
        if outputs.is_empty() || Budget::is_installed() {
            return Ok(());
        }
        self.routes.resize(plan.stores.len(), None);
        for &Slot { store, layout } in outputs {
            if let (None, Some((dtype, shape))) = (&self.routes[store], layout) {
                let mut buffer = TensorBuf::from_pool(pool, dtype, self.sizes.shape(plan, shape))?;
                self.routes[store] = Some(Route::to_own(&mut buffer));
                self.allocated.push((store, buffer));
            }
        }
        Ok(())
    }

    /// Makes values of those outputs, once all steps have run.
    pub(crate) fn share_outputs(&mut self) {
        for (store, buffer) in self.allocated.drain(..) {
            (self.routes[store], self.heap[store]) = (None, buffer.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use sardonyx_cpu::Executor;
    use sardonyx_tensor::{Destination, Tensor, Value};

    use super::*;
    use crate::testing::plan_of;
    use crate::{Arena, Delivery, Resources};

    #[test]
    fn outputs_made_beforehand_are_read_delivered_and_kept() {
        // Each is twice the one before. The last comes after a size that depends on the data.
        let nodes =
            String::from_iter((1..MANY_OUTPUTS).map(|at| format!("y{at} = Add(y{0}, y{0}) ", at - 1)));
        let text = format!(
            r#"<opset_import: ["": 23]> test (float[n] x) => (y0, y1, y2, y3, y4, y5, y6, y7, found) {{
                y0 = Neg(x) {nodes} where = NonZero(y7)  found = Cast<to = 1>(where)
            }}"#
        );
        let plan = plan_of(&text);
        assert_eq!(Vec::from_iter(plan.schedule.segments.iter().map(|own| own.outputs.len())), [8, 1]);

        let (arena, pool, frame) = (&mut Arena::default(), &BufferPool::default(), &mut Frame::new(&plan));
        let mut resources = Resources { arena, pool, executor: Executor::serial(), observer: None };
        let mut bound = [0f32; 2];
        // SAFETY: the array has this shape, and only the runs use it until they end.
        let place = unsafe { Destination::new(DType::F32, &[2], bound.as_mut_ptr().cast()) }.unwrap();
        let runs = [1f32, 3.0].map(|x| {
            let x = Tensor::vector(vec![0.0, x]);
            let mut delivery = Delivery { destinations: &[None, Some(("y1", &place))], copied_bytes: 0 };
            let outputs = plan.run_into(frame, &[x.view().into()], &mut delivery, &mut resources).unwrap();
            assert_eq!(delivery.copied_bytes, 0);
            outputs.unwrap()
        });
        let last = |value: &Value| {
            value.tensor().ok().and_then(|own| own.as_slice::<f32>().unwrap().last().copied())
        };
        assert_eq!(
            [0, 1, 2, 7, 8].map(|at| last(&runs[0][at])),
            [Some(-1.0), None, Some(-4.0), Some(-128.0), Some(1.0)]
        );
        assert_eq!((last(&runs[1][7]), bound[1]), (Some(-384.0), -6.0));
    }
}
