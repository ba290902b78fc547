//! The rules that forbid or discourage next tokens, and NGramRepeatBlock, which is one of them alone.

use super::timestamps::Timestamps;
use super::{Kind, token};
use crate::support::number::scalar_input;
use crate::support::prelude::*;

const MIN_LENGTH: usize = 2;
const PRESENCE_MASK: usize = 7;
const PROCESSOR: usize = 11;
const TEMPERATURE: usize = 14;

/// The score of a forbidden token.
pub(super) const FORBIDDEN: f32 = f32::MIN;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("NGramRepeatBlock").inputs(2..=2).widens(), |attrs| {
        let size = attrs.require("ngram_size")?;
        ensure!(size > 0, InvalidModel, "ngram_size must be positive");
        Ok(RepeatBlock { size })
    });
}

/// The tokens that would make the last `size` tokens of a sequence repeat earlier ones.
fn repeating<T: Copy + PartialEq>(sequence: &[T], size: usize, mut forbid: impl FnMut(T)) {
    let Some(start) = sequence.len().checked_sub(size).filter(|_| size > 0) else { return };
    for run in CancelCheck::default().during(size, sequence.windows(size)) {
        if run[..size - 1] == sequence[start + 1..] {
            forbid(run[size - 1]);
        }
    }
}

/// The rules that attributes give.
pub(super) struct Rules {
    kind: Kind,
    end: Option<usize>,
    /// The length of the runs of tokens that may not repeat; 0 for none.
    unique_runs: usize,
    temperature: f32,
    presence_penalty: f32,
    timestamps: Option<Timestamps>,
}

/// The rules of one run.
pub(super) struct Bound<'a> {
    rules: &'a Rules,
    shortest: i32,
    repetition_penalty: f32,
    temperature: f32,
    allowed: Option<&'a [i32]>,
    /// A row for each item, as is the next.
    allowed_first: Option<&'a [i32]>,
    present: Option<&'a [i32]>,
    timestamps: Option<&'a Timestamps>,
}

impl Rules {
    pub fn parse(attrs: &Attrs, kind: Kind) -> Result<Self> {
        Ok(Self {
            kind,
            end: token(attrs, "eos_token_id")?,
            unique_runs: attrs.or("no_repeat_ngram_size", 0)?,
            temperature: attrs.or("temperature", 1.0)?,
            presence_penalty: attrs.or("presence_penalty", 0.0)?,
            timestamps: Timestamps::parse(attrs)?,
        })
    }

    /// Reads and checks the inputs that give the other rules.
    pub fn bind<'a, 'b: 'a>(&'a self, io: &Io<'b>, batch: usize, vocabulary: usize) -> Result<Bound<'a>> {
        let mask = |index: usize, name: &str, rows: usize| {
            let mask = io.read_optional::<i32>(index)?;
            let fits = mask.is_none_or(|mask| Some(mask.len()) == rows.checked_mul(vocabulary));
            ensure!(fits, InvalidInput, "`{name}` must have {rows} rows of {vocabulary} tokens");
            Ok(mask)
        };
        let first = self.kind.penalty_input();
        let repetition_penalty = scalar_input(io, first)?.unwrap_or(1.0);
        ensure!(repetition_penalty > 0.0, InvalidInput, "repetition_penalty must be positive");
        let wants_timestamps = scalar_input::<i32>(io, PROCESSOR)? == Some(1);
        let timestamps = self.timestamps.as_ref().filter(|_| wants_timestamps);
        let is_known = timestamps.is_some() || !wants_timestamps || self.kind != Kind::Whisper;
        ensure!(
            is_known,
            InvalidInput,
            "logits_processor 1 needs the attribute beginning_timestamp_token_id"
        );
        Ok(Bound {
            rules: self,
            shortest: scalar_input(io, MIN_LENGTH)?.unwrap_or(0),
            repetition_penalty,
            temperature: scalar_input(io, TEMPERATURE)?.unwrap_or(self.temperature),
            allowed: mask(first + 1, "vocab_mask", 1)?,
            allowed_first: mask(first + 2, "prefix_vocab_mask", batch)?,
            present: if self.kind == Kind::Sampling {
                mask(PRESENCE_MASK, "presence_mask", batch)?
            } else {
                None
            },
            timestamps,
        })
    }
}

impl Bound<'_> {
    /// Changes the `scores` of the token that follows `sequence`, which is one of those of `item`.
    pub fn apply(&self, scores: &mut [f32], sequence: &[i32], item: usize, is_first: bool) {
        let (len, rules) = (scores.len(), self.rules);
        if self.repetition_penalty != 1.0 {
            self.penalize_repeats(scores, sequence);
        }
        repeating(sequence, rules.unique_runs, |token| forbid(scores, Some(token as usize)));
        let allowed_first = self.allowed_first.filter(|_| is_first).map(|all| &all[item * len..]);
        for mask in [self.allowed, allowed_first].into_iter().flatten() {
            scores
                .iter_mut()
                .zip(mask)
                .filter(|(_, allowed)| **allowed == 0)
                .for_each(|(score, _)| *score = FORBIDDEN);
        }
        if (sequence.len() as i64) < self.shortest.into() {
            forbid(scores, rules.end);
        }
        if self.temperature > 0.0 && self.temperature != 1.0 {
            scores.iter_mut().for_each(|score| *score /= self.temperature);
        }
        if let Some(present) = self.present {
            let counts = present[item * len..].iter();
            scores
                .iter_mut()
                .zip(counts)
                .for_each(|(score, &count)| *score -= count as f32 * rules.presence_penalty);
        }
        if let Some(timestamps) = self.timestamps {
            timestamps.apply(scores, sequence);
        }
    }

    /// Scales the score of each token that has occurred, once however often it has.
    fn penalize_repeats(&self, scores: &mut [f32], sequence: &[i32]) {
        let mut tokens = try_collect(sequence.iter().copied()).unwrap_or_else(refuse);
        tokens.sort_unstable();
        tokens.dedup();
        for token in tokens {
            if let Some(score) = scores.get_mut(token as usize) {
                *score = if *score < 0.0 {
                    *score * self.repetition_penalty
                } else {
                    *score / self.repetition_penalty
                };
            }
        }
    }
}

/// Forbids a token, if it is one of the vocabulary.
pub(super) fn forbid(scores: &mut [f32], token: Option<usize>) {
    if let Some(score) = token.and_then(|token| scores.get_mut(token)) {
        *score = FORBIDDEN;
    }
}

/// Gives a score of −∞ to each token that would repeat a run of `size` tokens.
struct RepeatBlock {
    size: usize,
}

impl Op for RepeatBlock {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, |dtype| dtype == DType::I64)?;
        let dtype = cx.dtype_in(1, |dtype| dtype == DType::F32 || dtype.is_half())?;
        let ([batch, _], scores @ [rows, _]) = (cx.shape_of_rank(0)?, cx.shape_of_rank(1)?);
        cx.require_equal(batch, rows, "each sequence needs its scores")?;
        cx.output(0, dtype, scores);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let size = self.size;
        cx.kernel(move |io| {
            let (tokens, scores) = (io.read::<i64>(0)?, io.write::<f32>(0)?);
            let (len, vocabulary, mut stranger) = (io.input(0)?.shape()[1], io.input(1)?.shape()[1], None);
            scores.copy_from_slice(io.read(1)?);
            for (scores, sequence) in scores.chunks_exact_mut(vocabulary).zip(tokens.chunks_exact(len.max(1)))
            {
                sardonyx_ir::check_cancelled()?;
                repeating(sequence, size, |token| match scores.get_mut(token as usize) {
                    Some(score) => *score = f32::NEG_INFINITY,
                    None => stranger = Some(token),
                });
            }
            stranger.map_or(Ok(()), |token| {
                bail!(InvalidInput, "token {token} is outside a vocabulary of {vocabulary}")
            })
        })
    }
}
