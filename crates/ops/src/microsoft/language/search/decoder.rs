//! Running the subgraphs of a search, and keeping their caches in step with the beams.

use sardonyx_tensor::{Value, ValueRef};

use super::model::{DECODER, ENCODER, Family, Model};
use super::sequences::Sequences;
use crate::support::prelude::*;

/// The first step has one row for each item, since its beams are all alike. Later ones have a row for each beam.
pub(super) struct Decoder<'a> {
    model: &'a Model,
    rows: usize,
    /// The tokens in the caches.
    past: usize,
    caches: Vec<Tensor>,
    /// The inputs before the caches and those after them, which are the same for all beams of an item.
    context: Vec<Tensor>,
    source_keys: Vec<Tensor>,
    /// Which tokens of input 0 are more than padding.
    mask: Tensor,
    /// For each item of a GPT, the position of the first token after its prompt.
    next_positions: Vec<i32>,
    /// `[rows, tokens, scores]`.
    logits: Tensor,
}

impl<'a> Decoder<'a> {
    /// Reads the source, if there is one, and the prompt.
    pub fn start(model: &'a Model, io: &mut Io, prompt: &Tensor) -> Result<Self> {
        let (rows, len, mask) = (prompt.shape()[0], prompt.shape()[1], source_mask(model, io)?);
        let empty =
            |&cache| TensorBuf::zeros(DType::F32, &model.cache_shape(cache, rows, 0)).map(Tensor::from);
        let mut this = Self {
            model,
            rows,
            past: 0,
            caches: try_collect_results(model.caches.iter().map(empty))?,
            context: Vec::new(),
            source_keys: Vec::new(),
            mask: mask.clone(),
            next_positions: Vec::new(),
            logits: Tensor::scalar(0f32),
        };
        if model.family == Family::Gpt {
            let positions = this.count_positions(prompt)?;
            this.run(io, model.first, &[prompt.clone(), positions, mask], len)?;
            return Ok(this);
        }
        let source = io.input(0)?.to_tensor()?;
        let inputs = model.encoder_inputs(ValueRef::from(&source), (&mask).into(), prompt.into());
        let mut outputs = tensors(io.run_body(ENCODER, &inputs)?)?;
        this.context = model.context_of([&source, &mask], &outputs).cloned().collect();
        this.source_keys = outputs.split_off(outputs.len() - model.caches.len());
        let fits = |value: &Tensor| value.shape().first() == Some(&rows) && value.dtype() != DType::String;
        ensure!(
            this.context.iter().chain(&this.source_keys).all(fits),
            InvalidModel,
            "`{ENCODER}` must keep the batch"
        );
        if model.first == ENCODER {
            outputs.remove(1);
            this.accept(outputs, len)?;
        } else {
            this.run(io, DECODER, std::slice::from_ref(prompt), len)?;
        }
        Ok(this)
    }

    /// The position of each token of a prompt, in which padding does not count.
    fn count_positions(&mut self, prompt: &Tensor) -> Result<Tensor> {
        let (mut positions, len) = (try_filled(0, prompt.len())?, prompt.shape()[1]);
        for (positions, tokens) in positions.chunks_mut(len).zip(prompt.as_slice::<i32>()?.chunks(len)) {
            let mut count = 0;
            for (position, _) in
                positions.iter_mut().zip(tokens).filter(|(_, token)| **token != self.model.pad)
            {
                (*position, count) = (count, count + 1);
            }
            try_push(&mut self.next_positions, count)?;
        }
        Ok(Tensor::new(prompt.shape(), positions)?)
    }

    /// How many scores the model gives for a token.
    pub fn vocabulary(&self) -> usize {
        self.logits.shape()[2]
    }

    /// Fills a row of `scores` for each beam with the first `vocabulary` scores of its next token.
    pub fn read_scores(&self, scores: &mut [f32], vocabulary: usize) -> Result<()> {
        let (logits, width) = (self.logits.as_slice::<f32>()?, self.vocabulary());
        ensure!(
            vocabulary <= width,
            InvalidModel,
            "the decoder gives {width} scores for {vocabulary} tokens"
        );
        let (sharing, row_len) = (scores.len() / vocabulary / self.rows, logits.len() / self.rows);
        for (row, scores) in scores.chunks_exact_mut(vocabulary).enumerate() {
            scores.copy_from_slice(&logits[(row / sharing + 1) * row_len - width..][..vocabulary]);
        }
        Ok(())
    }

    /// Reads the last token of each sequence.
    pub fn advance(&mut self, io: &mut Io, sequences: &Sequences) -> Result<()> {
        let (rows, len) = (sequences.parents().len(), sequences.len());
        let parents = try_collect(sequences.parents().iter().map(|parent| parent / (rows / self.rows)))?;
        if rows != self.rows {
            for value in self.context.iter_mut().chain(&mut self.source_keys) {
                *value = take_rows(value, 0, &parents)?;
            }
        }
        if !parents.iter().copied().eq(0..self.rows) {
            for cache in &mut self.caches {
                *cache = take_rows(cache, cache.rank() - 4, &parents)?;
            }
        }
        self.rows = rows;

        let new = if self.model.rereads { len } else { 1 };
        let mut inputs = vec![table(rows, new, |row, column| sequences.row(row)[len - new + column])?];
        if self.model.family == Family::Gpt {
            let (mask, prompt, beams) =
                (self.mask.as_slice()?, self.mask.shape()[1], rows / self.mask.shape()[0]);
            let generated = (len - 1 - prompt) as i32;
            inputs.push(table(rows, 1, |row, _| self.next_positions[row / beams].saturating_add(generated))?);
            inputs.push(table(rows, self.past + 1, |row, column| match column < prompt {
                true => mask[row / beams * prompt + column],
                false => 1,
            })?);
        }
        self.run(io, DECODER, &inputs, 1)
    }

    fn run(&mut self, io: &mut Io, graph: &str, first: &[Tensor], tokens: usize) -> Result<()> {
        let all = first.iter().chain(&self.context).chain(&self.caches).chain(&self.source_keys);
        let outputs = io.run_body(graph, &try_collect(all.map(ValueRef::from))?)?;
        self.accept(tensors(outputs)?, tokens)
    }

    /// Takes the scores and the caches after `tokens` more tokens. The decoder's plan relies on the caches' shapes.
    fn accept(&mut self, mut outputs: Vec<Tensor>, tokens: usize) -> Result<()> {
        let count = self.model.caches.len();
        ensure!(
            outputs.len() == 1 + count,
            InvalidModel,
            "the first step must give scores and {count} caches"
        );
        self.caches = outputs.split_off(1);
        self.logits = outputs.remove(0);
        let (dtype, shape) = (self.logits.dtype(), self.logits.shape());
        ensure!(dtype == DType::F32, Unsupported, "a search on scores of {dtype} is not supported");
        let fits = matches!(shape, &[rows, _, _] if rows == self.rows) && !self.logits.is_empty();
        ensure!(
            fits,
            InvalidModel,
            "the decoder's scores for {} sequences cannot have shape {shape:?}",
            self.rows
        );
        // A decoder that reads its whole sequence again may add more than the new tokens to its caches.
        let found = self.caches[0].shape().iter().rev().nth(1).filter(|_| self.model.rereads);
        self.past = found.copied().unwrap_or(self.past + tokens);
        for (cache, &sizes) in self.caches.iter().zip(&self.model.caches) {
            let (dtype, found, wanted) =
                (cache.dtype(), cache.shape(), self.model.cache_shape(sizes, self.rows, self.past));
            ensure!(
                dtype == DType::F32 && found == wanted,
                InvalidModel,
                "the decoder gives a cache of {dtype} {found:?} instead of float32 {wanted:?}"
            );
        }
        Ok(())
    }
}

/// The given mask, or else one that hides the padding: all of it for a GPT, and for T5 only what comes first,
/// since its texts may end in a token that doubles as padding.
fn source_mask(model: &Model, io: &Io) -> Result<Tensor> {
    let source = io.input(0)?;
    if model.family == Family::Whisper {
        return Ok(Tensor::vector(Vec::<i32>::new()));
    }
    if let Some(given) = io.optional(model.mask_input) {
        return Ok(given.to_tensor()?);
    }
    let (tokens, len, mut has_begun) = (source.as_slice::<i32>()?, source.shape()[1], false);
    table(source.shape()[0], len, |row, column| {
        has_begun = tokens[row * len + column] != model.pad
            || (has_begun && column > 0 && model.family == Family::T5);
        has_begun.into()
    })
}

/// An `int32` matrix, filled row by row.
fn table(rows: usize, columns: usize, mut element: impl FnMut(usize, usize) -> i32) -> Result<Tensor> {
    let mut table = TensorBuf::zeros(DType::I32, &[rows, columns])?;
    for (index, place) in table.as_mut_slice()?.iter_mut().enumerate() {
        *place = element(index / columns, index % columns);
    }
    Ok(table.into())
}

fn tensors(values: Vec<Value>) -> Result<Vec<Tensor>> {
    Ok(try_collect_results(values.into_iter().map(Value::into_tensor))?)
}

/// The parts of `tensor` at the indices `rows` of `axis`.
fn take_rows(tensor: &Tensor, axis: usize, rows: &[usize]) -> Result<Tensor> {
    let ((_, count, inner), mut shape) =
        (around_axis(tensor.shape(), axis), Shape::from_slice(tensor.shape()));
    shape[axis] = rows.len();
    let (mut taken, bytes) = (TensorBuf::zeros(tensor.dtype(), &shape)?, inner * tensor.dtype().size());
    for (index, part) in taken.view_mut().into_bytes().chunks_exact_mut(bytes.max(1)).enumerate() {
        let from = index / rows.len() * count + rows[index % rows.len()];
        part.copy_from_slice(&tensor.as_bytes()[from * bytes..][..bytes]);
    }
    Ok(taken.into())
}
