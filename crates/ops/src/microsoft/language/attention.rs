//! Attention, MultiHeadAttention and RotaryEmbedding.

use crate::microsoft::{formula, plus_input, refuse_inputs, slice_last};
use crate::standard::attention::{Attend, Heads, Rotation, Stage};
use crate::support::emit::{counting, input_as};
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("Attention").inputs(2..=7).outputs(1..=2), |attrs| {
        for name in ["do_rotary", "past_present_share_buffer"] {
            ensure!(!attrs.or(name, false)?, Unsupported, "attribute `{name}` is not supported");
        }
        let widths = attrs.get::<Vec<usize>>("qkv_hidden_sizes")?.map(<[usize; 3]>::try_from).transpose();
        let widths = widths.map_err(|_| error!(InvalidModel, "qkv_hidden_sizes must have three values"))?;
        Ok(SelfAttention { options: Options::parse(attrs)?, widths })
    });
    dialect.composite(Schema::new("MultiHeadAttention").inputs(1..=10).outputs(1..=4), |attrs| {
        Options::parse(attrs).map(MultiHead)
    });
    formula(dialect, "RotaryEmbedding", 4..=4, |attrs| {
        ensure!(!attrs.or("is_packed_batching", false)?, Unsupported, "packed batches are not supported");
        let rotation = Rotation::parse(attrs)?;
        Ok(move |inputs: &Operands, b: &Builder| rotate(&rotation, inputs, b))
    });
}

fn rotate(rotation: &Rotation, inputs: &Operands, b: &Builder) -> Result<Name> {
    let (width, pairs) = (inputs.shape(0)?.last(), &inputs.shape_of_rank::<2>(2)?[1]);
    let x = Heads::of(
        inputs,
        b,
        0,
        rotation.heads.clone().or(width.map(|width| width.floor_div((pairs * 2).max(1)))),
    )?;
    let mut positions = inputs.name(1);
    // A single position is that of the first token.
    if inputs.rank(1)? < 2 {
        positions =
            b.apply("Add", &[&b.reshape(&positions, &[Dim::ONE, Dim::ONE]), &counting(b, &x.sizes[2])]);
    }
    Ok(rotation.apply(inputs, b, x, 2, &positions)?.joined(b))
}

struct Options {
    heads: Dim,
    causal: bool,
    /// What is added to the scores of padding.
    filter: f32,
}

impl Options {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let heads: usize = attrs.require("num_heads")?;
        ensure!(heads > 0, InvalidModel, "num_heads must be positive");
        Ok(Self {
            heads: heads.into(),
            causal: attrs.or("unidirectional", false)?,
            filter: attrs.or("mask_filter_value", -10_000.0)?,
        })
    }

    /// Attention with the padding mask at input `mask`, and the bias of the scores at input 5.
    /// With `starts`, a mask of rank 1 may give each item's first key after all the ends.
    fn attend(
        &self,
        inputs: &Operands,
        b: &Builder,
        heads: [Heads; 3],
        mask: usize,
        starts: bool,
        past: Dim,
    ) -> Result<Attend> {
        let mut attend = Attend::new(inputs, inputs.dtype(0)?, heads);
        (attend.first_position, attend.look_ahead, attend.mask) =
            (Some(past), self.causal.then_some(0), inputs.name(5));
        if !inputs.has(mask) {
            return Ok(attend);
        }
        let (given, batch) = (input_as(inputs, b, mask, DType::I64)?, &attend.query.sizes[0]);
        let visible = match inputs.rank(mask)? {
            1 => {
                let (keys, padded) = (
                    counting(b, &attend.key.sizes[2]),
                    b.apply("Pad", &[&given, &b.dims(&[Dim::ZERO, batch.clone()])]),
                );
                let bound = |start| {
                    b.apply("Unsqueeze", &[&slice_last(b, &padded, start, batch), &b.ints(&[1, 2, 3])])
                };
                let before_end = b.apply("Less", &[&keys, &bound(&Dim::ZERO)]);
                if starts {
                    b.apply("And", &[&before_end, &b.apply("GreaterOrEqual", &[&keys, &bound(batch)])])
                } else {
                    before_end
                }
            }
            rank @ (2 | 3) => b.apply(
                "Greater",
                &[&b.apply("Unsqueeze", &[&given, &b.ints(&[1, 2][..4 - rank])]), &b.ints(&[0])],
            ),
            rank => bail!(Unsupported, "a mask of rank {rank} is not supported"),
        };
        let [kept, filtered] = [0.0, self.filter].map(|value| b.scalar(value.into(), attend.dtype));
        attend.mask = plus_input(inputs, b, b.apply("Where", &[&visible, &kept, &filtered]), 5);
        Ok(attend)
    }
}

/// Projects its input to queries, keys and values. Its cache is the keys and the values, stacked.
struct SelfAttention {
    options: Options,
    widths: Option<[usize; 3]>,
}

impl Composite for SelfAttention {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        const PAST: usize = 4;
        let ([batch, tokens, _], [_, width]) = (inputs.shape_of_rank::<3>(0)?, inputs.shape_of_rank::<2>(1)?);
        let widths =
            [0, 1, 2].map(|i| self.widths.map_or_else(|| width.floor_div(3), |widths| widths[i].into()));
        // Cutting the weights happens once, when they are constant; cutting the product would in every run.
        let cut = |index| b.op("Split", &[&inputs.name(index), &b.dims(&widths)]).attr("axis", -1).outs(3);
        let (weights, biases) = (cut(1), inputs.has(2).then(|| cut(2)));
        let mut heads = [0, 1, 2].map(|i| {
            let product = b.apply("MatMul", &[&inputs.name(0), &weights[i]]);
            let product =
                biases.iter().fold(product, |product, biases| b.apply("Add", &[&product, &biases[i]]));
            Heads::split(
                b,
                &product,
                &[batch.clone(), tokens.clone(), widths[i].clone()],
                &self.options.heads,
            )
        });
        let mut past = Dim::ZERO;
        if inputs.has(PAST) {
            past = inputs.shape_of_rank::<5>(PAST)?[3].clone();
            for (half, new) in heads[1..].iter_mut().enumerate() {
                *new = new.after(
                    b,
                    &b.apply("Gather", &[&inputs.name(PAST), &b.constant(Tensor::scalar(half as i64))]),
                    &past,
                );
            }
        }
        if inputs.wants(1) {
            let halves =
                [1, 2].map(|i| b.apply("Unsqueeze", &[&heads[i].heads_first(b).name, &b.ints(&[0])]));
            b.define(1, &b.op("Concat", &halves.each_ref()).attr("axis", 0).out());
        }
        b.define(0, &self.options.attend(inputs, b, heads, 3, true, past)?.output(b));
        Ok(())
    }
}

struct MultiHead(Options);

impl MultiHead {
    /// The queries, the keys or the values, which may be packed with each other as `[…, heads, parts, size]`.
    fn operand(&self, inputs: &Operands, b: &Builder, which: usize) -> Result<Heads> {
        let holder = (0..=which).rfind(|&index| inputs.has(index)).unwrap_or(0);
        let mut heads = match inputs.shape(holder)? {
            [batch, tokens, heads, _, size] => {
                let part = b.constant(Tensor::scalar((which - holder) as i64));
                let name = b.op("Gather", &[&inputs.name(holder), &part]).attr("axis", 3).out();
                Heads { name, sizes: [batch, heads, tokens, size].map(Dim::clone), tokens_first: true }
            }
            _ => Heads::of(inputs, b, which, Some(self.0.heads.clone()))?,
        };
        // Keys and values that come with their heads first are a cache, which has its bias already.
        if inputs.has(3) && heads.tokens_first {
            let ([_, count, _, size], total) = (&heads.sizes, &inputs.shape_of_rank::<1>(3)?[0]);
            let start = if which == 2 { total - count * size } else { count * size * which as i64 };
            let bias = b.reshape(
                &slice_last(b, &inputs.name(3), &start, &(count * size)),
                &[count.clone(), size.clone()],
            );
            heads.name = b.apply("Add", &[&heads.name, &bias]);
        }
        if which == 0 { Ok(heads) } else { heads.after_input(inputs, b, 5 + which) }
    }
}

impl Composite for MultiHead {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        refuse_inputs(inputs, &[(8, "past_sequence_length"), (9, "cache_indirection")])?;
        let heads = [self.operand(inputs, b, 0)?, self.operand(inputs, b, 1)?, self.operand(inputs, b, 2)?];
        (1..3)
            .filter(|&index| inputs.wants(index))
            .for_each(|index| b.define(index, &heads[index].heads_first(b).name));
        let past = if inputs.has(6) { inputs.shape_of_rank::<4>(6)?[2].clone() } else { Dim::ZERO };
        let attend = self.0.attend(inputs, b, heads, 4, false, past)?;
        b.define(0, &attend.output(b));
        if inputs.wants(3) {
            b.define(3, &attend.scores(b, Stage::Masked));
        }
        Ok(())
    }
}
