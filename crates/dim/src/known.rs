//! The indexes behind [`Facts`](crate::Facts). All are persistent, so a copy costs nothing.

use rpds::{HashTrieMapSync, ListSync};

use crate::atom::Atom;
use crate::interval::{INFINITY, Set, Span};
use crate::polynomial::{Monomial, Polynomial, Term, gcd};
use crate::summary::mix;
use crate::{Cond, Dim, Symbol};

/// How many of the newest rules are tried for each atom.
const RULES_PER_ATOM: usize = 8;

/// An equality, directed: multiples of `pattern` become multiples of `replacement`.
#[derive(Clone)]
pub(crate) struct Rule {
    pub pattern: Term,
    pub replacement: Dim,
    /// How many symbols had been substituted when the rule was made.
    generation: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Known {
    /// Conditions that hold, as they were given, and their negations.
    truths: Map<Cond, bool>,
    /// The values that primitive polynomials may take, by [`fingerprint`], so that looking up builds nothing.
    sets: Map<u64, (Polynomial, Set)>,
    /// Formulas that are not negative, under each of their monomials and whether it is added.
    slacks: Index<(Monomial, bool), Dim>,
    /// Rules under the last atom of their pattern.
    rules: Index<Atom, Rule>,
    /// The largest number that each polynomial is known to be a multiple of.
    moduli: Map<Polynomial, i128>,
    substitutions: Map<Symbol, Dim>,
    /// The longest chain of substitutions that ends in each symbol.
    heights: Map<Symbol, u32>,
    /// The facts to restate when a symbol is substituted.
    mentions: Index<Symbol, Cond>,
}

type Map<K, V> = HashTrieMapSync<K, V, foldhash::fast::RandomState>;

/// Lists by key, newest first.
type Index<K, V> = Map<K, ListSync<V>>;

/// A hash of the monomials and of the coefficients divided by `scale`.
fn fingerprint(terms: &[Term], scale: i128) -> u64 {
    terms.iter().fold(0, |hash, term| {
        let coefficient = if scale.abs() == 1 { term.coefficient * scale } else { term.coefficient / scale };
        term.factors.iter().fold(mix(hash, coefficient as u64), |hash, atom| mix(hash, atom.summary().hash))
    })
}

fn push<K: Clone + Eq + std::hash::Hash, V>(index: &mut Index<K, V>, key: K, value: V) {
    let list = index.get(&key).cloned().unwrap_or_else(ListSync::new_sync);
    index.insert_mut(key, list.push_front(value));
}

impl Known {
    pub fn is_empty(&self) -> bool {
        self.truths.is_empty()
    }

    /// Whether this very condition, or its negation, was recorded.
    pub fn recalls(&self, cond: &Cond) -> Option<bool> {
        self.truths.get(cond).copied()
    }

    /// Records a condition, and tells whether it is new.
    pub fn add_truth(&mut self, cond: &Cond) -> bool {
        let new = self.recalls(cond) != Some(true);
        if new {
            self.truths.insert_mut(cond.clone(), true);
            let negation = !cond;
            if negation.is_valid() && !self.truths.contains_key(&negation) {
                self.truths.insert_mut(negation, false);
            }
        }
        new
    }

    /// What facts about that very sum, up to scale and offset, say of the values of `terms + constant`.
    pub fn values(&self, terms: &[Term], constant: i128) -> Option<Set> {
        let content = terms.iter().fold(0, |divisor, term| gcd(divisor, term.coefficient));
        let scale = terms.first()?.coefficient.signum() * content;
        let (primitive, set) = self.sets.get(&fingerprint(terms, scale))?;
        let is_same = |(own, term): (&Term, &Term)| {
            own.factors == term.factors && own.coefficient.checked_mul(scale) == Some(term.coefficient)
        };
        (primitive.terms.len() == terms.len() && primitive.terms.iter().zip(terms).all(is_same))
            .then(|| set.map(|span| Span::point(scale).times(span).plus(Span::point(constant))))
    }

    /// Records the values of a primitive polynomial, of which `news` is the part just learned.
    pub fn set_values(&mut self, subject: &Polynomial, values: Set, news: Span) {
        self.sets.insert_mut(fingerprint(&subject.terms, 1), (subject.clone(), values));
        if subject.terms.len() < 2 {
            return;
        }
        for (sign, bound) in [(1, news.low), (-1, -news.high)] {
            if bound == -INFINITY {
                continue;
            }
            let slack = Dim::new(subject.scaled(sign).offset(-bound));
            for term in &slack.polynomial().terms {
                push(&mut self.slacks, (term.factors.clone(), term.coefficient > 0), slack.clone());
            }
        }
    }

    /// Non-negative formulas that have the monomial of `term`, with the same sign.
    pub fn slacks_cancelling(&self, term: &Term) -> impl Iterator<Item = &Dim> {
        self.slacks.get(&(term.factors.clone(), term.coefficient > 0)).into_iter().flatten()
    }

    pub fn modulus(&self, p: &Polynomial) -> Option<i128> {
        self.moduli.get(p).copied()
    }

    pub fn set_modulus(&mut self, p: &Polynomial, modulus: i128) {
        self.moduli.insert_mut(p.clone(), modulus);
    }

    /// Whether any fact mentions a symbol of `dim`.
    pub fn concerns(&self, dim: &Dim) -> bool {
        let mut found = false;
        dim.for_each_symbol(&mut |symbol| found = found || self.mentions.contains_key(symbol));
        found
    }

    pub fn add_rule(&mut self, pattern: Term, replacement: Dim) {
        if let Some(key) = pattern.factors.last().cloned() {
            push(&mut self.rules, key, Rule { pattern, replacement, generation: self.substitutions.size() });
        }
    }

    /// A rule that applies to a term of `p`.
    pub fn rule_for(&self, p: &Polynomial) -> Option<&Rule> {
        p.terms.iter().find_map(|term| {
            let lists = term.factors.iter().filter_map(|atom| self.rules.get(atom));
            lists
                .flat_map(|rules| rules.iter().take(RULES_PER_ATOM))
                .find(|rule| term.divided(&rule.pattern).is_some() && self.is_current(rule))
        })
    }

    /// A rule that leads to a substituted symbol has been restated, perhaps in the other direction.
    fn is_current(&self, rule: &Rule) -> bool {
        let mut current = true;
        if rule.generation != self.substitutions.size() {
            rule.replacement.for_each_symbol(&mut |symbol| current &= self.substitution(symbol).is_none());
        }
        current
    }

    pub fn substitution(&self, symbol: &Symbol) -> Option<&Dim> {
        self.substitutions.get(symbol)
    }

    pub fn height(&self, symbol: &Symbol) -> u32 {
        self.heights.get(symbol).copied().unwrap_or(0)
    }

    pub fn add_substitution(&mut self, symbol: &Symbol, value: Dim) {
        let height = self.height(symbol) + 1;
        value.for_each_symbol(&mut |other| {
            if self.height(other) < height {
                self.heights.insert_mut(other.clone(), height);
            }
        });
        self.substitutions.insert_mut(symbol.clone(), value);
    }

    pub fn add_mentions(&mut self, cond: &Cond) {
        cond.for_each_symbol(&mut |symbol| {
            if self.mentions(symbol).next() != Some(cond) {
                push(&mut self.mentions, symbol.clone(), cond.clone());
            }
        });
    }

    /// The facts that mention `symbol`, newest first.
    pub fn mentions(&self, symbol: &Symbol) -> impl Iterator<Item = &Cond> + use<'_> {
        self.mentions.get(symbol).into_iter().flatten()
    }
}
