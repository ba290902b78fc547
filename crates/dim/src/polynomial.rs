//! Integer polynomials over atoms: the working form of every dim.

use std::cmp::Ordering;

use smallvec::{SmallVec, smallvec};

use crate::atom::Atom;
use crate::summary::Summary;

/// Coefficients may pass `i64` on the way to a result, as in `n - INT64_MIN`, but not this.
const MAX_COEFFICIENT: u128 = 1 << 100;
/// The most terms that a product may have before like terms are collected.
const MAX_PRODUCT_TERMS: usize = 4096;

/// A product of atoms in ascending order, with repeats for powers.
pub(crate) type Monomial = SmallVec<[Atom; 2]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub coefficient: i128,
    pub factors: Monomial,
}

impl Term {
    /// Graded lexicographic order. Multiplication preserves it, which long division relies on.
    pub fn order(&self, other: &Self) -> Ordering {
        other.factors.len().cmp(&self.factors.len()).then_with(|| self.factors.cmp(&other.factors))
    }

    /// The atom of a term of degree one.
    pub fn as_linear(&self) -> Option<&Atom> {
        if let [atom] = &self.factors[..] { Some(atom) } else { None }
    }

    /// The quotient, if it is exact.
    pub fn divided(&self, divisor: &Self) -> Option<Self> {
        if !divisor.factors.iter().all(|factor| self.factors.contains(factor))
            || self.coefficient % divisor.coefficient != 0
        {
            return None;
        }
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|f| f == factor)?);
        }
        Some(Self { coefficient: self.coefficient / divisor.coefficient, factors })
    }

    /// Folds this term into the summary of its polynomial.
    pub fn summarize(&self, summary: Summary) -> Summary {
        self.factors.iter().fold(summary.with_number(self.coefficient), |s, f| s.with_child(f.summary()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Polynomial {
    /// Distinct, non-zero and not constant, in the order of [`Term::order`].
    pub terms: Vec<Term>,
    pub constant: i128,
    /// The value was lost to overflow. Every operation passes this on.
    pub overflowed: bool,
}

impl From<i128> for Polynomial {
    fn from(constant: i128) -> Self {
        Self { terms: Vec::new(), constant, overflowed: false }.checked()
    }
}

impl From<Term> for Polynomial {
    fn from(term: Term) -> Self {
        Self::collect(vec![term], 0)
    }
}

impl From<Atom> for Polynomial {
    fn from(atom: Atom) -> Self {
        Self { terms: vec![Term { coefficient: 1, factors: smallvec![atom] }], ..Self::default() }
    }
}

impl Polynomial {
    pub const OVERFLOWED: Self = Self { terms: Vec::new(), constant: 0, overflowed: true };

    /// The sum of `constant` and of terms in any order.
    pub fn collect(mut terms: Vec<Term>, mut constant: i128) -> Self {
        if terms.iter().any(|term| term.coefficient.unsigned_abs() > MAX_COEFFICIENT) {
            return Self::OVERFLOWED;
        }
        terms.sort_by(Term::order);
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                kept.coefficient += next.coefficient;
            }
            alike
        });
        if let Some(last) = terms.pop_if(|term| term.factors.is_empty()) {
            constant = constant.saturating_add(last.coefficient);
        }
        terms.retain(|term| term.coefficient != 0);
        Self { terms, constant, overflowed: false }.checked()
    }

    fn checked(self) -> Self {
        if self.numbers().any(|number| number.unsigned_abs() > MAX_COEFFICIENT) {
            Self::OVERFLOWED
        } else {
            self
        }
    }

    /// The coefficients and the constant.
    pub fn numbers(&self) -> impl Iterator<Item = i128> {
        self.terms.iter().map(|term| term.coefficient).chain([self.constant])
    }

    /// The terms, with the constant as one of them unless it is 0.
    fn all_terms(&self) -> impl Iterator<Item = Term> {
        let constant = Term { coefficient: self.constant, factors: Monomial::new() };
        self.terms.iter().cloned().chain((self.constant != 0).then_some(constant))
    }

    pub fn atoms(&self) -> impl Iterator<Item = &Atom> + Clone {
        self.terms.iter().flat_map(|term| &term.factors)
    }

    /// The terms of degree one, as coefficient and atom.
    pub fn linear_terms(&self) -> impl Iterator<Item = (i128, &Atom)> {
        self.terms.iter().filter_map(|term| Some((term.coefficient, term.as_linear()?)))
    }

    pub fn as_const(&self) -> Option<i128> {
        (self.terms.is_empty() && !self.overflowed).then_some(self.constant)
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        match &self.terms[..] {
            [term] if term.coefficient == 1 && self.constant == 0 => term.as_linear(),
            _ => None,
        }
    }

    /// The steps that handling this once counts as.
    pub fn steps(&self) -> usize {
        1 + self.atoms().count()
    }

    pub fn epoch(&self) -> u32 {
        self.atoms().map(|atom| atom.summary().epoch).max().unwrap_or(0)
    }

    /// `self + scale*other`.
    pub fn plus_scaled(&self, scale: i128, other: &Self) -> Self {
        if self.overflowed || other.overflowed {
            return Self::OVERFLOWED;
        }
        let constant = self.constant.saturating_add(other.constant.saturating_mul(scale));
        // Both lists are in order, so they merge.
        let mut terms = Vec::with_capacity(self.terms.len() + other.terms.len());
        let mut own = self.terms.iter().peekable();
        for term in &other.terms {
            while let Some(earlier) = own.next_if(|own| own.order(term).is_lt()) {
                terms.push(earlier.clone());
            }
            let alike = own.next_if(|own| own.factors == term.factors).map_or(0, |own| own.coefficient);
            let coefficient = term.coefficient.saturating_mul(scale).saturating_add(alike);
            if coefficient != 0 {
                terms.push(Term { coefficient, factors: term.factors.clone() });
            }
        }
        terms.extend(own.cloned());
        Self { terms, constant, overflowed: false }.checked()
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.plus_scaled(1, other)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus_scaled(-1, other)
    }

    pub fn offset(&self, amount: i128) -> Self {
        Self { constant: self.constant.saturating_add(amount), ..self.clone() }.checked()
    }

    pub fn scaled(&self, scale: i128) -> Self {
        Self::default().plus_scaled(scale, self)
    }

    pub fn times(&self, other: &Self) -> Self {
        if self.overflowed || other.overflowed || self.terms.len() * other.terms.len() > MAX_PRODUCT_TERMS {
            return Self::OVERFLOWED;
        }
        match (self.as_const(), other.as_const()) {
            (Some(scale), _) => return other.scaled(scale),
            (_, Some(scale)) => return self.scaled(scale),
            (None, None) => {}
        }
        let mut terms = Vec::new();
        for left in self.all_terms() {
            for mut product in other.all_terms() {
                product.coefficient = product.coefficient.saturating_mul(left.coefficient);
                product.factors.extend(left.factors.iter().cloned());
                product.factors.sort();
                terms.push(product);
            }
        }
        Self::collect(terms, 0)
    }

    /// The quotient, if long division leaves no remainder.
    pub fn divided(&self, divisor: &Self) -> Option<Self> {
        const MAX_STEPS: usize = 64;
        let leading = divisor.all_terms().next()?;
        let (mut quotient, mut rest) = (Self::default(), self.clone());
        for _ in 0..MAX_STEPS {
            let Some(first) = rest.all_terms().next() else {
                return (!rest.overflowed).then_some(quotient);
            };
            let step = Self::from(first.divided(&leading)?);
            rest = rest.minus(&step.times(divisor));
            quotient = quotient.plus(&step);
        }
        None
    }

    /// `(quotient, rest)` such that `self` is `quotient*divisor + rest`, term by term. The constant
    /// stays in the rest.
    pub fn partition(&self, divisor: &Term) -> (Self, Self) {
        let (mut quotient, mut rest) = (Vec::new(), Vec::new());
        for term in &self.terms {
            match term.divided(divisor) {
                Some(part) => quotient.push(part),
                None => rest.push(term.clone()),
            }
        }
        (Self::collect(quotient, 0), Self { terms: rest, ..*self })
    }

    /// `(cofactor, rest)` such that `self` is `cofactor*atom + rest`.
    pub fn factor_out(&self, atom: &Atom) -> (Self, Self) {
        self.partition(&Term { coefficient: 1, factors: smallvec![atom.clone()] })
    }

    /// The atoms that divide every term, the constant aside.
    pub fn common_factors(&self) -> impl Iterator<Item = &Atom> {
        let first = self.terms.iter().take(1).flat_map(|term| &term.factors);
        first.filter(|atom| self.terms.iter().all(|term| term.factors.contains(atom)))
    }

    /// The greatest common divisor of the coefficients, or 0 for a constant.
    pub fn content(&self) -> i128 {
        self.terms.iter().fold(0, |divisor, term| gcd(divisor, term.coefficient))
    }

    /// Divides by a divisor of all the coefficients, rounding the constant down if it is positive.
    pub fn reduced(&self, divisor: i128) -> Self {
        let mut result = self.clone();
        if divisor == 1 {
            return result;
        }
        result.terms.iter_mut().for_each(|term| term.coefficient /= divisor);
        result.constant = result.constant.div_euclid(divisor);
        result
    }

    /// `(scale, primitive)` such that `self` is `scale*primitive + constant`, where the primitive has
    /// coprime coefficients and a positive first one. `None` for a constant.
    pub fn primitive(&self) -> Option<(i128, Self)> {
        let scale = self.terms.first()?.coefficient.signum() * self.content();
        Some((scale, Self { constant: 0, ..self.reduced(scale) }))
    }
}

pub(crate) fn gcd(mut a: i128, mut b: i128) -> i128 {
    // Most coefficients are 1, and division of this width is slow.
    if a.abs() == 1 || b.abs() == 1 {
        return 1;
    }
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a.abs()
}

/// Division rounding down, with `x//0` being 0.
pub(crate) fn floor_div(a: i128, b: i128) -> i128 {
    match b.cmp(&0) {
        Ordering::Greater => a.div_euclid(b),
        Ordering::Equal => 0,
        Ordering::Less => (-a).div_euclid(-b),
    }
}

pub(crate) fn ceil_div(a: i128, b: i128) -> i128 {
    -floor_div(-a, b)
}
