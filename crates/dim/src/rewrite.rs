//! Rebuilding expressions from the leaves up, with symbols replaced or facts applied.

use crate::atom::{Atom, Kind};
use crate::bounds::Prover;
use crate::budget::{Question, spend};
use crate::cond::Clause;
use crate::known::Known;
use crate::memo::Memo;
use crate::polynomial::{Monomial, Polynomial, Term};
use crate::simplify::Simplifier;
use crate::summary::MAX_DEPTH;
use crate::{Cond, Dim, Symbol};

/// How many times equalities may be applied in one rewrite. They are not known to be confluent.
const MAX_RULE_USES: u32 = 256;

impl Dim {
    /// Replaces, all at once, the symbols for which `replacement` gives a dim. The replacement of a size
    /// must not be negative.
    pub fn substitute(&self, replacement: &dyn Fn(&Symbol) -> Option<Dim>) -> Dim {
        Rewriter::new(Source::Replacement(replacement), &Memo::default()).dim(self)
    }
}

impl Cond {
    /// As [`Dim::substitute`].
    pub fn substitute(&self, replacement: &dyn Fn(&Symbol) -> Option<Dim>) -> Cond {
        Rewriter::new(Source::Replacement(replacement), &Memo::default()).cond(self)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Replacement(&'a dyn Fn(&Symbol) -> Option<Dim>),
    Facts(&'a Known),
}

pub(crate) struct Rewriter<'a> {
    source: Source<'a>,
    memo: &'a Memo,
    depth: u32,
    rule_uses: u32,
    _question: Question,
}

impl<'a> Rewriter<'a> {
    pub fn new(source: Source<'a>, memo: &'a Memo) -> Self {
        Self { source, memo, depth: 0, rule_uses: 0, _question: Question::begin() }
    }

    fn known(&self) -> Option<&'a Known> {
        if let Source::Facts(known) = self.source { Some(known) } else { None }
    }

    fn simplifier(&self) -> Simplifier<'a> {
        Simplifier::new(Prover { known: self.known(), memo: self.known().and(Some(self.memo)) })
    }

    /// Whether to do work of this many steps. Symbols must be replaced whatever that costs.
    fn affords(&self, steps: usize) -> bool {
        spend(steps) || self.known().is_none()
    }

    pub fn dim(&mut self, dim: &Dim) -> Dim {
        // Only facts that lead to further facts can nest deeper than a valid expression does.
        if dim.as_const().is_some() || self.depth > MAX_DEPTH {
            return dim.clone();
        }
        self.memo.get_or(
            |tables| &mut tables.dims,
            (dim, dim.epoch()),
            || {
                let p = dim.polynomial();
                if !self.affords(p.steps()) || self.known().is_some_and(|known| !known.concerns(dim)) {
                    return dim.clone();
                }
                self.depth += 1;
                let result = self.polynomial(&p);
                self.depth -= 1;
                let changed = (result != *p).then(|| Dim::new(result));
                changed
                    .filter(|result| result.is_valid() || self.known().is_none())
                    .unwrap_or_else(|| dim.clone())
            },
        )
    }

    fn polynomial(&mut self, p: &Polynomial) -> Polynomial {
        let (mut terms, mut constant) = (Vec::new(), p.constant);
        for term in &p.terms {
            let (mut kept, mut product) = (Monomial::new(), Polynomial::from(1));
            for factor in &term.factors {
                match self.atom(factor) {
                    same if same.as_atom() == Some(factor) => kept.push(factor.clone()),
                    other => product = product.times(&other.polynomial()),
                }
            }
            let kept = Term { coefficient: term.coefficient, factors: kept };
            if product.as_const() == Some(1) {
                terms.push(kept);
                continue;
            }
            let product = product.times(&kept.into());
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
            && spend(result.steps())
        {
            self.rule_uses += 1;
            let (multiple, rest) = result.partition(&rule.pattern);
            result = rest.plus(&multiple.times(&self.dim(&rule.replacement).polynomial()));
        }
        result
    }

    fn atom(&mut self, atom: &Atom) -> Dim {
        self.memo.get_or(|tables| &mut tables.atoms, (atom, atom.summary().epoch), || self.rebuild_atom(atom))
    }

    fn rebuild_atom(&mut self, atom: &Atom) -> Dim {
        let unchanged = || Dim::new(atom.clone().into());
        if !self.affords(1 + atom.kind().operands().len()) {
            return unchanged();
        }
        let mut simplifier = self.simplifier();
        simplifier.original = Some(atom);
        match atom.kind() {
            Kind::Symbol(symbol) => match self.source {
                Source::Replacement(replacement) => replacement(symbol),
                Source::Facts(known) => known.substitution(symbol).map(|value| self.dim(value)),
            }
            .unwrap_or_else(unchanged),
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
        }
    }

    fn dims(&mut self, dims: &[Dim]) -> Vec<Dim> {
        dims.iter().map(|dim| self.dim(dim)).collect()
    }

    /// Rebuilds a condition, or finds it or its negation among the facts.
    pub fn cond(&mut self, cond: &Cond) -> Cond {
        let Some(known) = self.known() else { return self.rebuild(cond) };
        let truth = known.recalls(cond).map(Cond::from);
        truth.unwrap_or_else(|| {
            self.memo.get_or(
                |tables| &mut tables.conds,
                (cond, cond.epoch()),
                || {
                    let rebuilt = self.rebuild(cond);
                    let truth = if rebuilt == *cond { None } else { known.recalls(&rebuilt) };
                    truth.map_or(rebuilt, Cond::from)
                },
            )
        })
    }

    /// Rebuilds a condition from its parts, whether or not it is itself among the facts.
    pub fn rebuild(&mut self, cond: &Cond) -> Cond {
        if !self.affords(4) {
            return cond.clone();
        }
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
                self.simplifier().within(&subject, &set)
            }
            None => cond.clone(),
        };
        if !result.is_valid() && self.known().is_some() { cond.clone() } else { result }
    }
}
