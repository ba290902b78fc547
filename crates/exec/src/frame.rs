//! The state of one run of a plan, and working out its sizes and offsets.

use sardonyx_dim::{Register, Registers};
use sardonyx_ir::{Output, Result, error};
use sardonyx_tensor::{DType, OutOfMemory, TensorBuf, Value, ValueRef, element_count};

use crate::arena::Base;
use crate::delivery::{Route, Uses};
use crate::guard::broken_requirement;
use crate::layout::{Layout, Place};
use crate::plan::{Plan, Segment, ShapeId, Step, Store, StoreId};
use crate::sharing::Lane;
use crate::views::Tenancy;

/// What a run of one plan keeps. Using it again saves every allocation, and all size arithmetic if the
/// input shapes are the same.
pub struct Frame {
    plan_id: u64,
    pub(crate) sizes: Sizes,
    /// The start of each segment's extent.
    pub(crate) bases: Vec<Base>,
    /// What each heap store holds.
    pub(crate) heap: Vec<Value>,
    /// For each store, the memory that it may be written into, the caller's or of `allocated`; empty in a run without any.
    pub(crate) routes: Vec<Option<Route>>,
    /// The outputs that were allocated before their steps.
    pub(crate) allocated: Vec<(StoreId, TensorBuf)>,
    /// Worked out for the first run that has such memory.
    pub(crate) uses: Option<Uses>,
    pub(crate) bodies: Vec<Option<Frame>>,
    pub(crate) spare: Spare,
    pub(crate) lanes: Vec<Lane>,
}

/// Empty vectors whose allocations every step borrows.
#[derive(Default)]
pub(crate) struct Spare {
    pub inputs: Vec<ValueRef<'static>>,
    pub body_inputs: Vec<ValueRef<'static>>,
    pub outputs: Vec<Output<'static>>,
    pub results: Vec<Option<Value>>,
    /// The outputs that need memory of their own, by position.
    pub buffers: Vec<(usize, TensorBuf)>,
}

/// Whether a run calls a step's kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Called,
    /// Its outputs are views of its input.
    Skipped,
}

/// The numbers behind a plan's formulas, and the offsets that follow from them.
pub(crate) struct Sizes {
    pub registers: Registers,
    axes: Vec<usize>,
    /// The number of elements of each shape.
    counts: Vec<usize>,
    pub params: Vec<i64>,
    /// The place of each arena store.
    pub places: Vec<Place>,
    pub tenancies: Vec<Tenancy>,
    pub turns: Vec<Turn>,
    /// For each step that starts a group, how many steps share its region. Most groups have one.
    pub group_lens: Vec<u8>,
    /// The allocator as each segment leaves it.
    layouts: Vec<Layout>,
    /// How many segments have been worked out for the symbols as they now are.
    settled: usize,
}

impl Frame {
    /// Whether this frame was made for `plan`.
    pub(crate) fn is_for(&self, plan: &Plan) -> bool {
        self.plan_id == plan.id
    }

    /// A frame for `plan`, and for no other.
    pub fn new(plan: &Plan) -> Self {
        let schedule = &plan.schedule;
        // A segment's own buffers can leave at most this many holes.
        let layout = |segment: &Segment| {
            Layout::with_capacity(plan.steps[segment.steps.clone()].iter().map(|step| step.frees.len()).sum())
        };
        let sizes = Sizes {
            registers: schedule.tape.registers(),
            axes: vec![0; schedule.axes.len()],
            counts: vec![0; schedule.shapes.len()],
            params: vec![0; schedule.params.len()],
            places: vec![Place::default(); plan.stores.len()],
            tenancies: vec![Tenancy::default(); plan.stores.len()],
            turns: vec![Turn::Called; plan.steps.len()],
            group_lens: vec![1; plan.steps.len()],
            layouts: schedule.segments.iter().map(layout).collect(),
            settled: 0,
        };
        Self {
            plan_id: plan.id,
            sizes,
            bases: vec![Base::default(); schedule.segments.len()],
            heap: vec![Value::None; plan.stores.len()],
            routes: Vec::new(),
            allocated: Vec::new(),
            uses: None,
            bodies: (0..plan.body_count).map(|_| None).collect(),
            spare: Spare::default(),
            lanes: Vec::new(),
        }
    }
}

impl Sizes {
    #[inline]
    pub fn shape<'a>(&'a self, plan: &Plan, shape: ShapeId) -> &'a [usize] {
        &self.axes[plan.schedule.shapes[shape].0.clone()]
    }

    #[inline]
    pub fn bytes(&self, (dtype, shape): (DType, ShapeId)) -> usize {
        self.counts[shape] * dtype.size()
    }

    /// The bytes of the extent that a settled segment adds.
    pub fn extent_len(&self, segment: usize) -> usize {
        self.layouts[segment].extent_len()
    }

    /// The bytes of the plan's outputs that a settled segment makes, where their sizes are known.
    pub fn output_bytes(&self, plan: &Plan, segment: usize) -> usize {
        let steps = &plan.steps[plan.schedule.segments[segment].steps.clone()];
        let slots = steps.iter().flat_map(|step| step.outputs.iter().flatten()).map(|&slot| plan.slots[slot]);
        slots
            .filter(|slot| matches!(plan.stores[slot.store], Store::Heap))
            .filter(|slot| plan.outputs.iter().any(|&output| plan.slots[output].store == slot.store))
            .filter_map(|slot| slot.layout)
            .fold(0, |sum, layout| sum.saturating_add(self.bytes(layout)))
    }

    /// Gives a symbol of `segment` its value.
    pub fn bind(&mut self, segment: usize, register: Register, value: i64) {
        if self.registers.get(register) != Some(value) {
            self.registers.set(register, value);
            self.settled = self.settled.min(segment);
        }
    }

    /// Works out a segment whose symbols are bound and whose predecessors are settled. It returns false,
    /// for the first segment only, if the inputs break an assumption of the plan.
    #[inline]
    pub fn settle(&mut self, plan: &Plan, index: usize) -> Result<bool> {
        if index < self.settled { Ok(true) } else { self.evaluate(plan, index) }
    }

    fn evaluate(&mut self, plan: &Plan, index: usize) -> Result<bool> {
        let (schedule, segment) = (&plan.schedule, &plan.schedule.segments[index]);
        schedule.tape.evaluate(segment.tape.clone(), &mut self.registers);
        let holds = |condition: Register| self.registers.get(condition) == Some(1);
        if index == 0 && !schedule.assumptions.iter().copied().all(holds) {
            return Ok(false);
        }
        if let Some((_, requirement)) = segment.guards.iter().find(|(condition, _)| !holds(*condition)) {
            return Err(broken_requirement(plan, &self.registers, requirement));
        }
        for shape in segment.shapes.clone() {
            let (axes, value) = &schedule.shapes[shape];
            for axis in axes.clone() {
                let size =
                    self.registers.get(schedule.axes[axis]).and_then(|size| usize::try_from(size).ok());
                self.axes[axis] =
                    size.ok_or_else(|| error!(InvalidInput, "a size of `{value}` is negative or too large"))?;
            }
            let count = element_count(&self.axes[axes.clone()]);
            self.counts[shape] =
                count.map_err(|cause| error!(InvalidInput, "`{value}` cannot be made: {cause}"))?;
        }
        for param in segment.params.clone() {
            let value = self.registers.get(schedule.params[param]);
            self.params[param] =
                value.ok_or_else(|| error!(InvalidInput, "a size or position is too large to compute"))?;
        }
        self.lay_out(plan, index)?;
        self.settled = index + 1;
        Ok(true)
    }

    /// Places each arena store for the steps from its first to its last use.
    fn lay_out(&mut self, plan: &Plan, index: usize) -> Result<()> {
        let mut layout = std::mem::take(&mut self.layouts[index]);
        layout.restart(self.layouts[..index].last());
        let mut steps = plan.schedule.segments[index].steps.clone();
        while !steps.is_empty() {
            let group = steps.start..steps.start + self.group_len(plan, steps.clone());
            (self.group_lens[group.start], steps.start) = (group.len() as u8, group.end);
            for position in group.clone() {
                self.turns[position] = self.place_outputs(plan, &plan.steps[position], &mut layout)?;
            }
            let freed = plan.steps[group].iter().flat_map(|step| &step.frees);
            for &store in freed.filter(|&&store| plan.is_in_arena(store)) {
                self.vacate(store).into_iter().for_each(|place| layout.release(place));
            }
        }
        self.layouts[index] = layout;
        Ok(())
    }

    fn place_outputs(&mut self, plan: &Plan, step: &Step, layout: &mut Layout) -> Result<Turn> {
        if self.place_views(plan, step).is_some() {
            return Ok(Turn::Skipped);
        }
        let new_outputs = step.outputs.iter().skip(usize::from(step.overwritten.is_some())).flatten();
        for slot in new_outputs.map(|&slot| plan.slots[slot]).filter(|slot| plan.is_in_arena(slot.store)) {
            let bytes = slot.layout.map_or(0, |layout| self.bytes(layout));
            self.places[slot.store] = layout.allocate(bytes).ok_or(OutOfMemory { bytes })?;
            self.tenancies[slot.store] = Tenancy { owner: slot.store, others: 0 };
        }
        Ok(Turn::Called)
    }
}
