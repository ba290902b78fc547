//! Sweeping rules over a graph while keeping it in order and free of dead nodes.

use std::cell::RefCell;
use std::fmt::Display;
use std::mem;

use smallvec::SmallVec;

use super::{Goal, NodeRef, Rewrite};
use crate::builder::Patch;
use crate::claims::claim_nodes;
use crate::elements::MAX_VALUES;
use crate::model::Node;
use crate::{ActionKind, Builder, Form, Name, NameMap, NameSet, Result, Severity, ShapedGraph, ShapedNode};
use crate::{Inference, Origin, check_cancelled, ensure, error};

pub(super) type NodeId = usize;

/// Sweeps end when nothing changes, or after this many.
const MAX_SWEEPS: usize = 8;

/// A graph with the indexes that rules need.
pub(super) struct Editor {
    pub shapes: Inference,
    pub producers: NameMap<NodeId>,
    pub users: NameMap<SmallVec<[NodeId; 2]>>,
    /// Every node that there has been; a removed one leaves `None`, and its memory to the next.
    nodes: Vec<Option<Box<ShapedNode>>>,
    /// Whether this sweep has passed each node.
    passed: Vec<bool>,
    /// Whether `users` may still list a node that is gone.
    has_removed: bool,
    outputs: NameSet,
    goal: Goal,
    /// What the rule being tried has declined, and why.
    declined: RefCell<Vec<(Node, String)>>,
}

/// Applies each of `stages` in turn until none of its rules fits, in subgraphs too.
pub fn rewrite_for(goal: Goal, graph: ShapedGraph, stages: &[&[&dyn Rewrite]]) -> ShapedGraph {
    let ShapedGraph { inputs, outputs, nodes, shapes } = graph;
    claim_nodes(nodes.len());
    let pinned = outputs.iter().cloned().collect();
    let nodes = goal.opened(nodes, &shapes);
    let producers = NameMap::with_capacity_and_hasher(nodes.len(), Default::default());
    let users = NameMap::with_capacity_and_hasher(shapes.values().len(), Default::default());
    let mut editor = Editor {
        shapes,
        producers,
        users,
        nodes: Vec::new(),
        passed: Vec::new(),
        has_removed: false,
        outputs: pinned,
        goal,
        declined: RefCell::default(),
    };
    let mut order: Vec<NodeId> =
        nodes.into_iter().map(|node| editor.insert(with_bodies_rewritten(goal, node, stages))).collect();
    editor.remove_dead(order.clone());
    // Rules that undo each other must not run for ever.
    let most_nodes = 32 * order.len() + 1024;
    let mut exhausted: &[&dyn Rewrite] = &[];
    let proofs = editor.shapes.proofs_for(order.len(), 0);
    for &rules in stages {
        for _ in 0..MAX_SWEEPS {
            let count = editor.nodes.len();
            order = proofs.during(|| editor.sweep(order, rules, mem::take(&mut exhausted), most_nodes));
            if editor.nodes.len() == count {
                exhausted = rules;
                break;
            }
        }
    }
    let nodes = order.into_iter().filter_map(|id| editor.nodes[id].take()).map(|node| *node).collect();
    ShapedGraph { inputs, outputs, nodes, shapes: editor.shapes }
}

fn with_bodies_rewritten(
    goal: Goal,
    mut node: Box<ShapedNode>,
    stages: &[&[&dyn Rewrite]],
) -> Box<ShapedNode> {
    if let Form::Direct(direct) = &mut node.form {
        for mut body in std::mem::take(&mut direct.bodies) {
            body.graph = body.graph.map(|graph| rewrite_for(goal, graph, stages));
            direct.bodies.push(body);
        }
    }
    node
}

fn replace_input(node: &mut ShapedNode, old: &Name, new: &Name) {
    node.node.inputs.iter_mut().filter(|input| *input == old).for_each(|input| *input = new.clone());
    if let Form::Expanded(parts) = &mut node.form {
        parts.iter_mut().for_each(|part| replace_input(part, old, new));
    }
}

impl Editor {
    pub fn node(&self, id: NodeId) -> Option<NodeRef<'_>> {
        self.nodes[id].as_deref().map(|shaped| NodeRef { editor: self, id, shaped })
    }

    pub fn is_pinned(&self, name: &Name) -> bool {
        self.outputs.contains(name) || !(self.goal.is_file() || self.shapes.origins(name).is_empty())
    }

    pub fn is_available(&self, name: &Name) -> bool {
        self.shapes.describe(name).constant().is_some()
            || self.producers.get(name).is_none_or(|&id| self.passed[id])
    }

    pub fn remark(&self, node: &Node, reason: &dyn Display) {
        self.declined.borrow_mut().push((node.clone(), reason.to_string()));
    }

    fn report_declined(&self, rule: &dyn Rewrite) {
        for (node, reason) in self.declined.take().into_iter().rev() {
            let message = error!(Unsupported, "{} was declined: {reason}", rule.name());
            let diagnostics = self.shapes.scope().context().diagnostics();
            diagnostics.emit(&diagnostics.about(&node, Severity::Remark, message));
        }
    }

    fn insert(&mut self, node: Box<ShapedNode>) -> NodeId {
        let id = self.nodes.len();
        self.producers.extend(node.results().map(|name| (name.clone(), id)));
        for name in node.operands().filter(|name| !name.is_empty()) {
            self.users.entry(name.clone()).or_default().push(id);
        }
        self.nodes.push(Some(node));
        self.passed.push(false);
        id
    }

    /// Takes a node out, and gives the producers that it may have left dead.
    fn remove(&mut self, id: NodeId) -> Vec<NodeId> {
        let Some(node) = self.nodes[id].take() else { return Vec::new() };
        self.has_removed = true;
        for name in node.results() {
            self.producers.remove(name);
        }
        node.operands().filter_map(|name| self.producers.get(name).copied()).collect()
    }

    /// Whether a run needs nothing of a node: each output is unread, or is a formula or a small constant.
    fn is_dead(&mut self, id: NodeId) -> bool {
        let Some(node) = &self.nodes[id] else { return false };
        let mut is_dead = true;
        for name in node.results() {
            // Removed users are forgotten here rather than searched for, which keeps removal linear.
            let users = self.users.entry(name.clone()).or_default();
            while users.last().is_some_and(|&user| self.nodes[user].is_none()) {
                users.pop();
            }
            let is_read = !users.is_empty() || self.is_pinned(name);
            let is_large =
                self.shapes.describe(name).constant().is_some_and(|constant| constant.len() > MAX_VALUES);
            is_dead &= !is_read || (self.shapes.is_known(name) && !is_large && !self.goal.is_file());
        }
        is_dead
    }

    fn remove_dead(&mut self, mut candidates: Vec<NodeId>) {
        while let Some(id) = candidates.pop() {
            if self.is_dead(id) {
                candidates.extend(self.remove(id));
            }
        }
    }

    /// Offers each node to the rules, and then the nodes that replace it. Gives the new order.
    ///
    /// The `exhausted` rules are known to fit nowhere, so they wait until the graph changes.
    fn sweep(
        &mut self,
        order: Vec<NodeId>,
        rules: &[&dyn Rewrite],
        exhausted: &[&dyn Rewrite],
        most_nodes: usize,
    ) -> Vec<NodeId> {
        let is_untried = |rule: &&dyn Rewrite| !exhausted.iter().any(|&other| std::ptr::eq(other, *rule));
        let (untried, count) = (Vec::from_iter(rules.iter().copied().filter(is_untried)), self.nodes.len());
        if mem::take(&mut self.has_removed) {
            self.users.values_mut().for_each(|users| users.retain(|&mut user| self.nodes[user].is_some()));
        }
        self.passed.fill(false);
        let mut pending: Vec<NodeId> = order.into_iter().rev().collect();
        let mut done = Vec::with_capacity(pending.len());
        while let Some(id) = pending.pop() {
            if self.bypass_identity(id) || self.fold(id) {
                continue;
            }
            let offered = if self.nodes.len() == count { &untried } else { rules };
            let is_open = !offered.is_empty() && self.nodes.len() < most_nodes && self.is_open(id);
            match is_open.then(|| self.offer(offered, id)).flatten() {
                Some(replacements) => pending.extend(replacements.into_iter().rev()),
                None => {
                    self.passed[id] = true;
                    done.push(id);
                }
            }
        }
        done.retain(|&id| self.nodes[id].is_some());
        done
    }

    /// Whether rules are offered a node.
    fn is_open(&self, id: NodeId) -> bool {
        let Some(node) = &self.nodes[id] else { return false };
        let is_settled = |name| self.shapes.is_known(name);
        // A size that is read off the node's output is not there yet for the nodes that would replace it.
        let is_measured =
            |name| self.shapes.origins(name).iter().any(|(_, at)| matches!(at, Origin::Axis(_)));
        let gives_size = matches!(node.form, Form::Late) && node.results().any(is_measured);
        self.goal.is_file() || !(gives_size || node.results().all(is_settled))
    }

    /// Removes a node whose outputs a file will hold as constants.
    fn fold(&mut self, id: NodeId) -> bool {
        let (Goal::File { folds }, Some(node)) = (self.goal, self.node(id)) else { return false };
        let is_constant = |name| self.shapes.describe(name).constant().is_some();
        if !(node.shaped.results().all(is_constant) && folds(node)) {
            return false;
        }
        let candidates = self.remove(id);
        self.remove_dead(candidates);
        true
    }

    /// Makes the users of an Identity read its input, unless its output is needed by name.
    fn bypass_identity(&mut self, id: NodeId) -> bool {
        let identity = self.node(id).and_then(|node| node.only("Identity"));
        let Some((from, to)) = identity.and_then(|node| node.input(0).zip(node.output(0))) else {
            return false;
        };
        if to.is_pinned() || to.users().any(|user| user.shaped.captures.contains(to.name())) {
            return false;
        }
        let (from, to) = (from.name().clone(), to.name().clone());
        let users = self.users.remove(&to).unwrap_or_default();
        for user in &users {
            self.nodes[*user].iter_mut().for_each(|user| replace_input(user, &to, &from));
        }
        self.users.entry(from).or_default().extend(users);
        self.remove(id);
        true
    }

    /// Applies the first of `rules` that fits a node, and gives the nodes that replace it.
    fn offer(&mut self, rules: &[&dyn Rewrite], id: NodeId) -> Option<Vec<NodeId>> {
        check_cancelled().ok()?;
        let mut rules = rules.iter().copied();
        loop {
            let (rule, patch) = self.next_patch(&mut rules, id)?;
            let applied = match self.shapes.scope().actions().cloned() {
                Some(handler) => {
                    let node = self.node(id)?.node().clone();
                    handler.dispatch(ActionKind::Rewrite, rule.name(), Some(&node), |_| self.apply(patch))
                }
                None => Some(self.apply(patch)),
            };
            // A patch that is refused changes nothing, so the node is still there.
            if let Some((Err(error), root)) = applied.as_ref().zip(self.node(id)) {
                self.remark(root.node(), &error.message());
            }
            self.report_declined(rule);
            if let Some(Ok(replacements)) = applied {
                return Some(replacements);
            }
        }
    }

    /// The next of `rules` that defines anything for a node, and what it has emitted.
    fn next_patch<'r>(
        &self,
        rules: &mut impl Iterator<Item = &'r dyn Rewrite>,
        id: NodeId,
    ) -> Option<(&'r dyn Rewrite, Patch)> {
        let root = self.node(id)?;
        // Nearly every rule fails at once and emits nothing, so they share a builder.
        let new_builder = || Builder::new(self.shapes.scope(), root.node());
        let mut builder = new_builder();
        for rule in rules {
            let fits = rule.apply(root, &builder).is_some();
            if !builder.is_empty()
                && let Some(patch) =
                    Some(mem::replace(&mut builder, new_builder())).filter(|_| fits).and_then(Builder::finish)
            {
                return Some((rule, patch));
            }
            if !self.declined.borrow().is_empty() {
                self.report_declined(rule);
            }
        }
        None
    }

    fn apply(&mut self, mut patch: Patch) -> Result<Vec<NodeId>> {
        if self.goal.is_file() {
            patch.nodes.iter_mut().for_each(|node| node.opset = None);
            let is_storable = patch.known.iter().all(|(_, known)| known.constant().is_some());
            ensure!(is_storable, Unsupported, "a formula has no node to compute it");
        }
        let replaced = self.replaced_by(&patch)?;
        let added = self.shapes.try_patch(patch)?;
        let added = self.goal.opened(added, &self.shapes);
        ensure!(
            !added.iter().any(|node| matches!(node.form, Form::Late)),
            Unsupported,
            "a shape would be unknown"
        );
        let mut candidates: Vec<NodeId> = replaced.into_iter().flat_map(|id| self.remove(id)).collect();
        let ids: Vec<NodeId> = added.into_iter().map(|node| self.insert(node)).collect();
        candidates.extend(&ids);
        self.remove_dead(candidates);
        Ok(ids)
    }

    /// Whether nothing that the sweep has passed needs a node's results, so that they can be computed at the root.
    fn can_wait(&self, node: NodeRef<'_>) -> bool {
        (0..node.node().outputs.len()).filter_map(|index| node.output(index)).all(|output| {
            self.shapes.origins(output.name()).is_empty() && output.users().all(|user| !self.passed[user.id])
        })
    }

    /// The nodes that `patch` takes the place of, if it can stand where the root does.
    fn replaced_by(&self, patch: &Patch) -> Result<Vec<NodeId>> {
        let own: NameSet = patch.nodes.iter().flat_map(|node| &node.outputs).cloned().collect();
        for name in patch.nodes.iter().flat_map(|node| &node.inputs).filter(|name| !own.contains(name)) {
            ensure!(self.is_available(name), Unsupported, "`{name}` is computed too late");
        }
        let mut replaced = Vec::new();
        for name in &patch.defined {
            let node = self.producers.get(name).and_then(|&id| self.node(id));
            let node = node
                .filter(|node| !self.passed[node.id] || self.can_wait(*node))
                .ok_or_else(|| error!(Internal, "`{name}` is needed before the node being replaced"))?;
            for output in (0..node.node().outputs.len()).filter_map(|index| node.output(index)) {
                let is_needed = output.is_pinned() || output.users().next().is_some();
                ensure!(
                    !is_needed || own.contains(output.name()),
                    Unsupported,
                    "`{}` is also needed",
                    output.name()
                );
            }
            replaced.push(node.id);
        }
        Ok(replaced)
    }
}
