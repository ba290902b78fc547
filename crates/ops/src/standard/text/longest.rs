//! Finding the leftmost, longest match of a pattern.
//!
//! In `ab`, the pattern `a|ab` must find `ab`, not its first alternative. A search can take the pattern's size times
//! the text's length, so it is stepped here, a byte at a time, where it can be cancelled.

use std::fmt::Display;
use std::ops::Range;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::pool::{Pool, PoolGuard};
use regex_automata::{Anchored, Input, MatchKind};
use sardonyx_ir::{Error, check_cancelled};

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
                // A syntax error draws the pattern first, and ends with the cause.
                let cause = causes.last().unwrap_or(&error).to_string();
                let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
                error!(InvalidModel, "`{pattern}` is not a valid pattern: {cause}")
            })?;
        let own = automaton.clone();
        Ok(Self { automaton, caches: Pool::new(Box::new(move || own.create_cache())) })
    }

    /// Starts a series of searches.
    pub fn searcher(&self) -> Searcher<'_> {
        Searcher {
            automaton: &self.automaton,
            cache: self.caches.get(),
            cancel_check: CancelCheck::default(),
        }
    }
}

/// A pattern with the working memory of its searches.
pub(crate) struct Searcher<'a> {
    automaton: &'a DFA,
    cache: PoolGuard<'a, Cache, NewCache>,
    cancel_check: CancelCheck,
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

    /// Whether all of `text` matches.
    pub fn matches_whole(&mut self, text: &str) -> Result<bool> {
        Ok(self.longest_at(text, 0)? == Some(text.len()))
    }

    /// The end of the longest match that starts at `start`.
    fn longest_at(&mut self, text: &str, start: usize) -> Result<Option<usize>> {
        let (automaton, cache) = (self.automaton, &mut *self.cache);
        let input = Input::new(text).range(start..).anchored(Anchored::Yes);
        let (mut state, mut end) = (automaton.start_state_forward(cache, &input).map_err(failure)?, None);
        // A byte that leads to a new state may visit the whole pattern.
        let most_work = automaton.get_nfa().states().len();
        for (position, byte) in (start..).zip(text[start..].bytes()) {
            if !self.cancel_check.allows(most_work) {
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

/// Rewrites the escapes that mean something else to the `regex` crate. RE2's classes are ASCII.
fn from_re2(pattern: &str) -> String {
    let (mut result, mut rest) = (String::new(), pattern);
    while let Some((plain, escape)) = rest.split_once('\\') {
        let mut characters = escape.chars();
        let first = characters.next();
        result.push_str(plain);
        rest = characters.as_str();
        match first {
            Some('d') => result.push_str("[0-9]"),
            Some('D') => result.push_str("[^0-9]"),
            Some('w') => result.push_str("[[:word:]]"),
            Some('W') => result.push_str("[[:^word:]]"),
            Some('s') => result.push_str(r"[\t\n\f\r ]"),
            Some('S') => result.push_str(r"[^\t\n\f\r ]"),
            Some('b') => result.push_str(r"(?-u:\b)"),
            Some('B') => result.push_str(r"(?-u:\B)"),
            Some(literal @ ('<' | '>')) => result.push(literal),
            Some('Q') => {
                let quoted;
                (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                result.push_str(&regex_syntax::escape(quoted));
            }
            other => result.extend(['\\'].into_iter().chain(other)),
        }
    }
    result + rest
}
