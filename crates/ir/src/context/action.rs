//! Units of work that a handler may observe, time or skip.

use std::sync::Arc;

use sardonyx_tensor::ValueRef;

use crate::model::Node;

/// What an [`Action`] does, and what skipping it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ActionKind {
    /// A series of rewrites of a whole graph. Skipping it leaves the graph as it is.
    Pass,
    /// One rule at one node that it fits. Skipping it leaves the node as it is.
    Rewrite,
    /// One node's kernel, in a run. Skipping it fills the outputs with zeros, and fails the run if their
    /// sizes depend on the data.
    Execution,
}

/// Is shown the outputs of a node.
pub type Inspector<'a> = &'a mut dyn FnMut(&[ValueRef<'_>]);

/// Work that happens only if the handler [performs](Self::perform) it.
pub struct Action<'a> {
    kind: ActionKind,
    name: &'a str,
    node: Option<&'a Node>,
    work: &'a mut dyn FnMut(Option<Inspector<'_>>) -> bool,
}

impl<'a> Action<'a> {
    /// The sort of work.
    pub fn kind(&self) -> ActionKind {
        self.kind
    }

    /// The name of the pass, the rule or the operator.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The node that is rewritten or executed.
    pub fn node(&self) -> Option<&'a Node> {
        self.node
    }

    /// Does the work. It gives false if a rewrite was declined or a kernel failed.
    pub fn perform(self) -> bool {
        (self.work)(None)
    }

    /// Like [`perform`](Self::perform), and shows `inspect` the outputs of an execution that succeeds.
    pub fn perform_and_inspect(self, mut inspect: impl FnMut(&[ValueRef<'_>])) -> bool {
        (self.work)(Some(&mut inspect))
    }
}

/// Decides about every [`Action`].
#[derive(Clone)]
pub struct ActionHandler(Arc<dyn Fn(Action<'_>) + Send + Sync>);

impl ActionHandler {
    /// Wraps a function.
    pub fn new(handler: impl Fn(Action<'_>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(handler))
    }

    /// Offers `work` to the handler, and gives its result unless it was skipped.
    pub fn dispatch<T, E>(
        &self,
        kind: ActionKind,
        name: &str,
        node: Option<&Node>,
        work: impl FnOnce(Option<Inspector<'_>>) -> Result<T, E>,
    ) -> Option<Result<T, E>> {
        let (mut work, mut result) = (Some(work), None);
        (self.0)(Action {
            kind,
            name,
            node,
            work: &mut |inspector| {
                result = work.take().map(|work| work(inspector));
                matches!(result, Some(Ok(_)))
            },
        });
        result
    }
}
