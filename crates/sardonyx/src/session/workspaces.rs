//! The memory that runs work in, which is kept from one to the next.

use std::sync::Arc;

use sardonyx_cpu::Lock;
use sardonyx_exec::{Arena, Frame, Plan};
use sardonyx_tensor::ValueRef;

/// What one run at a time works in.
#[derive(Default)]
pub(super) struct Workspace {
    pub arena: Arena,
    /// A frame for each plan that has been tried.
    pub frames: Vec<(Arc<Plan>, Frame)>,
    /// The plans that the current run has found not to fit.
    pub unfit: Vec<Arc<Plan>>,
    pub spare_inputs: Vec<ValueRef<'static>>,
}

/// The workspaces that no run is using.
#[derive(Default)]
pub(super) struct Workspaces {
    #[allow(clippy::vec_box, reason = "a run takes one out and puts it back, which should move one word")]
    idle: Lock<Vec<Box<Workspace>>>,
}

impl Workspaces {
    /// The workspace that was used last, or a new one.
    pub fn take(&self) -> Box<Workspace> {
        self.idle.lock().pop().unwrap_or_default()
    }

    /// Keeps the workspace of a finished run.
    pub fn put_back(&self, mut workspace: Box<Workspace>) {
        workspace.unfit.clear();
        workspace.arena.finish_run();
        self.idle.lock().push(workspace);
    }

    /// Gives the arenas' memory back to the system.
    pub fn release(&self) {
        self.idle.lock().iter_mut().for_each(|workspace| workspace.arena.release_after(0));
    }
}
