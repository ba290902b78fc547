//! An operator domain and its operators.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::op::{AsComposite, AsOp, Instance};
use crate::{Attrs, Composite, Name, Op, Result, Schema};

type Parse = dyn Fn(&Attrs<'_>) -> Result<Arc<dyn Instance>> + Send + Sync;

/// An operator: its schema, and how a node's attributes are parsed.
pub(crate) struct Definition {
    pub schema: Schema,
    pub parse: Box<Parse>,
}

/// The operators of one domain.
pub struct Dialect {
    domain: Name,
    latest_opset: u32,
    operators: BTreeMap<String, Arc<Definition>>,
}

impl Dialect {
    pub(crate) fn new(domain: &str, latest_opset: u32) -> Self {
        Self { domain: domain.into(), latest_opset, operators: BTreeMap::new() }
    }

    /// Adds an operator, replacing any of its name. Opsets are branches in `parse`.
    pub fn op<T: Op>(
        &mut self,
        schema: Schema,
        parse: impl Fn(&Attrs<'_>) -> Result<T> + Send + Sync + 'static,
    ) {
        self.add(schema, Box::new(move |attrs| Ok(Arc::new(AsOp(parse(attrs)?)))));
    }

    /// Adds an operator that is made of others, replacing any of its name.
    pub fn composite<T: Composite>(
        &mut self,
        schema: Schema,
        parse: impl Fn(&Attrs<'_>) -> Result<T> + Send + Sync + 'static,
    ) {
        self.add(schema, Box::new(move |attrs| Ok(Arc::new(AsComposite(parse(attrs)?)))));
    }

    fn add(&mut self, schema: Schema, parse: Box<Parse>) {
        self.operators.insert(schema.name().to_owned(), Arc::new(Definition { schema, parse }));
    }

    /// The domain; empty for the standard one.
    pub fn domain(&self) -> &str {
        &self.domain
    }

    /// The newest opset that is implemented.
    pub fn latest_opset(&self) -> u32 {
        self.latest_opset
    }

    /// The operators, sorted by name.
    pub fn operators(&self) -> impl Iterator<Item = &Schema> {
        self.operators.values().map(|definition| &definition.schema)
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Arc<Definition>> {
        self.operators.get(name)
    }
}
