//! The context behind `sardonyx.Context`.

use std::sync::Arc;

use pyo3::prelude::*;
use sardonyx::ops::Dialect;

use crate::operators::Operator;
use crate::tools::handlers::{handle_action, handle_diagnostic};
use crate::tools::rewrites::{Rewrite, Rule};

#[pyclass(frozen, module = "sardonyx._native")]
pub struct Context(pub sardonyx::Context);

/// Keeps a diagnostic handler installed.
#[pyclass(module = "sardonyx._native")]
pub struct HandlerGuard(Option<sardonyx::HandlerGuard>);

#[pymethods]
impl HandlerGuard {
    fn close(&mut self) {
        self.0.take();
    }
}

#[pymethods]
impl Context {
    #[new]
    fn new(
        operators: Vec<Operator>,
        rewrites: Vec<Rewrite>,
        threads: Option<usize>,
        allow_unregistered: bool,
        action_handler: Option<Py<PyAny>>,
    ) -> Self {
        let (mut builder, built_in) = (sardonyx::context(), sardonyx::context().build());
        // Python operators are not told the opset, so their own domains accept any.
        let opset =
            |domain: &str| built_in.dialect(domain).map_or(Dialect::UNVERSIONED, Dialect::latest_opset);
        for operator in operators.into_iter().map(Arc::new) {
            let domain = operator.domain.clone();
            builder = builder.dialect(&domain, opset(&domain), move |dialect| operator.register(dialect));
        }
        for rewrite in rewrites.into_iter().map(Arc::new) {
            let domain = rewrite.domain.clone();
            builder =
                builder.dialect(&domain, opset(&domain), move |own| own.add_rewrite(Rule(rewrite.clone())));
        }
        if let Some(handler) = action_handler {
            builder = builder.action_handler(move |action| handle_action(&handler, action));
        }
        builder = threads.into_iter().fold(builder, |builder, threads| builder.threads(threads));
        Self(builder.allow_unregistered(allow_unregistered).build())
    }

    /// The domain, name, first opset and last opset of every operator, sorted.
    fn operators(&self) -> Vec<(&str, &str, u32, u32)> {
        let dialects = self.0.domains().filter_map(|domain| self.0.dialect(domain));
        let rows = dialects.flat_map(|own| {
            own.operators().map(|op| (own.domain(), op.name(), op.first_opset(), own.latest_opset()))
        });
        rows.collect()
    }

    fn attach(&self, node_text: bool, stack_trace: bool) {
        self.0.diagnostics().attach_node_text(node_text);
        self.0.diagnostics().attach_stack_trace(stack_trace);
    }

    fn add_handler(&self, handler: Py<PyAny>) -> HandlerGuard {
        HandlerGuard(Some(self.0.diagnostics().add_handler(move |own| handle_diagnostic(&handler, own))))
    }
}
