//! Choosing the kernels of a graph's nodes, which is mostly packing their weights.

use std::cmp::Reverse;
use std::sync::{Mutex, PoisonError};

use sardonyx_ir::{Direct, Form, Inference, Lowered, Prepared, Result, ShapedNode, check_cancelled};
use sardonyx_tensor::BufferPool;

/// Fewer bytes of weights than this are not worth starting the threads for.
const LEAST_SHARED_BYTES: usize = 512 << 10;
/// The threads may between them be packing this many bytes, or else a sixteenth of all.
const BYTES_IN_FLIGHT: usize = 8 << 20;

/// A node that a run must compute.
pub(crate) struct Task<'g> {
    pub shaped: &'g ShapedNode,
    /// The nodes that it is part of the expansion of, innermost first.
    pub within: Vec<&'g ShapedNode>,
    /// Its kernel, unless it takes the late path.
    pub lowered: Option<Result<(Lowered, Prepared)>>,
}

impl<'g> Task<'g> {
    fn direct(&self) -> Option<&'g Direct> {
        if let Form::Direct(direct) = &self.shaped.form { Some(direct) } else { None }
    }

    fn weight_bytes(&self, context: &Inference) -> usize {
        let weights = self.shaped.node.inputs.iter().filter_map(|name| context.describe(name).constant());
        weights.fold(0, |sum, weight| sum.saturating_add(weight.len() * weight.dtype().size()))
    }
}

fn list<'g>(
    nodes: &'g [ShapedNode],
    within: &[&'g ShapedNode],
    context: &Inference,
    tasks: &mut Vec<Task<'g>>,
) {
    for shaped in nodes.iter().filter(|shaped| !shaped.results().all(|name| context.is_known(name))) {
        match &shaped.form {
            Form::Expanded(parts) => list(parts, &[&[shaped], within].concat(), context, tasks),
            _ => tasks.push(Task { shaped, within: within.to_vec(), lowered: None }),
        }
    }
}

/// Lowers the nodes whose results are not known, and gives them in order.
///
/// Each thread takes whole nodes, so that reading, folding and page faults are parallel too. Only the largest
/// weights are packed one at a time, by all threads, which bounds the memory of their temporary forms.
pub(crate) fn lower_all<'g>(nodes: &'g [ShapedNode], context: &Inference) -> Result<Vec<Task<'g>>> {
    let (executor, temporaries, mut tasks) = (context.scope().executor(), BufferPool::default(), Vec::new());
    list(nodes, &[], context, &mut tasks);
    let lower = |task: &mut Task<'_>| {
        let direct = task.direct().filter(|_| check_cancelled().is_ok());
        task.lowered =
            direct.map(|direct| temporaries.recycle_during(|| direct.lower(&task.shaped.node, context)));
    };

    let mut sized: Vec<_> = tasks.iter_mut().map(|task| (task.weight_bytes(context), task)).collect();
    sized.sort_by_key(|(bytes, _)| Reverse(*bytes));
    let total = sized.iter().fold(0usize, |sum, (bytes, _)| sum.saturating_add(*bytes));
    let largest_shared = BYTES_IN_FLIGHT.max(total / 16) / executor.threads();
    let (large, shared): (Vec<_>, Vec<_>) = sized.into_iter().partition(|(bytes, _)| *bytes > largest_shared);
    large.into_iter().for_each(|(_, task)| lower(task));

    let shared_bytes: usize = shared.iter().map(|(bytes, _)| bytes).sum();
    let threads = if shared_bytes < LEAST_SHARED_BYTES { 1 } else { executor.threads().min(shared.len()) };
    let queue = Mutex::new(shared.into_iter());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    executor
        .parallel_for("lower", threads, 1, |_| std::iter::from_fn(next).for_each(|(_, task)| lower(task)));
    check_cancelled()?;
    Ok(tasks)
}
