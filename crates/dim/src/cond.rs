//! Conditions on dims, and their logic.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::Not;
use std::sync::Arc;

use crate::atom::{Kind, order_lists};
use crate::bounds::MAX_CASES;
use crate::budget::{Question, spend};
use crate::interval::{INFINITY, Set, Span};
use crate::polynomial::Polynomial;
use crate::summary::Summary;
use crate::{Dim, Symbol};

/// A statement about dims, in canonical form. One about an invalid dim is itself invalid.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Cond(Repr);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Repr {
    Const(bool),
    Open(Arc<Node>),
    Invalid,
}

struct Node {
    clause: Clause,
    summary: Summary,
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.summary.hash == other.summary.hash && self.clause == other.clause
    }
}

impl Eq for Node {}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.summary.hash);
    }
}

#[derive(PartialEq, Eq)]
pub(crate) enum Clause {
    Within(Within),
    All(Vec<Cond>),
    Any(Vec<Cond>),
}

/// "`subject` is in `set`". Every comparison has this form, so those of one subject merge exactly.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Within {
    /// A primitive polynomial.
    pub subject: Dim,
    /// Part of `domain`: neither empty nor all of it.
    pub set: Set,
    /// The range of the subject whatever the symbols are.
    pub domain: Span,
}

impl Within {
    /// The condition that the same subject is in another set.
    pub fn with_set(&self, set: &Set) -> Cond {
        Cond::within(self.subject.clone(), set, self.domain)
    }

    /// The two sides of "`subject` compared with `bound`", with no negative coefficient on either.
    pub fn sides(&self, bound: i128) -> (Polynomial, Polynomial) {
        let subject = self.subject.polynomial();
        let mut left = subject.clone().into_owned();
        left.terms.retain(|term| term.coefficient > 0);
        let right = left.minus(&subject);
        if bound < 0 && !right.terms.is_empty() {
            (left.offset(-bound), right)
        } else {
            (left, right.offset(bound))
        }
    }
}

impl Cond {
    /// The condition that always holds.
    pub const TRUE: Self = Self(Repr::Const(true));
    /// The condition that never holds.
    pub const FALSE: Self = Self(Repr::Const(false));
    pub(crate) const INVALID: Self = Self(Repr::Invalid);

    /// `a == b or a == 1 or b == 1`.
    pub fn broadcastable(a: &Dim, b: &Dim) -> Cond {
        fn sources(dim: &Dim) -> &[Dim] {
            match dim.as_atom().map(|atom| atom.kind()) {
                Some(Kind::Broadcast(operands)) => operands,
                _ => std::slice::from_ref(dim),
            }
        }
        if !a.is_valid() || !b.is_valid() {
            return Self::INVALID;
        }
        // The sources of one broadcast already agree, so only pairs that are new need a check.
        let (left, right) = (sources(a), sources(b));
        let new = |own: &[Dim], other: &[Dim]| {
            let is_new = |x: &&Dim| **x != 1 && other.binary_search_by(|y| y.order(x)).is_err();
            Vec::from_iter(own.iter().filter(is_new).cloned())
        };
        let (left, right, _question) = (new(left, right), new(right, left), Question::begin());
        let agree = |x: &Dim, y: &Dim| Self::any(&[x.equals(y), x.equals(1), y.equals(1)]);
        if left.len() * right.len() > MAX_CASES {
            return agree(a, b);
        }
        Self::all(&Vec::from_iter(left.iter().flat_map(|x| right.iter().map(|y| agree(x, y)))))
    }

    /// Both hold.
    pub fn and(&self, other: impl Into<Cond>) -> Cond {
        Self::all(&[self.clone(), other.into()])
    }

    /// At least one holds.
    pub fn or(&self, other: impl Into<Cond>) -> Cond {
        Self::any(&[self.clone(), other.into()])
    }

    /// The truth value, if it does not depend on any symbol.
    pub fn as_const(&self) -> Option<bool> {
        if let Repr::Const(value) = self.0 { Some(value) } else { None }
    }

    /// False if this speaks of an invalid dim, or grew too large.
    pub fn is_valid(&self) -> bool {
        !matches!(self.0, Repr::Invalid)
    }

    /// Visits every occurrence of a symbol, in a fixed order.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        match self.clause() {
            Some(Clause::Within(within)) => within.subject.for_each_symbol(visit),
            Some(Clause::All(parts) | Clause::Any(parts)) => {
                parts.iter().for_each(|part| part.for_each_symbol(visit));
            }
            None => {}
        }
    }

    /// The highest epoch among the symbols, 0 for none.
    pub fn epoch(&self) -> u32 {
        self.summary().epoch
    }

    /// 1 where this holds and 0 elsewhere.
    pub fn to_dim(&self) -> Dim {
        Dim::select(self, 1, 0)
    }

    /// The conditions of which this says that at least one holds; itself, unless it is a disjunction.
    pub fn alternatives(&self) -> &[Cond] {
        if let Some(Clause::Any(parts)) = self.clause() { parts } else { std::slice::from_ref(self) }
    }

    /// The two sides, if this is `lhs == rhs`.
    pub fn as_equality(&self) -> Option<(Dim, Dim)> {
        let within = self.as_within()?;
        valid_pair(within.sides(within.set.as_point()?))
    }

    /// The two sides, if this is `lhs <= rhs`.
    pub fn as_upper_bound(&self) -> Option<(Dim, Dim)> {
        let within = self.as_within()?;
        match *within.set.opened(within.domain).spans() {
            [Span { low, high }] if low == -INFINITY => valid_pair(within.sides(high)),
            [Span { low, high: INFINITY }] => {
                valid_pair(within.sides(low)).map(|(large, small)| (small, large))
            }
            _ => None,
        }
    }

    /// "`subject` is in `set`", for a primitive subject that ranges over `domain`.
    pub(crate) fn within(subject: Dim, set: &Set, domain: Span) -> Self {
        let possible = Set::from(domain);
        match possible.decides(set) {
            Some(truth) => truth.into(),
            None => Self::open(Clause::Within(Within { subject, set: possible.intersect(set), domain })),
        }
    }

    pub(crate) fn any(parts: &[Cond]) -> Self {
        if parts.iter().all(|part| part.as_const().is_some()) {
            return parts.contains(&Self::TRUE).into();
        }
        !Self::all(&parts.iter().map(Not::not).collect::<Vec<_>>())
    }

    pub(crate) fn all(parts: &[Cond]) -> Self {
        if !parts.iter().all(Self::is_valid) {
            return Self::INVALID;
        }
        if parts.contains(&Self::FALSE) {
            return Self::FALSE;
        }
        let mut flat = Vec::new();
        for part in parts {
            match part.clause() {
                Some(Clause::All(inner)) => flat.extend_from_slice(inner),
                Some(_) => flat.push(part.clone()),
                None => {}
            }
        }
        flat.sort_by(Self::order);
        flat.dedup_by(|next, kept| match (next.as_within(), kept.as_within()) {
            (Some(a), Some(b)) if a.subject == b.subject => {
                *kept = a.with_set(&a.set.intersect(&b.set));
                true
            }
            _ => next == kept,
        });
        if flat.iter().any(|part| part.clause().is_none()) {
            return Self::all(&flat);
        }
        let _question = Question::begin();
        if let Some((index, shorter)) = (0..flat.len()).find_map(|i| Some((i, flat[i].resolved_by(&flat)?))) {
            flat[index] = shorter;
            return Self::all(&flat);
        }
        if flat.len() > 1 { Self::open(Clause::All(flat)) } else { flat.pop().unwrap_or(Self::TRUE) }
    }

    /// A disjunction without the alternatives that the comparisons among `siblings` decide, if any are.
    fn resolved_by(&self, siblings: &[Cond]) -> Option<Self> {
        let Clause::Any(alternatives) = self.clause()? else { return None };
        spend(alternatives.len() + siblings.len() / 4).then_some(())?;
        let decide = |alternative: &Cond| {
            let wanted = alternative.as_within()?;
            let given = siblings.iter().filter_map(Self::as_within).find(|s| s.subject == wanted.subject)?;
            given.set.decides(&wanted.set).map(Self::from)
        };
        let resolved: Vec<_> = alternatives.iter().map(|a| decide(a).unwrap_or_else(|| a.clone())).collect();
        (resolved != *alternatives).then(|| Self::any(&resolved))
    }

    fn open(clause: Clause) -> Self {
        let of_parts =
            |tag, parts: &[Cond]| parts.iter().fold(Summary::leaf(tag), |s, p| s.with_child(p.summary()));
        let summary = match &clause {
            Clause::Within(within) => {
                let start = Summary::leaf(7).with_child(within.subject.summary());
                let spans = within.set.spans();
                let summary =
                    spans.iter().fold(start, |s, span| s.with_number(span.low).with_number(span.high));
                Summary { size: summary.size + spans.len() as u32, ..summary }
            }
            Clause::All(parts) => of_parts(8, parts),
            Clause::Any(parts) => of_parts(9, parts),
        };
        if summary.is_too_large() {
            return Self::INVALID;
        }
        // A truth value is 0 or 1, however large the numbers that it compares.
        Self(Repr::Open(Arc::new(Node { clause, summary: Summary { moderate: true, ..summary } })))
    }

    pub(crate) fn clause(&self) -> Option<&Clause> {
        if let Repr::Open(node) = &self.0 { Some(&node.clause) } else { None }
    }

    pub(crate) fn as_within(&self) -> Option<&Within> {
        if let Clause::Within(within) = self.clause()? { Some(within) } else { None }
    }

    pub(crate) fn summary(&self) -> Summary {
        if let Repr::Open(node) = &self.0 { node.summary } else { Summary::leaf(10) }
    }

    /// The order of parts in canonical forms, which puts comparisons of one subject side by side.
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        let rank = |cond: &Self| match cond.clause() {
            None => 0,
            Some(Clause::Within(_)) => 1,
            Some(Clause::All(_)) => 2,
            Some(Clause::Any(_)) => 3,
        };
        match (self.clause(), other.clause()) {
            (Some(Clause::Within(a)), Some(Clause::Within(b))) => {
                a.subject.order(&b.subject).then_with(|| a.set.cmp(&b.set))
            }
            (Some(Clause::All(a)), Some(Clause::All(b))) | (Some(Clause::Any(a)), Some(Clause::Any(b))) => {
                order_lists(a, b, Self::order)
            }
            _ => rank(self).cmp(&rank(other)),
        }
    }
}

fn valid_pair((left, right): (Polynomial, Polynomial)) -> Option<(Dim, Dim)> {
    Some((Dim::new(left), Dim::new(right))).filter(|(left, right)| left.is_valid() && right.is_valid())
}

impl From<bool> for Cond {
    fn from(value: bool) -> Self {
        Self(Repr::Const(value))
    }
}

impl From<&Cond> for Cond {
    fn from(cond: &Cond) -> Self {
        cond.clone()
    }
}

impl Not for &Cond {
    type Output = Cond;

    fn not(self) -> Cond {
        let negated = |parts: &[Cond], join: fn(Vec<Cond>) -> Clause| {
            let mut parts: Vec<_> = parts.iter().map(Not::not).collect();
            parts.sort_by(Cond::order);
            if parts.iter().all(Cond::is_valid) { Cond::open(join(parts)) } else { Cond::INVALID }
        };
        match self.clause() {
            Some(Clause::Within(within)) => within.with_set(&within.set.complement(within.domain)),
            Some(Clause::All(parts)) => negated(parts, Clause::Any),
            Some(Clause::Any(parts)) => negated(parts, Clause::All),
            None => self.as_const().map_or(Cond::INVALID, |truth| (!truth).into()),
        }
    }
}

impl Not for Cond {
    type Output = Cond;

    fn not(self) -> Cond {
        !&self
    }
}
