//! `sardonyx.RealTokens`: finding, in each run, the tokens of a padded batch that the outputs depend on.

use std::ops::Range;

use super::attention::layout;
use crate::support::indexed::copy_grain;
use crate::support::prelude::*;

/// A key is padding if its additive mask is at most this in every row. The usual masks are −10,000 and below.
const HIDDEN: f32 = -9000.0;
/// Each row must then have a key whose mask is at least this, or the padding could get a weight after all.
const VISIBLE: f32 = -1000.0;
/// An input beyond this could make a score that outweighs a mask.
const MODERATE: f32 = 1e4;

/// What an input of [`RealTokens`] says about the tokens that are needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// It is an attention mask, which needs the keys that it shows.
    Mask {
        /// Whether the queries are the tokens themselves, so that only the rows of real ones count.
        is_packed: bool,
    },
    /// It has the number of keys that each item's attention reads.
    KeyLengths,
    /// It has the batch on its first axis and the tokens on `axis`. A token is needed where it is not zero.
    Weights {
        axis: usize,
        /// Whether a token is needed where it is zero instead.
        inverted: bool,
    },
    /// It has the first position, and the number, of tokens that every item needs.
    Positions,
    /// It is a `float32` input of the model. An item that has a huge value or a NaN needs all its tokens.
    Moderate,
}

inputs! {
    /// What [`RealTokens`] reads.
    pub struct RealTokensInputs {
        /// The number of items, and of tokens in each.
        sizes: Name = 0,
        /// One for each [`Need`].
        evidence: Vec<Name> = 1,
    }
}

/// Gives the positions, counted over the whole batch, of each item's tokens from the first that is needed to the last.
#[derive(Clone, Debug)]
pub struct RealTokens(pub Vec<Need>);

impl Internal for RealTokens {
    type Inputs = RealTokensInputs;

    fn schema() -> Schema {
        Schema::new("RealTokens").stands_for("finding the real tokens from the mask")
    }
}

impl Op for RealTokens {
    type Geometry = Vec<Dim>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<Dim>> {
        let sizes = cx.dims(0)?;
        let count = cx.fresh("real_tokens", Some(Dim::product(&sizes)));
        cx.output(0, DType::I64, [count]);
        Ok(sizes)
    }

    fn lower(&self, sizes: &Vec<Dim>, cx: &mut Lower) -> Result<Lowered> {
        let (needs, sizes) = (self.0.clone(), cx.params(sizes));
        cx.kernel(move |io| {
            let [batch, length] = [0, 1].map(|axis| io.params(sizes)[axis] as usize);
            let evidence = try_collect_results(
                (1..).zip(&needs).map(|(index, &need)| Evidence::new(need, io.input(index)?)),
            )?;
            let (mut spans, size) =
                (try_filled(0..0, batch)?, evidence.iter().map(|own| own.tensor.len()).sum::<usize>());
            io.executor().parallel_chunks(
                "real tokens",
                &mut spans,
                1,
                copy_grain(size / batch.max(1)),
                |first, spans| {
                    for (item, span) in (first..).zip(spans) {
                        let needed = evidence.iter().map(|own| own.needed(item, length)).fold(0..0, hull);
                        let is_safe =
                            !needed.is_empty() && evidence.iter().all(|own| own.allows(item, &needed));
                        *span = if is_safe { needed } else { 0..length };
                    }
                },
            );
            let own = |(item, span): (usize, &Range<usize>)| {
                span.clone().map(move |token| (item * length + token) as i64)
            };
            io.set(0, Tensor::vector(try_collect(spans.iter().enumerate().flat_map(own))?))
        })
    }
}

/// The shortest range that has both.
fn hull(a: Range<usize>, b: Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b,
        (_, true) => a,
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

/// Widens `known` to the first and the last token that `is_needed`.
fn widened(known: Range<usize>, length: usize, is_needed: impl Fn(usize) -> bool) -> Range<usize> {
    let (before, after) = if known.is_empty() { (length, 0) } else { (known.start, known.end) };
    let first = (0..before).find(|&token| is_needed(token));
    let last = (after..length).rfind(|&token| is_needed(token));
    first.into_iter().chain(last).fold(known, |all, token| hull(all, token..token + 1))
}

/// One input in one run.
struct Evidence<'a> {
    need: Need,
    tensor: TensorView<'a>,
    /// Its elements, if they are of that type.
    floats: &'a [f32],
    integers: &'a [i64],
}

impl<'a> Evidence<'a> {
    fn new(need: Need, tensor: TensorView<'a>) -> Result<Self> {
        let (floats, integers) =
            (tensor.as_slice().unwrap_or_default(), tensor.as_slice().unwrap_or_default());
        let fits = match need {
            Need::Mask { .. } => matches!(tensor.dtype(), DType::F32 | DType::Bool),
            Need::KeyLengths | Need::Positions => tensor.dtype() == DType::I64,
            Need::Weights { .. } => tensor.dtype() != DType::String,
            Need::Moderate => tensor.dtype() == DType::F32,
        };
        ensure!(fits, Internal, "{need:?} cannot be of {}", tensor.dtype());
        Ok(Self { need, tensor, floats, integers })
    }

    /// The number of a mask's queries, and for each of an item's heads a function of the query and the key that gives the mask.
    fn heads(&self, item: usize) -> (usize, impl Iterator<Item = impl Fn(usize, usize) -> f32>) {
        let (([_, heads, queries, _], strides), flags) =
            (layout(self.tensor.shape(), [0, 1, 2, 3]), self.tensor.as_bytes());
        let head = move |head: usize| {
            move |query: usize, key: usize| {
                let at = item * strides[0] + head * strides[1] + query * strides[2] + key * strides[3];
                self.floats
                    .get(at)
                    .copied()
                    .unwrap_or_else(|| if flags[at] == 0 { f32::NEG_INFINITY } else { 0.0 })
            }
        };
        (queries, (0..heads).map(head))
    }

    /// The tokens of an item that this input needs.
    fn needed(&self, item: usize, length: usize) -> Range<usize> {
        let clamp = |position: i64| position.clamp(0, length as i64) as usize;
        match self.need {
            Need::Mask { .. } => {
                let (queries, heads) = self.heads(item);
                heads.fold(0..0, |known, mask| {
                    let shows = |query, key| mask(query, key) > HIDDEN || mask(query, key).is_nan();
                    (0..queries).fold(known, |known, query| widened(known, length, |key| shows(query, key)))
                })
            }
            Need::KeyLengths => 0..clamp(self.integers[item]),
            Need::Positions => clamp(self.integers[0])..clamp(self.integers[0] + self.integers[1]),
            Need::Weights { axis, inverted } => {
                let (shape, all) = (self.tensor.shape(), self.tensor.as_bytes());
                let (between, tokens, run) = around_axis(&shape[1..], axis - 1);
                let bytes = run * self.tensor.dtype().size();
                widened(0..0, length, |token| {
                    let row = |middle| {
                        &all[((item % shape[0] * between + middle) * tokens + token % tokens) * bytes..]
                            [..bytes]
                    };
                    (0..between).flat_map(row).any(|&byte| (byte == 0) == inverted)
                })
            }
            Need::Moderate => 0..0,
        }
    }

    /// Whether leaving out all but `tokens` of an item keeps the result.
    fn allows(&self, item: usize, tokens: &Range<usize>) -> bool {
        match self.need {
            Need::Mask { is_packed } => {
                let (queries, mut heads) = self.heads(item);
                // A token that sees itself sees a key, whatever its window is.
                heads.all(|mask| match is_packed {
                    true => tokens.clone().all(|token| mask(token, token) >= VISIBLE),
                    false => (0..queries).all(|query| tokens.clone().any(|key| mask(query, key) >= VISIBLE)),
                })
            }
            Need::Moderate => {
                let len = self.floats.len() / self.tensor.shape()[0];
                self.floats[item * len..][..len].iter().fold(true, |all, x| all & (x.abs() <= MODERATE))
            }
            _ => true,
        }
    }
}
