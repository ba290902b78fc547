//! Dims and conditions written in Python's syntax.

use std::fmt;

use crate::atom::{Atom, Extreme, Kind};
use crate::cond::{Clause, Within};
use crate::interval::{INFINITY, Span};
use crate::parse::is_identifier;
use crate::polynomial::Polynomial;
use crate::{Cond, Dim};

/// How tightly a piece of text binds, loosest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Select,
    Or,
    And,
    Comparison,
    Sum,
    Quotient,
    Product,
    Primary,
}

struct Text(String, Level);

impl Text {
    /// The text, in parentheses if it binds less tightly than `level`.
    fn at(self, level: Level) -> String {
        if self.1 < level { format!("({})", self.0) } else { self.0 }
    }

    /// Several parts with `separator` between them, or a single part as it is.
    fn join(mut parts: Vec<Text>, separator: &str, level: Level) -> Text {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        Text(parts.into_iter().map(|part| part.at(level)).collect::<Vec<_>>().join(separator), level)
    }
}

fn dim(dim: &Dim) -> Text {
    polynomial(&dim.polynomial())
}

fn polynomial(p: &Polynomial) -> Text {
    if p.overflowed {
        return Text("?".into(), Level::Primary);
    }
    let (mut p, mut remainders) = (p.clone(), Vec::new());
    while let Some((remainder, rest)) = take_remainder(&p) {
        remainders.push(remainder);
        p = rest;
    }
    let products = p.terms.iter().map(|term| {
        (term.coefficient, Text::join(term.factors.iter().map(atom).collect(), "*", Level::Product))
    });
    let mut summands: Vec<_> =
        products.chain(remainders).map(|(c, text)| (c < 0, scaled(c.abs(), text))).collect();
    if p.constant != 0 || summands.is_empty() {
        summands.push((p.constant < 0, Text(p.constant.abs().to_string(), Level::Primary)));
    }
    // `b - a` reads better than `-a + b`.
    if let Some(first_added) = summands.iter().position(|(negative, _)| !negative) {
        summands[..=first_added].rotate_right(1);
    }
    let (negative, first) = summands.remove(0);
    let first = if negative { Text(format!("-{}", first.at(Level::Product)), Level::Sum) } else { first };
    summands.into_iter().fold(first, |sum, (negative, text)| {
        let sign = if negative { '-' } else { '+' };
        Text(format!("{} {sign} {}", sum.at(Level::Sum), text.at(Level::Quotient)), Level::Sum)
    })
}

fn scaled(coefficient: i128, text: Text) -> Text {
    if coefficient == 1 {
        text
    } else {
        Text(format!("{coefficient}*{}", text.at(Level::Product)), Level::Product)
    }
}

/// Finds a multiple of `x - d*(x//d)` in `p`. Gives that multiple, the text `x % d`, and the rest of `p`.
fn take_remainder(p: &Polynomial) -> Option<((i128, Text), Polynomial)> {
    p.atoms().find_map(|atom| {
        let Kind::Div([numerator, divisor]) = atom.kind() else { return None };
        let (cofactor, rest) = p.factor_out(atom);
        let multiple = -cofactor.divided(&divisor.polynomial())?.as_const()?;
        let shorter = rest.plus_scaled(-multiple, &numerator.polynomial());
        (!shorter.overflowed && shorter.terms.len() + numerator.polynomial().terms.len() == rest.terms.len())
            .then(|| ((multiple, division(numerator, " % ", divisor)), shorter))
    })
}

fn division(numerator: &Dim, operator: &str, divisor: &Dim) -> Text {
    let (numerator, divisor) = (dim(numerator).at(Level::Primary), dim(divisor).at(Level::Primary));
    Text(format!("{numerator}{operator}{divisor}"), Level::Quotient)
}

fn atom(atom: &Atom) -> Text {
    let function = match atom.kind() {
        Kind::Symbol(symbol) if is_identifier(symbol.name()) => {
            return Text(symbol.name().into(), Level::Primary);
        }
        Kind::Symbol(symbol) => {
            let escaped = symbol.name().replace('\\', "\\\\").replace('"', "\\\"");
            return Text(format!("\"{escaped}\""), Level::Primary);
        }
        Kind::Div([numerator, divisor]) => return division(numerator, "//", divisor),
        Kind::Select(test, [then, otherwise]) => {
            let text = format!("{} if {} else {}", dim(then).at(Level::Or), cond(test).0, dim(otherwise).0);
            return Text(text, Level::Select);
        }
        Kind::Extreme(Extreme::Min, _) => "min",
        Kind::Extreme(Extreme::Max, _) => "max",
        Kind::Broadcast(_) => "broadcast",
    };
    let operands: Vec<_> = atom.kind().operands().iter().map(|operand| dim(operand).0).collect();
    Text(format!("{function}({})", operands.join(", ")), Level::Primary)
}

fn cond(test: &Cond) -> Text {
    match (test.clause(), test.as_const()) {
        (Some(Clause::Within(inner)), _) => within(inner),
        (Some(Clause::All(parts)), _) => Text::join(parts.iter().map(cond).collect(), " and ", Level::And),
        (Some(Clause::Any(parts)), _) => Text::join(parts.iter().map(cond).collect(), " or ", Level::Or),
        (None, Some(true)) => Text("True".into(), Level::Primary),
        (None, Some(false)) => Text("False".into(), Level::Primary),
        (None, None) => Text("?".into(), Level::Primary),
    }
}

fn within(within: &Within) -> Text {
    let (spans, excluded) = (within.set.spans(), within.set.complement(within.domain));
    let holes: Option<Vec<_>> = excluded.spans().iter().map(|span| span.as_point()).collect();
    if let Some(holes) = holes.filter(|holes| holes.len() < spans.len()) {
        return Text::join(
            holes.into_iter().map(|hole| equation(within, "!=", hole)).collect(),
            " and ",
            Level::And,
        );
    }
    let open = within.set.opened(within.domain);
    let alternatives = spans.iter().zip(open.spans()).map(|(span, open)| match span.as_point() {
        Some(value) => equation(within, "==", value),
        None => inequality(within, *open),
    });
    Text::join(alternatives.collect(), " or ", Level::Or)
}

/// The sides of a comparison of the subject with `bound`. A remainder is kept whole, on the left.
fn sides(within: &Within, bound: i128) -> (Polynomial, Polynomial, bool) {
    let subject = within.subject.polynomial();
    match take_remainder(&subject) {
        Some(((multiple, _), rest)) => {
            let (remainder, other) = (subject.minus(&rest), rest.scaled(-1).offset(bound));
            (remainder.scaled(multiple.signum()), other.scaled(multiple.signum()), multiple < 0)
        }
        None => {
            let (left, right) = within.sides(bound);
            (left, right, false)
        }
    }
}

fn comparison(left: &Polynomial, operator: &str, right: &Polynomial) -> Text {
    let (left, right) = (polynomial(left).at(Level::Sum), polynomial(right).at(Level::Sum));
    Text(format!("{left} {operator} {right}"), Level::Comparison)
}

fn equation(within: &Within, operator: &str, value: i128) -> Text {
    let (left, right, _) = sides(within, value);
    comparison(&left, operator, &right)
}

fn inequality(within: &Within, span: Span) -> Text {
    let is_upper = span.low == -INFINITY;
    if !is_upper && span.high != INFINITY {
        let subject = dim(&within.subject).at(Level::Sum);
        return Text(format!("{} <= {subject} <= {}", span.low, span.high), Level::Comparison);
    }
    let (left, right, mirrored) = sides(within, if is_upper { span.high } else { span.low });
    let left_is_small = is_upper != mirrored;
    if right.terms.is_empty() {
        return comparison(&left, if left_is_small { "<=" } else { ">=" }, &right);
    }
    let (small, large) = if left_is_small { (left, right) } else { (right, left) };
    if small.constant == 1 {
        comparison(&small.offset(-1), "<", &large)
    } else {
        comparison(&small, "<=", &large)
    }
}

/// Python's syntax, with `?` for an invalid dim. A lone symbol is written as its name; inside a formula, a
/// name that is not an identifier is put in double quotes.
impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.as_const(), self.as_symbol()) {
            (Some(value), _) => value.fmt(f),
            (_, Some(symbol)) => symbol.fmt(f),
            _ => f.pad(&dim(self).0),
        }
    }
}

impl fmt::Display for Cond {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&cond(self).0)
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&dim(self).0)
    }
}

impl fmt::Debug for Cond {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&cond(self).0)
    }
}
