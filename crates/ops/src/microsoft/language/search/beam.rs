//! Beam search: each item keeps its few most likely sequences, and the best of those that have ended.

use sardonyx_ir::check_cancelled;
use sardonyx_tensor::Charge;

use super::sequences::{Sequences, counted, write_padded};
use super::{Endings, Settings, Strategy};
use crate::support::number::scalar_input;
use crate::support::prelude::*;

const LENGTH_PENALTY: usize = 5;
/// The first score of all beams but an item's first. They are copies of it, and must not be chosen too.
const COPY: f32 = -1e9;

/// A row of the sequences, a further token, and the sum of the logarithms of the probabilities of all of them.
#[derive(Clone, Copy, Default)]
struct Candidate {
    row: usize,
    token: i32,
    score: f32,
}

/// A sequence that has ended, without its end token.
#[derive(Clone)]
struct Finished {
    tokens: Tensor,
    /// Adjusted for the length.
    score: f32,
}

#[derive(Clone, Default)]
struct Progress {
    /// At most one for each beam, the best first.
    finished: Vec<Finished>,
    is_done: bool,
}

pub(super) struct Beams {
    width: usize,
    returned: usize,
    longest: usize,
    endings: Endings,
    stops_early: bool,
    length_penalty: f32,
    items: Vec<Progress>,
    /// What each row was last made of.
    beams: Vec<Candidate>,
    /// Twice as many for each item as it has beams, the best first, so that enough do not end.
    candidates: Vec<Candidate>,
    _memory: Charge,
}

impl Beams {
    pub fn new(
        settings: &Settings,
        io: &Io,
        [batch, width, returned, longest]: [usize; 4],
        vocabulary: usize,
    ) -> Result<Self> {
        ensure!(vocabulary >= 2, InvalidModel, "a beam search needs a vocabulary of at least two tokens");
        let mut memory = Charge::default();
        let mut beams =
            counted(Candidate { score: COPY, ..Candidate::default() }, &[batch, width], &mut memory)?;
        beams.iter_mut().step_by(width).for_each(|beam| beam.score = 0.0);
        Ok(Self {
            width,
            returned,
            longest,
            endings: settings.endings,
            stops_early: settings.stops_early,
            length_penalty: scalar_input(io, LENGTH_PENALTY)?.unwrap_or(1.0),
            items: counted(Progress::default(), &[batch], &mut memory)?,
            beams,
            candidates: counted(Candidate::default(), &[batch, 2 * width], &mut memory)?,
            _memory: memory,
        })
    }

    fn adjusted(&self, score: f32, len: usize) -> f32 {
        score / (len as f32).powf(self.length_penalty)
    }

    /// Keeps a sequence that has ended, if it is among the item's best.
    fn keep(&mut self, item: usize, tokens: &[i32], score: f32) -> Result<()> {
        let score = self.adjusted(score, tokens.len());
        let finished = &mut self.items[item].finished;
        let place = finished.iter().position(|other| score > other.score).unwrap_or(finished.len());
        if place < self.width {
            finished.truncate(self.width - 1);
            try_reserve(finished, 1)?;
            finished.insert(
                place,
                Finished { tokens: TensorView::new(&[tokens.len()], tokens)?.to_tensor()?, score },
            );
        }
        Ok(())
    }

    /// Makes an item's best candidates its beams, except for those that end.
    fn choose(&mut self, item: usize, sequences: &Sequences) -> Result<()> {
        let (width, mut chosen) = (self.width, 0);
        for rank in 0..2 * width {
            let candidate = self.candidates[item * 2 * width + rank];
            if chosen == width {
                break;
            } else if candidate.token != self.endings.end {
                self.beams[item * width + chosen] = candidate;
                chosen += 1;
            } else if rank < width {
                self.keep(item, sequences.row(candidate.row), candidate.score)?;
            }
        }
        if let Some(worst) = self.items[item].finished.get(width - 1) {
            // ONNX Runtime takes the best score from this window, which only for the first item is the item's
            // own candidates. Any other choice would sometimes stop at another step, and give other tokens.
            let window = self.candidates[item * width..][..2 * width].iter();
            let best = window.map(|candidate| candidate.score).fold(f32::NEG_INFINITY, f32::max);
            self.items[item].is_done =
                self.stops_early || worst.score >= self.adjusted(best, sequences.len());
        }
        Ok(())
    }
}

/// Fills `best` with the highest of `scores`, whose rows are those from `first_row` on. Of equal ones, the earlier wins.
fn rank(scores: &[f32], first_row: usize, vocabulary: usize, best: &mut [Candidate]) {
    let last = best.len() - 1;
    for (index, &score) in scores.iter().enumerate() {
        if index <= last || score > best[last].score {
            let end = index.min(last);
            let place = best[..end].partition_point(|other| other.score >= score);
            best.copy_within(place..end, place + 1);
            best[place] =
                Candidate { row: first_row + index / vocabulary, token: (index % vocabulary) as i32, score };
        }
    }
}

impl Strategy for Beams {
    fn extend(&mut self, scores: &mut [f32], sequences: &mut Sequences) -> Result<bool> {
        let (width, vocabulary) = (self.width, scores.len() / self.beams.len());
        for (scores, beam) in scores.chunks_exact_mut(vocabulary).zip(&self.beams) {
            scores.iter_mut().for_each(|score| *score += beam.score);
        }
        for (item, scores) in scores.chunks_exact(width * vocabulary).enumerate() {
            check_cancelled()?;
            rank(scores, item * width, vocabulary, &mut self.candidates[item * 2 * width..][..2 * width]);
            if !self.items[item].is_done {
                self.choose(item, sequences)?;
                continue;
            }
            for row in item * width..(item + 1) * width {
                self.beams[row] = Candidate { row: 0, token: self.endings.pad, score: 0.0 };
            }
        }
        sequences.advance(self.beams.iter().map(|beam| (beam.row, beam.token)));
        Ok(self.items.iter().any(|item| !item.is_done))
    }

    fn finish(&mut self, sequences: &Sequences, io: &mut Io) -> Result<()> {
        for row in 0..self.beams.len() {
            if !self.items[row / self.width].is_done {
                self.keep(row / self.width, sequences.row(row), self.beams[row].score)?;
            }
        }
        let best = || self.items.iter().flat_map(|item| &item.finished[..self.returned]);
        for (row, finished) in io.write_optional(0)?.unwrap_or_default().chunks_mut(self.longest).zip(best())
        {
            write_padded(row, finished.tokens.as_slice()?, self.endings.pad);
        }
        let scores = io.write_optional::<f32>(1)?.unwrap_or_default();
        scores.iter_mut().zip(best()).for_each(|(score, finished)| *score = finished.score);
        Ok(())
    }
}
