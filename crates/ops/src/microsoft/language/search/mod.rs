//! BeamSearch, WhisperBeamSearch, GreedySearch and Sampling, which generate text by running a decoder in a loop.
//!
//! Each step takes the decoder's scores for the next token ([`decoder`]), applies the rules that forbid or
//! discourage some tokens ([`rules`]), and lets a [`Strategy`] extend the [`Sequences`].

mod beam;
mod decoder;
mod greedy;
mod model;
mod rules;
mod sequences;
mod timestamps;

use std::sync::Arc;

use sardonyx_ir::check_cancelled;
use sardonyx_kernels::Softmax;

use self::beam::Beams;
use self::decoder::Decoder;
use self::greedy::{Greedy, Nucleus};
use self::model::Model;
use self::rules::Rules;
use self::sequences::Sequences;
use crate::microsoft::refuse_inputs;
use crate::support::number::scalar_input;
use crate::support::prelude::*;

const MAX_LENGTH: usize = 1;
const BEAMS: usize = 3;
const RETURNED: usize = 4;
const SEED: usize = 8;
const STEP_SCORES: usize = 2;
const NO_SPEECH: usize = 4;
/// Each step keeps twice this many candidates in order.
const MOST_BEAMS: i64 = 128;

pub(super) fn register(dialect: &mut Dialect) {
    for (name, inputs, outputs, kind) in [
        ("BeamSearch", 5..=12, 3, Kind::Beam),
        ("WhisperBeamSearch", 5..=15, 5, Kind::Whisper),
        ("GreedySearch", 2..=7, 1, Kind::Greedy),
        ("Sampling", 2..=9, 2, Kind::Sampling),
    ] {
        let schema = Schema::new(name).inputs(inputs).outputs(1..=outputs);
        dialect
            .op(schema, move |attrs| Settings::parse(attrs, kind).map(|settings| Search(Arc::new(settings))));
    }
    rules::register(dialect);
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Beam,
    Whisper,
    Greedy,
    Sampling,
}

impl Kind {
    fn has_beams(self) -> bool {
        matches!(self, Self::Beam | Self::Whisper)
    }

    /// The input that holds the repetition penalty. The masks of the vocabulary, of the first token and of the
    /// prompt follow it.
    fn penalty_input(self) -> usize {
        if self.has_beams() { 6 } else { 3 }
    }
}

/// The tokens that end a sequence, and that fill it up afterwards.
#[derive(Clone, Copy)]
struct Endings {
    end: i32,
    pad: i32,
}

/// An attribute that names a token. Negative numbers name none.
fn token(attrs: &Attrs, name: &str) -> Result<Option<usize>> {
    Ok(attrs.get::<i64>(name)?.and_then(|id| usize::try_from(i32::try_from(id).ok()?).ok()))
}

/// A way to choose the next tokens.
trait Strategy {
    /// Adds a token to each sequence, given a row of `scores` for each, and says whether to go on.
    fn extend(&mut self, scores: &mut [f32], sequences: &mut Sequences) -> Result<bool>;

    /// Writes the outputs.
    fn finish(&mut self, sequences: &Sequences, io: &mut Io) -> Result<()>;
}

struct Settings {
    kind: Kind,
    model: Model,
    rules: Rules,
    endings: Endings,
    /// How many of the decoder's scores belong to tokens, if the others are padding.
    vocabulary: Option<usize>,
    stops_early: bool,
    nucleus: Option<Nucleus>,
    no_speech: Option<usize>,
}

impl Settings {
    fn parse(attrs: &Attrs, kind: Kind) -> Result<Self> {
        let id = |name| {
            i32::try_from(attrs.require::<i64>(name)?)
                .map_err(|_| error!(InvalidModel, "`{name}` is out of range"))
        };
        let endings = Endings { end: id("eos_token_id")?, pad: id("pad_token_id")? };
        Ok(Self {
            kind,
            model: Model::parse(attrs, kind, endings.pad)?,
            rules: Rules::parse(attrs, kind)?,
            endings,
            vocabulary: token(attrs, "vocab_size")?.filter(|&size| size > 0),
            stops_early: attrs.or("early_stopping", false)?,
            nucleus: (kind == Kind::Sampling).then(|| Nucleus::parse(attrs)).transpose()?,
            no_speech: token(attrs, "no_speech_token_id")?,
        })
    }

    fn run(&self, io: &mut Io, log_softmax: Softmax, [longest, beams, returned]: [usize; 3]) -> Result<()> {
        let prompt = self.model.prompt(io)?;
        let mut sequences = Sequences::new(prompt.view(), beams, longest)?;
        let (mut decoder, batch) = (Decoder::start(&self.model, io, &prompt)?, prompt.shape()[0]);
        let vocabulary = self.vocabulary.or(self.model.scores).unwrap_or(decoder.vocabulary());
        let rules = self.rules.bind(io, batch, vocabulary)?;
        let mut strategy: Box<dyn Strategy> = match self.kind.has_beams() {
            true => Box::new(Beams::new(self, io, [batch, beams, returned, longest], vocabulary)?),
            false => Box::new(Greedy::new(self, batch, scalar_input(io, SEED)?)?),
        };
        let mut scores = TensorBuf::zeros(DType::F32, &[batch, beams, vocabulary])?;
        let scores = scores.as_mut_slice::<f32>()?;
        let record = io.write_optional::<f32>(STEP_SCORES)?.unwrap_or_default();
        record.fill(0.0);
        let mut record = record.chunks_exact_mut(scores.len());
        for step in 0.. {
            check_cancelled()?;
            decoder.read_scores(scores, vocabulary)?;
            if self.kind.has_beams() {
                log_softmax.log_softmax(io.executor(), vocabulary, None, scores);
            }
            if let Some(silences) = io.write_optional::<f32>(NO_SPEECH)? {
                let Some(token) = self.no_speech.filter(|&token| token < vocabulary) else {
                    bail!(InvalidModel, "no_speech_token_id must be in the vocabulary")
                };
                let items = scores.chunks(beams * vocabulary);
                silences.iter_mut().zip(items).for_each(|(silence, scores)| *silence = scores[token].exp());
            }
            for (row, scores) in scores.chunks_exact_mut(vocabulary).enumerate() {
                rules.apply(scores, sequences.row(row), row / beams, step == 0);
            }
            let goes_on = strategy.extend(scores, &mut sequences)?;
            record.next().into_iter().for_each(|place| place.copy_from_slice(scores));
            if !goes_on || sequences.len() == longest {
                break;
            }
            decoder.advance(io, &sequences)?;
        }
        if self.kind == Kind::Sampling {
            io.set(1, TensorView::new(&[batch, vocabulary], scores)?.to_tensor()?)?;
        }
        strategy.finish(&sequences, io)
    }
}

struct Search(Arc<Settings>);

impl Op for Search {
    /// The greatest length, the beams of an item, and how many of them are returned.
    type Geometry = [Dim; 3];

    fn infer(&self, cx: &mut Infer) -> Result<[Dim; 3]> {
        let settings = &*self.0;
        refuse_inputs(cx, &[(12, "cross_qk_layer_head"), (13, "extra_decoding_ids")])?;
        ensure!(!cx.wants(3), Unsupported, "output `cross_qk` is not supported");
        let [batch, prompt] = settings.model.infer(cx)?;
        let longest = cx.dim(MAX_LENGTH)?;
        cx.require(prompt.ge(1), "the prompt cannot be empty")?;
        cx.require(longest.gt(&prompt), "max_length must exceed the length of the prompt")?;
        let vocabulary = settings.vocabulary.or(settings.model.scores).map(Dim::from);
        let vocabulary =
            || vocabulary.clone().ok_or_else(|| error!(InvalidModel, "the scores need a vocab_size"));
        if !settings.kind.has_beams() {
            cx.output(0, DType::I32, [&batch, &longest]);
            if cx.wants(1) {
                cx.output(1, DType::F32, [batch, vocabulary()?]);
            }
            return Ok([longest, Dim::ONE, Dim::ONE]);
        }
        let (beams, returned) = (cx.dim(BEAMS)?, cx.dim(RETURNED)?);
        cx.require(beams.le(MOST_BEAMS), format_args!("num_beams cannot exceed {MOST_BEAMS}"))?;
        cx.require(
            returned.ge(1).and(returned.le(&beams)),
            "num_return_sequences must be from 1 to num_beams",
        )?;
        cx.output(0, DType::I32, [&batch, &returned, &longest]);
        cx.output(1, DType::F32, [&batch, &returned]);
        if cx.wants(STEP_SCORES) {
            cx.output(
                STEP_SCORES,
                DType::F32,
                [&longest - prompt, batch.clone(), beams.clone(), vocabulary()?],
            );
        }
        cx.output(NO_SPEECH, DType::F32, [batch]);
        Ok([longest, beams, returned])
    }

    fn lower(&self, sizes: &[Dim; 3], cx: &mut Lower) -> Result<Lowered> {
        let (settings, sizes) = (self.0.clone(), cx.params(sizes));
        let log_softmax = Softmax::select(cx.target());
        cx.kernel(move |io| {
            settings.run(io, log_softmax, std::array::from_fn(|i| io.params(sizes)[i] as usize))
        })
    }
}
