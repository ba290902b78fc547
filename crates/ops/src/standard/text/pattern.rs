//! RegexFullMatch.

use std::sync::Arc;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind};
use sardonyx_cpu::Lock;

use super::strings_shape;
use crate::support::prelude::*;

/// The largest automaton that a pattern may compile to.
const MOST_BYTES: usize = 10 << 20;

/// Whether each string as a whole matches a pattern in RE2's syntax.
///
/// A search can take the pattern's size times the text's length. So it is stepped here, a byte at a time, where it
/// can be cancelled.
pub struct RegexFullMatch(Arc<DFA>);

impl RegexFullMatch {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let given: &str = attrs.require("pattern")?;
        let invalid = |cause: &dyn std::fmt::Display| {
            // A syntax error draws the pattern first, and ends with the cause.
            let cause = cause.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            error!(InvalidModel, "`{given}` is not a valid pattern: {cause}")
        };
        let tree = syntax::parse(&from_re2(given)).map_err(|cause| invalid(&cause))?;
        let limits = thompson::Config::new()
            .nfa_size_limit(Some(MOST_BYTES))
            .which_captures(thompson::WhichCaptures::None);
        let nfa = thompson::Compiler::new()
            .configure(limits)
            .build_from_hir(&tree)
            .map_err(|cause| invalid(&cause))?;
        let config = DFA::config().match_kind(MatchKind::All).skip_cache_capacity_check(true);
        Ok(Self(Arc::new(
            DFA::builder().configure(config).build_from_nfa(nfa).map_err(|cause| invalid(&cause))?,
        )))
    }
}

/// Whether all of `text` matches; `None` if the run is cancelled.
fn matches(dfa: &DFA, cache: &mut Cache, text: &str, patience: &mut Patience) -> Option<bool> {
    // The cache is set never to give up, so these steps cannot fail.
    let mut state = dfa.start_state(cache, &start::Config::new().anchored(Anchored::Yes)).ok()?;
    for piece in text.as_bytes().chunks(16) {
        patience.allows(piece.len() * dfa.get_nfa().states().len()).then_some(())?;
        for &byte in piece {
            state = dfa.next_state(cache, state, byte).ok()?;
        }
        if state.is_dead() {
            return Some(false);
        }
    }
    Some(dfa.next_eoi_state(cache, state).ok()?.is_match())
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
                result.push_str(&regex::escape(quoted));
            }
            other => result.extend(['\\'].into_iter().chain(other)),
        }
    }
    result + rest
}

impl Op for RegexFullMatch {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.output(0, DType::Bool, strings_shape(cx, 0)?);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let (dfa, idle) = (self.0.clone(), Lock::<Vec<Cache>>::default());
        cx.kernel(move |io| {
            let kept = idle.lock().pop();
            let (mut cache, mut patience) = (kept.unwrap_or_else(|| dfa.create_cache()), Patience::default());
            for (y, text) in io.write::<bool>(0)?.iter_mut().zip(io.read::<String>(0)?) {
                let Some(is_match) = matches(&dfa, &mut cache, text, &mut patience) else { break };
                *y = is_match;
            }
            idle.lock().push(cache);
            Ok(())
        })
    }
}
