//! What is shared between models: operators, rewrites, threads, diagnostics and the action handler.

mod action;
mod diagnostics;
mod dialect;
mod uniqued;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub use action::{Action, ActionHandler, ActionKind, Inspector};
pub use diagnostics::{Diagnostic, Diagnostics, HandlerGuard, Severity};
pub(crate) use dialect::Definition;
pub use dialect::Dialect;
pub use uniqued::{Attr, Signedness, TypeKind, Uniqued, Uniquer};

use sardonyx_cpu::Executor;

use crate::Rewrite;
use crate::model::canonical_domain;

type Loader = Box<dyn Fn(&mut Dialect) + Send + Sync>;

/// A domain whose operators are registered on first use.
struct LazyDialect {
    latest_opset: u32,
    loaders: Vec<Loader>,
    loaded: OnceLock<Dialect>,
    may_rewrite: bool,
}

/// The operators, rewrites, threads and handlers that models are loaded with. Clones are the same context.
///
/// Its registries are fixed when it is [built](ContextBuilder), so they cannot change under running work.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

#[derive(Default)]
struct Inner {
    dialects: BTreeMap<String, LazyDialect>,
    diagnostics: Diagnostics,
    uniquer: Uniquer,
    executor: Option<Executor>,
    actions: Option<ActionHandler>,
    allows_unregistered: bool,
}

/// Collects what a [`Context`] will hold.
#[derive(Default)]
pub struct ContextBuilder(Inner);

impl ContextBuilder {
    /// Adds to a domain what `load` registers. It is called when the domain is first used, or when a graph is
    /// first rewritten.
    pub fn dialect(
        mut self,
        domain: &str,
        latest_opset: u32,
        load: impl Fn(&mut Dialect) + Send + Sync + 'static,
    ) -> Self {
        let empty =
            || LazyDialect { latest_opset, loaders: Vec::new(), loaded: OnceLock::new(), may_rewrite: true };
        let dialect = self.0.dialects.entry(canonical_domain(domain).to_owned()).or_insert_with(empty);
        dialect.latest_opset = dialect.latest_opset.max(latest_opset);
        dialect.may_rewrite = true;
        dialect.loaders.push(Box::new(load));
        self
    }

    /// Says that the dialects so far have no rewrites, so that they are not loaded to look for any.
    #[doc(hidden)]
    pub fn without_rewrites(mut self) -> Self {
        self.0.dialects.values_mut().for_each(|dialect| dialect.may_rewrite = false);
        self
    }

    /// Gives the context a pool of its own, which its sessions share. 1 switches threading off, and 0 is as
    /// many as the process may use. Without a pool here, sessions share that of the process.
    pub fn threads(self, threads: usize) -> Self {
        self.executor(&Executor::new(threads))
    }

    /// Hands in the pool that the context's sessions share.
    pub fn executor(mut self, executor: &Executor) -> Self {
        self.0.executor = Some(executor.clone());
        self
    }

    /// Lets the tools carry operators that no dialect has, untouched. A session still refuses them.
    pub fn allow_unregistered(mut self, allow: bool) -> Self {
        self.0.allows_unregistered = allow;
        self
    }

    /// Sends every pass, rewrite and node execution through `handler`, which performs or skips it.
    pub fn action_handler(mut self, handler: impl Fn(Action<'_>) + Send + Sync + 'static) -> Self {
        self.0.actions = Some(ActionHandler::new(handler));
        self
    }

    /// The finished context.
    pub fn build(self) -> Context {
        Context(Arc::new(self.0))
    }
}

impl Context {
    /// The operators of a domain.
    pub fn dialect(&self, domain: &str) -> Option<&Dialect> {
        let (domain, lazy) = self.0.dialects.get_key_value(canonical_domain(domain))?;
        Some(lazy.loaded.get_or_init(|| {
            let mut dialect = Dialect::new(domain, lazy.latest_opset);
            lazy.loaders.iter().for_each(|load| load(&mut dialect));
            dialect.share_names(self.uniquer());
            dialect
        }))
    }

    /// Whether a user has added to a domain.
    pub(crate) fn is_extended(&self, domain: &str) -> bool {
        self.0.dialects.get(canonical_domain(domain)).is_some_and(|lazy| lazy.may_rewrite)
    }

    /// The registered domains, sorted.
    pub fn domains(&self) -> impl Iterator<Item = &str> {
        self.0.dialects.keys().map(String::as_str)
    }

    /// The dialects' rules, by domain.
    pub fn rewrites(&self) -> impl Iterator<Item = &dyn Rewrite> {
        let domains = self.0.dialects.iter().filter(|(_, lazy)| lazy.may_rewrite);
        domains.filter_map(|(domain, _)| self.dialect(domain)).flat_map(Dialect::rewrites)
    }

    /// The pool that sessions share, if there is one.
    pub fn executor(&self) -> Option<&Executor> {
        self.0.executor.as_ref()
    }

    /// The pool for work outside a session, which without one stays on the calling thread.
    pub fn executor_or_serial(&self) -> &Executor {
        self.executor().unwrap_or(Executor::serial())
    }

    /// Whether the tools carry operators that no dialect has.
    pub fn allows_unregistered(&self) -> bool {
        self.0.allows_unregistered
    }

    pub(crate) fn action_handler(&self) -> Option<&ActionHandler> {
        self.0.actions.as_ref()
    }

    /// The context's types and attributes.
    pub fn uniquer(&self) -> &Uniquer {
        &self.0.uniquer
    }

    /// Where warnings and remarks go.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.0.diagnostics
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context").field("domains", &self.0.dialects.keys()).finish_non_exhaustive()
    }
}
