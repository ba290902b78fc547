//! Ranges and sets of integers.

use smallvec::SmallVec;

/// Inclusive bounds on a value. `None` means that no bound is known on that side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Interval {
    /// The value is at least this.
    pub min: Option<i64>,
    /// The value is at most this.
    pub max: Option<i64>,
}

impl From<Span> for Interval {
    fn from(span: Span) -> Self {
        Self { min: span.low.try_into().ok(), max: span.high.try_into().ok() }
    }
}

/// As an upper bound, or negated as a lower bound, this stands for "none".
pub(crate) const INFINITY: i128 = 1 << 120;

/// An inclusive range, wide enough that arithmetic on `i64` bounds is exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub low: i128,
    pub high: i128,
}

impl Span {
    pub const ALL: Self = Self { low: -INFINITY, high: INFINITY };

    /// Bounds beyond the representable are weakened.
    pub fn new(low: i128, high: i128) -> Self {
        Self { low: low.clamp(-INFINITY, INFINITY - 1), high: high.clamp(1 - INFINITY, INFINITY) }
    }

    pub fn point(value: i128) -> Self {
        Self::new(value, value)
    }

    pub fn at_least(low: i128) -> Self {
        Self::new(low, INFINITY)
    }

    pub fn at_most(high: i128) -> Self {
        Self::new(-INFINITY, high)
    }

    pub fn as_point(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn contains(self, value: i128) -> bool {
        self.low <= value && value <= self.high
    }

    pub fn intersect(self, other: Self) -> Self {
        Self { low: self.low.max(other.low), high: self.high.min(other.high) }
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// Applies increasing functions to the ends that are finite.
    pub fn map(self, low: impl Fn(i128) -> i128, high: impl Fn(i128) -> i128) -> Self {
        Self::new(
            if self.low == -INFINITY { self.low } else { low(self.low) },
            if self.high == INFINITY { self.high } else { high(self.high) },
        )
    }

    pub fn negated(self) -> Self {
        Self { low: -self.high, high: -self.low }
    }

    pub fn plus(self, other: Self) -> Self {
        self.map(
            |low| if other.low == -INFINITY { other.low } else { low + other.low },
            |high| if other.high == INFINITY { other.high } else { high + other.high },
        )
    }

    pub fn times(self, other: Self) -> Self {
        match self.as_point() {
            Some(1) => return Self::new(other.low, other.high),
            Some(-1) => return Self::new(-other.high, -other.low),
            _ => {}
        }
        let [a, b, c, d] =
            [(self.low, other.low), (self.low, other.high), (self.high, other.low), (self.high, other.high)]
                .map(|(x, y)| x.saturating_mul(y));
        Self::new(a.min(b).min(c).min(d), a.max(b).max(c).max(d))
    }

    pub fn floor_div(self, divisor: Self) -> Self {
        if divisor.low < 0 {
            return self.hull(self.negated());
        }
        let (least, most) = (divisor.low.max(1), divisor.high.max(1));
        let quotient = self.map(
            |low| low.div_euclid(if low < 0 { least } else { most }),
            |high| high.div_euclid(if high < 0 { most } else { least }),
        );
        if divisor.low == 0 { quotient.hull(Self::point(0)) } else { quotient }
    }
}

/// A set of integers, as ascending spans that do not touch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Set(SmallVec<[Span; 2]>);

impl FromIterator<Span> for Set {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: SmallVec<[Span; 2]> = spans.into_iter().filter(|span| span.low <= span.high).collect();
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let touches = next.low <= kept.high + 1;
            if touches {
                kept.high = kept.high.max(next.high);
            }
            touches
        });
        Self(spans)
    }
}

impl From<Span> for Set {
    fn from(span: Span) -> Self {
        [span].into_iter().collect()
    }
}

impl Set {
    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_point(&self) -> Option<i128> {
        if let [span] = self.spans() { span.as_point() } else { None }
    }

    pub fn contains(&self, value: i128) -> bool {
        self.0.iter().any(|span| span.contains(value))
    }

    pub fn hull(&self) -> Span {
        self.0.iter().copied().reduce(Span::hull).unwrap_or(Span::ALL)
    }

    pub fn map(&self, f: impl Fn(Span) -> Span) -> Self {
        self.0.iter().copied().map(f).collect()
    }

    pub fn intersect(&self, other: &Self) -> Self {
        self.0.iter().flat_map(|a| other.0.iter().map(|b| a.intersect(*b))).collect()
    }

    /// The members of `domain` that are not in this set.
    pub fn complement(&self, domain: Span) -> Self {
        let lows = [-INFINITY].into_iter().chain(self.0.iter().map(|span| span.high + 1));
        let highs = self.0.iter().map(|span| span.low - 1).chain([INFINITY]);
        lows.zip(highs).map(|(low, high)| Span { low, high }.intersect(domain)).collect()
    }

    /// Whether a value drawn from this set is always in `wanted`, or never.
    pub fn decides(&self, wanted: &Self) -> Option<bool> {
        let common = self.intersect(wanted);
        if common == *self { Some(true) } else { common.is_empty().then_some(false) }
    }

    /// Drops the bounds that merely repeat those of `domain`.
    pub fn opened(&self, domain: Span) -> Self {
        self.map(|span| Span {
            low: if span.low <= domain.low { -INFINITY } else { span.low },
            high: if span.high >= domain.high { INFINITY } else { span.high },
        })
    }
}
