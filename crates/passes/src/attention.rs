//! Attention that exporters write out as two products around a softmax.
//!
//! The first rule finds only that core. The others then take in what surrounds any attention node: scale
//! factors, transposes, and keys repeated for grouped queries.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Inputs, Name, NodeRef, Rule, Val};
use sardonyx_kernels::Unary;
use sardonyx_ops::fused::{Attention, AttentionInputs};
use sardonyx_ops::standard::cast::Cast;
use sardonyx_ops::standard::elementwise::BinaryFunction::Add;
use sardonyx_ops::standard::elementwise::{Classify, Where};
use sardonyx_ops::standard::movement::Expand;
use sardonyx_ops::standard::normalize::Softmax;
use sardonyx_tensor::DType;

use crate::matching::{
    applied, f32_result, inverse, made_as, plain_product, replace_with, reshaped, roughly_scaled, times,
    transposed, with_rank,
};
use crate::operators::{MatchNode, MatchValue};

pub const RULES: &[Rule] = &[
    Rule("fusing attention", fuse_core),
    Rule("reading attention's operands in place", absorb_operand),
    Rule("writing attention's result in place", absorb_result),
];

/// For when the operands are settled.
pub const LAST: &[Rule] = &[Rule("reading a 16-bit cache in place", read_halves)];

/// The scores, if `weights` is their softmax over the last axis; and whether rows of NaN are made zeros.
fn softmax_input(weights: Val<'_>) -> Option<(Val<'_>, bool)> {
    let guarded = weights.made_by_op::<Where>().and_then(|select| {
        let (test, _) = made_as::<Classify>(select.input(0)?.single_use()?).filter(|(_, class)| class.nan)?;
        let (tested, kept) = (test.input(0)?, select.input(2)?);
        (tested == kept
            && select.input(1)?.scalar()? == 0.0
            && !kept.is_pinned()
            && kept.users().count() == 2)
            .then_some(kept)
    });
    let (softmax, rank) = (guarded.unwrap_or(weights).producer()?, weights.rank()?);
    let is_over_keys =
        !softmax.op::<Softmax>()?.logarithm && *softmax.geometry::<Softmax>()? == (rank - 1..rank);
    is_over_keys.then_some((softmax.input(0)?, guarded.is_some()))
}

/// Scores as `scale·Q·K + added` where they are `kept`, and as `added` alone elsewhere.
///
/// A Where thus stays a replacement: what it hides is gone, even if that is a NaN or another mask.
struct Scores<'g> {
    product: NodeRef<'g>,
    scale: f64,
    /// If given, the scaled product `s` stands for `cap·tanh(s/cap)`.
    cap: Option<f64>,
    kept: Option<Name>,
    /// If absent, it is zero where the scores are kept and −∞ elsewhere.
    added: Option<Name>,
}

impl<'g> Scores<'g> {
    fn of(value: Val<'g>, depth: usize, b: &Builder<'_>) -> Option<Self> {
        let (node, depth) = (value.single_use()?.producer()?, depth.checked_sub(1)?);
        let inner =
            |x: Val<'g>| node.same_shape(x.shape()?, value.shape()?).then(|| Self::of(x, depth, b))?;
        if plain_product(node).is_some() {
            return Some(Self { product: node, scale: 1.0, cap: None, kept: None, added: None });
        }
        if let Some((x, factor)) = roughly_scaled(value) {
            let scores = inner(x).filter(|scores| factor > 0.0 || scores.kept.is_none())?;
            let added = scores.added.map(|added| times(b, &added, factor));
            return Some(Self {
                scale: scores.scale * factor,
                cap: scores.cap.map(|cap| cap * factor),
                added,
                ..scores
            });
        }
        if let Some((Unary::Tanh, x)) = applied(value) {
            let is_bare =
                |scores: &Self| scores.cap.is_none() && scores.kept.is_none() && scores.added.is_none();
            return inner(x).filter(is_bare).map(|scores| Self { cap: Some(1.0), ..scores });
        }
        if let Some(source) = rebatched(value) {
            return Self::of(source, depth, b)?.reshaped(source, value, b);
        }
        let Some(select) = node.only_op::<Where>() else {
            return node.binary(Add)?.either_way().find_map(|(x, mask)| Some(inner(x)?.plus(mask.name(), b)));
        };
        [1, 2].into_iter().find_map(|side| {
            let (condition, scores) = (select.input(0)?.name(), inner(select.input(side)?)?);
            let kept = if side == 1 { condition.clone() } else { b.apply("Not", &[condition]) };
            Some(scores.only_where(&kept, select.input(3 - side)?, b))
        })
    }

    /// These scores, which are those of `from`, in the shape of `to`.
    fn reshaped(self, from: Val<'_>, to: Val<'_>, b: &Builder<'_>) -> Option<Self> {
        let (from, to) = (from.shape()?, to.shape()?);
        let regroup = |mask: Name| if from == to { mask } else { b.reshape(&spread(&mask, from, b), to) };
        Some(Self { kept: self.kept.map(regroup), added: self.added.map(regroup), ..self })
    }

    /// What is added, written out; `None` if that is zero throughout.
    fn addend(&self, b: &Builder<'_>) -> Option<Name> {
        let number = |value| b.scalar(value, DType::F32);
        let hiding = |kept| b.apply("Where", &[kept, &number(0.0), &number(f64::NEG_INFINITY)]);
        self.added.clone().or_else(|| self.kept.as_ref().map(hiding))
    }

    fn plus(self, mask: &Name, b: &Builder<'_>) -> Self {
        let added = self.addend(b).map_or_else(|| mask.clone(), |earlier| b.apply("Add", &[&earlier, mask]));
        Self { added: Some(added), ..self }
    }

    /// These scores where `condition` holds, and `filler` elsewhere.
    fn only_where(self, condition: &Name, filler: Val<'_>, b: &Builder<'_>) -> Self {
        let added = (self.added.is_some() || filler.scalar() != Some(f64::NEG_INFINITY)).then(|| {
            let earlier = self.addend(b).unwrap_or_else(|| b.scalar(0.0, DType::F32));
            b.apply("Where", &[condition, &earlier, filler.name()])
        });
        let kept =
            self.kept.map_or_else(|| condition.clone(), |earlier| b.apply("And", &[&earlier, condition]));
        Self { kept: Some(kept), added, ..self }
    }

    /// The operator's inputs `mask` and `kept`. Scores that are only hidden need just a boolean mask.
    fn masks(&self) -> [Option<Name>; 2] {
        match self.added {
            Some(_) => [self.added.clone(), self.kept.clone()],
            None => [self.kept.clone(), None],
        }
    }
}

/// What `value` is a reshape of, if that regroups only the batch axes, as exporters do to add a mask.
fn rebatched(value: Val<'_>) -> Option<Val<'_>> {
    let matrix = value.shape()?.last_chunk::<2>()?;
    reshaped(value).filter(|source| source.shape().is_some_and(|own| own.ends_with(matrix)))
}

fn spread(mask: &Name, shape: &[Dim], b: &Builder<'_>) -> Name {
    b.apply("Expand", &[mask, &b.dims(shape)])
}

fn fuse_core(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (weights, value, [false, value_transposed]) = plain_product(root)? else { return None };
    let normalised = rebatched(weights).unwrap_or(weights);
    let (scores, zero_if_nan) = softmax_input(normalised)?;
    let shape = f32_result(root)?.shape()?;
    if weights.single_use().and(normalised.single_use()).is_none() {
        return root.decline("the attention weights are also read elsewhere");
    }
    let Some(found) = Scores::of(scores, 12, b).and_then(|found| found.reshaped(scores, weights, b)) else {
        return root
            .decline("the scores are not a product that is scaled, then masked, and read nowhere else");
    };
    let (product, scale, mut masks) = (found.product, found.scale, found.masks());
    let (query, key, [false, key_transposed]) = plain_product(product)? else { return None };
    if !root.same_shape(product.output(0)?.shape()?, weights.shape()?) {
        return root.decline("the two products group the batch differently");
    }
    let outer = &shape[..shape.len().saturating_sub(3)];
    let merged = |own: &[Dim]| -> Vec<Dim> {
        [Dim::product(outer)].into_iter().chain(own[outer.len()..].iter().cloned()).collect()
    };
    if outer.len() > 1 {
        if ![query, key, value].iter().all(|x| {
            x.shape()
                .is_some_and(|own| own.len() == shape.len() && root.same_shape(&own[..outer.len()], outer))
        }) {
            return root.decline("there are more than two batch axes, and some of them broadcast");
        }
        let full = weights.shape()?;
        masks = masks.map(|mask| Some(b.reshape(&spread(&mask?, full, b), &merged(full))));
    }
    // With fewer than four axes, all of the batch counts as heads.
    let padded = |operand: Val<'_>| {
        let own = operand.shape()?;
        if outer.len() > 1 {
            return Some(b.reshape(operand.name(), &merged(own)));
        }
        Some(b.reshape(operand.name(), &with_rank(own, 4)))
    };
    let axes = [false, !key_transposed, value_transposed, false]
        .map(|swapped| if swapped { [0, 1, 3, 2] } else { [0, 1, 2, 3] });
    let softcap = found.cap.map(|cap| cap.abs() as f32);
    let attention = Attention { scale: Some(scale as f32), softcap, zero_if_nan, ..Attention::new(axes) };
    let ([mask, kept], operands) =
        (masks.map(Option::unwrap_or_default), [padded(query)?, padded(key)?, padded(value)?]);
    let inputs = AttentionInputs { operands, mask, kept, ..Default::default() };
    replace_with(b, &b.reshape(&b.emit(attention, inputs).out(), shape))
}

fn absorb_operand(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let original = root.op::<Attention>()?;
    (0..3).find_map(|index| {
        let (mut attention, mut inputs) = (*original, AttentionInputs::of(root.node()));
        let (operand, axes) = (root.input(index)?, original.axes[index]);
        if let Some((source, perm)) = transposed(operand) {
            attention.axes[index] = axes.map(|axis| perm[axis]);
            // The kernel needs the columns of Q to be contiguous.
            (attention.axes[0][3] == 3).then_some(())?;
            inputs.operands[index] = source.name().clone();
        } else if let (0 | 1, Some((source, factor)), Some(scale)) =
            (index, roughly_scaled(operand), original.scale)
        {
            attention.scale = Some((f64::from(scale) * factor) as f32);
            inputs.operands[index] = source.name().clone();
        } else {
            (index == 1).then_some(())?;
            inputs.operands[1] = unrepeated(operand, axes[1], b)?;
            inputs.operands[2] = unrepeated(root.input(2)?, original.axes[2][1], b)?;
        }
        replace_with(b, &b.emit(attention, inputs).out())
    })
}

/// `value` with each head once, if it has each several times in a row.
fn unrepeated(value: Val<'_>, head_axis: usize, b: &Builder<'_>) -> Option<Name> {
    let repeated = reshaped(value)?;
    let expand = repeated.made_by_op::<Expand>()?;
    let (source, mut shape) = (expand.input(0)?, repeated.shape().filter(|shape| shape.len() == 5)?.to_vec());
    let repeats = std::mem::replace(&mut shape[head_axis + 1], Dim::ONE);
    expand.same_shape(source.shape()?, &shape).then_some(())?;
    shape.remove(head_axis + 1);
    let mut merged = shape.clone();
    merged[head_axis] = &shape[head_axis] * repeats;
    expand.same_shape(value.shape()?, &merged).then(|| b.reshape(source.name(), &shape))
}

fn absorb_result(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (result, perm) = transposed(root.output(0)?)?;
    let ((node, &original), new_position) = (made_as::<Attention>(result.single_use()?)?, inverse(perm));
    let mut attention = original;
    attention.axes[3] = original.axes[3].map(|axis| new_position[axis]);
    (attention.axes[3][3] == 3).then_some(())?;
    replace_with(b, &b.revise(node.node(), attention, Inputs::of(node.node())).out())
}

/// Keys and values that are widened only for attention, which would copy a whole cache in each step.
fn read_halves(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (mut attention, mut inputs) = (*root.op::<Attention>()?, AttentionInputs::of(root.node()));
    for side in [1, 2] {
        let mut halves =
            root.input(side)?.made_by_op::<Cast>()?.input(0).filter(|own| own.dtype() == Some(DType::F16))?;
        while let Some((source, perm)) = transposed(halves) {
            (halves, attention.axes[side]) = (source, attention.axes[side].map(|axis| perm[axis]));
        }
        (attention.axes[side][3] == 3 && inputs.tokens.positions.is_empty()).then_some(())?;
        inputs.operands[side] = halves.name().clone();
    }
    replace_with(b, &b.emit(Attention { reads_halves: true, ..attention }, inputs).out())
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn two_products_around_a_softmax_over_keys_are_attention() {
        rule("fusing attention")
            .turns(
                "(float[n, 2, 5, 8] q, float[n, 2, 8, 6] k, float[n, 2, 6, 8] v, bool[n, 1, 5, 6] seen) => (y)
                 <float root = {2.83}, float low = {-1e9}> {
                    p = MatMul(q, k)  s = Div(p, root)  masked = Where(seen, s, low)
                    w = Softmax<axis = -1>(masked)  y = MatMul(w, v)
                }",
            )
            .into("Where Attention")
            .but_not_with("axis = -1", "axis = -2")
            .but_not_with("Softmax", "LogSoftmax")
            .but_not_with("(y)", "(y, w)")
            .but_not_with("(y)", "(y, s)");
    }

    #[test]
    fn scores_may_be_capped_before_they_are_masked() {
        rule("fusing attention")
            .turns(
                "(float[2, n, 8] q, float[2, 8, 6] k, float[2, 6, 8] v, float[n, 6] mask) => (y) <float cap = {0.7}> {
                    p = MatMul(q, k)  d = Div(p, cap)  t = Tanh(d)  c = Mul(t, cap)  s = Add(c, mask)
                    w = Softmax(s)  y = MatMul(w, v)
                }",
            )
            .into("Attention")
            .but_not_with("d = Div(p, cap)", "d = Add(p, mask)");
    }

    #[test]
    fn halves_are_widened_as_they_are_read() {
        rule("reading a 16-bit cache in place")
            .turns(
                "(float16[1, 2, 1, 16] q, float16[1, 2, n, 16] k, float16[1, n, 2, 16] stored) => (y) {
                    v = Transpose<perm = [0, 2, 1, 3]>(stored)  y = Attention(q, k, v)
                }",
            )
            .into("Cast Attention Cast")
            .but_not_with("float16", "float");
    }

    #[test]
    fn a_query_is_read_through_a_transpose_that_keeps_its_columns_last() {
        rule("reading attention's operands in place")
            .turns(
                "(float[1, 8, 8, 8] x, float[1, 8, 8, 6] k, float[1, 8, 6, 8] v) => (y) {
                    q = Transpose<perm = [0, 2, 1, 3]>(x)  s = MatMul(q, k)  w = Softmax(s)  y = MatMul(w, v)
                }",
            )
            .into("Attention")
            .but_not_with("0, 2, 1, 3", "0, 3, 1, 2");
    }

    #[test]
    fn the_result_is_written_through_a_transpose_that_keeps_its_columns_last() {
        rule("writing attention's result in place")
            .turns(
                "(float[n, 2, 5, 8] q, float[n, 2, 8, 6] k, float[n, 2, 6, 8] v) => (y) {
                    s = MatMul(q, k)  w = Softmax(s)  a = MatMul(w, v)  y = Transpose<perm = [0, 2, 1, 3]>(a)
                }",
            )
            .into("Attention")
            .but_not_with("0, 2, 1, 3", "0, 1, 3, 2")
            .but_not_with("(y)", "(y, a)");
    }
}
