//! Bounds on polynomials: interval arithmetic, sharpened by a short search.

use crate::Dim;
use crate::atom::{Atom, Kind};
use crate::budget::{Question, spend};
use crate::interval::{INFINITY, Set, Span};
use crate::known::Known;
use crate::memo::Memo;
use crate::polynomial::{Polynomial, Term, ceil_div};
use crate::summary::is_moderate;

/// How many polynomials one search may try, and how many steps deep.
const SEARCH_STEPS: u32 = 32;
const SEARCH_DEPTH: u32 = 5;
/// How many facts may be chained in one search, and how many are tried for each term.
const CHAIN_LENGTH: u32 = 3;
const FACTS_PER_TERM: usize = 4;
/// A polynomial with more terms than this is not searched. A few steps deep, most of it would be as it was.
const SEARCHED_TERMS: usize = 16;
/// The most minimums, maximums, broadcasts and selects in a polynomial that is taken case by case, and the most
/// operands of each.
pub(crate) const MAX_CASES: usize = 8;

/// Bounds polynomials, with the help of facts if it has them.
#[derive(Clone, Copy)]
pub(crate) struct Prover<'a> {
    pub known: Option<&'a Known>,
    /// The results so far under those facts.
    pub memo: Option<&'a Memo>,
}

impl Prover<'_> {
    pub const CONTEXT_FREE: Prover<'static> = Prover { known: None, memo: None };

    /// The tightest range that the search finds.
    pub fn span(self, p: &Polynomial) -> Span {
        if self.known.is_none() && p.atoms().all(|atom| atom.as_symbol().is_some()) || p.terms.is_empty() {
            return self.plain_span(p);
        }
        let _question = Question::begin();
        let search = || Span::new(self.lower_bound(p, INFINITY), -self.lower_bound(&p.scaled(-1), INFINITY));
        self.memo.map_or_else(search, |memo| memo.get_or(|tables| &mut tables.spans, (p, p.epoch()), search))
    }

    /// The values that `p` may take, which facts such as `n != 1` can leave with holes.
    pub fn values(self, p: &Polynomial) -> Set {
        let span = Set::from(self.span(p));
        match self.known.and_then(|known| known.values(&p.terms, p.constant)) {
            Some(set) => span.intersect(&set),
            None => span,
        }
    }

    pub fn is_non_negative(self, p: &Polynomial) -> bool {
        self.lower_bound(p, 0) >= 0
    }

    pub fn is_never(self, p: &Polynomial, value: i128) -> bool {
        let misses_by_stride = p.content() > 1 && (value - p.constant) % p.content() != 0;
        misses_by_stride || !self.values(p).contains(value)
    }

    /// The range by interval arithmetic alone.
    pub fn plain_span(self, p: &Polynomial) -> Span {
        if p.overflowed {
            return Span::ALL;
        }
        let span = p.terms.iter().fold(Span::point(p.constant), |sum, term| sum.plus(self.term_span(term)));
        if p.terms.len() > 1 { self.narrowed(span, &p.terms, p.constant) } else { span }
    }

    fn term_span(self, term: &Term) -> Span {
        let product =
            term.factors.iter().fold(Span::point(term.coefficient), |s, f| s.times(self.atom_span(f)));
        if term.factors.len() > 1 { self.narrowed(product, std::slice::from_ref(term), 0) } else { product }
    }

    pub fn atom_span(self, atom: &Atom) -> Span {
        let Some(memo) = self.memo else { return atom.span() };
        memo.get_or(
            |tables| &mut tables.atom_spans,
            (atom, atom.summary().epoch),
            || {
                if !spend(1 + atom.kind().operands().len()) {
                    return atom.span();
                }
                let span = atom.kind().span(|operand| self.plain_span(&operand.polynomial()));
                let term = Term { coefficient: 1, factors: [atom.clone()].into_iter().collect() };
                self.narrowed(span.intersect(atom.span()), &[term], 0)
            },
        )
    }

    /// `span`, cut down by a fact about that very polynomial.
    fn narrowed(self, span: Span, terms: &[Term], constant: i128) -> Span {
        match self.known.and_then(|known| known.values(terms, constant)) {
            Some(set) => set.intersect(&span.into()).hull(),
            None => span,
        }
    }

    /// A lower bound; the search stops once it reaches `goal`.
    fn lower_bound(self, p: &Polynomial, goal: i128) -> i128 {
        let _question = Question::begin();
        Search { prover: self, epoch: p.epoch(), steps: SEARCH_STEPS, depth: 0, chained: 0 }.lower(p, goal)
    }
}

/// The range that `p` has because values are machine integers. It decides comparisons with numbers such
/// as `INT64_MAX`, but is not reported as a bound.
pub(crate) fn machine_span(p: &Polynomial) -> Span {
    let moderate =
        |term: &Term| is_moderate(term.coefficient) && term.factors.iter().all(|f| f.summary().moderate);
    let variable = match &p.terms[..] {
        _ if p.overflowed => Span::ALL,
        terms if terms.iter().all(moderate) => Span::new(-(1 << 62), 1 << 62),
        [term] if term.as_linear().and_then(Atom::as_symbol).is_some() => {
            Span::new(i64::MIN.into(), i64::MAX.into()).times(Span::point(term.coefficient))
        }
        _ => Span::ALL,
    };
    variable.plus(Span::point(p.constant))
}

/// One search for a lower bound. Each tactic replaces the polynomial by others that are no larger.
struct Search<'a> {
    prover: Prover<'a>,
    /// Facts of later epochs are not yet checked when the polynomial is used, so they may not help.
    epoch: u32,
    steps: u32,
    depth: u32,
    chained: u32,
}

impl Search<'_> {
    fn lower(&mut self, p: &Polynomial, goal: i128) -> i128 {
        if machine_span(p).low >= goal {
            return goal;
        }
        let mut best = self.prover.plain_span(p).low;
        if !spend(p.steps()) || !(1..=SEARCHED_TERMS).contains(&p.terms.len()) || self.depth == SEARCH_DEPTH {
            return best;
        }
        self.depth += 1;
        for tactic in [Self::by_cases, Self::by_division, Self::by_factoring, Self::by_facts] {
            if best >= goal || self.steps == 0 {
                break;
            }
            best = best.max(tactic(self, p, goal).unwrap_or(-INFINITY));
        }
        self.depth -= 1;
        best
    }

    /// A lower bound on `p`, given that `scale*p >= smaller` and `scale` is positive.
    fn descend(&mut self, smaller: &Polynomial, scale: i128, goal: i128) -> i128 {
        self.steps = self.steps.saturating_sub(1);
        let scaled_goal =
            Span::point(goal - 1).times(Span::point(scale)).high.saturating_add(1).min(INFINITY);
        let scaled_goal = if goal == INFINITY { goal } else { scaled_goal };
        Span::at_least(self.lower(smaller, scaled_goal)).map(|low| ceil_div(low, scale), |high| high).low
    }

    /// A minimum, maximum, broadcast or select equals one of its operands.
    fn by_cases(&mut self, p: &Polynomial, goal: i128) -> Option<i128> {
        // Where a maximum is added or a minimum subtracted, any single operand gives a bound.
        let any_suffices = |atom: &Atom| {
            let Kind::Extreme(which, _) = atom.kind() else { return false };
            let mut terms = p.terms.iter().filter(|term| term.factors.contains(atom));
            terms.all(|term| term.factors.len() == 1 && term.coefficient.signum() == which.sign())
        };
        let choices = p.atoms().filter(|atom| {
            !matches!(atom.kind(), Kind::Symbol(_) | Kind::Div(_))
                && atom.kind().operands().len() <= MAX_CASES
        });
        (choices.clone().count() <= MAX_CASES).then_some(())?;
        let atom = choices.min_by_key(|atom| any_suffices(atom))?;
        let (any, (cofactor, rest)) = (any_suffices(atom), p.factor_out(atom));
        let mut result = if any { -INFINITY } else { INFINITY };
        for operand in atom.kind().operands() {
            let bound = self.descend(&rest.plus(&cofactor.times(&operand.polynomial())), 1, goal);
            result = if any { result.max(bound) } else { result.min(bound) };
            if if any { result >= goal } else { result == -INFINITY } {
                break;
            }
        }
        Some(result)
    }

    /// For a positive `d`, `d*(x//d)` lies between `x - d + 1` and `x`.
    fn by_division(&mut self, p: &Polynomial, goal: i128) -> Option<i128> {
        let (smaller, scale) = p.atoms().find_map(|atom| {
            let Kind::Div([numerator, divisor]) = atom.kind() else { return None };
            let scale = divisor.as_const().map_or(1, i128::from);
            let (cofactor, rest) = p.scaled(scale).factor_out(atom);
            let (numerator, divisor) = (numerator.polynomial(), divisor.polynomial());
            let multiple = cofactor.divided(&divisor)?;
            let sign = self.prover.plain_span(&multiple);
            let product = if self.prover.plain_span(&divisor).low < 1 {
                return None;
            } else if sign.low >= 0 {
                numerator.minus(&divisor).offset(1)
            } else if sign.high <= 0 {
                numerator.into_owned()
            } else {
                return None;
            };
            Some((rest.plus(&multiple.times(&product)), scale))
        })?;
        Some(self.descend(&smaller, scale, goal))
    }

    /// `a*b - a` is `a*(b - 1)`, in which `a` appears once.
    fn by_factoring(&mut self, p: &Polynomial, _goal: i128) -> Option<i128> {
        let atom = p.common_factors().next().filter(|_| p.terms.len() > 1 || p.terms[0].factors.len() > 1)?;
        let factor = Some(self.prover.atom_span(atom)).filter(|span| span.low >= 0)?;
        let cofactor = Span::at_least(self.descend(&p.factor_out(atom).0, 1, INFINITY));
        Some(factor.times(cofactor).plus(Span::point(p.constant)).low)
    }

    /// Subtracts a quantity known not to be negative, chosen to cancel a term.
    fn by_facts(&mut self, p: &Polynomial, goal: i128) -> Option<i128> {
        let known = self.prover.known.filter(|_| self.chained < CHAIN_LENGTH)?;
        let epoch = self.epoch;
        let mut best = -INFINITY;
        self.chained += 1;
        for term in &p.terms {
            let usable = |slack: &&Dim| slack.epoch() <= epoch;
            for slack in
                known.slacks_cancelling(term).take(8 * FACTS_PER_TERM).filter(usable).take(FACTS_PER_TERM)
            {
                let slack = slack.polynomial();
                let Some(shared) = slack.terms.iter().find(|t| t.factors == term.factors) else { continue };
                if best < goal && self.steps > 0 {
                    let scale = shared.coefficient.abs();
                    let smaller = p.scaled(scale).plus_scaled(-term.coefficient.abs(), &slack);
                    best = best.max(self.descend(&smaller, scale, goal));
                }
            }
        }
        self.chained -= 1;
        Some(best)
    }
}
