//! Freeing the Reshapes of a model that was exported at fixed sizes.
//!
//! A target such as `[1, 128, 12, 32]` does not say which size is the batch. But a Reshape keeps the order of the
//! elements, so the axis can be followed by how many steps of the axes before it there are.

use std::collections::HashMap;

use sardonyx_dim::Dim;
use sardonyx_ir::model::{Initializer, Model, Node};
use sardonyx_ir::{Context, Result};
use sardonyx_tensor::Tensor;

use crate::shapes::{InferOptions, ShapesContext};
use crate::tools::emit::{Names, int, is_standard};

/// `old_sizes` has the size that each dimension had before it became dynamic.
pub fn free(model: &mut Model, old_sizes: &HashMap<String, i64>, context: &Context) -> Result<()> {
    model.graph.tidy()?;
    let (names, mut shapes) = (Names::of([&model.graph]), ShapesContext::with_operators(context));
    let (mut bare, mut follower) = (model.clone(), Follower { old_sizes, merged: HashMap::new() });
    (bare.graph.nodes, bare.graph.outputs) = Default::default();
    shapes.infer_model(&bare, InferOptions::new())?;
    for node in &mut model.graph.nodes {
        if let Some(target) = follower.target(node, &shapes) {
            let own = Initializer::new(names.fresh(&node.inputs[1]), Tensor::vector(target));
            node.inputs[1] = own.name.clone();
            node.attributes.retain(|attribute| attribute.name != "allowzero");
            shapes.set(own.name.clone(), own.value.clone());
            model.graph.initializers.push(own);
        }
        shapes.infer_node(node)?;
    }
    model.graph.tidy()
}

struct Follower<'a> {
    old_sizes: &'a HashMap<String, i64>,
    /// For each axis that a Reshape has merged a dynamic one into: the size of what lies outside that one, and that one.
    merged: HashMap<Dim, (i64, Dim)>,
}

fn product(sizes: &[i64]) -> Option<i64> {
    sizes.iter().try_fold(1i64, |all, &size| all.checked_mul(size))
}

impl Follower<'_> {
    fn old(&self, dim: &Dim) -> Option<i64> {
        dim.evaluate(&|symbol| self.old_sizes.get(symbol.name()).copied()).filter(|&size| size > 0)
    }

    /// For a Reshape to constant sizes, a target in which each axis that has become dynamic is copied or inferred.
    fn target(&mut self, node: &Node, shapes: &ShapesContext) -> Option<Vec<i64>> {
        (is_standard(node) && node.op_type == "Reshape").then_some(())?;
        let dims = shapes.get(node.inputs.first()?)?.shape()?;
        let written = shapes.get(node.inputs.get(1)?)?.as_tensor()?.values()?;
        let written: Vec<i64> = written.iter().map(Dim::as_const).collect::<Option<_>>()?;
        let before: Vec<i64> = dims.iter().map(|dim| self.old(dim)).collect::<Option<_>>()?;

        // The sizes that the target stood for.
        (int(node, "allowzero") != Some(1) || !written.contains(&0)).then_some(())?;
        let copied =
            |(axis, &size): (usize, &i64)| if size == 0 { before.get(axis).copied() } else { Some(size) };
        let mut after: Vec<i64> = written.iter().enumerate().map(copied).collect::<Option<_>>()?;
        if let Some(open) = after.iter().position(|&size| size == -1) {
            after[open] = product(&before)? / product(&after)?.checked_neg()?;
        }
        let (mut target, mut taken) = (after.clone(), Vec::new());
        for axis in (0..dims.len()).filter(|&axis| dims[axis].as_const().is_none()) {
            let (outside, dynamic) = self.merged.get(&dims[axis]).cloned().unwrap_or((1, dims[axis].clone()));
            let (start, size) = (product(&before[..axis])?.checked_mul(outside)?, self.old(&dynamic)?);
            let to = place(&after, start, size)?;
            let is_copy = to == axis && after[to] == before[axis] && !taken.contains(&to);
            target[to] = if is_copy { 0 } else { -1 };
            taken.push(to);
            if after[to] > size && after[to] % size == 0 {
                self.merged.insert(&dynamic * (after[to] / size), (start / product(&after[..to])?, dynamic));
            }
        }
        let inferred = target.iter().filter(|&&size| size == -1).count();
        (!taken.is_empty() && target != written && inferred <= 1).then_some(target)
    }
}

/// The axis of `sizes` that takes an axis of `size`, before which there are `start` steps.
fn place(sizes: &[i64], start: i64, size: i64) -> Option<usize> {
    let steps_before = |axis: usize| product(&sizes[..axis]);
    let own = (0..sizes.len()).find(|&axis| steps_before(axis) == Some(start) && sizes[axis] == size);
    let within = || (0..sizes.len()).find(|&axis| steps_before(axis + 1) > Some(start));
    match own.or_else(within) {
        // An axis of 1 between the rows and the features joins the rows.
        Some(last @ 1..)
            if own.is_none() && size == 1 && last + 1 == sizes.len() && steps_before(last) == Some(start) =>
        {
            Some(last - 1)
        }
        other => other.or(sizes.len().checked_sub(1)),
    }
}
