//! What gives the nodes of one model their meaning.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sardonyx_cpu::{Executor, Lock};
use sardonyx_target::{Target, Tuning};

use crate::constant::this_process;
use crate::context::Definition;
use crate::limits::{FoldBudget, check_calls};
use crate::model::{Attribute, Function, Model, Node, Opset, canonical_domain, domain_name};
use crate::{ActionHandler, Context, Diagnostic, Error, Name, Operation, Result, WeightStore, Weights};
use crate::{bail, ensure, error};

/// As a node's [`opset`](Node::opset): the newest that the node's dialect implements.
pub const LATEST_OPSET: u32 = u32::MAX;

/// The domain that profiles show for [internal](crate::Internal) operators. No model may name it.
pub const INTERNAL_DOMAIN: &str = "sardonyx";

/// Fails if a node is of the internal domain but was not made by the engine.
fn refuse_internal(node: &Node) -> Result<()> {
    let is_foreign = node.domain == INTERNAL_DOMAIN && node.internal.is_none();
    ensure!(
        !is_foreign,
        InvalidModel,
        "the domain `{INTERNAL_DOMAIN}` is reserved for the runtime's own operators"
    );
    Ok(())
}

/// A context, with one model's opsets and functions and one session's threads, target and weights.
#[derive(Clone)]
pub struct Scope {
    context: Context,
    pub(crate) imports: Arc<Imports>,
    executor: Executor,
    target: Target,
    weights: Arc<Weights>,
    names_made: Arc<AtomicUsize>,
    pub(crate) folds: Arc<Lock<FoldBudget>>,
    actions: Option<ActionHandler>,
}

#[derive(Clone, Default)]
pub(crate) struct Imports {
    pub opsets: BTreeMap<String, u32>,
    /// By domain, name and overload.
    pub functions: BTreeMap<(Name, Name, Name), Arc<Function>>,
    /// Why no function may be expanded.
    refusal: Option<Error>,
    /// By domain.
    pub surveys: BTreeMap<String, Survey>,
}

/// What a dialect has learned from a whole model, which no single node states.
#[derive(Clone)]
pub struct Survey {
    /// The attributes that hold for all nodes of the domain.
    pub attributes: Vec<Attribute>,
    /// What the user must be told, where the model left them in doubt.
    pub warning: Option<Diagnostic>,
}

/// What a node's operator is.
pub(crate) enum Meaning {
    Operator(Arc<Definition>, u32),
    Function(Arc<Function>),
}

/// The version that `opsets` give `domain`; the highest, if it is imported twice.
pub fn imported_version(opsets: &[Opset], domain: &str) -> Option<u32> {
    let imports = opsets.iter().filter(|opset| canonical_domain(&opset.domain) == canonical_domain(domain));
    imports.map(|opset| opset.version.clamp(0, i64::from(LATEST_OPSET - 1)) as u32).max()
}

/// What a name that the engine made up was derived from; any other name is its own stem.
pub fn name_stem(name: &str) -> &str {
    name.split('·').next().unwrap_or_default()
}

impl Scope {
    /// A scope with no opsets or functions.
    pub fn new(context: &Context, executor: &Executor) -> Self {
        let (imports, weights, names_made, folds) = Default::default();
        let actions = context.action_handler().cloned();
        Self {
            context: context.clone(),
            imports,
            executor: executor.clone(),
            target: Target::host(executor.threads()),
            weights,
            names_made,
            folds,
            actions,
        }
    }

    /// This scope with another action handler than its context's.
    pub fn with_actions(self, handler: ActionHandler) -> Self {
        Self { actions: Some(handler), ..self }
    }

    /// This scope with another tuning than the default.
    pub fn with_tuning(self, tuning: Tuning) -> Self {
        Self { target: self.target.with_tuning(tuning), ..self }
    }

    /// This scope on other threads, with the same weights and tuning.
    pub fn with_executor(self, executor: Executor) -> Self {
        Self { target: Target::host(executor.threads()).with_tuning(self.target.tuning()), executor, ..self }
    }

    /// This scope with no weights yet, which looks for packed ones in `store` and adds to it.
    pub fn with_store(self, store: Arc<dyn WeightStore>) -> Self {
        Self { weights: Arc::new(Weights::with_store(store)), ..self }
    }

    /// All that decides what a node computes from its inputs. A user's operator may be another in the next process.
    pub(crate) fn meaning_of<'a>(&self, node: &'a Node) -> impl Hash + 'a {
        let is_users = self.context.is_extended(&node.domain);
        (Operation(node), self.opset(&node.domain), is_users.then(this_process))
    }

    /// What kernels are chosen and tuned for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The handler that passes, rewrites and executions go through.
    #[inline]
    pub fn actions(&self) -> Option<&ActionHandler> {
        self.actions.as_ref()
    }

    /// Takes on a model's opsets and functions.
    pub fn import(&mut self, model: &Model) {
        let imports = Arc::make_mut(&mut self.imports);
        for opset in &model.opsets {
            let version = imported_version(&model.opsets, &opset.domain).unwrap_or_default();
            imports.opsets.insert(canonical_domain(&opset.domain).to_owned(), version);
        }
        for function in &model.functions {
            let key =
                (canonical_domain(&function.domain).into(), function.name.clone(), function.overload.clone());
            imports.functions.insert(key, Arc::new(function.clone()));
        }
        let graphs = model.graph.with_subgraphs();
        let nodes = graphs.iter().flat_map(|graph| &graph.nodes).filter(|node| !node.domain.is_empty());
        for domain in BTreeSet::from_iter(nodes.map(|node| node.domain.as_str())) {
            if let Some(survey) = self.context.dialect(domain).and_then(|dialect| dialect.survey) {
                imports.surveys.insert(domain.to_owned(), survey(model));
            }
        }
        if !model.functions.is_empty() {
            let refusal = check_calls(&model.graph.nodes, &|node| self.function(node).map(Arc::as_ref)).err();
            Arc::make_mut(&mut self.imports).refusal = refusal;
        }
    }

    /// The warnings that importing a model gave.
    pub fn warnings(&self) -> impl Iterator<Item = &Diagnostic> {
        self.imports.surveys.values().filter_map(|survey| survey.warning.as_ref())
    }

    /// The context.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The threads that fold, pack and run.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// The weights loaded so far.
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// The version of `domain` that the model imports.
    pub fn opset(&self, domain: &str) -> Option<u32> {
        self.imports.opsets.get(canonical_domain(domain)).copied()
    }

    /// This scope with a store of weights of its own, for work whose weights should not outlive it.
    pub(crate) fn detached(&self) -> Self {
        Self { weights: Arc::default(), ..self.clone() }
    }

    /// A value name that this scope has not given out before.
    pub fn fresh_name(&self, hint: &str) -> Name {
        let stem = name_stem(hint);
        let mut name = String::with_capacity(stem.len() + 12);
        name.push_str(stem);
        let _ = write!(name, "·{}", self.names_made.fetch_add(1, Ordering::Relaxed));
        name.into()
    }

    fn function(&self, node: &Node) -> Option<&Arc<Function>> {
        if self.imports.functions.is_empty() {
            return None;
        }
        self.imports.functions.get(&(
            canonical_domain(&node.domain).into(),
            node.op_type.clone(),
            node.overload.clone(),
        ))
    }

    /// Finds a node's operator. One that is not registered is an `Unsupported` error.
    pub(crate) fn resolve(&self, node: &Node) -> Result<Meaning> {
        if let Some(internal) = &node.internal {
            return Ok(Meaning::Operator(internal.definition.clone(), LATEST_OPSET));
        }
        refuse_internal(node)?;
        if let Some(function) = self.function(node) {
            return self.imports.refusal.clone().map_or_else(|| Ok(Meaning::Function(function.clone())), Err);
        }
        let found = self
            .context
            .dialect(&node.domain)
            .and_then(|dialect| Some((dialect, dialect.find(&node.op_type)?)));
        let Some((dialect, definition)) = found else {
            if self.context.allows_unregistered() {
                return Err(Error::deferred(format_args!("the meaning of {}", node.qualified_op_type())));
            }
            bail!(Unsupported, "unsupported operator {}", node.qualified_op_type())
        };
        let domain = domain_name(dialect.domain());
        let (latest, since) = (dialect.latest_opset(), definition.schema.since);
        let opset = match node.opset.or_else(|| self.opset(domain)) {
            // Tools add nodes and forget to import their domain, which ONNX Runtime then takes as its newest.
            Some(LATEST_OPSET) | None => latest,
            Some(opset) => opset,
        };
        ensure!(
            opset <= latest,
            Unsupported,
            "opset {opset} of `{domain}` is newer than the supported {latest}"
        );
        ensure!(
            opset >= since,
            InvalidModel,
            "the operator is in `{domain}` from opset {since}, not in opset {opset}"
        );
        Ok(Meaning::Operator(definition.clone(), opset))
    }

    /// Fails if `nodes`, their subgraphs or any of the model's functions name the [`INTERNAL_DOMAIN`].
    pub fn check_no_internals(&self, nodes: &[Node]) -> Result<()> {
        let mut pending = Vec::from_iter(nodes);
        for function in self.imports.functions.values() {
            refuse_internal(&Node::default().in_domain(&function.domain))?;
            pending.extend(&function.nodes);
        }
        while let Some(node) = pending.pop() {
            refuse_internal(node).map_err(|error| error.at(node))?;
            pending.extend(node.subgraphs().flat_map(|graph| &graph.nodes));
        }
        Ok(())
    }

    /// Fails with one error that lists every operator in `nodes`, their subgraphs and the functions that
    /// they call, which is not registered.
    pub fn check_supported(&self, nodes: &[Node]) -> Result<()> {
        self.check_no_internals(nodes)?;
        let mut unknown: BTreeMap<String, (usize, &Name)> = BTreeMap::new();
        let mut visited = BTreeSet::new();
        let mut pending: Vec<&Node> = nodes.iter().rev().collect();
        while let Some(node) = pending.pop() {
            pending.extend(node.subgraphs().flat_map(|graph| graph.nodes.iter().rev()));
            if let Some(function) = self.function(node) {
                pending.extend(
                    visited.insert(Arc::as_ptr(function)).then_some(&function.nodes).into_iter().flatten(),
                );
            } else if node.internal.is_none()
                && self
                    .context
                    .dialect(&node.domain)
                    .and_then(|dialect| dialect.find(&node.op_type))
                    .is_none()
            {
                unknown.entry(node.qualified_op_type()).or_insert((0, node.label())).0 += 1;
            }
        }
        if unknown.is_empty() {
            return Ok(());
        }
        let (plural, names) =
            (if unknown.len() > 1 { "s" } else { "" }, Vec::from_iter(unknown.keys().cloned()));
        let error = error!(Unsupported, "unsupported operator{plural}: {}", names.join(", "));
        Err(unknown.iter().fold(error, |error, (operator, (count, first))| match count {
            1 => error.with_note(format!("{operator} is used by node `{first}`")),
            _ => error.with_note(format!("{operator} is used by {count} nodes, such as `{first}`")),
        }))
    }
}
