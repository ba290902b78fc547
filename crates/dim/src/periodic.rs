//! Conditions on one size that repeat, as those of strided layers do. A finite table decides them exactly.

use crate::budget::{Question, spend};
use crate::cond::{Clause, Within};
use crate::interval::INFINITY;
use crate::polynomial::gcd;
use crate::{Cond, Dim, Symbol};

/// The most sizes that are tried.
const MAX_TABLE: i128 = 1 << 13;

/// Whether `cond` may be evaluated at this many sizes. Arithmetic on numbers is far cheaper than on terms.
fn may_evaluate(cond: &Cond, sizes: i128) -> bool {
    spend(sizes as usize * cond.summary().size as usize / 64)
}

fn lcm(a: i128, b: i128) -> Option<i128> {
    Some(a / gcd(a, b) * b).filter(|&multiple| multiple <= MAX_TABLE)
}

/// A step of the symbol that always changes `dim` by the same amount, if it is a sum of floors of lines.
fn period(dim: &Dim) -> Option<i128> {
    dim.polynomial().terms.iter().try_fold(1, |all, term| {
        let atom = term.as_linear()?;
        match atom.as_constant_div() {
            Some((numerator, divisor)) if divisor <= MAX_TABLE => lcm(all, divisor * period(numerator)?),
            _ => atom.as_symbol().map(|_| all),
        }
    })
}

fn value_at(dim: &Dim, size: i128) -> Option<i128> {
    dim.evaluate(&|_| Some(size as i64)).map(i128::from)
}

/// A size from which the truth of `cond` repeats, and the period.
fn repetition(cond: &Cond) -> Option<(i128, i128)> {
    match cond.clause()? {
        Clause::All(parts) | Clause::Any(parts) => parts.iter().try_fold((0, 1), |(start, period), part| {
            let own = repetition(part)?;
            Some((start.max(own.0), lcm(period, own.1)?))
        }),
        Clause::Within(Within { subject, set, domain }) => {
            let period = period(subject).filter(|&period| may_evaluate(cond, period))?;
            let step = (value_at(subject, period)? - value_at(subject, 0)?).abs();
            if step == 0 {
                return Some((0, period));
            }
            // Once the subject has passed every end of the set, nothing changes.
            let open = set.opened(*domain);
            let ends = open.spans().iter().flat_map(|span| [span.low.abs(), span.high.abs()]);
            let furthest = ends.filter(|&end| end != INFINITY).max().unwrap_or(0);
            let widest =
                (0..period).try_fold(0, |most, size| Some(value_at(subject, size)?.abs().max(most)))?;
            Some((((furthest + widest) / step + 1).checked_mul(period)?, period))
        }
    }
}

impl Cond {
    /// The symbol, if this speaks of just one, and that is a size.
    pub fn only_size(&self) -> Option<Symbol> {
        let (mut first, mut is_alone) = (None, true);
        self.for_each_symbol(&mut |symbol| is_alone &= first.get_or_insert_with(|| symbol.clone()) == symbol);
        first.filter(|symbol| is_alone && symbol.is_size())
    }

    /// The truth at each size from 0 until it has begun to repeat and gone round once, and where it begins.
    fn table(&self) -> Option<(Vec<bool>, i128)> {
        self.only_size()?;
        let _question = Question::begin();
        let (start, period) = repetition(self)
            .filter(|(start, period)| *start <= MAX_TABLE && may_evaluate(self, start + period))?;
        let truths = (0..start + period).map(|size| self.evaluate(&|_| Some(size as i64)));
        Some((truths.collect::<Option<_>>()?, start))
    }

    /// Whether this is known to hold for no size. It is exact for sums of floors of one size, within a limit.
    pub fn never_holds(&self) -> bool {
        *self == Self::FALSE || self.table().is_some_and(|(truths, _)| !truths.contains(&true))
    }

    /// The same condition, with a remainder in place of each comparison that only picks one run of remainders:
    /// `(h + 3)//4 == 8*((h + 31)//32)` becomes `(h + 3) % 32 <= 3`.
    pub fn with_remainders(&self) -> Cond {
        let restated = |parts: &[Cond]| Vec::from_iter(parts.iter().map(Self::with_remainders));
        let result = match self.clause() {
            Some(Clause::All(parts)) => Some(Self::all(&restated(parts))),
            Some(Clause::Any(parts)) => Some(Self::any(&restated(parts))),
            _ => self.as_run_of_remainders(),
        };
        result.filter(Self::is_valid).unwrap_or_else(|| self.clone())
    }

    fn as_run_of_remainders(&self) -> Option<Cond> {
        let (truths, _) = self.table().filter(|(_, start)| *start == 0)?;
        let period = truths.len();
        let mut starts = (0..period).filter(|&at| truths[at] && !truths[(at + period - 1) % period]);
        let (Some(first), None) = (starts.next(), starts.next()) else { return None };
        let (size, count) = (Dim::from(self.only_size()?), truths.iter().filter(|&&holds| holds).count());
        Some(match count {
            1 => size.modulo(period).equals(first),
            _ => (size + ((period - first) % period) as i64).modulo(period).lt(count),
        })
    }
}
