//! The source of random numbers for operators.

use std::sync::Arc;

use fastrand::Rng;
use sardonyx_cpu::Lock;

/// A node's random state, which advances with each run. Clones share it.
#[derive(Clone)]
pub struct Generator(Arc<Lock<Rng>>);

impl Generator {
    /// Without a seed, the numbers differ from process to process.
    pub fn new(seed: Option<u64>) -> Self {
        Self(Arc::new(Lock::new(seed.map_or_else(Rng::new, Rng::with_seed))))
    }

    /// The numbers for one run.
    pub fn next_run(&self) -> Rng {
        self.0.lock().fork()
    }
}
