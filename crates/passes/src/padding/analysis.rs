//! Which nodes may leave out the padded positions, and what each run must look at to know where those are.
//!
//! Going backwards, each reader of a value either ignores its padding or sees it. A node that treats each token alone
//! ignores that of its inputs if all readers ignore that of its outputs. Attention ignores that of its keys, a masked
//! mean that of its terms, and so on, each on the evidence of a mask.

use sardonyx_dim::Dim;
use sardonyx_ir::{Inputs, Name, NameMap, NameSet, ShapedGraph, ShapedNode};
use sardonyx_ops::fused::{Attention, AttentionInputs, MatMul, MatMuls, Need, epilogue_of};
use sardonyx_ops::standard::cast::Cast;
use sardonyx_ops::standard::elementwise::BinaryFunction::Mul;
use sardonyx_ops::standard::elementwise::Where;
use sardonyx_ops::standard::movement::Expand;
use sardonyx_tensor::DType;

use super::Padding;
use crate::operators::{computes, is_op};
use crate::rowwise::row_inputs;
use crate::selection::Selection;

/// All evidence is computed before the first layer, and so is held at once.
const MOST_EVIDENCE: usize = 8;

/// What a [`Need`] is judged by.
#[derive(PartialEq)]
pub enum Evidence {
    Value(Name),
    Formulas(Vec<Dim>),
}

/// An input that varies with the item or the token.
pub struct TokenInput {
    pub position: usize,
    /// The axis of the tokens, counting one for the batch.
    pub axis: usize,
    /// Whether it has that axis, rather than a lower rank.
    pub has_batch: bool,
}

/// How a node runs on the real tokens.
pub struct Packing {
    /// The axis of the tokens in its outputs.
    pub axis: usize,
    pub inputs: Vec<TokenInput>,
}

/// The nodes that need only the real tokens.
pub struct Region {
    /// The items of the batch, and the tokens of each.
    pub sizes: [Dim; 2],
    /// By the first output of each.
    pub nodes: NameMap<Packing>,
    pub evidence: Vec<(Need, Evidence)>,
}

struct Analysis<'g> {
    graph: &'g ShapedGraph,
    region: Region,
    /// The values that depend on attention, and so cannot be evidence.
    late: NameSet,
    /// The axis of the tokens in those of them that have it.
    token_axes: NameMap<usize>,
    /// For each value that is read, the axis along which all readers so far ignore its padding.
    ignored: NameMap<Option<usize>>,
    producers: NameMap<&'g ShapedNode>,
}

impl Region {
    /// `None` if no attention could run without its padding.
    pub fn find(graph: &ShapedGraph, padding: Padding) -> Option<Self> {
        let sizes = graph.nodes.iter().find_map(|node| masked_self_attention(graph, node))?;
        let region = Self { sizes, nodes: NameMap::default(), evidence: Vec::new() };
        let (late, token_axes, ignored, producers) = Default::default();
        let mut analysis = Analysis { graph, region, late, token_axes, ignored, producers };
        graph.nodes.iter().for_each(|node| analysis.follow_tokens(node));
        for output in &graph.outputs {
            analysis
                .read(output, analysis.token_axes.get(output).copied().filter(|_| padding == Padding::Skip));
        }
        graph.nodes.iter().rev().for_each(|node| analysis.visit(node));

        let mut region = analysis.region;
        for input in &graph.inputs {
            let described = graph.shapes.describe(input);
            if described.dtype() == Some(DType::F32)
                && analysis.ignored.get(input).is_some_and(Option::is_some)
            {
                region.evidence.push((Need::Moderate, Evidence::Value(input.clone())));
            }
        }
        let members =
            || graph.nodes.iter().filter(|node| node.results().any(|name| region.nodes.contains_key(name)));
        let pays = members().any(|node| is_op!(node, Attention))
            && members().any(|node| epilogue_of(node).is_some() || is_op!(node, MatMuls));
        (pays && region.evidence.len() <= MOST_EVIDENCE).then_some(region)
    }
}

/// The items and the tokens of an attention node that has a mask, and as many queries as keys.
fn masked_self_attention(graph: &ShapedGraph, node: &ShapedNode) -> Option<[Dim; 2]> {
    let (attention, inputs) = (node.op::<Attention>()?, AttentionInputs::of(&node.node));
    let sizes = |side: usize| {
        let (shape, [batch, _, tokens, _]) =
            (graph.shapes.describe(&inputs.operands[side]).shape()?, attention.axes[side]);
        (batch == 0).then(|| [shape[0].clone(), shape[tokens].clone()])
    };
    let is_given = |mask: &Name| !mask.is_empty() && graph.shapes.describe(mask).constant().is_none();
    let is_masked = is_given(&inputs.mask) || is_given(&inputs.key_lengths);
    sizes(0).filter(|own| {
        is_masked
            && own[1] != 1
            && attention.axes[3][0] == 0
            && (1..3).all(|side| sizes(side).as_ref() == Some(own))
    })
}

impl<'g> Analysis<'g> {
    fn shape(&self, name: &Name) -> Option<&'g [Dim]> {
        self.graph.shapes.describe(name).shape()
    }

    fn has_tokens(&self, name: &Name, axis: usize) -> bool {
        self.shape(name).is_some_and(|shape| {
            axis > 0 && shape.first().zip(shape.get(axis)) == Some(self.region.sizes.each_ref().into())
        })
    }

    /// How `node` would run on the real tokens, if its outputs have them on `axis`.
    fn packing(&self, node: &ShapedNode, axis: usize) -> Option<Packing> {
        node.results().all(|name| self.has_tokens(name, axis)).then_some(())?;
        let shape = |name: &Name| self.shape(name);
        let (items, mut inputs) = (row_inputs(node, 0, &shape)?, Vec::new());
        for (position, own) in row_inputs(node, axis, &shape)? {
            let (sizes, batch) =
                (shape(&node.node.inputs[position])?, items.iter().find(|(other, _)| *other == position));
            batch.is_none_or(|&(_, batch)| batch == 0 && own > 0).then_some(())?;
            if sizes[own] != 1 || (batch.is_some() && sizes[0] != 1) {
                inputs.push(TokenInput {
                    position,
                    axis: own + usize::from(batch.is_none()),
                    has_batch: batch.is_some(),
                });
            }
        }
        Some(Packing { axis, inputs })
    }

    /// Notes, going forwards, which outputs of `node` depend on attention and where their tokens are.
    fn follow_tokens(&mut self, node: &'g ShapedNode) {
        self.producers.extend(node.results().map(|name| (name.clone(), node)));
        let axis = if let Some(attention) = node.op::<Attention>() {
            (masked_self_attention(self.graph, node).as_ref() == Some(&self.region.sizes))
                .then_some(attention.axes[3][2])
        } else if node.operands().any(|name| self.late.contains(name)) {
            let continues = |input: &TokenInput| {
                self.token_axes.get(&node.node.inputs[input.position]) == Some(&input.axis)
            };
            let rank = node.results().next().and_then(|name| self.shape(name)).map_or(0, <[Dim]>::len);
            (1..rank)
                .find(|&axis| self.packing(node, axis).is_some_and(|own| own.inputs.iter().any(continues)))
        } else {
            return;
        };
        self.late.extend(node.results().cloned());
        self.token_axes.extend(node.results().filter_map(|name| Some((name.clone(), axis?))));
    }

    /// Notes a reader of `name`, which ignores its padding along `axis` if that is given.
    fn read(&mut self, name: &Name, axis: Option<usize>) {
        let axis = axis.filter(|&axis| self.has_tokens(name, axis));
        self.ignored
            .entry(name.clone())
            .and_modify(|known| *known = known.filter(|_| *known == axis))
            .or_insert(axis);
    }

    fn note(&mut self, need: Need, evidence: Evidence) {
        let entry = (need, evidence);
        if self.region.evidence.len() <= MOST_EVIDENCE && !self.region.evidence.contains(&entry) {
            self.region.evidence.push(entry);
        }
    }

    fn visit(&mut self, node: &ShapedNode) {
        let mut axes = node.results().filter_map(|name| self.ignored.get(name).copied());
        let axis = axes.next().flatten().filter(|&axis| axes.all(|other| other == Some(axis)));
        let (packing, ignored) = match node.op::<Attention>() {
            Some(attention) => self.visit_attention(node, attention, axis).unwrap_or_default(),
            None => match axis.and_then(|axis| self.packing(node, axis)) {
                Some(packing) => (Some(packing), Vec::new()),
                None => {
                    (None, Vec::from_iter(self.visit_selection(node).or_else(|| self.visit_weighting(node))))
                }
            },
        };
        let packed = packing
            .iter()
            .flat_map(|own| &own.inputs)
            .filter(|own| own.has_batch)
            .map(|own| (own.position, own.axis));
        let ignored = Vec::from_iter(packed.chain(ignored));
        for (position, name) in node.operands().enumerate().filter(|(_, name)| !name.is_empty()) {
            self.read(name, ignored.iter().find(|own| own.0 == position).map(|own| own.1));
        }
        self.region.nodes.extend(node.results().next().cloned().zip(packing));
    }

    /// How the node runs on the real tokens, if it can; otherwise the inputs whose padding it ignores, with their axes.
    #[expect(clippy::type_complexity, reason = "it is the pair that `visit` takes apart")]
    fn visit_attention(
        &mut self,
        node: &ShapedNode,
        attention: &Attention,
        axis: Option<usize>,
    ) -> Option<(Option<Packing>, Vec<(usize, usize)>)> {
        let (inputs, token_axis) = (AttentionInputs::of(&node.node), |side: usize| attention.axes[side][2]);
        (1..3)
            .all(|side| {
                attention.axes[side][0] == 0 && self.has_tokens(&inputs.operands[side], token_axis(side))
            })
            .then_some(())?;
        let is_packed = axis == Some(token_axis(3))
            && !attention.reads_halves
            && masked_self_attention(self.graph, node).is_some();
        let (need, name) = match (inputs.mask.is_empty(), inputs.key_lengths.is_empty()) {
            (false, true) => (Need::Mask { is_packed }, inputs.mask),
            (true, false) => (Need::KeyLengths, inputs.key_lengths),
            _ => return None,
        };
        // A window must have each query's own key in it, which the run checks to be visible.
        let has_window = attention.look_back.is_some() || attention.look_ahead.is_some();
        let is_aligned =
            node.geometry::<Attention>()?.first_position.as_ref().is_none_or(|first| *first == 0);
        (!self.late.contains(&name)
            && (!has_window || need == Need::KeyLengths || (is_packed && is_aligned)))
            .then_some(())?;
        self.note(need, Evidence::Value(name));
        let operands =
            (0..3).map(|position| TokenInput { position, axis: token_axis(position), has_batch: true });
        Some(match is_packed {
            true => (Some(Packing { axis: token_axis(3), inputs: operands.collect() }), Vec::new()),
            false => (None, vec![(1, token_axis(1)), (2, token_axis(2))]),
        })
    }

    /// Taking the first token, say, needs just that one.
    fn visit_selection(&mut self, node: &ShapedNode) -> Option<(usize, usize)> {
        let inputs = &node.node.inputs;
        let (shape, index) = (
            self.shape(inputs.first()?)?,
            inputs.get(1).and_then(|name| self.graph.shapes.describe(name).constant()),
        );
        let selection = Selection::made_by(node, shape, index)
            .filter(|own| self.token_axes.get(&inputs[0]) == Some(&own.axis))?;
        selection.length.as_const()?;
        self.note(Need::Positions, Evidence::Formulas(vec![selection.start, selection.length]));
        Some((0, selection.axis))
    }

    /// A product with weights, or a choice by them, needs the tokens where they are not zero.
    fn visit_weighting(&mut self, node: &ShapedNode) -> Option<(usize, usize)> {
        let inputs = &node.node.inputs;
        let position =
            (0..inputs.len().min(3)).find(|&position| self.token_axes.contains_key(&inputs[position]))?;
        let (axis, rank) = (self.token_axes[&inputs[position]], self.shape(&inputs[position])?.len());
        let is_product = node.op::<MatMul>().is_some_and(|op| op.transposed == [false; 2])
            && position == 1
            && axis + 2 == rank;
        let (mut weights, own_axis, inverted) = match position {
            0 | 1 if computes(node, Mul) => (&inputs[1 - position], axis, false),
            1 | 2 if is_op!(node, Where) => (&inputs[0], axis, position == 2),
            _ if is_product => (&inputs[0], rank - 1, false),
            _ => return None,
        };
        let fits = |name: &Name| {
            let sizes = self
                .shape(name)
                .filter(|shape| shape.len() == rank)
                .map(|shape| [&shape[0], &shape[own_axis]]);
            sizes.is_some_and(|[items, tokens]| {
                (*items == 1 || *items == self.region.sizes[0]) && *tokens == self.region.sizes[1]
            })
        };
        (fits(weights) && !self.late.contains(weights) && node.node.attribute("broadcast").is_none())
            .then_some(())?;
        // Zeros stay zeros through these, and what they start from is smaller.
        while let Some(earlier) = self.producers.get(weights)
            && (is_op!(earlier, Expand) || (is_op!(earlier, Cast) && !inverted))
            && fits(&earlier.node.inputs[0])
            && self.graph.shapes.describe(&earlier.node.inputs[0]).dtype() != Some(DType::String)
        {
            weights = &earlier.node.inputs[0];
        }
        self.note(Need::Weights { axis: own_axis, inverted }, Evidence::Value(weights.clone()));
        Some((position, axis))
    }
}
