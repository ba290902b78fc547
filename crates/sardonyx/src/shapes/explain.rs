//! Tracing a size back to the inputs.

use std::collections::{HashSet, VecDeque};
use std::fmt;

use sardonyx_dim::Dim;
use sardonyx_ir::model::{Graph, Node};
use sardonyx_ir::{Name, NameMap, Result, mentions, reads, unknown_name};

use super::ShapesContext;

/// Where a size first appears.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Derivation {
    /// The size.
    pub dim: Dim,
    /// The first value to have it.
    pub value: Name,
    /// The axis of that value; `None` if the size is one of its elements.
    pub axis: Option<usize>,
    /// What gives the value that size.
    pub cause: Cause,
}

/// What gives a value one of its sizes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cause {
    /// The value is a graph input.
    Input,
    /// The value is an initializer.
    Initializer,
    /// A node works the size out.
    #[non_exhaustive]
    Node {
        /// The name of the node, or else of its first output.
        node: Name,
        /// Its operator.
        op_type: Name,
        /// The sizes of its inputs that take part.
        from: Vec<Dim>,
        /// Whether the size is only known once the node has run.
        depends_on_data: bool,
    },
}

impl fmt::Display for Derivation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dim, value, axis, cause } = self;
        let part = axis.map_or("an element".to_owned(), |axis| format!("axis {axis}"));
        match cause {
            Cause::Input => write!(f, "{dim} is {part} of input `{value}`"),
            Cause::Initializer => write!(f, "{dim} is {part} of initializer `{value}`"),
            Cause::Node { node, op_type, from, depends_on_data } => {
                let from: Vec<String> = from.iter().map(Dim::to_string).collect();
                match (depends_on_data, from.is_empty()) {
                    (true, _) => write!(f, "{dim} depends on the data at {op_type} `{node}`"),
                    (false, true) => write!(f, "{dim} is set by {op_type} `{node}`"),
                    _ => write!(f, "{dim} is made by {op_type} `{node}` from {}", from.join(" and ")),
                }
            }
        }
    }
}

impl ShapesContext {
    /// For each axis of the value `name`, the steps that lead to its size, from the last back to the inputs.
    /// Nodes that only pass a size on are left out. `graph` is the one that was inferred.
    pub fn explain(&self, graph: &Graph, name: &str) -> Result<Vec<Vec<Derivation>>> {
        let unknown = || unknown_name("tensor", name, self.iter().map(|(name, _)| name.as_str()));
        let shape = self.get(name).ok_or_else(unknown)?.shape().unwrap_or_default();
        let outputs = graph.nodes.iter().flat_map(|node| node.outputs.iter().map(move |x| (x.clone(), node)));
        let producers: NameMap<&Node> = outputs.collect();
        let trace =
            |(axis, dim): (usize, &Dim)| self.trace(&producers, (name.into(), Some(axis), dim.clone()));
        Ok(shape.iter().enumerate().map(trace).collect())
    }

    /// The sizes and known elements of what a node reads, each with its value and axis.
    fn sizes_read(&self, node: &Node) -> Vec<Size> {
        let mut sizes = Vec::new();
        for name in reads(node) {
            let Some(tensor) = self.engine.describe(&name).as_tensor() else { continue };
            let axes = tensor.shape.iter().flat_map(|shape| shape.iter().enumerate());
            sizes.extend(axes.map(|(axis, dim)| (name.clone(), Some(axis), dim.clone())));
            sizes.extend(tensor.values().into_iter().flatten().map(|dim| (name.clone(), None, dim)));
        }
        sizes
    }

    fn trace(&self, producers: &NameMap<&Node>, start: Size) -> Vec<Derivation> {
        let (mut steps, mut seen, mut visited) = (Vec::new(), HashSet::new(), HashSet::new());
        let mut pending = VecDeque::from([start]);
        while let Some((value, axis, dim)) = pending.pop_front() {
            if seen.contains(&dim) || !visited.insert((value.clone(), dim.clone())) {
                continue;
            }
            let cause = match producers.get(&value) {
                None if self.inputs.contains(&value) => Cause::Input,
                None => Cause::Initializer,
                Some(node) => {
                    let mut sources = self.sizes_read(node);
                    // An equal number on an input may be chance, unless it is on the same axis.
                    let is_same = |(_, at, other): &&Size| {
                        *other == dim && (dim.as_const().is_none() || (*at == axis && axis.is_some()))
                    };
                    if let Some(same) = sources.iter().find(is_same) {
                        pending.push_front(same.clone());
                        continue;
                    }
                    let mut distinct = HashSet::new();
                    sources.retain(|(_, _, other)| {
                        mentions(other, |symbol| mentions(&dim, |own| own == symbol))
                            && distinct.insert(other.clone())
                    });
                    let from = sources.iter().map(|(_, _, dim)| dim.clone()).collect();
                    let depends_on_data = sources.is_empty() && dim.epoch() > 0;
                    pending.extend(sources);
                    let (node, op_type) = (node.label().clone(), node.op_type.clone());
                    Cause::Node { node, op_type, from, depends_on_data }
                }
            };
            seen.insert(dim.clone());
            steps.push(Derivation { dim, value, axis, cause });
        }
        steps
    }
}

/// A value, one of its axes or `None` for an element, and the size there.
type Size = (Name, Option<usize>, Dim);
