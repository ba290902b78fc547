//! Shape arithmetic whose result an earlier tensor already holds.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Content, Name, NodeRef, Rewrite, Val};
use sardonyx_ops::standard::index::Gather;
use sardonyx_ops::standard::shape::{Identity, ShapeOf};
use sardonyx_tensor::Tensor;

use crate::matching::replace_with;
use crate::operators::{MatchValue, is_op};

/// How many earlier tensors are compared with a node, which keeps the pass linear.
const MOST_CANDIDATES: usize = 64;

/// Remembers the tensors in which each formula occurs.
#[derive(Default)]
pub struct Reuse(Mutex<HashMap<Dim, Vec<Name>>>);

fn formulas(value: Val<'_>) -> Option<&[Dim]> {
    if let Content::Dims(dims) = &value.descriptor().as_tensor()?.content { Some(dims) } else { None }
}

impl Rewrite for Reuse {
    fn name(&self) -> &str {
        "reusing a known size"
    }

    fn apply(&self, root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
        let output = root.output(0).filter(|_| root.node().outputs.len() == 1 && !is_op!(root, Identity))?;
        let wanted = formulas(output)?;
        let open = || wanted.iter().filter(|dim| dim.as_const().is_none());
        let mut holders = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for dim in open() {
            let names = holders.entry(dim.clone()).or_default();
            if names.len() == MOST_CANDIDATES {
                names.retain(|name| root.computed(name).is_some());
            }
            if names.len() < MOST_CANDIDATES && !names.contains(output.name()) {
                names.push(output.name().clone());
            }
        }
        let names = holders.get(open().next()?)?;
        let earlier =
            names.iter().filter_map(|name| root.computed(name)).filter(|other| other.is_available());
        if let Some(twin) = earlier.clone().find(|other| other.descriptor() == output.descriptor()) {
            return replace_with(b, twin.name());
        }
        // One Gather from a shape takes the place of any chain that only picks from it.
        let picks_from_shape = root.input(0)?.made_by_op::<ShapeOf>().is_some() && is_op!(root, Gather);
        (!is_op!(root, ShapeOf) && !picks_from_shape).then_some(())?;
        earlier
            .filter(|other| other.made_by_op::<ShapeOf>().is_some() && other.dtype() == output.dtype())
            .find_map(|shape| {
                let held = formulas(shape)?;
                let position = |dim| held.iter().position(|own| own == dim).map(|position| position as i64);
                let positions: Vec<i64> = wanted.iter().map(position).collect::<Option<_>>()?;
                let indices =
                    Tensor::new(&output.descriptor().as_tensor()?.fixed_shape()?, positions).ok()?;
                replace_with(b, &b.apply("Gather", &[shape.name(), &b.constant(indices)]))
            })
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::file_rule;

    #[test]
    fn a_size_is_read_once() {
        file_rule("reusing a known size")
            .turns(
                "(float[n, 4] x) => (first, second) {
                    first = Shape(x)  r = Relu(x)  second = Shape(r)
                }",
            )
            .into("Shape Identity")
            .but_not_with("Relu", "Transpose");
    }
}
