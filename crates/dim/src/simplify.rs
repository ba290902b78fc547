//! The constructors of atoms, which put them in canonical form.

use std::cell::Cell;

use crate::atom::{Atom, Extreme, Kind};
use crate::bounds::Prover;
use crate::budget::{Question, spend};
use crate::cond::Clause;
use crate::interval::Span;
use crate::polynomial::{Monomial, Polynomial, Term, floor_div, gcd};
use crate::{Cond, Dim};

/// Operands of a minimum or maximum are compared in pairs, by search only up to this many.
const MAX_COMPARED_OPERANDS: usize = 8;

/// Builds dims and conditions from operands that are already simplified.
pub(crate) struct Simplifier<'a> {
    pub prover: Prover<'a>,
    /// How many more case splits the comparisons may make.
    pub splits: Cell<u32>,
    /// The atom that is being rebuilt. Most come out as they were, and need not be made again.
    pub original: Option<&'a Atom>,
    _question: Question,
}

impl<'a> Simplifier<'a> {
    pub fn new(prover: Prover<'a>) -> Self {
        Self { prover, splits: Cell::new(12), original: None, _question: Question::begin() }
    }

    pub fn context_free() -> Self {
        Self::new(Prover::CONTEXT_FREE)
    }

    /// The atom, or its value if it can have only one.
    fn atom(&self, kind: Kind) -> Polynomial {
        if !kind.operands().iter().all(Dim::is_valid) {
            return Polynomial::OVERFLOWED;
        }
        let atom =
            self.original.filter(|atom| *atom.kind() == kind).cloned().unwrap_or_else(|| Atom::new(kind));
        self.prover.atom_span(&atom).as_point().map_or_else(|| atom.into(), Polynomial::from)
    }

    pub fn floor_div(&self, numerator: &Dim, divisor: &Dim) -> Dim {
        if *divisor == 1 {
            return numerator.clone();
        }
        Dim::new(self.quotient(&numerator.polynomial(), &divisor.polynomial()))
    }

    pub fn remainder(&self, numerator: &Polynomial, divisor: &Polynomial) -> Polynomial {
        numerator.minus(&self.quotient(numerator, divisor).times(divisor))
    }

    pub fn quotient(&self, numerator: &Polynomial, divisor: &Polynomial) -> Polynomial {
        if numerator.overflowed || divisor.overflowed {
            return Polynomial::OVERFLOWED;
        }
        match (numerator.as_const(), divisor.as_const()) {
            (Some(a), Some(b)) => floor_div(a, b).into(),
            (Some(0), _) | (_, Some(0)) => Polynomial::default(),
            (_, Some(k)) => self.constant_quotient(&numerator.scaled(k.signum()), k.abs()),
            _ => self.symbolic_quotient(numerator, divisor),
        }
    }

    /// Division by a positive constant. What remains under the division has no coefficient that the
    /// divisor divides, and a constant below the divisor.
    fn constant_quotient(&self, numerator: &Polynomial, divisor: i128) -> Polynomial {
        let (whole, mut rest) = numerator.partition(&Term { coefficient: divisor, factors: Monomial::new() });
        let whole = whole.offset(rest.constant.div_euclid(divisor));
        rest.constant = rest.constant.rem_euclid(divisor);
        if rest.terms.is_empty() {
            return whole.plus(&rest.scaled(0));
        }
        let common = gcd(rest.content(), divisor);
        if common > 1 {
            return whole.plus(&self.constant_quotient(&rest.reduced(common), divisor / common));
        }
        if let Some((inner, merged)) = merge_divisions(&rest, divisor) {
            return whole.plus(&self.constant_quotient(&inner, merged));
        }
        if let Some(value) = self.prover.span(&rest).floor_div(Span::point(divisor)).as_point() {
            return whole.offset(value);
        }
        let variable = rest.offset(-rest.constant);
        let (rest, divisor, scale) = match self.prover.known.and_then(|known| known.modulus(&variable)) {
            // The division is exact but for the constant. All such quotients are written with one atom.
            Some(modulus) if modulus % divisor == 0 => (variable, modulus, modulus / divisor),
            _ => (rest, divisor, 1),
        };
        whole.plus_scaled(scale, &self.atom(Kind::Div([Dim::new(rest), Dim::new(divisor.into())])))
    }

    fn symbolic_quotient(&self, numerator: &Polynomial, divisor: &Polynomial) -> Polynomial {
        let common =
            numerator.numbers().chain(divisor.numbers()).fold(0, gcd) * divisor.terms[0].coefficient.signum();
        let (numerator, divisor) = (numerator.reduced(common), divisor.reduced(common));
        let non_zero = self.prover.is_never(&divisor, 0);
        if non_zero && let Some(exact) = numerator.divided(&divisor) {
            return exact;
        }
        if numerator.constant == 0 && divisor.constant == 0 {
            let cancels = |atom: &&Atom| {
                numerator.common_factors().any(|other| other == *atom)
                    && (non_zero || self.prover.is_never(&(*atom).clone().into(), 0))
            };
            if let Some(atom) = divisor.common_factors().find(cancels) {
                return self.quotient(&numerator.factor_out(atom).0, &divisor.factor_out(atom).0);
            }
        }
        if self.prover.is_non_negative(&numerator)
            && self.prover.is_non_negative(&divisor.minus(&numerator).offset(-1))
        {
            return Polynomial::default();
        }
        self.atom(Kind::Div([Dim::new(numerator), Dim::new(divisor)]))
    }

    pub fn extreme(&self, which: Extreme, operands: &[Dim]) -> Dim {
        if let [a, b] = operands
            && let (Some(a), Some(b)) = (a.as_const(), b.as_const())
        {
            return Dim::from(if which == Extreme::Min { a.min(b) } else { a.max(b) });
        }
        if !operands.iter().all(Dim::is_valid) {
            return Dim::INVALID;
        }
        let kept = self.undominated(which, operands.to_vec());
        // A lone survivor may be an extreme of either kind in disguise, as `n - min(n, 1)` is.
        let kinds = if kept.len() == 1 { &[Extreme::Min, Extreme::Max][..] } else { &[which] };
        let mut flattened =
            kinds.iter().filter_map(|&kind| Some((kind, self.undominated(kind, flatten(kind, &kept)?))));
        let (which, kept) =
            flattened.find(|(_, flat)| extreme_size(flat) < extreme_size(&kept)).unwrap_or((which, kept));
        if let [only] = &kept[..] { only.clone() } else { Dim::new(self.atom(Kind::Extreme(which, kept))) }
    }

    /// The operands in order, less those that another always beats or ties with.
    fn undominated(&self, which: Extreme, mut operands: Vec<Dim>) -> Vec<Dim> {
        operands.sort_by(Dim::order);
        operands.dedup();
        if !spend(operands.len().pow(2) / 4) {
            return operands;
        }
        let search = operands.len() <= MAX_COMPARED_OPERANDS;
        let beats = |a: &Dim, b: &Dim| {
            let (large, small) = if which == Extreme::Max { (a, b) } else { (b, a) };
            large.cached_span().low >= small.cached_span().high
                || search && self.prover.is_non_negative(&large.polynomial().minus(&small.polynomial()))
        };
        for index in (0..operands.len()).rev() {
            if (0..operands.len()).any(|other| other != index && beats(&operands[other], &operands[index])) {
                operands.remove(index);
            }
        }
        operands
    }

    pub fn broadcast(&self, operands: &[Dim]) -> Dim {
        if !operands.iter().all(Dim::is_valid) {
            return Dim::INVALID;
        }
        if let Some(constant) = operands.iter().find(|operand| operand.as_const().is_some_and(|c| c != 1)) {
            return constant.clone();
        }
        let mut flat = Vec::new();
        for operand in operands.iter().filter(|operand| **operand != 1) {
            match operand.as_atom().map(Atom::kind) {
                Some(Kind::Broadcast(inner)) => flat.extend_from_slice(inner),
                _ => flat.push(operand.clone()),
            }
        }
        flat.sort_by(Dim::order);
        flat.dedup();
        if flat.len() < 2 {
            return flat.pop().unwrap_or(Dim::ONE);
        }
        let never_one = flat
            .iter()
            .take_while(|_| spend(1))
            .filter(|operand| self.prover.is_never(&operand.polynomial(), 1));
        match never_one.min_by_key(|operand| (operand.epoch(), operand.summary().size)) {
            Some(operand) => operand.clone(),
            None => Dim::new(self.atom(Kind::Broadcast(flat))),
        }
    }

    pub fn select(&self, cond: &Cond, then: &Dim, otherwise: &Dim) -> Dim {
        if let Some(truth) = cond.as_const() {
            return if truth { then.clone() } else { otherwise.clone() };
        }
        let negation = !cond;
        if !(negation.is_valid() && then.is_valid() && otherwise.is_valid()) {
            return Dim::INVALID;
        }
        let (cond, negation, then, otherwise) = if is_preferred(cond, &negation) {
            (cond, &negation, then, otherwise)
        } else {
            (&negation, cond, otherwise, then)
        };
        let (then, otherwise) = (arm_under(cond, then, 0), arm_under(cond, otherwise, 1));
        let difference = then.polynomial().minus(&otherwise.polynomial());
        let difference_in = |span: Span| self.within(&difference, &span.into());
        let equal = difference_in(Span::point(0));
        if implies(cond, &equal) {
            return otherwise.clone();
        }
        if implies(negation, &equal) {
            return then.clone();
        }
        if difference.as_const().is_none() {
            let (below, above) = (difference_in(Span::at_most(0)), difference_in(Span::at_least(0)));
            for (which, taken, untaken) in [(Extreme::Min, &below, &above), (Extreme::Max, &above, &below)] {
                if implies(cond, taken) && implies(negation, untaken) {
                    return self.extreme(which, &[then.clone(), otherwise.clone()]);
                }
            }
        }
        Dim::new(self.atom(Kind::Select(cond.clone(), [then.clone(), otherwise.clone()])))
    }
}

/// `(x//a + rest)//divisor` as the numerator and divisor of `(x + a*rest)//(a*divisor)`.
fn merge_divisions(numerator: &Polynomial, divisor: i128) -> Option<(Polynomial, i128)> {
    numerator.linear_terms().find_map(|(coefficient, atom)| {
        let (inner, a) = atom.as_constant_div().filter(|_| coefficient.abs() == 1)?;
        // `-(x//a)` is `(a - 1 - x)//a`.
        let inner = if coefficient == 1 {
            inner.polynomial().into_owned()
        } else {
            inner.polynomial().scaled(-1).offset(a - 1)
        };
        let merged = inner.plus_scaled(a, &numerator.plus_scaled(-coefficient, &atom.clone().into()));
        let divisor = a.checked_mul(divisor)?;
        let fits = !merged.overflowed && merged.numbers().chain([divisor]).all(|n| i64::try_from(n).is_ok());
        fits.then_some((merged, divisor))
    })
}

/// The size of the dim that is the minimum or maximum of `operands`.
fn extreme_size(operands: &[Dim]) -> u32 {
    let wrapping = if operands.len() > 1 { 2 } else { 0 };
    wrapping + operands.iter().map(|operand| operand.summary().size).sum::<u32>()
}

/// The operands of an extreme with those nested in them brought to the top, if any are.
fn flatten(which: Extreme, operands: &[Dim]) -> Option<Vec<Dim>> {
    let (mut flat, mut pending) = (Vec::new(), operands.to_vec());
    while let Some(operand) = pending.pop() {
        let has_room = flat.len() + pending.len() + 1 < MAX_COMPARED_OPERANDS || operand.as_atom().is_some();
        match has_room.then(|| spread(which, &operand)).flatten() {
            Some(parts) => pending.extend(parts),
            None => flat.push(operand),
        }
    }
    (flat.len() > operands.len()).then_some(flat)
}

/// Dims of which `dim` is the extreme: `max(a, b) + 1` is the maximum of `a + 1` and `b + 1`.
fn spread(which: Extreme, dim: &Dim) -> Option<Vec<Dim>> {
    let p = dim.polynomial();
    p.linear_terms().find_map(|(coefficient, atom)| {
        let Kind::Extreme(inner, operands) = atom.kind() else { return None };
        if inner.sign() * coefficient.signum() != which.sign() {
            return None;
        }
        let rest = p.plus_scaled(-coefficient, &atom.clone().into());
        let parts = operands.iter().map(|part| Dim::new(rest.plus_scaled(coefficient, &part.polynomial())));
        parts.map(|part| part.is_valid().then_some(part)).collect()
    })
}

/// Picks one of a condition and its negation, so that a select has a single form.
fn is_preferred(cond: &Cond, negation: &Cond) -> bool {
    match (cond.as_within(), negation.as_within()) {
        (Some(a), Some(b)) => (a.set.spans().len(), &a.set) < (b.set.spans().len(), &b.set),
        _ => matches!(cond.clause(), Some(Clause::All(_))),
    }
}

/// An arm that selects on the same condition again has already made its choice.
fn arm_under<'d>(cond: &Cond, arm: &'d Dim, index: usize) -> &'d Dim {
    match arm.as_atom().map(Atom::kind) {
        Some(Kind::Select(inner, arms)) if inner == cond => &arms[index],
        _ => arm,
    }
}

/// A quick test that `conclusion` holds wherever `premise` does.
fn implies(premise: &Cond, conclusion: &Cond) -> bool {
    if premise.and(!conclusion) == Cond::FALSE {
        return true;
    }
    let Some(within) = premise.as_within() else { return false };
    let (Some(symbol), Some(value)) = (within.subject.as_symbol(), within.set.as_point()) else {
        return false;
    };
    let value = i64::try_from(value).ok();
    conclusion.evaluate(&|other| value.filter(|_| other == symbol)) == Some(true)
}
