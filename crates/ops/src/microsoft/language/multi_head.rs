//! MultiHeadAttention and DecoderMaskedMultiHeadAttention.

use super::masking::Masking;
use super::slice;
use crate::microsoft::slice_last;
use crate::standard::attention::{Heads, Stage};
use crate::support::emit::{counting, input_as, integer};
use crate::support::prelude::*;

const NAME: &str = "com.microsoft.MultiHeadAttention";
const BIAS: usize = 3;
const MASK: usize = 4;
const SCORE_BIAS: usize = 5;
const PAST_KEY: usize = 6;
const PAST_LENGTH: usize = 8;
const INDIRECTION: usize = 9;
const SCORES: usize = 3;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("MultiHeadAttention").inputs(1..=10).outputs(1..=4), |attrs| {
        Masking::parse(attrs).map(MultiHead)
    });
    dialect.composite(
        Schema::new("DecoderMaskedMultiHeadAttention").inputs(1..=11).outputs(1..=4),
        |attrs| {
            // The outputs say whether the scores are wanted.
            attrs.get::<bool>("output_qk")?;
            Masking::parse(attrs)?;
            Ok(DecoderMasked { shares_buffer: attrs.or("past_present_share_buffer", false)? })
        },
    );
}

struct MultiHead(Masking);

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
        if inputs.has(BIAS) && heads.tokens_first {
            let ([_, count, _, size], total) = (&heads.sizes, &inputs.shape_of_rank::<1>(BIAS)?[0]);
            let start = if which == 2 { total - count * size } else { count * size * which as i64 };
            let bias = b.reshape(
                &slice_last(b, &inputs.name(BIAS), &start, &(count * size)),
                &[count.clone(), size.clone()],
            );
            heads.name = b.apply("Add", &[&heads.name, &bias]);
        }
        if which == 0 { Ok(heads) } else { heads.after_input(inputs, b, PAST_KEY + which - 1) }
    }
}

impl Composite for MultiHead {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        if inputs.has(PAST_KEY) && inputs.has(PAST_LENGTH) {
            return attend_in_buffers(inputs, b);
        }
        let heads = [self.operand(inputs, b, 0)?, self.operand(inputs, b, 1)?, self.operand(inputs, b, 2)?];
        (1..3)
            .filter(|&index| inputs.wants(index))
            .for_each(|index| b.define(index, &heads[index].heads_first(b).name));
        let past =
            if inputs.has(PAST_KEY) { inputs.shape_of_rank::<4>(PAST_KEY)?[2].clone() } else { Dim::ZERO };
        let dtype = inputs.dtype(0)?;
        let attend = self.0.attend(inputs, b, (heads, dtype), past, (MASK, inputs.name(SCORE_BIAS)))?;
        b.define(0, &attend.output(b));
        if inputs.wants(SCORES) {
            // A later key has the lowest finite score.
            let lowest = b.scalar(f32::MIN.into(), dtype);
            b.define(SCORES, &b.apply("Max", &[&attend.scores(b, Stage::Masked), &lowest]));
        }
        Ok(())
    }
}

/// The caches are buffers of a fixed length, of which only the first rows are in use. This attends to those as
/// to ordinary caches, and writes the new rows after them.
fn attend_in_buffers(inputs: &Operands, b: &Builder) -> Result<()> {
    let used = b.reshape(&input_as(inputs, b, PAST_LENGTH, DType::I64)?, &[Dim::ONE]);
    let mut operands: Vec<Name> = (0..PAST_KEY).map(|index| inputs.name(index)).collect();
    for buffer in [PAST_KEY, PAST_KEY + 1] {
        operands.push(match inputs.has(INDIRECTION) {
            true => rows_of_ancestors(inputs, b, buffer, &used)?,
            false => slice(b, &inputs.name(buffer), 2, &b.ints(&[0]), &used),
        });
    }
    let node = b.op(NAME, &Vec::from_iter(&operands)).attrs_of(inputs.node(), Masking::ATTRIBUTES);
    let mut results = node.outs_where([true, true, true, inputs.wants(SCORES)]);
    let starts = b.apply("Expand", &[&used, &b.dims(&inputs.shape_of_rank::<4>(PAST_KEY)?[..1])]);
    for (buffer, present) in (PAST_KEY..).zip(&mut results[1..3]) {
        let new = slice(b, present, 2, &used, &b.ints(&[i64::MAX]));
        *present = b.apply("TensorScatter", &[&inputs.name(buffer), &new, &starts]);
    }
    b.define_all(&results);
    Ok(())
}

/// The first `used` rows of a buffer for each beam. A beam search does not move rows when it changes its
/// beams: the indirection says which beam of the same item wrote each.
fn rows_of_ancestors(inputs: &Operands, b: &Builder, buffer: usize, used: &Name) -> Result<Name> {
    let [beams, heads, rows, size] = inputs.shape_of_rank::<4>(buffer)?;
    let [items, width, steps] = inputs.shape_of_rank::<3>(INDIRECTION)?;
    let scaled = |value: &Name, factor: &Dim| b.apply("Mul", &[value, &integer(b, factor)]);
    let firsts = b.reshape(&scaled(&counting(b, items), width), &[items.clone(), Dim::ONE, Dim::ONE]);
    let writers = b.apply("Add", &[&input_as(inputs, b, INDIRECTION, DType::I64)?, &firsts]);
    let places = b.apply("Add", &[&scaled(&writers, &(heads * rows)), &counting(b, steps)]);
    let places =
        slice(b, &b.reshape(&places, &[beams.clone(), Dim::ONE, steps.clone()]), 2, &b.ints(&[0]), used);
    let of_heads = b.reshape(&scaled(&counting(b, heads), rows), &[heads.clone(), Dim::ONE]);
    let flat = b.reshape(&inputs.name(buffer), &[beams * heads * rows, size.clone()]);
    Ok(b.apply("Gather", &[&flat, &b.apply("Add", &[&places, &of_heads])]))
}

/// MultiHeadAttention with its inputs in another order.
struct DecoderMasked {
    shares_buffer: bool,
}

impl Composite for DecoderMasked {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        // The beam width, input 8, is also an axis of the indirection.
        let operands = [0, 1, 2, 10, 3, 4, 5, 6, 7, 9].map(|index| inputs.name(index));
        let count = if self.shares_buffer { operands.len() } else { PAST_LENGTH };
        let node = b.op(NAME, &operands.each_ref()[..count]).attrs_of(inputs.node(), Masking::ATTRIBUTES);
        b.define_all(&node.outs_where((0..=SCORES).map(|index| index == 0 || inputs.wants(index))));
        Ok(())
    }
}
