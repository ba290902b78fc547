//! What a profile holds.

use std::collections::BTreeMap;

use sardonyx_cpu::{Processor, RegionEvent, ThreadSpan};
use sardonyx_ir::Diagnostic;
use serde::Serialize;

use super::{Ceilings, Verdict, verdicts};

/// One run, taken apart. `Display` gives a screen of text. Times count from the start of the run.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The processor, with the features that kernels were allowed to use.
    pub processor: Processor,
    /// The threads of the session.
    pub threads: usize,
    /// The number of runs of which this is the median.
    pub runs: usize,
    /// How long the run took.
    pub wall_time_ns: u64,
    /// How long the calling thread was ready to run but had no core, where the system tells.
    pub core_wait_ns: Option<u64>,
    /// What these threads reach on this machine.
    pub ceilings: Ceilings,
    /// The run's memory.
    pub memory: Memory,
    /// The nodes that ran, in the order in which they first did.
    pub nodes: Vec<NodeProfile>,
    /// The totals by operator, the longest first.
    pub operators: Vec<Group>,
    /// The totals by kernel, the longest first.
    pub kernels: Vec<Group>,
    /// Each time that a node ran, in the order in which they ended.
    pub calls: Vec<Call>,
    /// The parallel regions. Their `node` is a position in `nodes`.
    pub regions: Vec<RegionEvent>,
    /// What each thread did in the regions that were divided.
    pub thread_spans: Vec<ThreadSpan>,
    /// The calls, regions and spans for which there was no room.
    pub dropped_events: usize,
    /// What to change, the weightiest first.
    pub verdicts: Vec<Verdict>,
}

/// The memory of a run, besides its inputs and the kernels' own small buffers.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Memory {
    /// The most that intermediate tensors in the arena took up at once.
    pub peak_working_bytes: u64,
    /// The tensor outputs.
    pub output_bytes: u64,
    /// The packed weights that the nodes read, at their size in memory.
    pub weight_bytes: u64,
}

/// The type and shape of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The element type, such as `float32`.
    pub dtype: &'static str,
    /// The size of each axis, in the order in which the kernel has them.
    pub shape: Vec<usize>,
    /// The same in the model's order, in which a picture has its channels second.
    pub model_shape: Vec<usize>,
}

/// The totals of one node.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct NodeProfile {
    /// Its name in the model, or else that of its output. A fused node has the name of one that it replaces.
    pub name: String,
    /// Its operator, after fusion.
    pub operator: String,
    /// What that operator stands for, where its name is not the model's.
    pub summary: Option<&'static str>,
    /// The name of its kernel in the registry.
    pub kernel: &'static str,
    /// The kernel's instruction set.
    pub instruction_set: &'static str,
    /// Whether the node is inferred and lowered anew in each run.
    pub late: bool,
    /// The position of the control-flow node whose subgraph holds it.
    pub parent: Option<usize>,
    /// The tensors that it read in its first call.
    pub inputs: Vec<TensorInfo>,
    /// The tensors that it wrote in its first call.
    pub outputs: Vec<TensorInfo>,
    /// How often it ran.
    pub calls: u64,
    /// Its time, without that of the nodes in its subgraphs.
    pub time_ns: u64,
    /// Its arithmetic, where its shape rule gives that; a multiply-add counts as two.
    pub operations: Option<u64>,
    /// The bytes that it read and wrote, with packed weights.
    pub bytes: u64,
    /// The packed weights that one call reads, at their size in memory.
    pub weight_bytes: u64,
    /// The time that it would take at the ceiling of arithmetic or of memory, whichever is longer.
    pub ideal_time_ns: u64,
}

/// The totals of the nodes that have one operator or one kernel.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// The operator or kernel.
    pub name: String,
    /// The sum of [`NodeProfile::calls`].
    pub calls: u64,
    /// The sum of [`NodeProfile::time_ns`].
    pub time_ns: u64,
    /// The sum of [`NodeProfile::operations`].
    pub operations: u64,
    /// The sum of [`NodeProfile::bytes`].
    pub bytes: u64,
    /// The sum of [`NodeProfile::ideal_time_ns`].
    pub ideal_time_ns: u64,
}

/// One run of one node.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Call {
    /// The position in [`Profile::nodes`].
    pub node: usize,
    /// When it began.
    pub start_ns: u64,
    /// How long it took, with its subgraphs.
    pub wall_time_ns: u64,
    /// What intermediate tensors in the arena took up meanwhile.
    pub working_bytes: u64,
}

impl Group {
    pub(super) fn add(&mut self, node: &NodeProfile) {
        self.calls += node.calls;
        self.time_ns += node.time_ns;
        self.operations = self.operations.saturating_add(node.operations.unwrap_or(0));
        self.bytes += node.bytes;
        self.ideal_time_ns = self.ideal_time_ns.saturating_add(node.ideal_time_ns);
    }
}

impl Profile {
    /// Works out everything that follows from the measurements.
    pub(super) fn conclude(&mut self, ceilings: Ceilings, remarks: &[Diagnostic]) {
        let ceilings = ceilings.raised_by(&self.nodes);
        self.memory.weight_bytes = self.nodes.iter().map(|node| node.weight_bytes).sum();
        for node in &mut self.nodes {
            node.ideal_time_ns = ceilings.ideal_time_ns(node, self.memory.weight_bytes);
        }
        (self.processor, self.ceilings) = (Processor::usable().clone(), ceilings);
        self.operators = self.grouped(|node| &node.operator);
        self.kernels = self.grouped(|node| node.kernel);
        self.verdicts = verdicts::judge(self, remarks);
    }

    fn grouped(&self, key: fn(&NodeProfile) -> &str) -> Vec<Group> {
        let mut groups = BTreeMap::<&str, Group>::new();
        self.nodes.iter().for_each(|node| groups.entry(key(node)).or_default().add(node));
        let mut groups: Vec<_> =
            groups.into_iter().map(|(name, group)| Group { name: name.to_owned(), ..group }).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.time_ns));
        groups
    }

    /// A time as a fraction of the run.
    pub(super) fn share(&self, time_ns: u64) -> f64 {
        time_ns as f64 / self.wall_time_ns.max(1) as f64
    }

    /// The regions that were divided among threads.
    pub(super) fn divided_regions(&self) -> impl Iterator<Item = &RegionEvent> {
        self.regions.iter().filter(|region| region.admitted_threads > 1)
    }

    /// The average number of threads that were at work.
    pub fn busy_threads(&self) -> f64 {
        let divided: u64 = self.divided_regions().map(|region| region.wall_time_ns).sum();
        let worked: u64 = self.thread_spans.iter().map(|span| span.wall_time_ns).sum();
        self.share(self.wall_time_ns.saturating_sub(divided) + worked)
    }
}
