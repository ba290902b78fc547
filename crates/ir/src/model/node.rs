//! One application of an operator.

use super::{Attribute, AttributeValue, Extra, Graph};
use crate::op::InternalOp;
use crate::{Attr, Mark, Name, Uniqued};

/// An operator applied to named values.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// The node's own name, which may be empty.
    pub name: Name,
    /// The operator's domain; empty or `ai.onnx` for the standard one.
    pub domain: Name,
    /// The operator.
    pub op_type: Name,
    /// Which of the model's functions of that name is meant.
    pub overload: Name,
    /// The values read; an empty name skips an optional one.
    pub inputs: Vec<Name>,
    /// The values defined; an empty name skips an optional one.
    pub outputs: Vec<Name>,
    /// The attributes, in the file's order.
    pub attributes: Vec<Attribute>,
    /// The opset that gives the node its meaning, where that is not the model's: it is set on nodes that
    /// come from a function or a rewrite, and is not saved.
    pub opset: Option<u32>,
    /// Documentation and metadata.
    pub extra: Extra,
    /// The operator itself, if it is one that only the engine makes.
    pub(crate) internal: Option<InternalOp>,
    /// A bit for each [`Mark`].
    pub(crate) marks: u8,
}

impl Node {
    /// A node of the standard domain.
    pub fn new(
        op_type: impl Into<Name>,
        inputs: impl IntoIterator<Item = impl Into<Name>>,
        outputs: impl IntoIterator<Item = impl Into<Name>>,
    ) -> Self {
        Self {
            op_type: op_type.into(),
            inputs: inputs.into_iter().map(Into::into).collect(),
            outputs: outputs.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    /// Moves the node to another domain.
    pub fn in_domain(self, domain: impl Into<Name>) -> Self {
        Self { domain: domain.into(), ..self }
    }

    /// Sets an attribute, replacing any of the same name.
    pub fn with(mut self, name: &str, value: impl Into<AttributeValue>) -> Self {
        self.attributes.retain(|attribute| attribute.name != name);
        self.attributes.push(Attribute::new(name, value));
        self
    }

    /// The value of an attribute, in its [plain](AttributeValue::plain) form if it has one.
    pub fn attribute(&self, name: &str) -> Option<&AttributeValue> {
        let value = &self.attributes.iter().find(|attribute| attribute.name == name)?.value;
        Some(value.plain().unwrap_or(value))
    }

    /// The handle that an attribute was set to, if it was set to one.
    pub fn handle(&self, name: &str) -> Option<&Uniqued<Attr>> {
        match &self.attributes.iter().find(|attribute| attribute.name == name)?.value {
            AttributeValue::Uniqued(own) => Some(own.handle()),
            _ => None,
        }
    }

    /// Whether the engine has noted that on the node.
    #[doc(hidden)]
    pub fn has_mark(&self, mark: Mark) -> bool {
        self.marks & mark as u8 != 0
    }

    /// What to call the node in a message: its name, or else that of its first output.
    pub fn label(&self) -> &Name {
        std::iter::once(&self.name)
            .chain(&self.outputs)
            .find(|name| !name.is_empty())
            .unwrap_or(&self.op_type)
    }

    /// The operator with its domain, unless that is the standard one: `Add`, `com.microsoft.Gelu`.
    pub fn qualified_op_type(&self) -> String {
        match super::canonical_domain(&self.domain) {
            "" => self.op_type.to_string(),
            domain => format!("{domain}.{}", self.op_type),
        }
    }

    /// The line of the exporter's source that made the node, as `file:line`, where the metadata has one.
    pub fn source_line(&self) -> Option<String> {
        let (_, trace) = self.extra.metadata().iter().find(|(key, _)| key.ends_with("stack_trace"))?;
        trace.lines().rev().find_map(|line| {
            let (file, rest) = line.trim().strip_prefix("File \"")?.split_once("\", line ")?;
            Some(format!("{file}:{}", rest.split(',').next()?))
        })
    }

    /// The graphs in the node's attributes.
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().flat_map(|attribute| attribute.value.graphs()).map(|graph| &**graph)
    }
}
