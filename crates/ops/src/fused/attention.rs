//! `sardonyx.Attention`: scaled dot-product attention on operands in any order of axes.

use sardonyx_ir::Param;
use sardonyx_kernels::{self as kernels, AttentionSpec, Heads, KeysAndValues, Mask, TokenSpan};
use smallvec::SmallVec;

use super::Tokens;
use crate::support::prelude::*;

/// The position of [`AttentionInputs::mask`].
pub const MASK: usize = 3;
/// The position of [`AttentionInputs::key_lengths`].
pub const KEY_LENGTHS: usize = 4;
const FIRST_POSITION: usize = 5;
const SINKS: usize = 6;
/// The position of [`AttentionInputs::kept`].
pub const KEPT: usize = 7;
const TOKENS: usize = 8;
/// The first position after those of [`AttentionInputs`].
pub(super) const FIRST_FREE_INPUT: usize = TOKENS + 2;

inputs! {
    /// What an [`Attention`] reads. All but the first three are optional.
    pub struct AttentionInputs {
        /// Q, K and V. K and V may have fewer heads than Q, and a batch of one. They may be `float16` if Q is `float32`.
        operands: [Name; 3] = 0,
        /// Boolean or additive. It broadcasts to `[batch, heads, queries, keys]`.
        mask: Name = MASK,
        /// The number of keys of each item.
        key_lengths: Name = KEY_LENGTHS,
        /// That of the first query among the keys. Without it, the last query is at the last key.
        first_position: Name = FIRST_POSITION,
        /// For each head, a score that only joins the softmax's denominator.
        sinks: Name = SINKS,
        /// Boolean, and broadcast like the mask. Where it is false, the mask replaces the score.
        kept: Name = KEPT,
        /// If given, Q, K, V and the output are just these tokens, as one item. All else describes the padded batch.
        tokens: Tokens = TOKENS,
    }
}

/// `softmax(cap(scale·Q·Kᵀ) + mask)·V`.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// For Q, K, V and the output, which axes are the batch, the head, the row and the column.
    /// The column of Q and of the output is the last.
    pub axes: [[usize; 4]; 4],
    /// By default, one over the root of the head size.
    pub scale: Option<f32>,
    /// Replaces each score `s` by `cap·tanh(s/cap)`.
    pub softcap: Option<f32>,
    /// Whether, without a position, an item with fewer keys than queries has its first query at its first key.
    pub right_padded: bool,
    /// How many keys before its position a query sees, if not all.
    pub look_back: Option<usize>,
    /// How many keys after its position a query sees, if not all.
    pub look_ahead: Option<usize>,
    /// Whether a query that sees no key gives zeros, rather than NaN.
    pub zero_if_masked: bool,
    /// Whether a query gives zeros whenever its weights would be NaN, whatever the cause.
    pub zero_if_nan: bool,
    /// Whether K and V are `float16`, and are widened as they are read.
    pub reads_halves: bool,
}

impl Attention {
    /// Of every query to every key, with the usual scale.
    pub fn new(axes: [[usize; 4]; 4]) -> Self {
        let (scale, softcap, look_back, look_ahead) = (None, None, None, None);
        Self {
            axes,
            scale,
            softcap,
            look_back,
            look_ahead,
            right_padded: false,
            zero_if_masked: false,
            zero_if_nan: false,
            reads_halves: false,
        }
    }
}

/// The sizes and strides of a tensor's batch, head, row and column. Missing axes and those of 1 broadcast.
pub(super) fn layout(shape: &[usize], axes: [usize; 4]) -> ([usize; 4], [usize; 4]) {
    let (mut sizes, mut steps, mut step) = ([1; 4], [0; 4], 1);
    for (axis, &size) in (0..4).rev().zip(shape.iter().rev()) {
        (sizes[axis], steps[axis]) = (size, if size == 1 { 0 } else { step });
        step *= size;
    }
    (axes.map(|axis| sizes[axis]), axes.map(|axis| steps[axis]))
}

/// The sizes that the kernel needs besides those of its operands.
pub struct AttentionGeometry {
    /// That of the first query, if it is given.
    pub first_position: Option<Dim>,
    /// The items of the padded batch and the tokens of each, if the operands are only its real tokens.
    padded: Option<[Dim; 2]>,
}

impl Internal for Attention {
    type Inputs = AttentionInputs;

    fn schema() -> Schema {
        Schema::new("Attention").widens()
    }

    fn own_schema(&self) -> Schema {
        if self.reads_halves { Schema::new("Attention") } else { Self::schema() }
    }
}

impl Op for Attention {
    type Geometry = AttentionGeometry;

    fn infer(&self, cx: &mut Infer) -> Result<AttentionGeometry> {
        self.infer_after(cx, &Dim::ZERO)
    }

    fn lower(&self, geometry: &AttentionGeometry, cx: &mut Lower) -> Result<Lowered> {
        let (call, padded) =
            (self.call(geometry, cx), geometry.padded.as_ref().map(|sizes| cx.params(sizes)));
        cx.kernel(move |io| {
            let (op, kernel, output) = (&call.op, call.kernel, io.output(0)?);
            let ([_, key_heads, keys, _], _) = layout(io.input(1)?.shape(), op.axes[1]);
            let cache = match op.reads_halves {
                true => KeysAndValues::Halves([operand(io, 1, op.axes[1])?.1, operand(io, 2, op.axes[2])?.1]),
                false => {
                    KeysAndValues::Floats([operand(io, 1, op.axes[1])?.1, operand(io, 2, op.axes[2])?.1])
                }
            };
            let padded = padded.map(|sizes| [0, 1].map(|axis| io.params(sizes)[axis] as usize));
            let keys = padded.map_or(keys, |[_, length]| length);
            let mut lengths = KeyLengths::new();
            let (spec, query, strides) = call.spec(io, [key_heads, keys], output.shape(), &mut lengths)?;
            let output = output.into_slice()?;
            if let (Some([batch, length]), KeysAndValues::Floats([key, value])) = (padded, cache) {
                let positions = io.read::<i64>(TOKENS)?;
                claim_table::<TokenSpan>(batch);
                let spans: SmallVec<[_; 64]> =
                    (0..batch).map(|item| Tokens::span(positions, length, item)).collect();
                let spec = AttentionSpec { batch, queries: length, ..spec };
                kernel.attend_within(io.executor(), &spec, &spans, [query, key, value], output, strides);
            } else {
                kernel.attend(io.executor(), &spec, (query, cache), output, strides);
            }
            Ok(())
        })
    }
}

impl Attention {
    /// The shape rule, where so many `earlier_keys` come before those of K and V.
    pub(super) fn infer_after(&self, cx: &mut Infer, earlier_keys: &Dim) -> Result<AttentionGeometry> {
        let dtype = cx.dtype_in(0, |dtype| dtype == DType::F32 || dtype.is_half())?;
        let has_halves = self.reads_halves && self.axes[1][3] == 3 && self.axes[2][3] == 3 && !cx.has(TOKENS);
        cx.dtype_in(1, |own| own == if has_halves { DType::F16 } else { dtype })?;
        cx.same_dtype(1, [2]).and(cx.same_dtype(0, [SINKS]))?;
        ensure!(self.axes[0][3] == 3 && self.axes[3][3] == 3, Unsupported, "the columns must be contiguous");
        let sizes = |index: usize| {
            cx.shape_of_rank::<4>(index).map(|shape| self.axes[index].map(|axis| &shape[axis]))
        };
        let ([batch, heads, queries, depth], key, value) = (sizes(0)?, sizes(1)?, sizes(2)?);
        for other in [key[0], value[0]] {
            cx.require(
                other.equals(batch).or(other.equals(1)),
                "the keys and values must have the queries' batch",
            )?;
        }
        let key_heads =
            cx.require_equal(key[1], value[1], "the keys and the values must have the same heads")?;
        if *heads != key_heads {
            let divides = heads.equals(heads.floor_div(key_heads.max(1)) * &key_heads);
            cx.require(divides, "the key heads must divide the query heads")?;
        }
        let keys = cx.require_equal(key[2], value[2], "each key must have a value")? + earlier_keys;
        let depth = cx.require_equal(depth, key[3], "the queries and the keys must have one head size")?;
        let mut scores = [batch.clone(), heads.clone(), queries.clone(), keys];
        let mut work = Dim::product(&scores) * (depth + value[3]) * 2;
        let mut padded = None;
        if cx.has(TOKENS) {
            let [items, length, count] = Tokens::infer(cx, TOKENS)?;
            for (own, wanted) in [(batch, &Dim::ONE), (queries, &count), (&scores[3], &count)] {
                cx.require_equal(own, wanted, "the operands must be the real tokens")?;
            }
            // As if the items were equally long.
            work = work.floor_div(items.max(1));
            scores = [items.clone(), heads.clone(), length.clone(), length.clone()];
            padded = Some([items, length]);
        }
        if cx.has(MASK) {
            cx.dtype_in(MASK, |own| own == dtype || own == DType::Bool)?;
            cx.broadcast_to(cx.shape(MASK)?, &scores)?;
        }
        if cx.has(KEPT) {
            cx.dtype_in(KEPT, |own| own == DType::Bool)?;
            cx.broadcast_to(cx.shape(KEPT)?, &scores)?;
        }
        if cx.has(KEY_LENGTHS) {
            cx.dtype_in(KEY_LENGTHS, |own| own == DType::I64)?;
            cx.require_equal(
                Dim::product(cx.shape(KEY_LENGTHS)?),
                &scores[0],
                "each item needs a number of keys",
            )?;
        }
        if cx.has(SINKS) {
            cx.require_equal(Dim::product(cx.shape(SINKS)?), heads, "each head needs a sink")?;
        }
        let mut shape = [batch, heads, queries, value[3]];
        (shape.into_iter().zip(self.axes[3])).for_each(|(size, axis)| shape[axis] = size);
        cx.output(0, dtype, shape);
        cx.work(work);
        let first_position = cx.has(FIRST_POSITION).then(|| cx.dim(FIRST_POSITION)).transpose()?;
        Ok(AttentionGeometry { first_position, padded })
    }

    /// Chooses the kernel of the node that is being lowered.
    pub(super) fn call(&self, geometry: &AttentionGeometry, cx: &mut Lower) -> AttentionCall {
        let kernel = kernels::Attention::select(cx.target());
        cx.uses(kernel.id());
        let first_position = geometry.first_position.as_ref().map(|position| cx.param(position));
        AttentionCall { op: *self, kernel, first_position }
    }
}

/// Room for the number of keys of each item.
pub(super) type KeyLengths = SmallVec<[usize; 64]>;

/// What a lowered [`Attention`] keeps.
pub(super) struct AttentionCall {
    op: Attention,
    pub kernel: kernels::Attention,
    first_position: Option<Param>,
}

impl AttentionCall {
    /// The kernel's options for one run, its queries, and the strides of an output of this shape.
    pub fn spec<'s, 'a: 's>(
        &self,
        io: &Io<'a>,
        [key_heads, keys]: [usize; 2],
        output: &[usize],
        lengths: &'s mut KeyLengths,
    ) -> Result<(AttentionSpec<'s>, Heads<'s>, [usize; 3])> {
        let op = &self.op;
        let ([.., head_size], query) = operand(io, 0, op.axes[0])?;
        let mask = match io.optional(MASK).map(|mask| (mask, layout(mask.shape(), [0, 1, 2, 3]).1)) {
            None => Mask::None,
            Some((mask, strides)) if mask.dtype() == DType::Bool => {
                Mask::Boolean(Heads { data: mask.as_bytes(), strides })
            }
            Some((mask, strides)) => Mask::Additive(Heads { data: mask.as_slice()?, strides }),
        };
        let given = io.read_optional::<i64>(KEY_LENGTHS)?;
        claim_table::<usize>(given.map_or(0, <[i64]>::len));
        for &length in given.unwrap_or_default() {
            ensure!(
                (0..=keys as i64).contains(&length),
                InvalidInput,
                "an item cannot have {length} of {keys} keys"
            );
            lengths.push(length as usize);
        }
        let ([batch, query_heads, queries, value_size], [per_item, per_head, per_row, _]) =
            layout(output, op.axes[3]);
        let spec = AttentionSpec {
            batch,
            query_heads,
            key_heads,
            queries,
            keys,
            head_size,
            value_size,
            mask,
            kept: io
                .optional(KEPT)
                .map(|kept| Heads { data: kept.as_bytes(), strides: layout(kept.shape(), [0, 1, 2, 3]).1 }),
            scale: op.scale.unwrap_or_else(|| (head_size.max(1) as f32).sqrt().recip()),
            softcap: op.softcap,
            key_lengths: given.map(|_| &lengths[..]),
            first_position: self.first_position.map(|position| io.param(position) as isize),
            right_padded: op.right_padded,
            look_back: op.look_back,
            look_ahead: op.look_ahead,
            sinks: io.read_optional(SINKS)?,
            zero_if_masked: op.zero_if_masked,
            zero_if_nan: op.zero_if_nan,
        };
        Ok((spec, query, [per_item, per_head, per_row]))
    }
}

/// The sizes and the elements of Q, K or V.
fn operand<'a, T: Element>(
    io: &Io<'a>,
    index: usize,
    axes: [usize; 4],
) -> Result<([usize; 4], Heads<'a, T>)> {
    let (sizes, strides) = layout(io.input(index)?.shape(), axes);
    Ok((sizes, Heads { data: io.read(index)?, strides }))
}
