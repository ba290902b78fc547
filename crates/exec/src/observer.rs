//! Watching a run, step by step.

use std::time::{Duration, Instant};

use sardonyx_tensor::ValueRef;

use crate::plan::Step;

/// Watches a run. Without one, a run reads no clock.
pub trait Observer {
    /// Called before each step. It may give the node under which the step's parallel regions are recorded,
    /// which is otherwise its position in its plan.
    fn step_begins(&mut self, _step: &Step) -> Option<u32> {
        None
    }

    /// Called after each step, those in subgraphs before the step that holds them.
    fn step_ran(&mut self, record: &StepRecord<'_>);
}

/// One step of one run.
#[non_exhaustive]
pub struct StepRecord<'a> {
    /// The step.
    pub step: &'a Step,
    /// When it began.
    pub start: Instant,
    /// How long it took.
    pub elapsed: Duration,
    /// Its arithmetic, where its shape rule gives that.
    pub operations: Option<u64>,
    /// Whether it was skipped, since its outputs lie in its input.
    pub is_view: bool,
    /// The inputs that it was passed.
    pub inputs: &'a [ValueRef<'a>],
    /// Its outputs.
    pub outputs: &'a [ValueRef<'a>],
    /// The arena memory that its outputs and working memory newly took up.
    pub placed_bytes: usize,
    /// The arena memory that is free again after it.
    pub freed_bytes: usize,
}
