//! Random expressions, each with its values worked out naively at a list of points.

use fastrand::Rng;
use sardonyx_dim::{Cond, Dim, Symbol};

use crate::symbol;

pub const NAMES: [&str; 5] = ["a", "b", "c", "i", "k"];

/// A value for each of [`NAMES`].
pub type Point = [i64; NAMES.len()];

pub fn value_at(point: &Point, symbol: &Symbol) -> Option<i64> {
    Some(point[NAMES.iter().position(|name| *name == symbol.name())?])
}

/// An expression, how it was built, and its value at each point: `None` where a step overflows or a
/// broadcast is off its domain.
#[derive(Clone)]
pub struct Sample<E, V> {
    pub expression: E,
    pub recipe: String,
    pub values: Vec<Option<V>>,
}

impl<E, V: Copy> Sample<E, V> {
    fn combine<F, W>(
        &self,
        name: &str,
        other: &Self,
        build: fn(&E, &E) -> F,
        compute: fn(V, V) -> Option<W>,
    ) -> Sample<F, W> {
        Sample {
            expression: build(&self.expression, &other.expression),
            recipe: format!("{name}({}, {})", self.recipe, other.recipe),
            values: self.values.iter().zip(&other.values).map(|(a, b)| compute((*a)?, (*b)?)).collect(),
        }
    }
}

fn floor_div(a: i64, b: i64) -> Option<i64> {
    if b == 0 { Some(0) } else { Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0))) }
}

fn broadcastable(a: i64, b: i64) -> bool {
    a == b || a == 1 || b == 1
}

pub struct Generator {
    pub rng: Rng,
    pub points: Vec<Point>,
    /// Whether numbers at the ends of `i64` occur.
    extreme: bool,
    /// Earlier results. Reusing them gives the simplifier something to cancel.
    recent: Vec<Sample<Dim, i64>>,
}

impl Generator {
    pub fn new(seed: u64, extreme: bool) -> Self {
        let mut generator =
            Self { rng: Rng::with_seed(seed), points: Vec::new(), extreme, recent: Vec::new() };
        for _ in 0..96 {
            let limit = [2, 4, 9, 40][generator.rng.usize(..4)];
            let point =
                NAMES.map(|name| if name == "i" { generator.number() } else { generator.rng.i64(0..=limit) });
            generator.points.push(point);
        }
        generator
    }

    fn number(&mut self) -> i64 {
        match self.rng.u32(..4) {
            0 if self.extreme => [i64::MIN, -i64::MAX, i64::MAX - 1, i64::MAX][self.rng.usize(..4)],
            1 => self.rng.i64(-6..=12),
            _ => self.rng.i64(-1..=4),
        }
    }

    fn leaf(&mut self) -> Sample<Dim, i64> {
        let index = self.rng.usize(..NAMES.len() + 3);
        let (expression, values): (Dim, _) = match NAMES.get(index) {
            Some(name) => (symbol(name).into(), self.points.iter().map(|point| Some(point[index])).collect()),
            None => {
                let number = self.number();
                (number.into(), vec![Some(number); self.points.len()])
            }
        };
        Sample { recipe: expression.to_string(), expression, values }
    }

    pub fn dim(&mut self, depth: u32) -> Sample<Dim, i64> {
        if !self.recent.is_empty() && self.rng.u32(..5) == 0 {
            return self.recent[self.rng.usize(..self.recent.len())].clone();
        }
        if depth == 0 {
            return self.leaf();
        }
        let other_depth = self.rng.u32(..depth);
        let (x, y) = (self.dim(depth - 1), self.dim(other_depth));
        let (x, y) = if self.rng.u32(..4) == 0 { (y, x) } else { (x, y) };
        let sample = match self.rng.u32(..15) {
            0 | 1 => x.combine("add", &y, |a, b| a + b, i64::checked_add),
            2 | 3 => x.combine("sub", &y, |a, b| a - b, i64::checked_sub),
            4 | 5 => x.combine("mul", &y, |a, b| a * b, i64::checked_mul),
            6 => x.combine("floor", &y, |a, b| a.floor_div(b), floor_div),
            7 => x.combine(
                "ceil",
                &y,
                |a, b| a.ceil_div(b),
                |a, b| floor_div(a.checked_neg()?, b)?.checked_neg(),
            ),
            8 => x.combine(
                "trunc",
                &y,
                |a, b| a.trunc_div(b),
                |a, b| if b == 0 { Some(0) } else { a.checked_div(b) },
            ),
            9 => x.combine(
                "mod",
                &y,
                |a, b| a.modulo(b),
                |a, b| a.checked_sub(floor_div(a, b)?.checked_mul(b)?),
            ),
            10 => x.combine("min", &y, |a, b| a.min(b), |a, b| Some(a.min(b))),
            11 => x.combine("max", &y, |a, b| a.max(b), |a, b| Some(a.max(b))),
            12 => x.combine("distance", &y, |a, b| (a - b).abs(), |a, b| a.checked_sub(b)?.checked_abs()),
            13 => x.combine(
                "broadcast",
                &y,
                |a, b| a.broadcast(b),
                |a, b| broadcastable(a, b).then_some(if a == 1 { b } else { a }),
            ),
            _ => {
                let test = self.cond(other_depth);
                let arms = x.values.iter().zip(&y.values);
                Sample {
                    expression: Dim::select(&test.expression, &x.expression, &y.expression),
                    recipe: format!("select({}, {}, {})", test.recipe, x.recipe, y.recipe),
                    values: arms
                        .zip(&test.values)
                        .map(|((a, b), c)| {
                            Some(if (*c)? { (*a, *b) } else { (*b, *a) })
                                .and_then(|(taken, other)| other.and(taken))
                        })
                        .collect(),
                }
            }
        };
        if depth <= 2 && sample.recipe.len() < 60 {
            self.recent.push(sample.clone());
        }
        sample
    }

    pub fn cond(&mut self, depth: u32) -> Sample<Cond, bool> {
        if depth > 0 && self.rng.u32(..4) == 0 {
            let (x, y) = (self.cond(depth - 1), self.cond(depth - 1));
            return match self.rng.u32(..3) {
                0 => x.combine("and", &y, |a, b| a.and(b), |a, b| Some(a && b)),
                1 => x.combine("or", &y, |a, b| a.or(b), |a, b| Some(a || b)),
                _ => x.combine("implies", &y, |a, b| (!a).or(b), |a, b| Some(!a || b)),
            };
        }
        if self.rng.u32(..8) == 0 {
            let (x, divisor) = (self.dim(depth / 2), self.rng.i64(2..=6));
            return Sample {
                expression: x.expression.modulo(divisor).equals(0),
                recipe: format!("multiple({}, {divisor})", x.recipe),
                values: x.values.iter().map(|value| Some((*value)? % divisor == 0)).collect(),
            };
        }
        let other_depth = self.rng.u32(..=depth);
        let (x, y) = (self.dim(depth), self.dim(other_depth));
        match self.rng.u32(..8) {
            0 | 1 => x.combine("eq", &y, |a, b| a.equals(b), |a, b| Some(a == b)),
            2 => x.combine("ne", &y, |a, b| a.differs(b), |a, b| Some(a != b)),
            3 => x.combine("le", &y, |a, b| a.le(b), |a, b| Some(a <= b)),
            4 => x.combine("lt", &y, |a, b| a.lt(b), |a, b| Some(a < b)),
            5 => x.combine("ge", &y, |a, b| a.ge(b), |a, b| Some(a >= b)),
            6 => x.combine("gt", &y, |a, b| a.gt(b), |a, b| Some(a > b)),
            _ => x.combine("broadcastable", &y, Cond::broadcastable, |a, b| Some(broadcastable(a, b))),
        }
    }
}
