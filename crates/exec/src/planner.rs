//! Turning shaped nodes into steps.

use std::sync::atomic::{AtomicU64, Ordering};

use sardonyx_dim::{Cond, Dim};
use sardonyx_ir::claims::claim_nodes;
use sardonyx_ir::elements::write_ints;
use sardonyx_ir::model::{AttributeValue, Node};
use sardonyx_ir::{
    Body, Constant, Content, Descriptor, Direct, ErrorKind, Form, Io, Kernel, Lowered, Name, NameMap, Origin,
};
use sardonyx_ir::{
    INTERNAL_DOMAIN, Inference, Prepared, Result, ShapedGraph, ShapedNode, TensorDescriptor, bail,
};
use sardonyx_target::KernelId;
use sardonyx_tensor::DType;

use crate::lifetimes::assign_lifetimes;
use crate::lowering::{Task, lower_all};
use crate::outputs::list_outputs;
use crate::plan::{Action, BodyPlan, Plan, Slot, SlotId, Step, Store};
use crate::prefetch::Prefetches;
use crate::schedule::ScheduleBuilder;
use crate::sharing::find_independent_steps;
use crate::views::{View, keep_safe_views};

impl Plan {
    /// Chooses the kernels for a model's graph, packs its weights and decides what shares memory.
    pub fn new(graph: &ShapedGraph) -> Result<Self> {
        Planner::plan(graph, &graph.shapes.assumptions())
    }
}

struct Planner<'g> {
    context: &'g Inference,
    schedule: ScheduleBuilder<'g>,
    slot_ids: NameMap<SlotId>,
    slots: Vec<Slot>,
    stores: Vec<Store>,
    steps: Vec<Step>,
    body_count: usize,
    estimated_weight_bytes: usize,
}

impl<'g> Planner<'g> {
    fn plan(graph: &'g ShapedGraph, assumptions: &[Cond]) -> Result<Plan> {
        claim_nodes(graph.nodes.len());
        let (slot_ids, slots, stores, steps) = Default::default();
        let schedule = ScheduleBuilder::new(&graph.shapes);
        let mut planner = Self {
            context: &graph.shapes,
            schedule,
            slot_ids,
            slots,
            stores,
            steps,
            body_count: 0,
            estimated_weight_bytes: 0,
        };
        for (index, name) in graph.inputs.iter().enumerate() {
            let slot = planner.add_slot(Store::Input(index), None, name);
            planner.define(name, slot);
        }
        let assumptions = assumptions.iter().map(|condition| planner.schedule.cond(condition)).collect();
        planner.add_nodes(&graph.nodes)?;
        let outputs = graph.outputs.iter().map(|name| planner.slot(name)).collect::<Result<_>>()?;

        let Self { slots, stores, steps, schedule, body_count, estimated_weight_bytes, .. } = planner;
        let schedule = schedule.finish(steps.len(), assumptions);
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let mut plan = Plan {
            id,
            scope: graph.shapes.scope().clone(),
            slots,
            stores,
            steps,
            outputs,
            schedule,
            body_count,
            upper_bounds: graph.shapes.upper_bounds().to_vec(),
            estimated_weight_bytes,
            prefetches: Prefetches::default(),
        };
        assign_lifetimes(&mut plan);
        keep_safe_views(&mut plan);
        find_independent_steps(&mut plan);
        list_outputs(&mut plan);
        plan.prefetches = Prefetches::of(&plan);
        Ok(plan)
    }

    fn add_nodes(&mut self, nodes: &[ShapedNode]) -> Result<()> {
        for Task { shaped, within, lowered } in lower_all(nodes, self.context)? {
            match (&shaped.form, lowered) {
                (Form::Direct(direct), Some(lowered)) => self.add_direct(shaped, direct, lowered),
                _ => self.add_late(shaped),
            }
            .map_err(|error| {
                within.iter().fold(error.at(&shaped.node), |error, outer| error.at(&outer.node))
            })?;
        }
        Ok(())
    }

    fn add_slot(&mut self, store: Store, layout: Option<(DType, &[Dim])>, name: &Name) -> SlotId {
        self.stores.push(store);
        let layout = layout.map(|(dtype, dims)| (dtype, self.schedule.shape(dims, name)));
        self.slots.push(Slot { store: self.stores.len() - 1, layout });
        self.slots.len() - 1
    }

    /// The type and shape of a value, if both are known before it is computed.
    fn layout(&self, name: &Name) -> Option<(DType, &'g [Dim])> {
        let descriptor = self.context.describe(name);
        let is_measured =
            self.context.origins(name).iter().any(|(_, origin)| matches!(origin, Origin::Axis(_)));
        let is_ready = |shape: &&[Dim]| !is_measured && shape.iter().all(|dim| self.schedule.is_ready(dim));
        descriptor.dtype().zip(descriptor.shape().filter(is_ready))
    }

    fn add_output(&mut self, name: &Name, layout: Option<(DType, &[Dim])>) -> Option<SlotId> {
        let store =
            if layout.is_some_and(|(dtype, _)| dtype != DType::String) { Store::Arena } else { Store::Heap };
        (!name.is_empty()).then(|| self.add_slot(store, layout, name))
    }

    /// Makes `slot` the value `name`, from which any symbols are then read.
    fn define(&mut self, name: &Name, slot: SlotId) {
        self.slot_ids.insert(name.clone(), slot);
        let symbols = self.context.origins(name);
        if !symbols.is_empty() {
            let shape = self.slots[slot].layout.map(|(_, shape)| shape);
            self.schedule.bind(symbols, name, slot, shape, self.steps.len());
        }
    }

    /// The slot of a value that is read. Constants and formulas get theirs at their first use.
    fn slot(&mut self, name: &Name) -> Result<SlotId> {
        if let Some(&slot) = self.slot_ids.get(name) {
            return Ok(slot);
        }
        match self.context.describe(name).as_tensor().map(|tensor| &tensor.content) {
            Some(Content::Constant(constant)) => {
                let tensor = self.context.scope().weights().load(constant)?;
                let slot = self.add_slot(Store::Constant(Box::new(tensor.into())), None, name);
                self.define(name, slot);
            }
            Some(Content::Dims(values)) if values.iter().all(|dim| self.schedule.is_ready(dim)) => {
                let fill: Kernel = Box::new(|io: &mut Io<'_>| write_ints(io.output(0)?, io.params));
                let mut prepared = Prepared::default();
                prepared.params = values.to_vec();
                let node = Node::new("Sizes", [""; 0], [name]).in_domain("sardonyx");
                self.add_kernel(&node, Action::Kernel(fill, Vec::new()), Vec::new(), prepared, None);
            }
            _ => bail!(Internal, "`{name}` is read before it is computed"),
        }
        Ok(self.slot_ids[name])
    }

    fn input_slots(
        &mut self,
        shaped: &ShapedNode,
        skip: impl Fn(usize, &Name) -> bool,
    ) -> Result<Vec<Option<SlotId>>> {
        let slot = |(index, name): (usize, &Name)| {
            (!name.is_empty() && !skip(index, name)).then(|| self.slot(name)).transpose()
        };
        shaped.operands().enumerate().map(slot).collect()
    }

    fn add_direct(
        &mut self,
        shaped: &ShapedNode,
        direct: &Direct,
        lowered: Result<(Lowered, Prepared)>,
    ) -> Result<()> {
        let node = &shaped.node;
        let (lowered, mut prepared) = match lowered {
            Err(error) if error.kind() == ErrorKind::Deferred => return self.add_late(shaped),
            other => other?,
        };
        if prepared.has_opaque_weights {
            self.estimated_weight_bytes += self.source_bytes(node, &prepared.released);
        }
        let kernel = match lowered {
            Lowered::Kernel(kernel) => kernel,
            Lowered::Alias(input) if self.can_alias(&node.inputs[input], &node.outputs[0]) => {
                return self.add_alias(&node.inputs[input], &node.outputs[0]);
            }
            _ => return self.add_late(shaped),
        };
        let bodies =
            direct.bodies.iter().map(|body| self.plan_body(node, body, &mut prepared.params)).collect();
        if !prepared
            .params
            .iter()
            .chain(prepared.scratch.iter().map(|(_, len)| len))
            .all(|dim| self.schedule.is_ready(dim))
        {
            return self.add_late(shaped);
        }
        let inputs = self.input_slots(shaped, |index, _| prepared.released.contains(&index))?;
        self.add_kernel(node, Action::Kernel(kernel, bodies), inputs, prepared, direct.work.as_ref());
        Ok(())
    }

    /// The bytes of a node's lists of numbers, and of the constants among the inputs that it has `released`.
    fn source_bytes(&self, node: &Node, released: &[usize]) -> usize {
        let bytes = |constant: &Constant| constant.len() * constant.dtype().size();
        let inputs =
            released.iter().filter_map(|&index| self.context.describe(node.inputs.get(index)?).constant());
        let attributes = node.attributes.iter().map(|attribute| match &attribute.value {
            AttributeValue::Floats(values) => size_of_val(&values[..]),
            AttributeValue::Ints(values) => size_of_val(&values[..]),
            AttributeValue::Tensor(constant) => bytes(constant),
            _ => 0,
        });
        inputs.map(bytes).chain(attributes).sum()
    }

    fn can_alias(&self, input: &Name, output: &Name) -> bool {
        let (from, to) = (self.context.describe(input), self.context.describe(output));
        self.layout(output).is_some() || from.shape() == to.shape() || matches!(to, Descriptor::Optional(_))
    }

    fn add_alias(&mut self, input: &Name, output: &Name) -> Result<()> {
        let source = self.slot(input)?;
        let mut alias = self.slots[source];
        if let Some((dtype, dims)) = self.layout(output) {
            alias.layout = Some((dtype, self.schedule.shape(dims, output)));
        }
        self.slots.push(alias);
        self.define(output, self.slots.len() - 1);
        Ok(())
    }

    /// Plans a subgraph, and adds the outer symbols that it needs to its step's `params`.
    fn plan_body(&mut self, node: &Node, body: &Body, params: &mut Vec<Dim>) -> BodyPlan {
        let plan = body.graph.as_ref().map_err(Clone::clone).and_then(|graph| Planner::plan(graph, &[]));
        let plan = plan.map_err(|error| error.in_subgraph(node.label(), &body.attribute));
        let start = params.len();
        params.extend(plan.iter().flat_map(|plan| &plan.schedule.outer).map(|(symbol, _)| Dim::from(symbol)));
        self.body_count += 1;
        BodyPlan {
            attribute: body.attribute.clone(),
            plan,
            outer: start..params.len(),
            frame: self.body_count - 1,
        }
    }

    fn add_kernel(
        &mut self,
        node: &Node,
        action: Action,
        inputs: Vec<Option<SlotId>>,
        prepared: Prepared,
        work: Option<&Dim>,
    ) {
        let is_late = matches!(action, Action::Late(..));
        let mut outputs: Vec<_> = node
            .outputs
            .iter()
            .map(|name| {
                self.add_output(name, self.layout(name).filter(|_| !is_late && !prepared.supplies_outputs))
            })
            .collect();
        let mut described: Vec<_> =
            node.outputs.iter().map(|name| self.context.describe(name).clone()).collect();
        for (dtype, len) in &prepared.scratch {
            described.push(TensorDescriptor::new(*dtype, [len]).into());
            outputs.push(self.add_output(node.label(), Some((*dtype, std::slice::from_ref(len)))));
        }
        let portable = || KernelId::portable(if is_late { "late_path" } else { &node.op_type });
        let work_formula = work.filter(|work| work.is_valid()).cloned();
        let work = work.filter(|work| self.schedule.is_ready(work)).map(|work| self.schedule.dim(work));
        let packed = prepared.released.iter().filter_map(|&index| {
            let constant = self.context.describe(node.inputs.get(index)?).constant()?;
            Some((index, constant.dtype(), constant.shape().to_vec()))
        });
        self.steps.push(Step {
            packed: packed.collect(),
            packed_bytes: prepared.packed_bytes,
            first_reads: prepared.first_reads,
            node: node.clone(),
            action,
            kernel_id: prepared.kernel_id.unwrap_or_else(portable),
            inputs,
            outputs: outputs.clone(),
            params: self.schedule.params(&prepared.params),
            work,
            work_formula,
            described,
            overwritable: prepared.overwritable,
            overwritten: None,
            view: prepared.locate.map(View::new),
            // Only of our own kernels is it known that their sizes tell their cost.
            is_shareable: (prepared.kernel_id.is_some() || node.domain == INTERNAL_DOMAIN)
                && !prepared.has_opaque_weights,
            independent_from: self.steps.len(),
            frees: Vec::new(),
        });
        for (name, slot) in node.outputs.iter().zip(outputs) {
            slot.into_iter().for_each(|slot| self.define(name, slot));
        }
    }

    fn add_late(&mut self, shaped: &ShapedNode) -> Result<()> {
        let context = self.context;
        let constant = |name: &Name| context.describe(name).constant();
        let inputs = self.input_slots(shaped, |_, name| constant(name).is_some())?;
        let constants = shaped.operands().map(|name| constant(name).cloned()).collect();
        self.add_kernel(
            &shaped.node,
            Action::Late(constants, Default::default()),
            inputs,
            Prepared::default(),
            None,
        );
        Ok(())
    }
}
