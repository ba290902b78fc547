//! Rewriting a shaped graph with rules that each replace one node.

mod editor;
mod goal;
mod handles;

pub use editor::rewrite_for;
pub use goal::Goal;
pub use handles::{NodeRef, Val};

use crate::{ActionKind, Builder, ShapedGraph};

/// Rewrites a graph into the kernels that will run it; see [`rewrite_for`].
pub fn apply_rewrites(graph: ShapedGraph, stages: &[&[&dyn Rewrite]]) -> ShapedGraph {
    rewrite_for(Goal::Kernels, graph, stages)
}

/// Puts `graph` through `pass`, unless the action handler skips that.
pub fn run_pass(
    name: &str,
    graph: ShapedGraph,
    pass: impl FnOnce(ShapedGraph) -> ShapedGraph,
) -> ShapedGraph {
    let Some(handler) = graph.shapes.scope().actions().cloned() else { return pass(graph) };
    let work = |_: Option<crate::Inspector<'_>>| Ok::<_, std::convert::Infallible>(pass(graph.clone()));
    match handler.dispatch(ActionKind::Pass, name, None, work) {
        Some(Ok(rewritten)) => rewritten,
        None => graph,
    }
}

/// A rule that replaces a node, usually together with the nodes around it, by something equivalent.
///
/// The engine infers the new nodes and declines the rewrite unless every redefined value provably keeps its
/// type and shape and nothing new is required of the inputs. Nodes that nothing reads any more are removed.
pub trait Rewrite: Send + Sync {
    /// What the rule is called in remarks and profiles.
    fn name(&self) -> &str;

    /// Looks at `root` and, if the rule fits, [defines](Builder::define) all its outputs anew.
    /// `None` discards whatever was emitted.
    fn apply(&self, root: NodeRef<'_>, builder: &Builder<'_>) -> Option<()>;
}

/// A [`Rewrite`] that is a plain function, with its name.
#[derive(Clone, Copy)]
pub struct Rule(pub &'static str, pub fn(NodeRef<'_>, &Builder<'_>) -> Option<()>);

impl Rewrite for Rule {
    fn name(&self) -> &str {
        self.0
    }

    fn apply(&self, root: NodeRef<'_>, builder: &Builder<'_>) -> Option<()> {
        self.1(root, builder)
    }
}
