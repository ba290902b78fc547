//! Operators that only the engine makes. Their nodes carry them as values, so no file can name one.

use std::any::TypeId;
use std::fmt::{self, Debug};
use std::sync::Arc;

use super::{AsOp, Op, Schema};
use crate::context::Definition;
use crate::model::Node;
use crate::{INTERNAL_DOMAIN, LATEST_OPSET, Name};

/// An operator that expansions and rules [emit](crate::Builder::emit) as a value.
///
/// Two that print alike with `Debug` are taken to compute the same, so it must show every field.
pub trait Internal: Op + Debug + Sized {
    /// The values that it reads.
    type Inputs: Inputs;

    /// Its name in profiles, and its properties. The numbers of inputs and outputs are not used.
    fn schema() -> Schema;

    /// The schema of this one, where that depends on its fields.
    fn own_schema(&self) -> Schema {
        Self::schema()
    }

    /// A node of it that has no outputs yet.
    fn into_node(self, inputs: Self::Inputs) -> Node {
        let (schema, op) = (self.own_schema().inputs(..).outputs(..), Arc::new(AsOp(self)));
        let mut node = Node::new(&schema.name, [""; 0], [""; 0]).in_domain(INTERNAL_DOMAIN);
        inputs.place(&mut node.inputs, 0);
        let instance = op.clone();
        let definition = Definition {
            schema,
            parse: Box::new(move |_| Ok(instance.clone())),
            rust_type: TypeId::of::<Self>(),
        };
        (node.opset, node.internal) =
            (Some(LATEST_OPSET), Some(InternalOp { definition: Arc::new(definition), op }));
        node
    }
}

impl Node {
    /// What it stands for in the model, if its operator is internal and the name does not tell.
    #[doc(hidden)]
    pub fn summary(&self) -> Option<&'static str> {
        self.internal.as_ref()?.definition.schema.summary
    }

    /// Whether it works on pictures whose channels have been moved last.
    #[doc(hidden)]
    pub fn has_channels_last(&self) -> bool {
        self.has_mark(Mark::ChannelsLast)
            || self.internal.as_ref().is_some_and(|op| op.definition.schema.channels_last)
    }
}

/// An [`Internal`] operator, as its node holds it.
#[derive(Clone)]
pub(crate) struct InternalOp {
    pub definition: Arc<Definition>,
    op: Arc<dyn Debug + Send + Sync>,
}

impl Debug for InternalOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.op.fmt(f)
    }
}

impl PartialEq for InternalOp {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

/// A fact that the engine has noted on a node of a standard operator. No file can set one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// On a Cast that rounds the result of an operator that [widens](Schema::widens) back to the model's type.
    NarrowsBack = 1,
    /// On such a Cast, if all its readers may do without the rounding.
    Skippable = 2,
    /// On a node whose operands were converted to have their channels last.
    ChannelsLast = 4,
}

/// Some of a node's inputs, by role. An empty name is an input that is not given.
pub trait Inputs: Sized {
    /// Takes them from `names`, counting positions from `first`.
    fn take(names: &[Name], first: usize) -> Self;

    /// Puts them in `names`, counting positions from `first`.
    fn place(self, names: &mut Vec<Name>, first: usize);

    /// Those of a node.
    fn of(node: &Node) -> Self {
        Self::take(&node.inputs, 0)
    }
}

impl Inputs for Name {
    fn take(names: &[Name], first: usize) -> Self {
        names.get(first).cloned().unwrap_or_default()
    }

    fn place(self, names: &mut Vec<Name>, first: usize) {
        if !self.is_empty() {
            names.resize(names.len().max(first + 1), Name::default());
            names[first] = self;
        }
    }
}

impl<const N: usize> Inputs for [Name; N] {
    fn take(names: &[Name], first: usize) -> Self {
        std::array::from_fn(|index| Name::take(names, first + index))
    }

    fn place(self, names: &mut Vec<Name>, first: usize) {
        Vec::from(self).place(names, first);
    }
}

/// All the rest.
impl Inputs for Vec<Name> {
    fn take(names: &[Name], first: usize) -> Self {
        names.get(first..).unwrap_or_default().to_vec()
    }

    fn place(self, names: &mut Vec<Name>, first: usize) {
        (first..).zip(self).for_each(|(position, name)| name.place(names, position));
    }
}

/// Declares a struct of [`Inputs`], each field with the position at which the shape rule and the kernel find it.
#[macro_export]
macro_rules! inputs {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $position:expr,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        $visibility struct $name {
            $($(#[$field_doc])* pub $field: $type,)+
        }

        impl $crate::Inputs for $name {
            fn take(names: &[$crate::Name], first: usize) -> Self {
                Self { $($field: $crate::Inputs::take(names, first + $position),)+ }
            }

            fn place(self, names: &mut Vec<$crate::Name>, first: usize) {
                $($crate::Inputs::place(self.$field, names, first + $position);)+
            }
        }
    };
}
