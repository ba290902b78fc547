//! What is shared between models: the operators and the diagnostics.

mod diagnostics;
mod dialect;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub use diagnostics::{Diagnostic, Diagnostics, HandlerGuard, Severity};
pub(crate) use dialect::Definition;
pub use dialect::Dialect;

use crate::model::canonical_domain;

type Loader = Box<dyn Fn(&mut Dialect) + Send + Sync>;

/// A domain whose operators are registered on first use.
struct LazyDialect {
    latest_opset: u32,
    loaders: Vec<Loader>,
    loaded: OnceLock<Dialect>,
}

/// The operators and diagnostics that models are loaded with. Clones are the same context.
///
/// Its registries are fixed when it is [built](ContextBuilder), so they cannot change under running work.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

#[derive(Default)]
struct Inner {
    dialects: BTreeMap<String, LazyDialect>,
    diagnostics: Diagnostics,
}

/// Collects what a [`Context`] will hold.
#[derive(Default)]
pub struct ContextBuilder(Inner);

impl ContextBuilder {
    /// Adds to a domain the operators that `load` registers, which is called when the domain is first used.
    pub fn dialect(
        mut self,
        domain: &str,
        latest_opset: u32,
        load: impl Fn(&mut Dialect) + Send + Sync + 'static,
    ) -> Self {
        let empty = || LazyDialect { latest_opset, loaders: Vec::new(), loaded: OnceLock::new() };
        let dialect = self.0.dialects.entry(canonical_domain(domain).to_owned()).or_insert_with(empty);
        dialect.latest_opset = dialect.latest_opset.max(latest_opset);
        dialect.loaders.push(Box::new(load));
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
            dialect
        }))
    }

    /// The registered domains, sorted.
    pub fn domains(&self) -> impl Iterator<Item = &str> {
        self.0.dialects.keys().map(String::as_str)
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
