//! The indivisible factors of polynomials.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::bounds::Prover;
use crate::interval::Span;
use crate::summary::Summary;
use crate::{Cond, Dim, Symbol};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extreme {
    Min,
    Max,
}

impl Extreme {
    /// 1 for the maximum and -1 for the minimum, as `min(a, b)` is `-max(-a, -b)`.
    pub fn sign(self) -> i128 {
        if self == Self::Max { 1 } else { -1 }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Symbol(Symbol),
    /// Numerator and divisor of a floor division.
    Div([Dim; 2]),
    Extreme(Extreme, Vec<Dim>),
    /// The first operand that is not 1, or else 1.
    Broadcast(Vec<Dim>),
    /// The first arm if the condition holds, or else the second.
    Select(Cond, [Dim; 2]),
}

impl Kind {
    pub fn operands(&self) -> &[Dim] {
        match self {
            Self::Symbol(_) => &[],
            Self::Div(pair) | Self::Select(_, pair) => pair,
            Self::Extreme(_, operands) | Self::Broadcast(operands) => operands,
        }
    }

    fn tag(&self) -> u8 {
        match self {
            Self::Symbol(_) => 0,
            Self::Div(_) => 1,
            Self::Extreme(Extreme::Min, _) => 2,
            Self::Extreme(Extreme::Max, _) => 3,
            Self::Broadcast(_) => 4,
            Self::Select(..) => 5,
        }
    }

    /// The range of the result, given a way to bound the operands.
    pub fn span(&self, operand_span: impl Fn(&Dim) -> Span) -> Span {
        let combine = |f: fn(Span, Span) -> Span| {
            self.operands().iter().map(&operand_span).reduce(f).unwrap_or(Span::ALL)
        };
        match self {
            Self::Symbol(symbol) if symbol.is_size() => Span::at_least(0),
            Self::Symbol(_) => Span::ALL,
            Self::Div(_) => combine(Span::floor_div),
            Self::Extreme(Extreme::Min, _) => combine(|a, b| Span::new(a.low.min(b.low), a.high.min(b.high))),
            Self::Extreme(Extreme::Max, _) => combine(|a, b| Span::new(a.low.max(b.low), a.high.max(b.high))),
            Self::Broadcast(_) | Self::Select(..) => combine(Span::hull),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Atom(Arc<Node>);

#[derive(Debug)]
struct Node {
    kind: Kind,
    summary: Summary,
    span: Span,
}

impl Atom {
    /// Wraps valid operands as they are, without simplifying.
    pub fn new(kind: Kind) -> Self {
        let mut summary = Summary::leaf(kind.tag());
        let mut span = kind.span(|operand| Prover::CONTEXT_FREE.span(&operand.polynomial()));
        match &kind {
            Kind::Symbol(symbol) => {
                summary = symbol.name().bytes().fold(summary, |s, byte| s.with_number(byte.into()));
                summary.epoch = symbol.epoch();
                summary.moderate = symbol.is_size();
            }
            Kind::Select(cond, _) => summary = summary.with_child(cond.summary()),
            Kind::Extreme(which, operands) => {
                // The mean lies between the extremes, which shows that `max(x, -x)` is not negative.
                if let [a, b] = &operands[..] {
                    let sum = Prover::CONTEXT_FREE.plain_span(&a.polynomial().plus(&b.polynomial()));
                    let mean = sum.floor_div(Span::point(2));
                    span = span.intersect(match which {
                        Extreme::Min => Span::at_most(mean.high),
                        Extreme::Max => Span::at_least(mean.low),
                    });
                }
            }
            Kind::Div(_) | Kind::Broadcast(_) => {}
        }
        summary = kind.operands().iter().fold(summary, |s, operand| s.with_child(operand.summary()));
        Self(Arc::new(Node { kind, summary, span }))
    }

    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }

    pub fn summary(&self) -> Summary {
        self.0.summary
    }

    /// The range that holds whatever the symbols are.
    pub fn span(&self) -> Span {
        self.0.span
    }

    pub fn as_symbol(&self) -> Option<&Symbol> {
        if let Kind::Symbol(symbol) = self.kind() { Some(symbol) } else { None }
    }

    /// The numerator and divisor of a division by a constant, which is always above 1.
    pub fn as_constant_div(&self) -> Option<(&Dim, i128)> {
        let Kind::Div([numerator, divisor]) = self.kind() else { return None };
        Some((numerator, divisor.as_const()?.into()))
    }

    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        match self.kind() {
            Kind::Symbol(symbol) => visit(symbol),
            Kind::Select(cond, _) => cond.for_each_symbol(visit),
            _ => {}
        }
        self.kind().operands().iter().for_each(|operand| operand.for_each_symbol(visit));
    }
}

impl PartialEq for Atom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.summary().hash == other.summary().hash && self.kind() == other.kind())
    }
}

impl Eq for Atom {}

impl Hash for Atom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.summary().hash);
    }
}

impl Ord for Atom {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Ordering::Equal;
        }
        let (left, right) = (self.kind(), other.kind());
        let head = match (left, right) {
            (Kind::Symbol(a), Kind::Symbol(b)) => a.cmp(b),
            (Kind::Select(a, _), Kind::Select(b, _)) => a.order(b),
            _ => left.tag().cmp(&right.tag()),
        };
        head.then_with(|| order_lists(left.operands(), right.operands(), Dim::order))
    }
}

impl PartialOrd for Atom {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Orders lists by length, and then by their first difference.
pub(crate) fn order_lists<T>(left: &[T], right: &[T], order: fn(&T, &T) -> Ordering) -> Ordering {
    left.len().cmp(&right.len()).then_with(|| {
        left.iter().zip(right).map(|(a, b)| order(a, b)).find(|o| o.is_ne()).unwrap_or(Ordering::Equal)
    })
}
