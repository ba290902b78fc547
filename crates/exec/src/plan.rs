//! A graph as the steps that run it.

use std::ops::Range;

use sardonyx_dim::{Dim, Register, Symbol, Tape};
use sardonyx_ir::model::Node;
use sardonyx_ir::{Constant, Descriptor, Kernel, LastLowering, Name, Origin, Requirement, Result, Scope};
use sardonyx_target::KernelId;
use sardonyx_tensor::{DType, Value};

use crate::prefetch::Prefetches;
use crate::views::View;

pub(crate) type SlotId = usize;
pub(crate) type StoreId = usize;
pub(crate) type ShapeId = usize;

/// A graph ready to run on inputs of any size. It is immutable; a [`Frame`](crate::Frame) holds a run's state.
pub struct Plan {
    /// Distinct for each plan of the process.
    pub(crate) id: u64,
    pub(crate) scope: Scope,
    pub(crate) slots: Vec<Slot>,
    pub(crate) stores: Vec<Store>,
    pub(crate) steps: Vec<Step>,
    pub(crate) outputs: Vec<SlotId>,
    pub(crate) schedule: Schedule,
    /// The number of subgraphs among the steps.
    pub(crate) body_count: usize,
    /// The most that each size which depends on the data can be.
    pub(crate) upper_bounds: Vec<(Dim, Dim)>,
    /// The size in the file of the weights that operators keep in forms of their own.
    pub(crate) estimated_weight_bytes: usize,
    pub(crate) prefetches: Prefetches,
}

/// A value: the memory that holds it, and how to see that memory.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub store: StoreId,
    /// `None` takes the value as it is stored.
    pub layout: Option<(DType, ShapeId)>,
}

/// The memory behind a value and its aliases.
pub(crate) enum Store {
    Input(usize),
    Constant(Box<Value>),
    Arena,
    /// A graph output, or something whose size is not known beforehand.
    Heap,
}

/// One call of a kernel.
pub struct Step {
    pub(crate) node: Node,
    pub(crate) action: Action,
    pub(crate) kernel_id: KernelId,
    /// The inputs that are passed, followed by the values that subgraphs capture.
    pub(crate) inputs: Vec<Option<SlotId>>,
    /// The node's outputs, followed by the kernel's working memory.
    pub(crate) outputs: Vec<Option<SlotId>>,
    pub(crate) params: Range<usize>,
    pub(crate) work: Option<Register>,
    /// The arithmetic, and what is known of each of `outputs`, for forecasts.
    pub(crate) work_formula: Option<Dim>,
    pub(crate) described: Vec<Descriptor>,
    /// The inputs that the first output may overwrite, and the one that it does.
    pub(crate) overwritable: Vec<usize>,
    pub(crate) overwritten: Option<usize>,
    /// How to find the outputs in the first input, if the step may be skipped for them.
    pub(crate) view: Option<View>,
    /// Whether it may run on another thread, beside others.
    pub(crate) is_shareable: bool,
    /// The first step that may run at the same time as this one and all between them.
    pub(crate) independent_from: usize,
    /// The stores that no later step reads.
    pub(crate) frees: Vec<StoreId>,
    /// The position, type and shape of each constant that the kernel took in at load.
    pub(crate) packed: Vec<(usize, DType, Vec<usize>)>,
    pub(crate) packed_bytes: Option<usize>,
    /// The addresses of what else the kernel starts by reading.
    pub(crate) first_reads: Vec<Range<usize>>,
}

pub(crate) enum Action {
    Kernel(Kernel, Vec<BodyPlan>),
    /// The late path, with the inputs that are constants.
    Late(Vec<Option<Constant>>, LastLowering),
}

/// A subgraph of a step.
pub(crate) struct BodyPlan {
    pub attribute: Name,
    pub plan: Result<Plan>,
    /// The step's parameters that hold the plan's [outer symbols](Schedule::outer).
    pub outer: Range<usize>,
    /// Which of the frame's child frames runs it.
    pub frame: usize,
}

/// Every formula of a plan, and when each is evaluated.
pub(crate) struct Schedule {
    pub tape: Tape,
    pub segments: Vec<Segment>,
    /// The symbols whose values the enclosing plan supplies.
    pub outer: Vec<(Symbol, Register)>,
    /// Conditions on the inputs without which this is the wrong plan.
    pub assumptions: Vec<Register>,
    /// The distinct shapes, as ranges of `axes`, each with the first value to have it.
    pub shapes: Vec<(Range<usize>, Name)>,
    pub axes: Vec<Register>,
    pub params: Vec<Register>,
}

/// Steps whose sizes are all known when the first of them starts. The ranges index [`Schedule`] and [`Plan`].
#[derive(Default)]
pub(crate) struct Segment {
    pub bindings: Vec<Binding>,
    pub guards: Vec<(Register, Requirement)>,
    pub tape: Range<usize>,
    pub shapes: Range<usize>,
    pub params: Range<usize>,
    pub steps: Range<usize>,
    /// The plan's outputs that are allocated before those steps.
    pub outputs: Vec<Slot>,
}

/// A symbol that is read off a value.
pub(crate) struct Binding {
    pub symbol: Symbol,
    pub register: Register,
    pub value: Name,
    pub slot: SlotId,
    pub origin: Origin,
}

impl Plan {
    /// The steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub(crate) fn is_in_arena(&self, store: StoreId) -> bool {
        matches!(self.stores[store], Store::Arena)
    }
}

impl Step {
    /// The node that the step computes, after any rewrites.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// The kernel that does the work.
    pub fn kernel(&self) -> KernelId {
        self.kernel_id
    }

    /// The type and shape of an input that the kernel took in at load, and is therefore not passed.
    pub fn packed_input(&self, index: usize) -> Option<(DType, &[usize])> {
        self.packed.iter().find(|own| own.0 == index).map(|(_, dtype, shape)| (*dtype, &shape[..]))
    }

    /// The memory of the weights that the kernel packed, where their form tells.
    pub fn packed_bytes(&self) -> Option<usize> {
        self.packed_bytes
    }

    /// The input that the first output is written over, and which is therefore not passed.
    pub fn overwritten_input(&self) -> Option<usize> {
        self.overwritten
    }

    /// Whether the node is inferred and lowered anew in each run.
    pub fn is_late(&self) -> bool {
        matches!(self.action, Action::Late(..))
    }
}
