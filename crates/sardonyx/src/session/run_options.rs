//! Options for one run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sardonyx_cpu::Cancel;
use sardonyx_ir::Name;
use sardonyx_tensor::Budget;

/// What can vary from one run to the next, besides the inputs.
#[derive(Clone, Default)]
pub struct RunOptions {
    cancel: Option<Cancel>,
    timeout: Option<Duration>,
    memory_limit: Option<usize>,
    pub(super) outputs: Option<Arc<[Name]>>,
}

impl RunOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the run with an error as soon as `cancel` is cancelled or passes its deadline.
    pub fn cancel(self, cancel: &Cancel) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    /// Ends each run with an error once it has taken `timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Refuses a run whose intermediate values and outputs need more than `bytes` at once: before it starts,
    /// or where a size depends on the data, as soon as that is known. Inputs and weights do not count.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Computes only these outputs, and gives them in this order. The first run for a new subset plans again.
    pub fn outputs(self, names: impl IntoIterator<Item = impl Into<Name>>) -> Self {
        Self { outputs: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Puts the limits in force on this thread, until the result is dropped.
    pub(super) fn install(&self) -> impl Sized + use<> {
        let deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let timed = deadline.map(|deadline| self.cancel.clone().unwrap_or_default().with_deadline(deadline));
        let cancel = timed.as_ref().or(self.cancel.as_ref()).map(Cancel::install);
        (cancel, self.memory_limit.map(|bytes| Budget::install(Some(bytes))))
    }
}
