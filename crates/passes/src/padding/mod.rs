//! Running a padded batch of texts on its real tokens only.
//!
//! [`analysis`] finds the nodes whose results at padded positions cannot reach an output, provided that a mask hides
//! those positions. Nothing is assumed about how the masks are made: each run looks at them, and keeps every token that
//! one of them shows. Those nodes then work on one long item, in which attention stays within each original one.

mod analysis;
#[cfg(test)]
mod tests;

use sardonyx_dim::Dim;
use sardonyx_ir::{
    Builder, Content, Inputs, Internal, Name, NameMap, NameSet, NodeRef, Rewrite, ShapedGraph,
    TensorDescriptor, Val,
};
use sardonyx_ops::fused::{
    Attention, AttentionInputs, PaddingInputs, RealTokens, RealTokensInputs, RestorePadding, SkipPadding,
    Tokens,
};
use sardonyx_ops::standard::movement::Slice;
use sardonyx_tensor::DType;

use self::analysis::{Evidence, Packing, Region};
use crate::matching::{inputs_of, is_reshape, made_as, rebuilt};
use crate::operators::is_op;
use crate::selection::Selection;

/// Where padded tokens are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Padding {
    /// Where no output can show it.
    #[default]
    SkipIfUnseen,
    /// Also where an output has a row for each token, which then has zeros there.
    Skip,
}

/// The rewrite that moves the nodes of a region to the real tokens.
pub struct Compaction {
    /// By the first output of each.
    nodes: NameMap<Packing>,
    positions: Name,
    sizes: [Dim; 2],
    count: Dim,
}

impl Compaction {
    /// Adds to `graph` the node that finds the real tokens, if there is padding to skip.
    pub fn prepare(graph: &mut ShapedGraph, padding: Padding) -> Option<Self> {
        let Region { sizes, nodes, evidence } = Region::find(graph, padding)?;
        let mut formulas = |dims: &[Dim]| {
            let (name, mut vector) =
                (graph.shapes.scope().fresh_name("padding"), TensorDescriptor::new(DType::I64, [dims.len()]));
            vector.content = Content::Dims(dims.into());
            graph.shapes.set(name.clone(), vector.into());
            name
        };
        let needs = evidence.iter().map(|(need, _)| *need).collect();
        let names = evidence.into_iter().map(|(_, own)| match own {
            Evidence::Value(name) => name,
            Evidence::Formulas(dims) => formulas(&dims),
        });
        let evidence: Vec<Name> = names.collect();
        let mut finder = RealTokens(needs)
            .into_node(RealTokensInputs { sizes: formulas(&sizes), evidence: evidence.clone() });
        let positions = graph.shapes.scope().fresh_name("real_tokens");
        (finder.name, finder.outputs) = ("real tokens".into(), vec![positions.clone()]);

        // The masks are computed first, so that every node of the region can use the result.
        let mut wanted = NameSet::from_iter(evidence);
        let mut is_early = Vec::from_iter(graph.nodes.iter().rev().map(|node| {
            // A later node may use a size that is read off this one's output.
            let gives_size = node.results().any(|name| !graph.shapes.origins(name).is_empty());
            let is_wanted = node.results().any(|name| wanted.contains(name));
            (is_wanted || gives_size).then(|| wanted.extend(node.operands().cloned())).is_some()
        }));
        let overlaps = |(node, &is_early): (&sardonyx_ir::ShapedNode, _)| {
            is_early && node.results().any(|name| nodes.contains_key(name))
        };
        (!graph.nodes.iter().rev().zip(&is_early).any(overlaps)).then_some(())?;
        let finder = graph.shapes.infer_node(finder).ok()?;
        let (early, late): (Vec<_>, Vec<_>) =
            graph.nodes.drain(..).partition(|_| is_early.pop() == Some(true));
        graph.nodes = early.into_iter().chain([finder]).chain(late).collect();
        let count = graph.shapes.describe(&positions).shape()?[0].clone();
        Some(Self { nodes, positions, sizes, count })
    }

    fn tokens(&self, b: &Builder<'_>) -> Tokens {
        Tokens { positions: self.positions.clone(), sizes: b.dims(&self.sizes) }
    }

    /// The real tokens of `value`, which has them on `axis` once it has an axis for the batch.
    fn real_part(&self, value: Val<'_>, axis: usize, has_batch: bool, b: &Builder<'_>) -> Option<Name> {
        if let Some((node, _)) =
            made_as::<RestorePadding>(value).filter(|(_, own)| has_batch && own.axis == axis)
        {
            return Some(node.input(0)?.name().clone());
        }
        let x = if has_batch {
            value.name().clone()
        } else {
            b.reshape(value.name(), &[&[Dim::ONE], value.shape()?].concat())
        };
        Some(b.emit(SkipPadding { axis }, PaddingInputs { x, tokens: self.tokens(b) }).out())
    }
}

impl Rewrite for Compaction {
    fn name(&self) -> &str {
        "skipping padding"
    }

    fn apply(&self, root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
        let first = root.shaped().results().next().filter(|_| root.op::<RestorePadding>().is_none())?;
        let (Packing { axis, inputs: rows }, mut inputs) = (self.nodes.get(first)?, inputs_of(root, 0));
        for row in rows {
            inputs[row.position] = self.real_part(root.input(row.position)?, row.axis, row.has_batch, b)?;
        }
        let results = if let Some(&attention) = root.op::<Attention>() {
            b.emit(attention, AttentionInputs { tokens: self.tokens(b), ..Inputs::take(&inputs, 0) }).outs(1)
        } else if is_reshape(root) {
            let mut shape = root.output(0)?.shape()?.to_vec();
            (shape[0], shape[*axis]) = (Dim::ONE, self.count.clone());
            vec![b.reshape(&inputs[0], &shape)]
        } else if is_op!(root, Slice) {
            // Its own bounds may name the padded sizes.
            let selection = Selection::made_by(root.shaped(), root.input(0)?.shape()?, None);
            vec![
                selection
                    .map_or_else(|| rebuilt(b, root, &inputs).out(), |own| own.of(&inputs[0], own.axis, b)),
            ]
        } else {
            rebuilt(b, root, &inputs).outs_where(root.node().outputs.iter().map(|name| !name.is_empty()))
        };
        for (output, x) in results.into_iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            b.define(
                output,
                &b.emit(RestorePadding { axis: *axis }, PaddingInputs { x, tokens: self.tokens(b) }).out(),
            );
        }
        Some(())
    }
}
