//! GroupQueryAttention.

use crate::microsoft::refuse_inputs;
use crate::standard::attention::{Attend, Heads, Rotation};
use crate::support::emit::{counting, input_as, integer};
use crate::support::prelude::*;

const PAST_KEY: usize = 3;
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const COSINES: usize = 7;
const POSITIONS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
const NORM_SCALES: usize = 14;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("GroupQueryAttention").inputs(7..=17).outputs(1..=4), GroupQuery::parse);
}

struct GroupQuery {
    /// The heads of the queries, the keys and the values.
    heads: [Dim; 3],
    rotation: Option<Rotation>,
    causal: bool,
    look_back: Option<usize>,
    /// Whether a score of zero joins each softmax.
    smooth: bool,

    /// For normalising the queries and the keys.
    epsilons: [f32; 2],
}

impl GroupQuery {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let heads: [usize; 2] = [attrs.require("num_heads")?, attrs.require("kv_num_heads")?];
        ensure!(!heads.contains(&0), InvalidModel, "the numbers of heads must be positive");
        ensure!(
            !attrs.or("sliding_window_cache", false)?,
            Unsupported,
            "a cache that evicts is not supported"
        );
        let (interleaved, epsilon) =
            (attrs.or("rotary_interleaved", false)?, attrs.or("qk_norm_epsilon", 1e-6)?);
        Ok(Self {
            heads: [heads[0], heads[1], heads[1]].map(Dim::from),
            rotation: attrs.or("do_rotary", false)?.then_some(Rotation {
                heads: None,
                width: 0,
                interleaved,
            }),
            causal: attrs.or("causal", true)?,
            // The window counts the query's own position.
            look_back: usize::try_from(attrs.or("local_window_size", -1i64)?)
                .ok()
                .and_then(|size| size.checked_sub(1)),
            smooth: attrs.or("smooth_softmax", 0i64)? == 1,

            epsilons: [attrs.or("q_norm_epsilon", epsilon)?, attrs.or("k_norm_epsilon", epsilon)?],
        })
    }

    /// The new queries, keys and values, which may all be in input 0.
    fn operands(&self, inputs: &Operands, b: &Builder) -> Result<[Heads; 3]> {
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

impl Composite for GroupQuery {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        refuse_inputs(inputs, &[(12, "k_scale"), (13, "v_scale"), (16, "query_seqlens")])?;
        ensure!(!inputs.wants(3), Unsupported, "output `output_qk` is not supported");
        let (dtype, mut heads) = (inputs.dtype(0)?, self.operands(inputs, b)?);
        let [batch, _, tokens, _] = heads[0].sizes.clone();
        // The tokens that each item has before these. An item that is shorter than a padded prompt has none.
        let last = b.reshape(&input_as(inputs, b, LAST_POSITIONS, DType::I64)?, &[batch, Dim::ONE]);
        let earlier = b
            .apply("Max", &[&b.apply("Sub", &[&last, &integer(b, &(&tokens - 1))]), &integer(b, &Dim::ZERO)]);

        let positions = if inputs.has(POSITIONS) {
            inputs.name(POSITIONS)
        } else {
            b.apply("Add", &[&earlier, &counting(b, &tokens)])
        };
        for (which, operand) in heads[..2].iter_mut().enumerate() {
            if inputs.has(NORM_SCALES + which) {
                let norm = b.op("sardonyx.Norm", &[&operand.name, &inputs.name(NORM_SCALES + which)]);
                operand.name = norm.attr("rms", true).attr("epsilon", self.epsilons[which]).out();
            }
            if let Some(rotation) = &self.rotation {
                *operand = rotation.apply(inputs, b, operand.clone(), COSINES, &positions)?;
            }
        }
        for (which, operand) in heads[1..].iter_mut().enumerate() {
            let append =
                [&operand.name, &inputs.name(PAST_KEY + which), &earlier, &inputs.name(TOTAL_LENGTH)];
            (operand.name, operand.tokens_first) = (b.apply("sardonyx.Append", &append), false);
            b.define(1 + which, &operand.name);
        }

        let mut attend = Attend::new(inputs, dtype, heads);
        if inputs.has(BIAS) {
            // The bias has no columns for the cache's spare rows, which the key lengths hide anyway.
            let rows = b.op("Shape", &[&attend.key.name]).attr("start", 2).attr("end", 3).out();
            let spare = b.apply("Sub", &[&rows, &b.dims(&inputs.shape_of_rank::<4>(BIAS)?[3..])]);
            let pads = b.op("Concat", &[&b.ints(&[0]), &spare]).attr("axis", 0).out();
            attend.mask = b.apply("Pad", &[&inputs.name(BIAS), &pads, &Name::default(), &b.ints(&[3])]);
        }
        attend.key_lengths = b.apply("Add", &[&earlier, &integer(b, &tokens)]);
        (attend.look_back, attend.look_ahead, attend.sinks) =
            (self.look_back, self.causal.then_some(0), inputs.name(SINKS));
        if self.smooth && !inputs.has(SINKS) {
            attend.sinks = b.apply("Expand", &[&b.scalar(0.0, dtype), &b.dims(&self.heads[..1])]);
        }
        b.define(0, &attend.output(b));
        Ok(())
    }
}
