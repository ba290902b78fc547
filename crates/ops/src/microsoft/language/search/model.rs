//! The subgraphs of a search: which it has, and what their inputs and outputs mean.
//!
//! | Family | First step | Decoder's inputs |
//! |---|---|---|
//! | GPT | `init_decoder`, or else `decoder` | tokens, positions, mask, caches |
//! | T5, Whisper | `encoder`, and `decoder` unless the encoder gives scores too | tokens, context, caches, the source's keys and values |
//!
//! A decoder's outputs are the scores and the new caches.

use std::sync::Arc;

use sardonyx_ir::declared_shape;
use sardonyx_ir::model::{DeclaredDim, Graph, ValueInfo};

use super::{Kind, token};
use crate::support::prelude::*;

pub(super) const DECODER: &str = "decoder";
pub(super) const ENCODER: &str = "encoder";
const FIRST_DECODER: &str = "init_decoder";
const FORCED_TOKENS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    /// A decoder alone. Each of its caches is keys and values, stacked.
    Gpt,
    /// An encoder of tokens, and a decoder.
    T5,
    /// An encoder of sound, and a decoder.
    Whisper,
}

/// What a decoder may be told about the source, in this order, and under these names.
pub(super) const CONTEXT: [&str; 3] =
    ["encoder_input_ids", "encoder_attention_mask", "encoder_hidden_states"];

pub(super) struct Model {
    pub family: Family,
    /// The graph that reads the prompt.
    pub first: &'static str,
    /// Which of [`CONTEXT`] the decoder takes.
    pub context: [bool; 3],
    /// The heads and the head size of each cache.
    pub caches: Vec<[usize; 2]>,
    /// How many scores the decoder declares for a token.
    pub scores: Option<usize>,
    /// Whether the decoder takes the whole sequence in each step, rather than its last token.
    pub rereads: bool,
    pub mask_input: usize,
    pub pad: i32,
    start: Option<usize>,
}

fn declared_size(value: &ValueInfo, from_end: usize) -> Option<usize> {
    match declared_shape(value)?.iter().rev().nth(from_end)? {
        DeclaredDim::Size(size @ 1..) => Some(*size as usize),
        _ => None,
    }
}

impl Model {
    pub fn parse(attrs: &Attrs, kind: Kind, pad: i32) -> Result<Self> {
        let code = attrs.or("model_type", if kind == Kind::Whisper { 2usize } else { 0 })?;
        let Some(&family) = [Family::Gpt, Family::T5, Family::Whisper].get(code) else {
            bail!(InvalidModel, "model_type cannot be {code}")
        };
        let decoder: Arc<Graph> = attrs.require(DECODER)?;
        let (encoder, first_decoder) =
            (attrs.get::<Arc<Graph>>(ENCODER)?, attrs.get::<Arc<Graph>>(FIRST_DECODER)?);
        let takes = |name: &str| decoder.inputs.iter().any(|input| input.name == name);
        ensure!(
            !takes("past_sequence_length"),
            Unsupported,
            "a decoder with shared cache buffers is not supported"
        );
        let with_scores = attrs.or("decoder_output_cross_qk", false)?;
        ensure!(!with_scores, Unsupported, "attribute `decoder_output_cross_qk` is not supported");

        let (context, count) = (CONTEXT.map(takes), decoder.outputs.len().saturating_sub(1));
        let (first, first_cache) = match (family, &encoder) {
            (Family::Gpt, _) => (if first_decoder.is_some() { FIRST_DECODER } else { DECODER }, 3),
            (_, None) => bail!(InvalidModel, "attribute `{ENCODER}` is missing"),
            (_, Some(encoder)) => {
                // An encoder that makes the first step gives scores, its hidden states and the caches first.
                let (found, decodes) = (encoder.outputs.len(), encoder.outputs.len() == 2 * count + 2);
                let fits = decodes || (found == count && !context[2]);
                ensure!(
                    fits,
                    InvalidModel,
                    "`{ENCODER}` has {found} outputs, which do not fit a decoder of {count} caches"
                );
                (if decodes { ENCODER } else { DECODER }, 1 + context.iter().filter(|&&taken| taken).count())
            }
        };
        let pasts = decoder.inputs.get(first_cache..first_cache + count).filter(|_| count > 0);
        let pasts = pasts
            .ok_or_else(|| error!(InvalidModel, "`{DECODER}` must take and give a cache for each layer"))?;
        let caches = pasts.iter().zip(&decoder.outputs[1..]).map(|(past, present)| {
            let size = |from_end| declared_size(present, from_end).or(declared_size(past, from_end));
            let unknown = || error!(InvalidModel, "`{}` must declare its heads and their size", present.name);
            size(2).zip(size(0)).map(<[usize; 2]>::from).ok_or_else(unknown)
        });
        Ok(Self {
            family,
            first,
            context,
            caches: caches.collect::<Result<_>>()?,
            scores: declared_size(&decoder.outputs[0], 0),
            rereads: family != Family::Gpt && declared_size(&decoder.inputs[0], 0) != Some(1),
            mask_input: kind.penalty_input() + 3,
            pad,
            start: token(attrs, "decoder_start_token_id")?,
        })
    }

    /// The shape of a cache that holds `tokens` tokens for each of `rows` sequences.
    pub fn cache_shape<T: From<usize>>(&self, [heads, size]: [usize; 2], rows: T, tokens: T) -> Vec<T> {
        let stacked = (self.family == Family::Gpt).then(|| 2.into());
        stacked.into_iter().chain([rows, heads.into(), tokens, size.into()]).collect()
    }

    /// The tokens that each item's sequences start with, as `[batch, length]`.
    pub fn prompt(&self, io: &Io) -> Result<Tensor> {
        let source = io.input(0)?;
        let given = if self.family == Family::Gpt { Some(source) } else { io.optional(FORCED_TOKENS) };
        let Some(given) = given else {
            let start =
                self.start.ok_or_else(|| error!(InvalidModel, "decoder_start_token_id is missing"))?;
            return Ok(Tensor::new(&[source.shape()[0], 1], try_filled(start as i32, source.shape()[0])?)?);
        };
        Ok(given.to_tensor()?)
    }

    /// Infers the subgraphs. Gives the shape of the prompt.
    pub fn infer(&self, cx: &mut Infer) -> Result<[Dim; 2]> {
        let prompt = self.check_inputs(cx)?;
        let [rows, past, new] = ["beams", "past_tokens", "new_tokens"].map(|hint| cx.fresh(hint, None));
        let new = if self.first == DECODER || self.rereads { new } else { Dim::ONE };
        let caches = |rows: &Dim, past: &Dim| -> Vec<Descriptor> {
            let shapes = self.caches.iter().map(|&cache| self.cache_shape(cache, rows.clone(), past.clone()));
            shapes.map(|shape| TensorDescriptor::new(DType::F32, shape).into()).collect()
        };
        let gpt_inputs = |rows: &Dim, past: &Dim, new: &Dim| {
            [vec![ids([rows, new]), ids([rows, new]), ids([rows, &(past + new)])], caches(rows, past)]
                .concat()
        };
        let inputs = if self.family == Family::Gpt {
            if self.first == FIRST_DECODER {
                cx.subgraph(FIRST_DECODER, gpt_inputs(&prompt[0], &Dim::ZERO, &prompt[1]))?;
            }
            gpt_inputs(&rows, &past, &new)
        } else {
            let source = Descriptor::from(cx.tensor(0)?.without_content());
            let inputs = self.encoder_inputs(source.clone(), source.clone(), ids(prompt.each_ref()));
            // An encoder that cannot run says why when it is tried.
            let Some(outputs) = cx.subgraph(ENCODER, inputs)? else { return Ok(prompt) };
            let context = self.context_of([&source, &source], &outputs).map(|value| with_rows(value, &rows));
            let keys =
                outputs[outputs.len() - self.caches.len()..].iter().map(|value| with_rows(value, &rows));
            [vec![ids([&rows, &new])], context.collect(), caches(&rows, &past), keys.collect()].concat()
        };
        cx.subgraph(DECODER, inputs)?;
        Ok(prompt)
    }

    /// The encoder's inputs, as descriptors or as values.
    pub fn encoder_inputs<T>(&self, source: T, mask: T, prompt: T) -> Vec<T> {
        let (mask, prompt) =
            ((self.family == Family::T5).then_some(mask), (self.first == ENCODER).then_some(prompt));
        [Some(source), mask, prompt].into_iter().flatten().collect()
    }

    /// What the decoder takes of the source, its mask and the encoder's outputs.
    pub fn context_of<'a, T>(
        &self,
        [source, mask]: [&'a T; 2],
        encoded: &'a [T],
    ) -> impl Iterator<Item = &'a T> {
        let all = [Some(source), Some(mask), encoded.get(1)];
        all.into_iter().zip(self.context).filter_map(|(value, is_taken)| value.filter(|_| is_taken))
    }

    fn check_inputs(&self, cx: &mut Infer) -> Result<[Dim; 2]> {
        let is_id = |dtype| dtype == DType::I32;
        let batch = if self.family == Family::Whisper {
            ensure!(!self.context[1], InvalidModel, "Whisper's decoder cannot take `{}`", CONTEXT[1]);
            cx.dtype_in(0, DType::is_float).and(cx.shape_of_rank::<3>(0))?[0].clone()
        } else {
            let shape = cx.dtype_in(0, is_id).and(cx.shape_of_rank::<2>(0))?;
            if cx.has(self.mask_input) {
                let mask = cx.dtype_in(self.mask_input, is_id).and(cx.shape_of_rank::<2>(self.mask_input))?;
                for (own, wanted) in mask.iter().zip(shape) {
                    cx.require_equal(own, wanted, "the attention mask must match the tokens")?;
                }
            }
            if self.family == Family::Gpt {
                return Ok(shape.clone());
            }
            shape[0].clone()
        };
        if !cx.has(FORCED_TOKENS) {
            return Ok([batch, Dim::ONE]);
        }
        let [own, len] = cx.dtype_in(FORCED_TOKENS, is_id).and(cx.shape_of_rank(FORCED_TOKENS))?;
        Ok([cx.require_equal(batch, own, "each item needs its decoder_input_ids")?, len.clone()])
    }
}

fn ids(shape: [&Dim; 2]) -> Descriptor {
    TensorDescriptor::new(DType::I32, shape).into()
}

/// A tensor like `value`, but with `rows` as its first size.
fn with_rows(value: &Descriptor, rows: &Dim) -> Descriptor {
    match (value.dtype(), value.shape()) {
        (Some(dtype), Some([_, rest @ ..])) => {
            TensorDescriptor::new(dtype, [rows].into_iter().chain(rest)).into()
        }
        (dtype, _) => TensorDescriptor::unranked(dtype).into(),
    }
}
