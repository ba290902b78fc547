//! The log of what inference does.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sardonyx_dim::Dim;
use sardonyx_tensor::DType;

use crate::{Descriptor, Name};

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A value was described for the first time.
    Add,
    /// A value's descriptor changed.
    Replace,
    /// A node is about to be inferred.
    ComputeNode,
    /// Two sizes must be equal.
    Constraint,
    /// One size is at most another.
    ConstraintMax,
}

impl EventKind {
    /// `add`, `replace`, `compute_node`, `constraint` or `constraint_max`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Replace => "replace",
            Self::ComputeNode => "compute_node",
            Self::Constraint => "constraint",
            Self::ConstraintMax => "constraint_max",
        }
    }
}

/// One thing that inference did. Fields that do not apply are empty.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The value that was described.
    pub name: Option<Name>,
    /// Its element type.
    pub dtype: Option<DType>,
    /// Its shape, such as `[batch, 3]`.
    pub shape: Option<String>,
    /// The same as a list of sizes, for a tensor of known rank.
    pub dims: Option<Vec<Dim>>,
    /// The domain and type of the operator being inferred.
    pub operator: Option<(Name, Name)>,
    /// The inputs of the node.
    pub inputs: Vec<Name>,
    /// The two sides of the constraint.
    pub operands: Option<(Dim, Dim)>,
    /// The node's position in its graph, [`GRAPH_INPUT`](Self::GRAPH_INPUT) or
    /// [`INITIALIZER`](Self::INITIALIZER).
    pub node_index: Option<i64>,
    /// The position of the enclosing control-flow node, and the attribute that holds this graph.
    pub enclosing: Option<(i64, Name)>,
}

impl Event {
    /// The node index of a graph input.
    pub const GRAPH_INPUT: i64 = -1;
    /// The node index of an initializer.
    pub const INITIALIZER: i64 = -2;

    pub(super) fn describe(&mut self, name: &Name, descriptor: &Descriptor) {
        let text = descriptor.to_string();
        self.name = Some(name.clone());
        self.dims = descriptor.shape().map(<[Dim]>::to_vec);
        self.dtype = descriptor.dtype().or_else(|| descriptor.as_sequence()?.dtype);
        self.shape = text.find('[').map(|start| text[start..].to_owned());
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outer = self.enclosing.as_ref().map(|(index, attribute)| format!("{index}.{attribute}."));
        let own = match self.node_index {
            Some(Self::GRAPH_INPUT) => "input".to_owned(),
            Some(Self::INITIALIZER) => "initializer".to_owned(),
            index => index.map_or("-".to_owned(), |index| index.to_string()),
        };
        write!(f, "{:<14} {:<11} ", self.kind.name(), outer.unwrap_or_default() + &own)?;
        match (&self.name, &self.operands, &self.operator) {
            (Some(name), ..) => {
                let dtype = self.dtype.map_or("?", DType::name);
                write!(f, "{name}: {dtype}{}", self.shape.as_deref().unwrap_or_default())
            }
            (_, Some((a, b)), _) if self.kind == EventKind::Constraint => write!(f, "{a} == {b}"),
            (_, Some((a, b)), _) => write!(f, "{a} <= {b}"),
            (_, _, Some((domain, op_type))) => {
                let inputs: Vec<&str> = self.inputs.iter().map(Name::as_str).collect();
                write!(f, "{domain}.{op_type}({})", inputs.join(", "))
            }
            _ => Ok(()),
        }
    }
}

/// A function that is told of each event as it happens.
pub type EventCallback = Arc<dyn Fn(&Event) + Send + Sync>;

/// Where the events of a graph and its subgraphs go.
#[derive(Clone, Default)]
pub struct EventLog {
    /// Whether events are kept.
    pub enabled: bool,
    /// Who else is told, whether or not they are kept.
    pub callback: Option<EventCallback>,
    kept: Arc<Mutex<Vec<Event>>>,
}

impl EventLog {
    /// The events kept so far.
    pub fn kept(&self) -> MutexGuard<'_, Vec<Event>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_on(&self) -> bool {
        self.enabled || self.callback.is_some()
    }

    pub(super) fn emit(&self, event: Event) {
        self.callback.iter().for_each(|callback| callback(&event));
        if self.enabled {
            self.kept().push(event);
        }
    }
}
