//! GroupQueryAttention.

use super::cache::{Cache, Lengths, TOTAL_LENGTH};
use super::slice;
use crate::fused::{Norm, NormInputs};
use crate::microsoft::slice_last;
use crate::standard::attention::{Attend, Heads, Rotation, Scaling, Stage};
use crate::support::emit::{counting, input_as, integer};
use crate::support::prelude::*;

const LAST_POSITIONS: usize = 5;
const COSINES: usize = 7;
const POSITIONS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
const NORM_SCALES: usize = 14;
const QUERY_LENGTHS: usize = 16;
const SCORES: usize = 3;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("GroupQueryAttention").inputs(7..=17).outputs(1..=4), GroupQuery::parse);
}

/// What GroupQueryAttention and SparseAttention share.
pub(super) struct Groups {
    /// The heads of the queries, the keys and the values.
    heads: [Dim; 3],
    pub rotation: Option<Rotation>,
    pub scaling: Scaling,
}

impl Groups {
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        let heads: [usize; 2] = [attrs.require("num_heads")?, attrs.require("kv_num_heads")?];
        ensure!(!heads.contains(&0), InvalidModel, "the numbers of heads must be positive");
        let rotation =
            Rotation { heads: None, width: 0, interleaved: attrs.or("rotary_interleaved", false)? };
        Ok(Self {
            heads: [heads[0], heads[1], heads[1]].map(Dim::from),
            rotation: attrs.or("do_rotary", false)?.then_some(rotation),
            scaling: Scaling::parse(attrs)?,
        })
    }

    /// The new queries, keys and values, which may all be in input 0.
    pub fn operands(&self, inputs: &Operands, b: &Builder) -> Result<[Heads; 3]> {
        if inputs.has(1) {
            let split = |i: usize| {
                inputs.shape_of_rank(i).map(|shape| Heads::split(b, &inputs.name(i), shape, &self.heads[i]))
            };
            return Ok([split(0)?, split(1)?, split(2)?]);
        }
        let [batch, tokens, width] = inputs.shape_of_rank::<3>(0)?;
        let widths = self.heads.each_ref().map(|heads| heads * width.floor_div(Dim::sum(&self.heads)));
        let parts = b.op("Split", &[&inputs.name(0), &b.dims(&widths)]).attr("axis", -1).outs(3);
        Ok([0, 1, 2].map(|i| {
            Heads::split(b, &parts[i], &[batch, tokens, &widths[i]].map(Dim::clone), &self.heads[i])
        }))
    }
}

/// How many of each item's `total` tokens come before its last `tokens`. An item that is shorter than a padded
/// prompt has none.
pub(super) fn before_last(b: &Builder, total: &Name, tokens: &Dim) -> Name {
    b.apply("Max", &[&b.apply("Sub", &[total, &integer(b, tokens)]), &integer(b, &Dim::ZERO)])
}

struct GroupQuery {
    groups: Groups,
    cache: Cache,
    causal: bool,
    /// How many keys a query sees, its own included, if not all.
    window: Option<usize>,
    /// Whether a score of zero joins each softmax.
    smooth: bool,
    /// For normalising the queries and the keys.
    epsilons: [f32; 2],
    /// What the last output holds.
    stage: Option<Stage>,
}

impl GroupQuery {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let window = usize::try_from(attrs.or("local_window_size", -1i64)?).ok();
        let (epsilon, mode) = (attrs.or("qk_norm_epsilon", 1e-6)?, attrs.or("qk_output", 0usize)?);
        let stage = [None, Some(Stage::Masked), Some(Stage::Weights)].get(mode).copied();
        Ok(Self {
            groups: Groups::parse(attrs)?,
            cache: Cache::parse(attrs, window)?,
            causal: attrs.or("causal", true)?,
            window,
            smooth: attrs.or("smooth_softmax", 0i64)? == 1,
            epsilons: [attrs.or("q_norm_epsilon", epsilon)?, attrs.or("k_norm_epsilon", epsilon)?],
            stage: stage.ok_or_else(|| error!(InvalidModel, "qk_output cannot be {mode}"))?,
        })
    }

    /// The last output: `[batch, heads, queries, total length]`, with zeros for the keys that are not seen.
    fn scores(inputs: &Operands, b: &Builder, attend: &Attend, stage: Stage) -> Result<Name> {
        let mut scores = attend.scores(b, stage);
        if let Some(visible) = attend.visible(b).filter(|_| stage == Stage::Masked) {
            scores = b.apply("Where", &[&visible, &scores, &b.scalar(0.0, attend.dtype)]);
        }
        let total = b.reshape(&input_as(inputs, b, TOTAL_LENGTH, DType::I64)?, &[Dim::ONE]);
        Ok(slice(b, &scores, 3, &b.ints(&[0]), &total))
    }
}

fn lengths(inputs: &Operands, b: &Builder, [batch, _, new_keys, _]: &[Dim; 4]) -> Result<Lengths> {
    let column = |index| {
        input_as(inputs, b, index, DType::I64).map(|list| b.reshape(&list, &[batch.clone(), Dim::ONE]))
    };
    let total = b.apply("Add", &[&column(LAST_POSITIONS)?, &integer(b, &Dim::ONE)]);
    if !inputs.has(QUERY_LENGTHS) {
        return Ok(Lengths { earlier: before_last(b, &total, new_keys), new: Name::default(), total });
    }
    let new = column(QUERY_LENGTHS)?;
    Ok(Lengths { earlier: b.apply("Sub", &[&total, &new]), new, total })
}

/// The row of the rotary tables for each query.
fn positions(
    inputs: &Operands,
    b: &Builder,
    [batch, _, tokens, _]: &[Dim; 4],
    lengths: &Lengths,
) -> Result<Name> {
    let from = |first: &Name| b.apply("Add", &[first, &counting(b, tokens)]);
    let is_chunk = inputs.has(QUERY_LENGTHS);
    if !inputs.has(POSITIONS) {
        if !is_chunk {
            return Ok(from(&before_last(b, &lengths.total, tokens)));
        }
        // The padding of a chunk may reach past the end of the tables.
        let last = b.apply("Sub", &[&lengths.total, &integer(b, &Dim::ONE)]);
        return Ok(b.apply("Min", &[&from(&lengths.earlier), &last]));
    }
    let all = b.reshape(&inputs.name(POSITIONS), &[Dim::product(inputs.shape(POSITIONS)?)]);
    let given =
        b.reshape(&slice_last(b, &all, &Dim::ZERO, &(batch * tokens)), &[batch.clone(), tokens.clone()]);
    if is_chunk {
        return Ok(given);
    }
    // In a first prompt, every item counts on from the very first position.
    let total = b.reshape(&input_as(inputs, b, TOTAL_LENGTH, DType::I64)?, &[]);
    let is_prompt = b.apply("Equal", &[&total, &integer(b, tokens)]);
    Ok(b.apply("Where", &[&is_prompt, &from(&slice_last(b, &all, &Dim::ZERO, &Dim::ONE)), &given]))
}

/// The bias with a column for each row of `keys`, which lack each item's first `evicted` tokens. The columns of
/// spare rows hold anything, since the key lengths hide them.
fn bias(inputs: &Operands, b: &Builder, keys: &Heads, evicted: Option<&Name>) -> Result<Name> {
    let ([_, heads, queries, columns], batch) = (inputs.shape_of_rank::<4>(BIAS)?, &keys.sizes[0]);
    let Some(evicted) = evicted else {
        let spare = b.apply("Sub", &[&keys.length(b), &b.dims(std::slice::from_ref(columns))]);
        let pads = b.op("Concat", &[&b.ints(&[0]), &spare]).attr("axis", 0).out();
        return Ok(b.apply("Pad", &[&inputs.name(BIAS), &pads, &Name::default(), &b.ints(&[3])]));
    };
    let evicted = b.reshape(evicted, &[batch.clone(), Dim::ONE, Dim::ONE, Dim::ONE]);
    let places =
        b.apply("Min", &[&b.apply("Add", &[&evicted, &keys.places(b)]), &integer(b, &(columns - 1))]);
    let rows = b.dims(&[batch.clone(), heads.clone(), queries.clone(), Dim::ONE]);
    let [bias, places] = [inputs.name(BIAS), places].map(|value| b.apply("Expand", &[&value, &rows]));
    Ok(b.op("GatherElements", &[&bias, &places]).attr("axis", 3).out())
}

impl Composite for GroupQuery {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let (dtype, mut heads) = (inputs.dtype(0)?, self.groups.operands(inputs, b)?);
        let (lengths, tokens) = (lengths(inputs, b, &heads[1].sizes)?, heads[0].sizes[2].clone());
        for (which, operand) in heads[..2].iter_mut().enumerate() {
            if inputs.has(NORM_SCALES + which) {
                let norm = Norm { axis: -1, epsilon: self.epsilons[which], rms: true };
                let rows =
                    NormInputs { scale: inputs.name(NORM_SCALES + which), ..NormInputs::bare(&operand.name) };
                operand.name = b.emit(norm, rows).out();
            }
        }
        if let Some(rotation) = &self.groups.rotation {
            let positions = positions(inputs, b, &heads[0].sizes, &lengths)?;
            for operand in &mut heads[..2] {
                // A layer that shares another's cache has queries, but no new keys.
                let own = match operand.sizes[2] == tokens {
                    true => positions.clone(),
                    false => slice_last(b, &positions, &Dim::ZERO, &operand.sizes[2]),
                };
                *operand = rotation.apply(inputs, b, operand.clone(), COSINES, &own)?;
            }
        }
        for (side, operand) in heads[1..].iter_mut().enumerate() {
            *operand = self.cache.extend(inputs, b, side, operand, &lengths)?;
        }

        let mut attend = Attend::new(dtype, self.groups.scaling, heads);
        let evicted = self.cache.evicted(inputs, b, &lengths.earlier)?;
        if inputs.has(BIAS) {
            attend.mask = bias(inputs, b, &attend.key, evicted.as_ref())?;
        }
        // The last query is at the last key, so the padding of a chunk counts as keys, which come too late to be seen.
        let keys = match inputs.has(QUERY_LENGTHS) {
            true => b.apply("Add", &[&lengths.earlier, &integer(b, &tokens)]),
            false => lengths.total,
        };
        attend.key_lengths = match (self.window, &evicted) {
            (Some(0), _) => b.apply("Mul", &[&keys, &integer(b, &Dim::ZERO)]),
            (_, Some(evicted)) => b.apply("Sub", &[&keys, evicted]),
            _ => keys,
        };
        attend.look_back = self.window.map(|size| size.saturating_sub(1));
        (attend.look_ahead, attend.right_padded) = (self.causal.then_some(0), true);
        attend.sinks = match self.smooth && !inputs.has(SINKS) {
            true => b.apply("Expand", &[&b.scalar(0.0, dtype), &b.dims(&self.groups.heads[..1])]),
            false => inputs.name(SINKS),
        };
        b.define(0, &attend.output(b));
        if let Some(stage) = self.stage.filter(|_| inputs.wants(SCORES) && evicted.is_none()) {
            b.define(SCORES, &Self::scores(inputs, b, &attend, stage)?);
        }
        Ok(())
    }
}
