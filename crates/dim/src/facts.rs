//! What is known to hold, and how it is learned.

use std::cmp::Reverse;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::atom::Atom;
use crate::bounds::Prover;
use crate::budget::{Question, spend, steps_left};
use crate::cond::{Clause, Within};
use crate::interval::Span;
use crate::known::Known;
use crate::memo::Memo;
use crate::polynomial::{Polynomial, Term, gcd};
use crate::rewrite::{Rewriter, Source};
use crate::simplify::Simplifier;
use crate::summary::Summary;
use crate::{Cond, Dim, Interval, Symbol};

/// The longest chain of substitutions. Merging equal symbols needs only the logarithm of their number.
const MAX_HEIGHT: u32 = 24;
/// How many of the newest facts about a symbol are looked at again when its range narrows.
const REVISITED_FACTS: usize = 8;

/// Conditions known to hold, with which dims and other conditions simplify further.
///
/// A fact is checked when its latest symbol is bound, so it is never used to simplify a formula of an
/// earlier epoch. Cloning takes constant time, and clones learn independently.
#[derive(Clone, Default)]
pub struct Facts {
    known: Known,
    version: u64,
    /// Shared by the clones that are at the same version.
    memo: Arc<Mutex<Memo>>,
}

impl Facts {
    /// Whether nothing has been learned.
    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// A number that changes when something new is learned, to a value that no other `Facts` has had.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The same facts with no memory of earlier answers. An answer that is remembered takes no steps, so work on
    /// several threads needs one of these for each task if it is to be repeatable.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self { memo: Arc::default(), ..self.clone() }
    }

    /// Takes `cond` to hold from now on. One that is invalid or provably false is ignored.
    ///
    /// What follows from it is found only as far as the steps go.
    pub fn learn(&mut self, cond: &Cond) {
        let _question = Question::begin();
        if !cond.is_valid() || self.prove(cond).is_some() {
            return;
        }
        if Arc::get_mut(&mut self.memo).is_none() {
            self.memo = Arc::default();
        }
        let mut pending = vec![(cond.clone(), cond.epoch())];
        while let Some((fact, epoch)) = pending.pop() {
            let fact = Rewriter::new(Source::Facts(&self.known), &self.memo()).rebuild(&fact);
            // The indexes get an entry for each of its parts.
            if !spend(fact.summary().size as usize) {
                break;
            }
            if fact.epoch() >= epoch && fact.clause().is_some() {
                let consequences = self.record(&fact);
                self.memo().forget_from(fact.epoch());
                pending.extend(consequences.into_iter().map(|(cond, at)| (cond, at.unwrap_or(epoch))));
            }
        }
        self.known.add_truth(cond);
        self.memo().forget_from(cond.epoch());
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        self.version = VERSIONS.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether `cond` must hold or cannot hold; `None` if neither is found.
    pub fn prove(&self, cond: &Cond) -> Option<bool> {
        self.simplify_cond(cond).as_const()
    }

    /// A dim with the same value wherever the facts hold, and of no later epoch.
    pub fn simplify(&self, dim: &Dim) -> Dim {
        if dim.as_const().is_some() || self.is_empty() {
            return dim.clone();
        }
        Rewriter::new(Source::Facts(&self.known), &self.memo()).dim(dim)
    }

    /// A condition with the same truth wherever the facts hold, and of no later epoch.
    pub fn simplify_cond(&self, cond: &Cond) -> Cond {
        if cond.clause().is_none() || self.is_empty() {
            return cond.clone();
        }
        Rewriter::new(Source::Facts(&self.known), &self.memo()).cond(cond)
    }

    /// Bounds on `dim` wherever the facts hold.
    pub fn range(&self, dim: &Dim) -> Interval {
        let (_question, simplified) = (Question::begin(), self.simplify(dim));
        let span = |dim: &Dim| self.with_prover(|prover| prover.span(&dim.polynomial()));
        if simplified == *dim { span(dim) } else { span(dim).intersect(span(&simplified)) }.into()
    }

    fn memo(&self) -> MutexGuard<'_, Memo> {
        self.memo.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_prover<T>(&self, ask: impl FnOnce(Prover<'_>) -> T) -> T {
        ask(Prover { known: Some(&self.known), memo: Some(&self.memo()) })
    }

    /// Indexes a simplified fact, and returns what follows from it.
    fn record(&mut self, fact: &Cond) -> Vec<Consequence> {
        let Some(clause) = fact.clause() else { return Vec::new() };
        if let Clause::All(parts) = clause {
            return parts.iter().map(|part| (part.clone(), None)).collect();
        }
        if !self.known.add_truth(fact) {
            return Vec::new();
        }
        let consequences = if let Clause::Within(within) = clause { self.narrow(within) } else { Vec::new() };
        self.known.add_mentions(fact);
        consequences
    }

    fn narrow(&mut self, within: &Within) -> Vec<Consequence> {
        let subject = within.subject.polynomial();
        let values = self.with_prover(|prover| prover.values(&subject)).intersect(&within.set);
        if values.is_empty() {
            return Vec::new();
        }
        let open = within.set.opened(within.domain);
        let solution = values.as_point().and_then(|value| self.solve_for_symbol(&subject.offset(-value)));
        // A substitution says all that an equality does; as two bounds, it would only lead searches astray.
        self.known.set_values(
            &subject,
            values.clone(),
            if solution.is_some() { Span::ALL } else { open.hull() },
        );

        let mut implied = Vec::new();
        let split = Simplifier::context_free().split_extreme(&subject, &open);
        implied.extend(split.filter(|cond| matches!(cond.clause(), Some(Clause::All(_)))));
        if !values.contains(0)
            && subject.as_atom().is_none()
            && let Some(atom) = subject.common_factors().next()
        {
            implied.extend([atom.clone().into(), subject.factor_out(atom).0].map(|f| Dim::new(f).differs(0)));
        }
        let mut consequences: Vec<_> = implied.into_iter().map(|cond| (cond, None)).collect();
        if let Some((symbol, value)) = solution {
            consequences.extend(self.eliminate(&symbol, value));
        } else if let Some(value) = values.as_point() {
            consequences.extend(self.equate(&subject.offset(-value)));
        } else if let Some(symbol) = within.subject.as_symbol() {
            let recent = self.known.mentions(symbol).take(REVISITED_FACTS);
            consequences.extend(
                recent
                    .filter(|fact| fact.as_within().is_none_or(|w| w.subject != within.subject))
                    .map(restated),
            );
        }
        consequences
    }

    /// Substitutes `value` for `symbol` from now on.
    fn eliminate(&mut self, symbol: &Symbol, value: Dim) -> Vec<Consequence> {
        let mut consequences: Vec<_> = self.known.mentions(symbol).take(steps_left()).map(restated).collect();
        if symbol.is_size() {
            consequences.push((value.ge(0), None));
        }
        self.known.add_substitution(symbol, value);
        consequences
    }

    /// Turns `zero == 0` into a rule.
    fn equate(&mut self, zero: &Polynomial) -> Vec<Consequence> {
        let weight = |term: &&Term| {
            let summary = term.summarize(Summary::leaf(0));
            (summary.epoch, summary.size, Reverse(term.coefficient.abs()))
        };
        let Some(heaviest) = zero.terms.iter().max_by_key(weight) else { return Vec::new() };
        let sign = heaviest.coefficient.signum();
        let pattern = Term { coefficient: heaviest.coefficient.abs(), factors: heaviest.factors.clone() };
        let replacement = Dim::new(Polynomial::from(pattern.clone()).plus_scaled(-sign, zero));
        let atom = pattern.as_linear();
        if !replacement.is_valid() || (pattern.coefficient == 1 && atom.and_then(Atom::as_symbol).is_some()) {
            return Vec::new();
        }
        let mut consequences = Vec::new();
        if let Some((numerator, k)) = atom.and_then(Atom::as_constant_div)
            && k == pattern.coefficient
            && *numerator == replacement
        {
            let p = numerator.polynomial();
            let previous = self.known.modulus(&p).unwrap_or(1);
            if let Ok(modulus) = i64::try_from(previous / gcd(previous, k) * k) {
                self.known.set_modulus(&p, modulus.into());
                // Multiples of 3 and of 4 are multiples of 12, which needs a rule of its own.
                consequences.push((numerator.modulo(modulus).equals(0), None));
            }
        }
        self.known.add_rule(pattern, replacement);
        consequences
    }

    /// The best symbol to eliminate with `zero == 0`, and its value.
    fn solve_for_symbol(&self, zero: &Polynomial) -> Option<(Symbol, Dim)> {
        let epoch = zero.epoch();
        let candidates = zero.linear_terms().filter_map(|(coefficient, atom)| {
            let symbol = atom.as_symbol().filter(|s| coefficient.abs() == 1 && s.epoch() == epoch)?;
            spend(zero.steps()).then_some(())?;
            let value = Dim::new(Polynomial::from(atom.clone()).plus_scaled(-coefficient, zero));
            let mut circular = false;
            value.for_each_symbol(&mut |other| circular |= other == symbol);
            let usable = value.as_const().is_some() || self.known.height(symbol) < MAX_HEIGHT;
            (usable && value.is_valid() && !circular).then(|| (symbol.clone(), value))
        });
        candidates.min_by_key(|(symbol, value)| {
            let value = value.polynomial();
            let subtracts = value.terms.iter().any(|term| term.coefficient < 0);
            (
                subtracts,
                symbol.is_size(),
                self.known.height(symbol),
                value.constant < 0,
                Reverse(symbol.clone()),
            )
        })
    }
}

/// A condition to learn next, with its own epoch if it does not owe its truth to the fact in hand.
type Consequence = (Cond, Option<u32>);

fn restated(fact: &Cond) -> Consequence {
    (fact.clone(), Some(fact.epoch()))
}

impl fmt::Debug for Facts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Facts").field("version", &self.version).finish_non_exhaustive()
    }
}
