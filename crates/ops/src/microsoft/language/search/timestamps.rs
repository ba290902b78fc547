//! Whisper's rules for timestamps: they come in pairs, never go back, and win whenever together they are more
//! likely than any word.

use super::rules::{FORBIDDEN, forbid};
use super::token;
use crate::support::prelude::*;

/// The latest first timestamp, in steps of 20 ms.
const LATEST_START: usize = 50;

/// The vocabulary is words, the end token, control tokens and timestamps, in that order.
pub(super) struct Timestamps {
    end: usize,
    first: usize,
    /// Control tokens that never come.
    never: [Option<usize>; 2],
    /// Control tokens that cannot follow the first timestamp's successor.
    opening: [Option<usize>; 3],
}

impl Timestamps {
    /// `None` if the attributes do not say where the timestamps are.
    pub fn parse(attrs: &Attrs) -> Result<Option<Self>> {
        let id = |name| token(attrs, name);
        let never = [id("no_timestamps_token_id")?, id("start_of_lm_token_id")?];
        let opening = [id("decoder_start_token_id")?, id("translate_token_id")?, id("transcribe_token_id")?];
        let end = id("eos_token_id")?.unwrap_or(0);
        Ok(id("beginning_timestamp_token_id")?.map(|first| Self { end, first, never, opening }))
    }

    /// Forbids what may not follow `sequence`, which is not empty.
    pub fn apply(&self, scores: &mut [f32], sequence: &[i32]) {
        let time = |token: &i32| usize::try_from(*token).ok()?.checked_sub(self.first);
        let is_opening = !sequence[..sequence.len() - 1].iter().any(|token| time(token).is_some());
        for &token in self.never.iter().chain(if is_opening { &[] } else { &self.opening[..] }) {
            forbid(scores, token);
        }
        let (text, times) = scores.split_at_mut(self.first.min(scores.len()));
        let forbid_first =
            |part: &mut [f32], count| part.iter_mut().take(count).for_each(|score| *score = FORBIDDEN);

        let mut latest = sequence.iter().rev().map(time);
        let (last, before) = (latest.next().flatten(), latest.next().flatten());
        match (last, sequence.iter().rev().find_map(time)) {
            // A pair is complete, or the text has just begun.
            (Some(_), _) if is_opening || before.is_some() => times.fill(FORBIDDEN),
            // A segment has ended. The next may start at the same time.
            (Some(now), _) => {
                forbid_first(text, self.end);
                forbid_first(times, now);
            }
            (None, Some(start)) => forbid_first(times, start + 1),
            (None, None) => {}
        }
        if is_opening {
            times.iter_mut().skip(LATEST_START + 1).for_each(|score| *score = FORBIDDEN);
        }

        let best = |part: &[f32]| part.iter().copied().fold(FORBIDDEN, f32::max);
        let peak = best(times);
        let sum: f32 =
            times.iter().filter(|&&score| score > FORBIDDEN).map(|score| (score - peak).exp()).sum();
        if sum.ln() + peak > best(text) {
            text.fill(FORBIDDEN);
        }
    }
}
