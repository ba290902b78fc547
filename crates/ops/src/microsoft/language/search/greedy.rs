//! One sequence for each item, extended by its likeliest token or by one drawn at random.

use sardonyx_ir::check_cancelled;

use super::sequences::{Sequences, write_padded};
use super::{Endings, Settings, Strategy};
use crate::support::prelude::*;

/// Top-p sampling: only the likeliest tokens, whose probabilities add up to `top_p`, can be drawn.
#[derive(Clone, Copy)]
pub(super) struct Nucleus {
    top_p: f32,
    /// The score of the other tokens.
    filter: f32,
    /// How many tokens stay in any case.
    least: usize,
    /// Whether the probabilities are added from the highest down, rather than from the lowest up.
    from_top: bool,
}

impl Nucleus {
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self {
            top_p: attrs.or("top_p", 0.0)?,
            filter: attrs.or("filter_value", -1e20)?,
            least: attrs.or("min_tokens_to_keep", 0)?,
            from_top: attrs.or("custom", false)?,
        })
    }

    fn narrow(&self, scores: &mut [f32]) -> Result<()> {
        let mut order = try_collect(scores.iter().copied().zip(0usize..))?;
        order.sort_unstable_by(|a, b| if self.from_top { b.0.total_cmp(&a.0) } else { a.0.total_cmp(&b.0) });
        let (peak, mut sum) = (scores[likeliest(scores)], 0.0);
        let total: f32 = order.iter().map(|(score, _)| (score - peak).exp()).sum();
        for (rank, &(score, token)) in order.iter().enumerate() {
            let before = sum;
            sum += (score - peak).exp() / total;
            let is_out = match self.from_top {
                true => before > self.top_p,
                false => sum <= 1.0 - self.top_p && order.len() - rank > self.least,
            };
            if is_out {
                scores[token] = self.filter;
            }
        }
        Ok(())
    }
}

/// Park and Miller's generator. ONNX Runtime uses it on Linux, so a seed gives the same tokens in both.
struct Lehmer(u64);

impl Lehmer {
    const MODULUS: u64 = (1 << 31) - 1;

    fn new(seed: u32) -> Self {
        Self((u64::from(seed) % Self::MODULUS).max(1))
    }

    /// A number from 0 up to 1, with two draws as its digits.
    fn uniform(&mut self) -> f64 {
        let base = (Self::MODULUS - 1) as f64;
        let [low, high] = [(); 2].map(|()| {
            self.0 = self.0 * 16_807 % Self::MODULUS;
            (self.0 - 1) as f64
        });
        (low + high * base) / (base * base)
    }

    /// A token, with the probability that the softmax of `scores` gives it.
    fn draw(&mut self, scores: &[f32]) -> usize {
        let best = likeliest(scores);
        let weights = || scores.iter().map(|&score| (f64::from(score) - f64::from(scores[best])).exp());
        let (goal, mut sum) = (self.uniform() * weights().sum::<f64>(), 0.0);
        let passes_goal = |weight: f64| {
            sum += weight;
            sum > goal
        };
        weights().position(passes_goal).unwrap_or(best)
    }
}

/// The first of the highest scores.
fn likeliest(scores: &[f32]) -> usize {
    (1..scores.len()).fold(0, |best, token| if scores[token] > scores[best] { token } else { best })
}

pub(super) struct Greedy {
    endings: Endings,
    sampler: Option<(Nucleus, Lehmer)>,
    /// Each item's last token, or `None` once it has ended.
    latest: Vec<Option<i32>>,
}

impl Greedy {
    pub fn new(settings: &Settings, batch: usize, seed: Option<i32>) -> Result<Self> {
        let sampler = settings.nucleus.map(|nucleus| (nucleus, Lehmer::new(seed.unwrap_or(0) as u32)));
        Ok(Self { endings: settings.endings, sampler, latest: try_filled(Some(0), batch)? })
    }
}

impl Strategy for Greedy {
    fn extend(&mut self, scores: &mut [f32], sequences: &mut Sequences) -> Result<bool> {
        for (scores, latest) in
            scores.chunks_exact_mut(scores.len() / self.latest.len()).zip(&mut self.latest)
        {
            check_cancelled()?;
            let token = match &mut self.sampler {
                Some((nucleus, random)) => nucleus.narrow(scores).map(|()| random.draw(scores))?,
                None => likeliest(scores),
            };
            *latest = latest.and(Some(token as i32)).filter(|&token| token != self.endings.end);
        }
        sequences.advance(self.latest.iter().map(|token| token.unwrap_or(self.endings.pad)).enumerate());
        Ok(self.latest.iter().any(Option::is_some))
    }

    fn finish(&mut self, sequences: &Sequences, io: &mut Io) -> Result<()> {
        let output = io.write_optional(0)?.unwrap_or_default();
        for (item, row) in output.chunks_mut((output.len() / self.latest.len()).max(1)).enumerate() {
            write_padded(row, sequences.row(item), self.endings.pad);
        }
        Ok(())
    }
}
