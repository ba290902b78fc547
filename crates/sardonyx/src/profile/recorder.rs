//! Watches a run and notes what each step does.

use std::collections::HashMap;
use std::time::Instant;

use sardonyx_cpu::Collector;
use sardonyx_exec::{Observer, Step, StepRecord};
use sardonyx_tensor::{DType, ValueRef};

use super::{Call, NodeProfile, Profile, TensorInfo};

/// It serves run after run of the same inputs, so that only the first has to describe the nodes.
pub(super) struct Recorder {
    capacity: usize,
    origin: Instant,
    /// The position in `nodes` of the step at each address.
    positions: HashMap<usize, usize>,
    nodes: Vec<NodeProfile>,
    calls: Vec<Call>,
    dropped_calls: usize,
    /// The steps that have begun and not ended, outermost first.
    open: Vec<Open>,
    working_bytes: u64,
    peak_working_bytes: u64,
}

struct Open {
    node: usize,
    subgraph_time_ns: u64,
    working_bytes: u64,
}

impl Recorder {
    pub fn new(capacity: usize) -> Self {
        let (positions, nodes, calls, open) = Default::default();
        let origin = Instant::now();
        Self {
            capacity,
            origin,
            positions,
            nodes,
            calls,
            open,
            dropped_calls: 0,
            working_bytes: 0,
            peak_working_bytes: 0,
        }
    }

    pub fn restart(&mut self, origin: Instant) {
        for node in &mut self.nodes {
            (node.calls, node.time_ns, node.operations, node.bytes) = (0, 0, None, 0);
        }
        self.calls.clear();
        (self.origin, self.dropped_calls, self.working_bytes, self.peak_working_bytes) = (origin, 0, 0, 0);
    }

    /// The measurements of the run that began at `start`.
    pub fn finish(&self, collector: &mut Collector, start: Instant) -> Profile {
        let mut profile = Profile {
            nodes: self.nodes.clone(),
            calls: self.calls.clone(),
            regions: collector.events(),
            thread_spans: collector.thread_spans(),
            dropped_events: collector.dropped_events() + self.dropped_calls,
            ..Profile::default()
        };
        profile.memory.peak_working_bytes = self.peak_working_bytes;
        let starts = (profile.calls.iter_mut().map(|call| &mut call.start_ns))
            .chain(profile.regions.iter_mut().map(|region| &mut region.start_ns))
            .chain(profile.thread_spans.iter_mut().map(|span| &mut span.start_ns));
        let delay = (start - self.origin).as_nanos() as u64;
        starts.for_each(|start| *start = start.saturating_sub(delay));
        profile
    }
}

type Layout<'a> = (DType, &'a [usize]);

fn layout<'a>(value: &ValueRef<'a>) -> Option<Layout<'a>> {
    if let ValueRef::Tensor(tensor) = value { Some((tensor.dtype(), tensor.shape())) } else { None }
}

fn elements((_, shape): Layout<'_>) -> u64 {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size as u64))
}

fn bytes_of((dtype, _): Layout<'_>, elements: u64) -> u64 {
    elements * dtype.size() as u64
}

fn describe((dtype, shape): Layout<'_>, has_channels_last: bool) -> TensorInfo {
    let mut model_shape = shape.to_vec();
    if has_channels_last && shape.len() > 2 {
        model_shape[1..].rotate_right(1);
    }
    TensorInfo { dtype: dtype.name(), shape: shape.to_vec(), model_shape }
}

/// Whether `shape` is that of the `result`, but for its channels and any axes that it is broadcast along.
fn is_like(shape: &[usize], result: Option<&[usize]>) -> bool {
    let fits = |(own, other): (&usize, &usize)| own == other || *own == 1;
    result
        .is_some_and(|result| shape.len() == result.len() && shape.iter().zip(result).rev().skip(1).all(fits))
}

impl Observer for Recorder {
    fn step_begins(&mut self, step: &Step) -> Option<u32> {
        let node = *self.positions.entry(std::ptr::from_ref(step).addr()).or_insert_with(|| {
            self.nodes.push(NodeProfile {
                name: step.node().label().to_string(),
                operator: step.node().op_type.to_string(),
                summary: step.node().summary(),
                kernel: step.kernel().name(),
                instruction_set: step.kernel().attributes().instruction_set.name(),
                late: step.is_late(),
                parent: self.open.last().map(|parent| parent.node),
                ..NodeProfile::default()
            });
            self.nodes.len() - 1
        });
        self.open.push(Open { node, subgraph_time_ns: 0, working_bytes: self.working_bytes });
        node.try_into().ok()
    }

    fn step_ran(&mut self, record: &StepRecord<'_>) {
        let Some(open) = self.open.pop() else { return };
        let (step, node, wall_time_ns) =
            (record.step, &mut self.nodes[open.node], record.elapsed.as_nanos() as u64);
        let outputs = record.outputs.iter().filter_map(layout);
        let passed = |index: usize| {
            let overwritten = outputs.clone().next().filter(|_| step.overwritten_input() == Some(index));
            layout(&record.inputs[index]).or(overwritten)
        };
        let positions = || 0..record.inputs.len();
        // A node that computes nothing, such as Gather, reads no more of an input than it writes.
        let most = record.operations.map_or_else(|| outputs.clone().map(elements).sum(), |_| u64::MAX);
        let touched = |tensor| bytes_of(tensor, elements(tensor).min(most));
        if node.outputs.is_empty() {
            // Weights keep the model's order. Another picture, such as a residual, is like the output.
            let (moved, result) = (step.node().has_channels_last(), outputs.clone().next().map(|own| own.1));
            let input = |index| match passed(index) {
                Some(own) => Some(describe(own, moved && (index == 0 || is_like(own.1, result)))),
                None => step.packed_input(index).map(|weights| describe(weights, false)),
            };
            node.inputs = positions().filter_map(input).collect();
            node.outputs = outputs.clone().map(|output| describe(output, moved)).collect();
            let packed = positions().filter_map(|index| step.packed_input(index));
            node.weight_bytes =
                step.packed_bytes().map_or_else(|| packed.map(touched).sum(), |bytes| bytes as u64);
        }
        node.calls += 1;
        node.time_ns += wall_time_ns.saturating_sub(open.subgraph_time_ns);
        if !record.is_view {
            node.bytes += node.weight_bytes
                + positions().filter_map(passed).chain(outputs.clone()).map(touched).sum::<u64>();
        }
        node.operations = record.operations.map(|more| more.saturating_add(node.operations.unwrap_or(0)));
        if let Some(parent) = self.open.last_mut() {
            parent.subgraph_time_ns += wall_time_ns;
        }

        let working_bytes = open.working_bytes + record.placed_bytes as u64;
        self.peak_working_bytes = self.peak_working_bytes.max(working_bytes);
        self.working_bytes = working_bytes.saturating_sub(record.freed_bytes as u64);
        if self.calls.len() < self.capacity {
            let start_ns = (record.start - self.origin).as_nanos() as u64;
            self.calls.push(Call { node: open.node, start_ns, wall_time_ns, working_bytes });
        } else {
            self.dropped_calls += 1;
        }
    }
}
