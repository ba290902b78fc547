//! Where the time of a run goes, and what to change.
//!
//! ```
//! use sardonyx::{Session, Tensor};
//!
//! # std::env::set_current_dir("../../examples/digits")?;
//! let session = Session::load("digits.onnx")?;
//! let image = Tensor::new(&[1, 1, 8, 8], vec![0.0f32; 64])?;
//! let profile = session.profile([("image", &image)])?;
//! assert!(profile.nodes.iter().any(|node| node.operations.is_some()));
//! println!("{profile}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod ceilings;
mod export;
mod recorder;
pub(crate) mod remarks;
mod report;
mod scaling;
mod text;
pub(crate) mod tuning;
mod verdicts;

use std::time::Instant;

pub use ceilings::Ceilings;
use recorder::Recorder;
pub use report::{Call, Group, Memory, NodeProfile, Profile, TensorInfo};
use sardonyx_cpu::Collector;
use sardonyx_ir::Result;
use sardonyx_tensor::ValueRef;
pub use scaling::{OperatorForecast, ThreadForecast};
pub use tuning::{Tuned, Tuner, Tuning};
pub use verdicts::{Verdict, VerdictKind};

use crate::{RunOptions, Session};

/// How to make a [`Profile`].
#[derive(Clone, Debug)]
pub struct ProfileOptions {
    runs: usize,
    capacity: usize,
}

impl Default for ProfileOptions {
    fn default() -> Self {
        Self { runs: 5, capacity: 100_000 }
    }
}

impl ProfileOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how many runs are timed after one to warm up; the profile is that of the median. The default is 5.
    pub fn runs(self, runs: usize) -> Self {
        Self { runs: runs.max(1), ..self }
    }

    /// Sets the most calls, and the most parallel regions, that are kept of a run. The default is 100,000.
    /// The totals by node count every call regardless.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }
}

impl Session {
    /// Runs the model several times on these inputs, and describes the run of median length.
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, impl Into<ValueRef<'a>>)>,
    ) -> Result<Profile> {
        self.profile_with(inputs, &ProfileOptions::default())
    }

    /// [`profile`](Self::profile) with options.
    pub fn profile_with<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, impl Into<ValueRef<'a>>)>,
        options: &ProfileOptions,
    ) -> Result<Profile> {
        let inputs: Vec<_> = inputs.into_iter().map(|(name, value)| (name, value.into())).collect();
        Ceilings::measure(self.plans.scope.executor())?;
        let mut profile = self.median_run(&inputs, options, self.threads())?;
        let ceilings = Ceilings::measure(self.plans.scope.executor())?;
        profile.conclude(ceilings, &self.plans.remarks.all());
        Ok(profile)
    }

    /// The measurements of the median run, with room for so many thread spans in each region.
    fn median_run(
        &self,
        inputs: &[(&str, ValueRef<'_>)],
        options: &ProfileOptions,
        spans: usize,
    ) -> Result<Profile> {
        let mut recorder = Recorder::new(options.capacity);
        // Every region overflows a collector with no room, so warming up also counts them.
        let warm_up = self.record(inputs, &mut recorder, Collector::new(0))?;
        let regions = (2 * warm_up.dropped_events + 64).min(options.capacity);
        let collector = || Collector::with_thread_spans(regions, regions * spans);
        let runs = (0..options.runs).map(|_| self.record(inputs, &mut recorder, collector()));
        let mut runs = runs.collect::<Result<Vec<_>>>()?;
        runs.sort_by_key(|run| run.wall_time_ns);
        Ok(Profile { runs: options.runs, ..runs.swap_remove(runs.len() / 2) })
    }

    fn record(
        &self,
        inputs: &[(&str, ValueRef<'_>)],
        recorder: &mut Recorder,
        mut collector: Collector,
    ) -> Result<Profile> {
        let scope = collector.install();
        recorder.restart(collector.origin());
        let (waited, start) = (sardonyx_cpu::time_without_core(), Instant::now());
        let outputs = self.run_observed(&mut inputs.iter().copied(), &RunOptions::new(), Some(recorder))?;
        let (elapsed, waited_after) = (start.elapsed(), sardonyx_cpu::time_without_core());
        drop(scope);
        let mut profile = recorder.finish(&mut collector, start);
        (profile.threads, profile.wall_time_ns) = (self.threads(), elapsed.as_nanos() as u64);
        profile.core_wait_ns = waited
            .zip(waited_after)
            .map(|(before, after)| after.saturating_sub(before).min(elapsed).as_nanos() as u64);
        let tensors = outputs.iter().filter_map(|(_, value)| value.view().tensor().ok());
        profile.memory.output_bytes = tensors.map(|tensor| tensor.as_bytes().len() as u64).sum();
        Ok(profile)
    }
}
