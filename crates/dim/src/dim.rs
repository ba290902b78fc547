//! The symbolic integer and its arithmetic.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use crate::atom::{Atom, Extreme, Kind, order_lists};
use crate::bounds::Prover;
use crate::interval::{Set, Span};
use crate::polynomial::Polynomial;
use crate::simplify::Simplifier;
use crate::summary::Summary;
use crate::{Cond, Interval, Symbol};

/// An integer given as a formula of symbols, in canonical form.
///
/// `==` compares forms: equal dims have equal values, but only [`Facts::prove`](crate::Facts::prove)
/// can tell that two differ. Arithmetic never panics. Overflow, or a formula that grows too large,
/// gives an invalid dim, and so does any operation on one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Dim(Repr);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Repr {
    Const(i64),
    Formula(Arc<Formula>),
    Invalid,
}

struct Formula {
    polynomial: Polynomial,
    summary: Summary,
    span: Span,
}

impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        self.summary.hash == other.summary.hash && self.polynomial == other.polynomial
    }
}

impl Eq for Formula {}

impl Hash for Formula {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.summary.hash);
    }
}

impl Dim {
    /// The constant 0.
    pub const ZERO: Self = Self(Repr::Const(0));
    /// The constant 1.
    pub const ONE: Self = Self(Repr::Const(1));
    pub(crate) const INVALID: Self = Self(Repr::Invalid);

    /// False if the value was lost to overflow or to the cap on a formula's size.
    pub fn is_valid(&self) -> bool {
        !matches!(self.0, Repr::Invalid)
    }

    /// The value, if this is a constant.
    #[inline]
    pub fn as_const(&self) -> Option<i64> {
        if let Repr::Const(value) = self.0 { Some(value) } else { None }
    }

    /// The symbol, if this is nothing more.
    pub fn as_symbol(&self) -> Option<&Symbol> {
        self.as_atom()?.as_symbol()
    }

    /// Division rounding down. Dividing by 0 gives 0.
    pub fn floor_div(&self, divisor: impl Into<Dim>) -> Dim {
        Simplifier::context_free().floor_div(self, &divisor.into())
    }

    /// Division rounding up. Dividing by 0 gives 0.
    pub fn ceil_div(&self, divisor: impl Into<Dim>) -> Dim {
        let (numerator, divisor) = (self.polynomial(), divisor.into());
        let (simplifier, divisor) = (Simplifier::context_free(), divisor.polynomial());
        Self::new(match divisor.as_const() {
            Some(k) if k > 0 => simplifier.quotient(&numerator.offset(k - 1), &divisor),
            _ => simplifier.quotient(&numerator.scaled(-1), &divisor).scaled(-1),
        })
    }

    /// Division rounding towards zero, as ONNX's `Div` does. Dividing by 0 gives 0.
    pub fn trunc_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        let same_sign = self.ge(0).and(divisor.ge(0)).or(self.lt(0).and(divisor.lt(0)));
        Self::select(&same_sign, self.floor_div(&divisor), self.ceil_div(&divisor))
    }

    /// The remainder of [`floor_div`](Self::floor_div), which has the sign of the divisor.
    pub fn modulo(&self, divisor: impl Into<Dim>) -> Dim {
        Self::new(Simplifier::context_free().remainder(&self.polynomial(), &divisor.into().polynomial()))
    }

    /// The smaller of the two.
    pub fn min(&self, other: impl Into<Dim>) -> Dim {
        Simplifier::context_free().extreme(Extreme::Min, &[self.clone(), other.into()])
    }

    /// The larger of the two.
    pub fn max(&self, other: impl Into<Dim>) -> Dim {
        Simplifier::context_free().extreme(Extreme::Max, &[self.clone(), other.into()])
    }

    /// Whichever of the two is not 1. Meaningful only where [`Cond::broadcastable`] holds; elsewhere
    /// the result is one of the two.
    pub fn broadcast(&self, other: impl Into<Dim>) -> Dim {
        Simplifier::context_free().broadcast(&[self.clone(), other.into()])
    }

    /// `min(max(self, low), high)`, so `high` wins if the two cross.
    pub fn clamp(&self, low: impl Into<Dim>, high: impl Into<Dim>) -> Dim {
        self.max(low).min(high)
    }

    /// The absolute value.
    pub fn abs(&self) -> Dim {
        self.max(-self)
    }

    /// `then` where `cond` holds and `otherwise` elsewhere. A decided condition ignores the other arm,
    /// even an invalid one.
    pub fn select(cond: &Cond, then: impl Into<Dim>, otherwise: impl Into<Dim>) -> Dim {
        Simplifier::context_free().select(cond, &then.into(), &otherwise.into())
    }

    /// The product of the items, 1 for none.
    pub fn product(items: impl IntoIterator<Item = impl Into<Dim>>) -> Dim {
        items.into_iter().fold(Self::ONE, |product, item| product.times(&item.into()))
    }

    /// The sum of the items, 0 for none.
    pub fn sum(items: impl IntoIterator<Item = impl Into<Dim>>) -> Dim {
        let (mut terms, mut constant) = (Vec::new(), 0);
        for item in items {
            let item = item.into();
            if !item.is_valid() {
                return item;
            }
            let p = item.polynomial();
            terms.extend_from_slice(&p.terms);
            constant += p.constant;
        }
        Self::new(Polynomial::collect(terms, constant))
    }

    /// The condition `self == other`.
    pub fn equals(&self, other: impl Into<Dim>) -> Cond {
        self.difference_in(&other.into(), Span::point(0))
    }

    /// The condition `self != other`.
    pub fn differs(&self, other: impl Into<Dim>) -> Cond {
        !self.equals(other)
    }

    /// The condition `self <= other`.
    pub fn le(&self, other: impl Into<Dim>) -> Cond {
        self.difference_in(&other.into(), Span::at_most(0))
    }

    /// The condition `self < other`.
    pub fn lt(&self, other: impl Into<Dim>) -> Cond {
        self.difference_in(&other.into(), Span::at_most(-1))
    }

    /// The condition `self >= other`.
    pub fn ge(&self, other: impl Into<Dim>) -> Cond {
        self.difference_in(&other.into(), Span::at_least(0))
    }

    /// The condition `self > other`.
    pub fn gt(&self, other: impl Into<Dim>) -> Cond {
        self.difference_in(&other.into(), Span::at_least(1))
    }

    /// Bounds that hold whatever the symbols are.
    pub fn range(&self) -> Interval {
        Prover::CONTEXT_FREE.span(&self.polynomial()).into()
    }

    /// Visits every occurrence of a symbol, in a fixed order.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        self.polynomial().atoms().for_each(|atom| atom.for_each_symbol(visit));
    }

    /// The highest epoch among the symbols, 0 for none.
    pub fn epoch(&self) -> u32 {
        if let Repr::Formula(formula) = &self.0 { formula.summary.epoch } else { 0 }
    }

    pub(crate) fn new(polynomial: Polynomial) -> Self {
        if polynomial.overflowed || polynomial.numbers().any(|number| i64::try_from(number).is_err()) {
            return Self::INVALID;
        }
        if polynomial.terms.is_empty() {
            return Self(Repr::Const(polynomial.constant as i64));
        }
        let start = Summary::leaf(6).with_number(polynomial.constant);
        let summary = polynomial.terms.iter().fold(start, |summary, term| term.summarize(summary));
        if summary.is_too_large() {
            return Self::INVALID;
        }
        let span = Prover::CONTEXT_FREE.plain_span(&polynomial);
        Self(Repr::Formula(Arc::new(Formula { polynomial, summary, span })))
    }

    pub(crate) fn polynomial(&self) -> Cow<'_, Polynomial> {
        match &self.0 {
            Repr::Const(value) => Cow::Owned(i128::from(*value).into()),
            Repr::Formula(formula) => Cow::Borrowed(&formula.polynomial),
            Repr::Invalid => Cow::Owned(Polynomial::OVERFLOWED),
        }
    }

    pub(crate) fn as_atom(&self) -> Option<&Atom> {
        if let Repr::Formula(formula) = &self.0 { formula.polynomial.as_atom() } else { None }
    }

    pub(crate) fn summary(&self) -> Summary {
        match &self.0 {
            Repr::Formula(formula) => formula.summary,
            _ => Summary::leaf(6).with_number(self.polynomial().constant),
        }
    }

    /// A range that is free to read, though [`range`](Self::range) may find a tighter one.
    pub(crate) fn cached_span(&self) -> Span {
        match &self.0 {
            Repr::Const(value) => Span::point((*value).into()),
            Repr::Formula(formula) => formula.span,
            Repr::Invalid => Span::ALL,
        }
    }

    /// The order of operands in canonical forms: short formulas first and constants last.
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        let (a, b) = (self.polynomial(), other.polynomial());
        (a.terms.is_empty().cmp(&b.terms.is_empty()))
            .then_with(|| {
                order_lists(&a.terms, &b.terms, |x, y| x.order(y).then(y.coefficient.cmp(&x.coefficient)))
            })
            .then(a.constant.cmp(&b.constant))
    }

    fn difference_in(&self, other: &Self, span: Span) -> Cond {
        match (&self.0, &other.0) {
            (Repr::Const(a), Repr::Const(b)) => span.contains(i128::from(*a) - i128::from(*b)).into(),
            (Repr::Formula(a), Repr::Formula(b)) if a == b => span.contains(0).into(),
            _ => {
                let difference = self.polynomial().minus(&other.polynomial());
                Simplifier::context_free().within(&difference, &Set::from(span))
            }
        }
    }

    #[inline]
    fn combine(
        &self,
        other: &Self,
        constants: fn(i64, i64) -> Option<i64>,
        identity: i64,
        formulas: fn(&Polynomial, &Polynomial) -> Polynomial,
    ) -> Self {
        match (&self.0, &other.0) {
            (Repr::Const(a), Repr::Const(b)) => constants(*a, *b).map_or(Self::INVALID, Self::from),
            (_, Repr::Const(b)) if *b == identity => self.clone(),
            _ => Self::new(formulas(&self.polynomial(), &other.polynomial())),
        }
    }

    #[inline]
    fn plus(&self, other: &Self) -> Self {
        if *self == 0 { other.clone() } else { self.combine(other, i64::checked_add, 0, Polynomial::plus) }
    }

    #[inline]
    fn minus(&self, other: &Self) -> Self {
        self.combine(other, i64::checked_sub, 0, Polynomial::minus)
    }

    #[inline]
    fn times(&self, other: &Self) -> Self {
        if *self == 1 { other.clone() } else { self.combine(other, i64::checked_mul, 1, Polynomial::times) }
    }
}

impl Default for Dim {
    fn default() -> Self {
        Self::ZERO
    }
}

impl From<i64> for Dim {
    #[inline]
    fn from(value: i64) -> Self {
        Self(Repr::Const(value))
    }
}

impl From<i32> for Dim {
    #[inline]
    fn from(value: i32) -> Self {
        i64::from(value).into()
    }
}

impl From<usize> for Dim {
    #[inline]
    fn from(value: usize) -> Self {
        i64::try_from(value).map_or(Self::INVALID, Self::from)
    }
}

impl From<&Dim> for Dim {
    #[inline]
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Self::new(Atom::new(Kind::Symbol(symbol)).into())
    }
}

impl From<&Symbol> for Dim {
    fn from(symbol: &Symbol) -> Self {
        symbol.clone().into()
    }
}

impl PartialEq<i64> for Dim {
    #[inline]
    fn eq(&self, other: &i64) -> bool {
        self.as_const() == Some(*other)
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $implementation:ident) => {
        operator!($trait, $method, $implementation:
            (Dim, Dim), (Dim, &Dim), (&Dim, Dim), (&Dim, &Dim), (Dim, i64), (&Dim, i64), (i64, Dim), (i64, &Dim));
    };
    ($trait:ident, $method:ident, $implementation:ident: $(($left:ty, $right:ty)),*) => {$(
        impl $trait<$right> for $left {
            type Output = Dim;

            #[inline]
            fn $method(self, other: $right) -> Dim {
                Dim::from(self).$implementation(&Dim::from(other))
            }
        }
    )*};
}

operator!(Add, add, plus);
operator!(Sub, sub, minus);
operator!(Mul, mul, times);

impl Neg for &Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        Dim::ZERO.minus(self)
    }
}

impl Neg for Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        -&self
    }
}
