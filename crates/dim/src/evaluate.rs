//! The meaning of expressions as steps on numbers, shared by direct evaluation and the tape.

use crate::atom::{Atom, Extreme, Kind};
use crate::cond::Clause;
use crate::interval::INFINITY;
use crate::polynomial::floor_div;
use crate::{Cond, Dim, Symbol};

impl Dim {
    /// The value, given those of the symbols. `None` if it overflows or needs a symbol that has none.
    pub fn evaluate(&self, value_of: &dyn Fn(&Symbol) -> Option<i64>) -> Option<i64> {
        self.as_const().or_else(|| Direct(value_of).emit_dim(self).narrow())
    }
}

impl Cond {
    /// The truth, given the values of the symbols. `None` if it needs one that is missing or overflows.
    pub fn evaluate(&self, value_of: &dyn Fn(&Symbol) -> Option<i64>) -> Option<bool> {
        Direct(value_of).emit_cond(self).narrow().map(|truth| truth != 0)
    }
}

/// An intermediate result. It is wider than a dim, and beyond even that keeps its sign, so that a
/// minimum or maximum can discard an overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Wide(pub i128);

impl Wide {
    pub const UNKNOWN: Self = Self(i128::MIN);
    /// Stands for this number or any above it, and negated for any below.
    const HUGE: i128 = i128::MAX;

    pub fn narrow(self) -> Option<i64> {
        self.0.try_into().ok()
    }

    pub fn select(self, then: Self, otherwise: Self) -> Self {
        match self.0 {
            0 => otherwise,
            1 => then,
            _ => Self::UNKNOWN,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Add,
    Multiply,
    FloorDiv,
    Min,
    Max,
    Broadcast,
    Equal,
    AtMost,
    And,
    Or,
}

impl Operation {
    #[inline]
    pub fn apply(self, Wide(a): Wide, Wide(b): Wide) -> Wide {
        let huge = |x: i128| x.unsigned_abs() == Wide::HUGE as u128;
        Wide(match self {
            Self::And if a == 0 || b == 0 => 0,
            Self::Or if a == 1 || b == 1 => 1,
            Self::Multiply if a == 0 || b == 0 => 0,
            _ if a == Wide::UNKNOWN.0 || b == Wide::UNKNOWN.0 => Wide::UNKNOWN.0,
            Self::Add if (huge(a) || huge(b)) && a.signum() * b.signum() < 0 => Wide::UNKNOWN.0,
            Self::Add => a.saturating_add(b).max(-Wide::HUGE),
            Self::Multiply => a.saturating_mul(b).max(-Wide::HUGE),
            Self::FloorDiv if huge(a) || huge(b) => Wide::UNKNOWN.0,
            Self::FloorDiv => floor_div(a, b),
            Self::Min | Self::And => a.min(b),
            Self::Max | Self::Or => a.max(b),
            Self::Broadcast if a == 1 => b,
            Self::Broadcast => a,
            // One side of a comparison is always a constant, so the two are never both huge.
            Self::Equal => (a == b).into(),
            Self::AtMost => (a <= b).into(),
        })
    }
}

/// Something that performs or records steps. The provided methods break expressions into them.
pub(crate) trait Machine: Sized {
    type Value: Copy;

    fn number(&mut self, value: Wide) -> Self::Value;
    fn load(&mut self, symbol: &Symbol) -> Self::Value;
    fn apply(&mut self, operation: Operation, a: Self::Value, b: Self::Value) -> Self::Value;
    fn select(&mut self, cond: Self::Value, then: Self::Value, otherwise: Self::Value) -> Self::Value;

    /// Joins the values of `items` with `operation`. No items give an unknown.
    fn join<T>(
        &mut self,
        operation: Operation,
        items: &[T],
        emit: impl Fn(&mut Self, &T) -> Self::Value,
    ) -> Self::Value {
        let Some((first, rest)) = items.split_first() else { return self.number(Wide::UNKNOWN) };
        let first = emit(self, first);
        rest.iter().fold(first, |joined, item| {
            let next = emit(self, item);
            self.apply(operation, joined, next)
        })
    }

    fn apply_number(&mut self, operation: Operation, value: Self::Value, number: i128) -> Self::Value {
        let number = self.number(Wide(number));
        self.apply(operation, value, number)
    }

    fn emit_dim(&mut self, dim: &Dim) -> Self::Value {
        if let Some(value) = dim.as_const() {
            return self.number(Wide(value.into()));
        }
        let p = dim.polynomial();
        let sum = self.join(Operation::Add, &p.terms, |machine, term| {
            let product = machine.join(Operation::Multiply, &term.factors, Self::emit_atom);
            if term.coefficient == 1 {
                product
            } else {
                machine.apply_number(Operation::Multiply, product, term.coefficient)
            }
        });
        if p.constant == 0 { sum } else { self.apply_number(Operation::Add, sum, p.constant) }
    }

    fn emit_atom(&mut self, atom: &Atom) -> Self::Value {
        let operation = match atom.kind() {
            Kind::Symbol(symbol) => return self.load(symbol),
            Kind::Select(cond, [then, otherwise]) => {
                let (cond, then, otherwise) =
                    (self.emit_cond(cond), self.emit_dim(then), self.emit_dim(otherwise));
                return self.select(cond, then, otherwise);
            }
            Kind::Div(_) => Operation::FloorDiv,
            Kind::Extreme(Extreme::Min, _) => Operation::Min,
            Kind::Extreme(Extreme::Max, _) => Operation::Max,
            Kind::Broadcast(_) => Operation::Broadcast,
        };
        self.join(operation, atom.kind().operands(), Self::emit_dim)
    }

    fn emit_cond(&mut self, cond: &Cond) -> Self::Value {
        let within = match cond.clause() {
            Some(Clause::Within(within)) => within,
            Some(Clause::All(parts)) => return self.join(Operation::And, parts, Self::emit_cond),
            Some(Clause::Any(parts)) => return self.join(Operation::Or, parts, Self::emit_cond),
            None => return self.number(cond.as_const().map_or(Wide::UNKNOWN, |truth| Wide(truth.into()))),
        };
        let subject = self.emit_dim(&within.subject);
        self.join(Operation::Or, within.set.opened(within.domain).spans(), |machine, span| {
            if let Some(value) = span.as_point() {
                return machine.apply_number(Operation::Equal, subject, value);
            }
            if span.low == -INFINITY {
                return machine.apply_number(Operation::AtMost, subject, span.high);
            }
            let low = machine.number(Wide(span.low));
            let above = machine.apply(Operation::AtMost, low, subject);
            if span.high == INFINITY {
                return above;
            }
            let below = machine.apply_number(Operation::AtMost, subject, span.high);
            machine.apply(Operation::And, above, below)
        })
    }
}

/// Performs each step at once.
struct Direct<'a>(&'a dyn Fn(&Symbol) -> Option<i64>);

impl Machine for Direct<'_> {
    type Value = Wide;

    fn number(&mut self, value: Wide) -> Wide {
        value
    }

    fn load(&mut self, symbol: &Symbol) -> Wide {
        self.0(symbol).map_or(Wide::UNKNOWN, |value| Wide(value.into()))
    }

    fn apply(&mut self, operation: Operation, a: Wide, b: Wide) -> Wide {
        operation.apply(a, b)
    }

    fn select(&mut self, cond: Wide, then: Wide, otherwise: Wide) -> Wide {
        cond.select(then, otherwise)
    }
}
