//! Rebuilding expressions from the leaves up, with symbols replaced or facts applied.

use std::collections::HashMap;

use crate::atom::{Atom, Kind};
use crate::cond::Clause;
use crate::known::Known;
use crate::polynomial::Polynomial;
use crate::simplify::Simplifier;
use crate::summary::MAX_DEPTH;
use crate::{Cond, Dim, Symbol};

/// How many times equalities may be applied in one rewrite. They are not known to be confluent.
const MAX_RULE_USES: u32 = 256;

impl Dim {
    /// Replaces, all at once, the symbols for which `replacement` gives a dim. The replacement of a size
    /// must not be negative.
    pub fn substitute(&self, replacement: &dyn Fn(&Symbol) -> Option<Dim>) -> Dim {
        Rewriter::new(Source::Replacement(replacement), &mut Memo::new()).dim(self)
    }
}

impl Cond {
    /// As [`Dim::substitute`].
    pub fn substitute(&self, replacement: &dyn Fn(&Symbol) -> Option<Dim>) -> Cond {
        Rewriter::new(Source::Replacement(replacement), &mut Memo::new()).cond(self)
    }
}

/// The results so far for one source.
pub(crate) type Memo = HashMap<Dim, Dim>;

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Replacement(&'a dyn Fn(&Symbol) -> Option<Dim>),
    Facts(&'a Known),
}

pub(crate) struct Rewriter<'a> {
    source: Source<'a>,
    memo: &'a mut Memo,
    depth: u32,
    rule_uses: u32,
}

impl<'a> Rewriter<'a> {
    pub fn new(source: Source<'a>, memo: &'a mut Memo) -> Self {
        Self { source, memo, depth: 0, rule_uses: 0 }
    }

    fn known(&self) -> Option<&'a Known> {
        if let Source::Facts(known) = self.source { Some(known) } else { None }
    }

    pub fn dim(&mut self, dim: &Dim) -> Dim {
        // Only facts that lead to further facts can nest deeper than a valid expression does.
        if dim.as_const().is_some() || self.depth > MAX_DEPTH {
            return dim.clone();
        }
        if let Some(result) = self.memo.get(dim) {
            return result.clone();
        }
        if self.known().is_some_and(|known| !known.concerns(dim)) {
            return dim.clone();
        }
        self.depth += 1;
        let mut result = Dim::new(self.polynomial(&dim.polynomial()));
        self.depth -= 1;
        if result == *dim || (!result.is_valid() && self.known().is_some()) {
            result = dim.clone();
        }
        self.memo.insert(dim.clone(), result.clone());
        result
    }

    fn polynomial(&mut self, p: &Polynomial) -> Polynomial {
        let (mut terms, mut constant) = (Vec::new(), p.constant);
        for term in &p.terms {
            let start = Polynomial::from(term.coefficient);
            let product =
                term.factors.iter().fold(start, |product, factor| product.times(&self.atom(factor)));
            if product.overflowed {
                return product;
            }
            constant += product.constant;
            terms.extend(product.terms);
        }
        let mut result =
            if p.overflowed { Polynomial::OVERFLOWED } else { Polynomial::collect(terms, constant) };
        while self.rule_uses < MAX_RULE_USES
            && let Some(rule) = self.known().and_then(|known| known.rule_for(&result))
        {
            self.rule_uses += 1;
            let (multiple, rest) = result.partition(&rule.pattern);
            result = rest.plus(&multiple.times(&self.dim(&rule.replacement).polynomial()));
        }
        result
    }

    fn atom(&mut self, atom: &Atom) -> Polynomial {
        let simplifier = Simplifier::new(self.known());
        let rebuilt = match atom.kind() {
            Kind::Symbol(symbol) => {
                let replacement = match self.source {
                    Source::Replacement(replacement) => replacement(symbol),
                    Source::Facts(known) => known.substitution(symbol).map(|value| self.dim(value)),
                };
                let Some(replacement) = replacement else { return atom.clone().into() };
                replacement
            }
            Kind::Div([numerator, divisor]) => simplifier.floor_div(&self.dim(numerator), &self.dim(divisor)),
            Kind::Extreme(which, operands) => simplifier.extreme(*which, &self.dims(operands)),
            Kind::Broadcast(operands) => simplifier.broadcast(&self.dims(operands)),
            Kind::Select(cond, [then, otherwise]) => {
                let cond = self.cond(cond);
                match cond.as_const() {
                    Some(truth) => self.dim(if truth { then } else { otherwise }),
                    None => simplifier.select(&cond, &self.dim(then), &self.dim(otherwise)),
                }
            }
        };
        rebuilt.polynomial().into_owned()
    }

    fn dims(&mut self, dims: &[Dim]) -> Vec<Dim> {
        dims.iter().map(|dim| self.dim(dim)).collect()
    }

    /// Rebuilds a condition, or finds it or its negation among the facts.
    pub fn cond(&mut self, cond: &Cond) -> Cond {
        let Some(known) = self.known() else { return self.rebuild(cond) };
        let truth = known.recalls(cond).map(Cond::from);
        truth.unwrap_or_else(|| {
            let rebuilt = self.rebuild(cond);
            let truth = if rebuilt == *cond { None } else { known.recalls(&rebuilt) };
            truth.map_or(rebuilt, Cond::from)
        })
    }

    /// Rebuilds a condition from its parts, whether or not it is itself among the facts.
    pub fn rebuild(&mut self, cond: &Cond) -> Cond {
        let mut parts = |parts: &[Cond]| parts.iter().map(|part| self.cond(part)).collect::<Vec<_>>();
        let result = match cond.clause() {
            Some(Clause::All(inner)) => Cond::all(&parts(inner)),
            Some(Clause::Any(inner)) => Cond::any(&parts(inner)),
            Some(Clause::Within(within)) => {
                let subject = match self.source {
                    // The sides of a comparison may fit where their difference does not.
                    Source::Replacement(_) => self.polynomial(&within.subject.polynomial()),
                    Source::Facts(_) => self.dim(&within.subject).polynomial().into_owned(),
                };
                // An equality stays one; a bound that only repeats the domain is not carried along.
                let set = if within.set.as_point().is_some() {
                    within.set.clone()
                } else {
                    within.set.opened(within.domain)
                };
                Simplifier::new(self.known()).within(&subject, &set)
            }
            None => cond.clone(),
        };
        if !result.is_valid() && self.known().is_some() { cond.clone() } else { result }
    }
}
