//! Keeps what was remarked while a model was planned, so that a profile can explain it.

use std::sync::Arc;

use sardonyx_cpu::Lock;
use sardonyx_ir::{Context, Diagnostic, Severity};

#[derive(Default)]
pub(crate) struct Remarks(Arc<Lock<Vec<Diagnostic>>>);

impl Remarks {
    /// Runs `work` and keeps the remarks that it makes. Other threads may be planning other models.
    pub fn during<T>(&self, context: &Context, work: impl FnOnce() -> T) -> T {
        let (kept, thread) = (self.0.clone(), std::thread::current().id());
        let _handler = context.diagnostics().add_handler(move |diagnostic| {
            if diagnostic.severity == Severity::Remark && std::thread::current().id() == thread {
                let mut kept = kept.lock();
                if kept.len() < MOST && !kept.contains(diagnostic) {
                    kept.push(diagnostic.clone());
                }
            }
            false
        });
        work()
    }

    pub fn all(&self) -> Vec<Diagnostic> {
        self.0.lock().clone()
    }
}

const MOST: usize = 512;
