//! The context behind `sardonyx.Context`.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::operators::Operator;

/// Python operators are not told the opset, so their domains accept any.
const ANY_OPSET: u32 = i32::MAX as u32;

#[pyclass(frozen, module = "sardonyx._native")]
pub struct Context(pub sardonyx::Context);

#[pymethods]
impl Context {
    #[new]
    fn new(operators: Vec<Operator>, threads: Option<usize>, allow_unregistered: bool) -> Self {
        let (mut builder, built_in) = (sardonyx::context(), sardonyx::context().build());
        for operator in operators.into_iter().map(Arc::new) {
            let domain = operator.domain.clone();
            let opset = built_in.dialect(&domain).map_or(ANY_OPSET, |dialect| dialect.latest_opset());
            builder = builder.dialect(&domain, opset, move |dialect| operator.register(dialect));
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
}
