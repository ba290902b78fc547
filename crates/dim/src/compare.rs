//! The constructor of comparisons, which solves them as far as it can.

use crate::atom::{Atom, Kind};
use crate::bounds::{MAX_CASES, Prover, machine_span};
use crate::budget::spend;
use crate::interval::{INFINITY, Set, Span};
use crate::polynomial::{Polynomial, ceil_div, floor_div};
use crate::simplify::Simplifier;
use crate::{Cond, Dim};

/// The most minimums and maximums, or selects, in a comparison that is split. Each one doubles the cases.
const MAX_SPLIT_ATOMS: usize = 3;

/// The first of the atoms that a comparison could be split on, unless there are too many.
fn first_of_few<T>(mut candidates: impl Iterator<Item = T>) -> Option<T> {
    candidates.next().filter(|_| candidates.count() < MAX_SPLIT_ATOMS)
}

impl Simplifier<'_> {
    /// The condition that `p` is in `set`.
    pub fn within(&self, p: &Polynomial, set: &Set) -> Cond {
        let Some((scale, subject)) = p.primitive() else {
            return p.as_const().map_or(Cond::INVALID, |value| set.contains(value).into());
        };
        let set = set.map(|span| {
            let span = span.plus(Span::point(-p.constant));
            let span = if scale < 0 { span.negated() } else { span };
            span.map(|low| ceil_div(low, scale.abs()), |high| floor_div(high, scale.abs()))
        });
        let values = self.prover.values(&subject);
        if let Some(truth) = values.intersect(&machine_span(&subject).into()).decides(&set) {
            return truth.into();
        }
        let domain =
            if self.prover.known.is_none() { values.hull() } else { Prover::CONTEXT_FREE.span(&subject) };
        let open = set.intersect(&domain.into()).opened(domain);
        if let Some(solved) = self.solve(&subject, &open) {
            return solved;
        }
        let subject = Dim::new(subject);
        if subject.is_valid() { Cond::within(subject, &set, domain) } else { Cond::INVALID }
    }

    /// A simpler condition with one atom taken apart, if there is one.
    fn solve(&self, subject: &Polynomial, set: &Set) -> Option<Cond> {
        if let Some((numerator, k)) = subject.as_atom().and_then(Atom::as_constant_div) {
            let exact =
                |bound: i128| bound.abs() == INFINITY || bound.saturating_mul(k).unsigned_abs() < 1 << 100;
            if !set.spans().iter().all(|span| exact(span.low) && exact(span.high)) {
                return None;
            }
            let set = set.map(|span| span.map(|low| low * k, |high| high * k + k - 1));
            return Some(self.within(&numerator.polynomial(), &set));
        }
        let is_simple = |cond: &Cond| cond.as_const().is_some() || cond.as_within().is_some();
        self.split_extreme(subject, set).filter(is_simple).or_else(|| self.split_select(subject, set))
    }

    fn take_split(&self, subject: &Polynomial, atom: &Atom) -> Option<()> {
        self.splits.set(self.splits.get().checked_sub(1)?);
        spend(subject.steps() * atom.kind().operands().len()).then_some(())
    }

    /// Compares each operand of a minimum or maximum in its place: `min(a, b) >= c` is `a >= c and b >= c`.
    pub fn split_extreme(&self, subject: &Polynomial, set: &Set) -> Option<Cond> {
        let (coefficient, atom, which) =
            first_of_few(subject.linear_terms().filter_map(|(c, atom)| match atom.kind() {
                Kind::Extreme(which, _) => Some((c, atom, which)),
                _ => None,
            }))?;
        if set.spans().len() > 2 || atom.kind().operands().len() > MAX_CASES {
            return None;
        }
        self.take_split(subject, atom)?;
        let rest = subject.plus_scaled(-coefficient, &atom.clone().into());
        let cases: Vec<_> =
            atom.kind().operands().iter().map(|x| rest.plus_scaled(coefficient, &x.polynomial())).collect();
        let compare = |span: Span, needs_all: bool| {
            if span == Span::ALL {
                return Cond::TRUE;
            }
            let parts: Vec<_> = cases.iter().map(|case| self.within(case, &span.into())).collect();
            if needs_all { Cond::all(&parts) } else { Cond::any(&parts) }
        };
        let is_max = which.sign() == coefficient.signum();
        let in_span = |span: &Span| {
            compare(Span::at_least(span.low), !is_max).and(compare(Span::at_most(span.high), is_max))
        };
        Some(Cond::any(&set.spans().iter().map(in_span).collect::<Vec<_>>()))
    }

    /// Compares each arm of a select in its place, when that decides at least one of them.
    fn split_select(&self, subject: &Polynomial, set: &Set) -> Option<Cond> {
        let (atom, cond, arms) = first_of_few(subject.atoms().filter_map(|atom| match atom.kind() {
            Kind::Select(cond, arms) => Some((atom, cond, arms)),
            _ => None,
        }))?;
        self.take_split(subject, atom)?;
        let (cofactor, rest) = subject.factor_out(atom);
        let [then, otherwise] =
            arms.each_ref().map(|arm| self.within(&rest.plus(&cofactor.times(&arm.polynomial())), set));
        let solved = match (then.as_const(), otherwise.as_const()) {
            (Some(true), Some(true)) => Cond::TRUE,
            (Some(true), _) => cond.or(otherwise),
            (Some(false), _) => (!cond).and(otherwise),
            (_, Some(true)) => (!cond).or(then),
            (_, Some(false)) => cond.and(then),
            (None, None) => return None,
        };
        solved.is_valid().then_some(solved)
    }
}
