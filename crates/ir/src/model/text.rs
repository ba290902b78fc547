//! Models as text for people to read.

use std::fmt::{self, Display, Formatter};

use super::{AttributeValue, Function, Graph, Model, Node, Type, ValueInfo};
use crate::Constant;
use crate::elements::{to_floats, to_ints};
use crate::text::harmless;

/// Longer lists are cut short, and larger tensors are shown by their type alone.
const MOST_SHOWN: usize = 16;

fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn names<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    harmless(joined(items))
}

fn list<T, U: Display>(items: &[T], text: impl Fn(&T) -> U) -> String {
    let rest = if items.len() > MOST_SHOWN { ", …" } else { "" };
    format!("[{}{rest}]", joined(items.iter().take(MOST_SHOWN).map(text)))
}

fn indented(f: &mut Formatter<'_>, item: impl Display) -> fmt::Result {
    item.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))
}

fn constant(constant: &Constant) -> String {
    let elements = (constant.len() <= MOST_SHOWN).then(|| constant.load().ok()).flatten().and_then(|x| {
        let floats = || to_floats(x.view()).map(|all| joined(all.iter().map(|&x| format!("{:?}", x as f32))));
        to_ints(x.view()).map(joined).or_else(|_| floats()).ok()
    });
    let elements = elements.map(|elements| format!(" {{{elements}}}")).unwrap_or_default();
    format!("{}{:?}{elements}", constant.dtype(), constant.shape())
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let inner = |inner: &Option<Box<Type>>| inner.as_ref().map_or("?".to_owned(), ToString::to_string);
        match self {
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::SparseTensor(tensor) => write!(f, "sparse {tensor}"),
            Self::Sequence(item) => write!(f, "sequence of {}", inner(item)),
            Self::Map(key, value) => {
                write!(f, "map from {} to {}", key.map_or("?", |key| key.name()), inner(value))
            }
            Self::Optional(content) => write!(f, "optional {}", inner(content)),
            Self::Extended(element, None) => write!(f, "{}[...]", **element),
            Self::Extended(element, Some(shape)) => write!(f, "{}[{}]", **element, joined(shape)),
            Self::Opaque { domain, name } => write!(f, "opaque {domain}.{name}"),
        }
    }
}

impl Display for ValueInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        self.r#type.iter().try_for_each(|declared| write!(f, ": {declared}"))
    }
}

impl Display for AttributeValue {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let text = |bytes: &Vec<u8>| format!("{:?}", String::from_utf8_lossy(bytes));
        f.write_str(&match self {
            Self::Float(value) => format!("{value:?}"),
            Self::Int(value) => value.to_string(),
            Self::String(value) => text(value),
            Self::Tensor(value) => constant(value),
            Self::Graph(value) => value.to_string(),
            Self::Type(value) => harmless(value),
            Self::Floats(values) => list(values, |value| format!("{value:?}")),
            Self::Ints(values) => list(values, i64::to_string),
            Self::Strings(values) => list(values, text),
            Self::Tensors(values) => list(values, constant),
            Self::Graphs(values) => list(values, ToString::to_string),
            Self::Types(values) => harmless(list(values, Type::to_string)),
            Self::Reference(name) => format!("@{}", harmless(name)),
            Self::Uniqued(own) => match self.plain() {
                Ok(plain) => plain.to_string(),
                Err(_) => own.handle().to_string(),
            },
            Self::Undefined => "?".to_owned(),
        })
    }
}

impl Display for Node {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let inputs = self.inputs.iter().map(|name| harmless(if name.is_empty() { "_" } else { name }));
        let attributes = self.attributes.iter().map(|own| format!("{}={}", harmless(&own.name), own.value));
        let arguments = joined(inputs.chain(attributes));
        write!(f, "{} = {}({arguments})", names(&self.outputs), harmless(self.qualified_op_type()))
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "graph {}({}) -> ({}) {{",
            harmless(&self.name),
            names(&self.inputs),
            names(&self.outputs)
        )?;
        for own in &self.initializers {
            indented(f, format_args!("{} = {}", harmless(&own.name), constant(&own.value)))?;
        }
        self.nodes.iter().try_for_each(|node| indented(f, node))?;
        f.write_str("}")
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (inputs, outputs) = (names(&self.inputs), names(&self.outputs));
        writeln!(
            f,
            "function {}.{}({inputs}) -> ({outputs}) {{",
            harmless(&self.domain),
            harmless(&self.name)
        )?;
        self.nodes.iter().try_for_each(|node| indented(f, node))?;
        f.write_str("}")
    }
}

impl Display for Model {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for opset in &self.opsets {
            writeln!(f, "import {} {}", harmless(super::domain_name(&opset.domain)), opset.version)?;
        }
        self.graph.fmt(f)?;
        self.functions.iter().try_for_each(|function| write!(f, "\n{function}"))
    }
}
