//! Finding the leftmost, longest match of a pattern.
//!
//! The `regex` crate prefers the first alternative, so that `a|ab` finds `a` in `ab`. Here it must find `ab`.

use std::fmt::Display;
use std::ops::Range;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::pool::{Pool, PoolGuard};
use regex_automata::{Anchored, Input, MatchKind};
use sardonyx_ir::{Error, check_cancelled};

use super::pattern::from_re2;
use crate::support::prelude::*;

/// The most memory that a compiled pattern may take.
const MAX_BYTES: usize = 10 << 20;

type NewCache = Box<dyn Fn() -> Cache + Send + Sync>;

/// A compiled pattern in RE2's syntax.
pub(crate) struct Pattern {
    automaton: DFA,
    /// The automaton builds its states as it meets them, and each thread keeps those for the next run.
    caches: Pool<Cache, NewCache>,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
        claim(MAX_BYTES);
        let automaton = DFA::builder()
            .configure(DFA::config().match_kind(MatchKind::All).skip_cache_capacity_check(true))
            .thompson(
                thompson::Config::new().which_captures(WhichCaptures::None).nfa_size_limit(Some(MAX_BYTES)),
            )
            .build(&from_re2(pattern))
            .map_err(|error| {
                let causes =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |own| own.source());
                error!(
                    InvalidModel,
                    "`{pattern}` is not a valid pattern: {}",
                    causes.last().unwrap_or(&error)
                )
            })?;
        let own = automaton.clone();
        Ok(Self { automaton, caches: Pool::new(Box::new(move || own.create_cache())) })
    }

    /// Starts a series of searches.
    pub fn searcher(&self) -> Searcher<'_> {
        Searcher { automaton: &self.automaton, cache: self.caches.get(), patience: Patience::default() }
    }
}

/// A pattern with the working memory of its searches.
pub(crate) struct Searcher<'a> {
    automaton: &'a DFA,
    cache: PoolGuard<'a, Cache, NewCache>,
    patience: Patience,
}

impl Searcher<'_> {
    /// The first match that starts at byte `from` or later. Assertions such as `\b` see the text before that too.
    pub fn find(&mut self, text: &str, from: usize) -> Result<Option<Range<usize>>> {
        for start in (from..=text.len()).filter(|&start| text.is_char_boundary(start)) {
            if let Some(end) = self.longest_at(text, start)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    /// The end of the longest match that starts at `start`.
    fn longest_at(&mut self, text: &str, start: usize) -> Result<Option<usize>> {
        let (automaton, cache) = (self.automaton, &mut *self.cache);
        let input = Input::new(text).range(start..).anchored(Anchored::Yes);
        let (mut state, mut end) = (automaton.start_state_forward(cache, &input).map_err(failure)?, None);
        // A byte that leads to a new state may visit the whole pattern.
        let most_work = automaton.get_nfa().states().len();
        for (position, byte) in (start..).zip(text[start..].bytes()) {
            if !self.patience.allows(most_work) {
                check_cancelled()?;
            }
            state = automaton.next_state(cache, state, byte).map_err(failure)?;
            if state.is_dead() {
                return Ok(end);
            }
            // The automaton reports a match one byte late, when it has seen what follows.
            end = if state.is_match() { Some(position) } else { end };
        }
        let is_whole = automaton.next_eoi_state(cache, state).map_err(failure)?.is_match();
        Ok(if is_whole { Some(text.len()) } else { end })
    }
}

fn failure(cause: impl Display) -> Error {
    error!(Unsupported, "the pattern cannot be matched: {cause}")
}
