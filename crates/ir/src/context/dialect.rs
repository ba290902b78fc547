//! An operator domain and its operators.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{AttributeValue, Model, Type};
use crate::op::{AsComposite, AsOp, Instance};
use crate::{Attrs, Composite, Name, NameMap, Op, Result, Rewrite, Schema, Survey, Uniquer};

type Parse = dyn Fn(&Attrs<'_>) -> Result<Arc<dyn Instance>> + Send + Sync;

/// An operator: its schema, and how a node's attributes are parsed.
pub(crate) struct Definition {
    pub schema: Schema,
    pub parse: Box<Parse>,
    pub rust_type: TypeId,
}

/// The operators, opaque types, named attributes and rewrites of one domain.
pub struct Dialect {
    domain: Name,
    latest_opset: u32,
    operators: BTreeMap<String, Arc<Definition>>,
    /// The same under the context's copies of their names, by which nodes find them.
    by_name: NameMap<Arc<Definition>>,
    types: BTreeMap<String, Type>,
    attributes: BTreeMap<String, AttributeValue>,
    rewrites: Vec<Box<dyn Rewrite>>,
    pub(crate) survey: Option<fn(&Model) -> Survey>,
}

impl Dialect {
    /// As the latest opset of a domain: its operators mean the same in every version that a model may import.
    pub const UNVERSIONED: u32 = i32::MAX as u32;

    pub(crate) fn new(domain: &str, latest_opset: u32) -> Self {
        let (operators, by_name, types, attributes, rewrites) = Default::default();
        Self {
            domain: domain.into(),
            latest_opset,
            operators,
            by_name,
            types,
            attributes,
            rewrites,
            survey: None,
        }
    }

    /// Adds an operator, replacing any of its name. Opsets are branches in `parse`.
    pub fn op<T: Op>(
        &mut self,
        schema: Schema,
        parse: impl Fn(&Attrs<'_>) -> Result<T> + Send + Sync + 'static,
    ) {
        self.add(schema, TypeId::of::<T>(), Box::new(move |attrs| Ok(Arc::new(AsOp(parse(attrs)?)))));
    }

    /// Adds an operator that is made of others, replacing any of its name.
    pub fn composite<T: Composite>(
        &mut self,
        schema: Schema,
        parse: impl Fn(&Attrs<'_>) -> Result<T> + Send + Sync + 'static,
    ) {
        self.add(schema, TypeId::of::<T>(), Box::new(move |attrs| Ok(Arc::new(AsComposite(parse(attrs)?)))));
    }

    fn add(&mut self, schema: Schema, rust_type: TypeId, parse: Box<Parse>) {
        self.operators.insert(schema.name().to_owned(), Arc::new(Definition { schema, parse, rust_type }));
    }

    /// Adds an opaque type, which models may then declare values and attributes to have.
    pub fn add_type(&mut self, name: &str) {
        self.types.insert(name.to_owned(), Type::Opaque { domain: self.domain.clone(), name: name.into() });
    }

    /// Adds an attribute value that builders of graphs can ask for by name.
    pub fn add_attribute(&mut self, name: &str, value: impl Into<AttributeValue>) {
        self.attributes.insert(name.to_owned(), value.into());
    }

    /// Adds a rule that sessions and `optimize` apply before their own. It sees operators as the model writes
    /// them, and may emit those of any dialect.
    pub fn add_rewrite(&mut self, rule: impl Rewrite + 'static) {
        self.rewrites.push(Box::new(rule));
    }

    /// Has each model that uses the dialect surveyed, for what its nodes need to know but do not state.
    #[doc(hidden)]
    pub fn set_survey(&mut self, survey: fn(&Model) -> Survey) {
        self.survey = Some(survey);
    }

    /// The rules, in the order in which they were added.
    pub fn rewrites(&self) -> impl Iterator<Item = &dyn Rewrite> {
        self.rewrites.iter().map(|rule| &**rule)
    }

    /// The opaque type called `name`.
    pub fn opaque_type(&self, name: &str) -> Option<&Type> {
        self.types.get(name)
    }

    /// The attribute value called `name`.
    pub fn attribute(&self, name: &str) -> Option<&AttributeValue> {
        self.attributes.get(name)
    }

    /// The operator called `name`.
    pub fn operator(&self, name: &str) -> Option<&Schema> {
        self.operators.get(name).map(|definition| &definition.schema)
    }

    /// The operators that an opset has, sorted by name.
    pub fn operators_in(&self, opset: u32) -> impl Iterator<Item = &Schema> {
        self.operators().filter(move |schema| (schema.since..=self.latest_opset).contains(&opset))
    }

    /// The operators that the Rust type `T` implements, sorted by name.
    pub fn operators_of<T: 'static>(&self) -> impl Iterator<Item = &Schema> {
        self.operators.values().filter(|own| own.rust_type == TypeId::of::<T>()).map(|own| &own.schema)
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

    /// Makes the names of the domain and its operators the context's copies, once all are added.
    pub(crate) fn share_names(&mut self, uniquer: &Uniquer) {
        self.domain = uniquer.name(&self.domain);
        for definition in self.operators.values_mut() {
            let name = uniquer.name(definition.schema.name());
            Arc::get_mut(definition).expect("no node has met it yet").schema.name = name.clone();
            self.by_name.insert(name, definition.clone());
        }
    }

    pub(crate) fn find(&self, name: &Name) -> Option<&Arc<Definition>> {
        self.by_name.get(name)
    }
}
