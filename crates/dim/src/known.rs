//! The indexes behind [`Facts`](crate::Facts). All are persistent, so a copy costs nothing.

use rpds::{HashTrieMapSync, HashTrieSetSync, ListSync};

use crate::atom::Atom;
use crate::interval::{INFINITY, Set, Span};
use crate::polynomial::{Monomial, Polynomial, Term};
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
    /// Conditions that hold, as they were given.
    truths: HashTrieSetSync<Cond>,
    /// The values that primitive polynomials may take.
    sets: HashTrieMapSync<Polynomial, Set>,
    /// Formulas that are not negative, under each of their monomials and whether it is added.
    slacks: Index<(Monomial, bool), Dim>,
    /// Rules under the last atom of their pattern.
    rules: Index<Atom, Rule>,
    /// The largest number that each polynomial is known to be a multiple of.
    moduli: HashTrieMapSync<Polynomial, i128>,
    substitutions: HashTrieMapSync<Symbol, Dim>,
    /// The longest chain of substitutions that ends in each symbol.
    heights: HashTrieMapSync<Symbol, u32>,
    /// The facts to restate when a symbol is substituted.
    mentions: Index<Symbol, Cond>,
}

/// Lists by key, newest first.
type Index<K, V> = HashTrieMapSync<K, ListSync<V>>;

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
        if self.truths.contains(cond) { Some(true) } else { self.truths.contains(&!cond).then_some(false) }
    }

    /// Records a condition, and tells whether it is new.
    pub fn add_truth(&mut self, cond: &Cond) -> bool {
        let new = !self.truths.contains(cond);
        self.truths.insert_mut(cond.clone());
        new
    }

    /// What facts about `p` itself, up to scale and offset, say of its values.
    pub fn values(&self, p: &Polynomial) -> Option<Set> {
        let (scale, primitive) = p.primitive()?;
        let set = self.sets.get(&primitive)?;
        Some(set.map(|span| span.times(Span::point(scale)).plus(Span::point(p.constant))))
    }

    /// Records the values of a primitive polynomial, of which `news` is the part just learned.
    pub fn set_values(&mut self, subject: &Polynomial, values: Set, news: Span) {
        self.sets.insert_mut(subject.clone(), values);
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
