//! Reading back the text of dims and conditions.

use std::fmt;

use crate::interval::Span;
use crate::polynomial::Polynomial;
use crate::simplify::Simplifier;
use crate::{Cond, Dim, Symbol};

const MAX_NESTING: u32 = 100;
const KEYWORDS: [&str; 7] = ["if", "else", "and", "or", "not", "True", "False"];

/// Why a text is not a formula.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    problem: &'static str,
    offset: usize,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at byte {}", self.problem, self.offset)
    }
}

impl std::error::Error for ParseError {}

type Result<T> = std::result::Result<T, ParseError>;

impl Dim {
    /// Reads a formula in the syntax that `Display` writes. Every name becomes a size of epoch 0.
    pub fn parse(text: &str) -> Result<Dim> {
        Self::parse_with(text, &Symbol::size)
    }

    /// As [`parse`](Self::parse), with `symbol` giving the symbol for each name.
    pub fn parse_with(text: &str, symbol: &dyn Fn(&str) -> Symbol) -> Result<Dim> {
        Parser::read(text, symbol, |value| Some(value.into_dim()).filter(Dim::is_valid))
    }
}

impl Cond {
    /// As [`Dim::parse`], for a condition.
    pub fn parse(text: &str) -> Result<Cond> {
        Self::parse_with(text, &Symbol::size)
    }

    /// As [`Dim::parse_with`], for a condition.
    pub fn parse_with(text: &str, symbol: &dyn Fn(&str) -> Symbol) -> Result<Cond> {
        Parser::read(text, symbol, |value| Some(value.into_cond()).filter(Cond::is_valid))
    }
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(is_word_char)
        && !KEYWORDS.contains(&name)
}

/// As in Python, numbers and truth values convert to each other.
enum Value {
    Number(Polynomial),
    Truth(Cond),
}

impl Value {
    /// Passing through `Dim` keeps a long text from growing a polynomial without limit.
    fn bounded(p: Polynomial) -> Self {
        let too_large =
            !Dim::new(p.offset(-p.constant).primitive().map_or_else(Polynomial::default, |(_, p)| p))
                .is_valid();
        Self::Number(if too_large { Polynomial::OVERFLOWED } else { p })
    }

    fn into_number(self) -> Polynomial {
        match self {
            Self::Number(p) => p,
            Self::Truth(cond) => cond.to_dim().polynomial().into_owned(),
        }
    }

    fn into_dim(self) -> Dim {
        Dim::new(self.into_number())
    }

    fn into_cond(self) -> Cond {
        if let Self::Truth(cond) = self { cond } else { self.into_dim().differs(0) }
    }
}

impl From<Dim> for Value {
    fn from(dim: Dim) -> Self {
        Self::Number(dim.polynomial().into_owned())
    }
}

struct Parser<'a> {
    length: usize,
    /// The unread text, without leading space.
    rest: &'a str,
    symbol: &'a dyn Fn(&str) -> Symbol,
    nesting: u32,
}

impl<'a> Parser<'a> {
    fn read<T>(
        text: &'a str,
        symbol: &'a dyn Fn(&str) -> Symbol,
        finish: fn(Value) -> Option<T>,
    ) -> Result<T> {
        let mut parser = Self { length: text.len(), rest: text.trim_start(), symbol, nesting: 0 };
        let value = parser.expression()?;
        if !parser.rest.is_empty() {
            return Err(parser.error("expected an operator"));
        }
        finish(value).ok_or_else(|| parser.error("the formula overflows or is too large"))
    }

    fn error(&self, problem: &'static str) -> ParseError {
        ParseError { problem, offset: self.length - self.rest.len() }
    }

    fn skip(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start();
    }

    fn word(&self) -> &'a str {
        self.rest.split(|c| !is_word_char(c)).next().unwrap_or("")
    }

    fn eat(&mut self, token: &str) -> bool {
        let found =
            if token.starts_with(is_word_char) { self.word() == token } else { self.rest.starts_with(token) };
        if found {
            self.skip(token.len());
        }
        found
    }

    fn expect(&mut self, token: &str, problem: &'static str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.error(problem)) }
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Value>) -> Result<Value> {
        if self.nesting == MAX_NESTING {
            return Err(self.error("the formula is nested too deeply"));
        }
        self.nesting += 1;
        let value = parse(self);
        self.nesting -= 1;
        value
    }

    fn expression(&mut self) -> Result<Value> {
        let then = self.disjunction()?;
        if !self.eat("if") {
            return Ok(then);
        }
        let cond = self.disjunction()?.into_cond();
        self.expect("else", "expected `else`")?;
        Ok(Dim::select(&cond, then.into_dim(), self.nested(Self::expression)?.into_dim()).into())
    }

    fn disjunction(&mut self) -> Result<Value> {
        self.junction("or", Cond::any, |parser| parser.junction("and", Cond::all, Self::comparison))
    }

    fn junction(
        &mut self,
        word: &str,
        join: fn(&[Cond]) -> Cond,
        part: fn(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        let mut value = part(self)?;
        while self.eat(word) {
            value = Value::Truth(join(&[value.into_cond(), part(self)?.into_cond()]));
        }
        Ok(value)
    }

    fn comparison(&mut self) -> Result<Value> {
        if self.eat("not") {
            return Ok(Value::Truth(!self.nested(Self::comparison)?.into_cond()));
        }
        let (mut left, mut chain) = (self.sum()?, None);
        while let Some(operator) =
            ["==", "!=", "<=", ">=", "<", ">"].into_iter().find(|token| self.eat(token))
        {
            let span = match operator {
                "<=" => Span::at_most(0),
                "<" => Span::at_most(-1),
                ">=" => Span::at_least(0),
                ">" => Span::at_least(1),
                _ => Span::point(0),
            };
            let right = self.sum()?.into_number();
            let link = Simplifier::context_free().within(&left.into_number().minus(&right), &span.into());
            chain = Some(chain.unwrap_or(Cond::TRUE).and(if operator == "!=" { !link } else { link }));
            left = Value::Number(right);
        }
        Ok(chain.map_or(left, Value::Truth))
    }

    fn sum(&mut self) -> Result<Value> {
        let mut value = self.product()?;
        while let Some((_, sign)) = [("+", 1), ("-", -1)].into_iter().find(|(token, _)| self.eat(token)) {
            value = Value::bounded(value.into_number().plus_scaled(sign, &self.product()?.into_number()));
        }
        Ok(value)
    }

    fn product(&mut self) -> Result<Value> {
        let mut value = self.primary()?;
        while let Some(operator) = ["*", "//", "%"].into_iter().find(|token| self.eat(token)) {
            let (left, right) = (value.into_number(), self.primary()?.into_number());
            value = Value::bounded(match operator {
                "*" => left.times(&right),
                "//" => Simplifier::context_free().quotient(&left, &right),
                _ => Simplifier::context_free().remainder(&left, &right),
            });
        }
        Ok(value)
    }

    fn primary(&mut self) -> Result<Value> {
        if self.eat("-") {
            return Ok(Value::Number(self.nested(Self::primary)?.into_number().scaled(-1)));
        }
        if self.eat("(") {
            let value = self.nested(Self::expression)?;
            self.expect(")", "expected `)`")?;
            return Ok(value);
        }
        if self.rest.starts_with('"') {
            return self.quoted_name();
        }
        let word = self.word();
        let value = match (word, word.parse::<i128>()) {
            (_, Ok(number)) => Value::Number(number.into()),
            ("True" | "False", _) => Value::Truth((word == "True").into()),
            _ if !is_identifier(word) => return Err(self.error("expected a number or a name")),
            _ if self.rest[word.len()..].trim_start().starts_with('(') => return self.call(word),
            _ => Dim::from((self.symbol)(word)).into(),
        };
        self.skip(word.len());
        Ok(value)
    }

    fn call(&mut self, name: &str) -> Result<Value> {
        let join: fn(&Dim, Dim) -> Dim = match name {
            "min" => |a, b| a.min(b),
            "max" => |a, b| a.max(b),
            "broadcast" => |a, b| a.broadcast(b),
            _ => return Err(self.error("expected `min`, `max` or `broadcast`")),
        };
        self.skip(name.len());
        self.skip("(".len());
        let mut result = self.nested(Self::expression)?.into_dim();
        while self.eat(",") {
            result = join(&result, self.nested(Self::expression)?.into_dim());
        }
        self.expect(")", "expected `,` or `)`")?;
        Ok(result.into())
    }

    fn quoted_name(&mut self) -> Result<Value> {
        let (mut name, mut chars) = (String::new(), self.rest.char_indices().skip(1));
        while let Some((index, c)) = chars.next() {
            match c {
                '"' => {
                    self.skip(index + 1);
                    return Ok(Dim::from((self.symbol)(&name)).into());
                }
                '\\' => name.extend(chars.next().map(|(_, escaped)| escaped)),
                _ => name.push(c),
            }
        }
        Err(self.error("the quoted name does not end"))
    }
}
