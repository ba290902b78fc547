//! Adagrad, Adam and Momentum.

use std::ops::{Add, Div, Mul, Sub};

use crate::support::prelude::*;

/// One step of gradient descent.
///
/// The inputs are the rate and the step's number, then all tensors, all their gradients, and all of each kind
/// of state. The outputs are the new tensors and states in the same order.
pub struct Optimizer {
    method: Method,
    /// The weight of the L2 penalty.
    penalty: f32,
}

enum Method {
    Adagrad { decay: f32, epsilon: f32 },
    Adam { alpha: f32, beta: f32, epsilon: f32, shrink: f32 },
    Momentum { alpha: f32, beta: f32, looks_ahead: bool },
}

impl Optimizer {
    fn new(attrs: &Attrs, method: Method) -> Result<Self> {
        Ok(Self { method, penalty: attrs.or("norm_coefficient", 0.0)? })
    }

    pub(super) fn adagrad(attrs: &Attrs) -> Result<Self> {
        Self::new(
            attrs,
            Method::Adagrad { decay: attrs.or("decay_factor", 0.0)?, epsilon: attrs.or("epsilon", 1e-6)? },
        )
    }

    pub(super) fn adam(attrs: &Attrs) -> Result<Self> {
        let (alpha, beta, epsilon) =
            (attrs.or("alpha", 0.9)?, attrs.or("beta", 0.999)?, attrs.or("epsilon", 1e-6)?);
        Self::new(
            attrs,
            Method::Adam { alpha, beta, epsilon, shrink: attrs.or("norm_coefficient_post", 0.0)? },
        )
    }

    pub(super) fn momentum(attrs: &Attrs) -> Result<Self> {
        let looks_ahead = attrs.choice("mode", &[("standard", false), ("nesterov", true)])?;
        Self::new(
            attrs,
            Method::Momentum { alpha: attrs.require("alpha")?, beta: attrs.require("beta")?, looks_ahead },
        )
    }
}

/// A value on which arithmetic emits nodes.
#[derive(Clone)]
struct Term<'a>(&'a Builder<'a>, Name);

impl Term<'_> {
    fn apply(&self, operator: &str, others: &[&Term]) -> Self {
        let inputs: Vec<&Name> = [&self.1].into_iter().chain(others.iter().map(|term| &term.1)).collect();
        Self(self.0, self.0.op(operator, &inputs).out())
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Term<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.apply(stringify!($operator), &[&other])
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl Composite for Optimizer {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let lists = if matches!(self.method, Method::Adam { .. }) { 4 } else { 3 };
        let count = (inputs.input_count() - 2) / lists;
        ensure!(2 + count * lists == inputs.input_count(), InvalidModel, "each tensor needs {lists} inputs");
        for index in 0..count {
            let dtype = inputs.dtype_in(2 + index, DType::is_float)?;
            let number = |value: f32| Term(builder, builder.scalar(value.into(), dtype));
            let own = |list: usize| Term(builder, inputs.name(2 + list * count + index));
            let [rate, step] = [0, 1].map(|input| Term(builder, builder.cast(&inputs.name(input), dtype)));
            let after_first =
                |value: Term| step.apply("Greater", &[&number(0.0)]).apply("Where", &[&value, &number(1.0)]);
            let gradient = number(self.penalty) * own(0) + own(1);
            let square = || gradient.clone() * gradient.clone();
            let results = match self.method {
                Method::Adagrad { decay, epsilon } => {
                    let (squares, rate) =
                        (own(2) + square(), rate / (number(1.0) + step.clone() * number(decay)));
                    vec![
                        own(0) - rate * gradient.clone() / (squares.apply("Sqrt", &[]) + number(epsilon)),
                        squares,
                    ]
                }
                Method::Adam { alpha, beta, epsilon, shrink } => {
                    let mean = number(alpha) * own(2) + number(1.0 - alpha) * gradient.clone();
                    let squares = number(beta) * own(3) + number(1.0 - beta) * square();
                    let warmth = |decay| number(1.0) - number(decay).apply("Pow", &[&step]);
                    let rate = rate * after_first(warmth(beta).apply("Sqrt", &[]) / warmth(alpha));
                    let moved =
                        own(0) - rate * (mean.clone() / (squares.apply("Sqrt", &[]) + number(epsilon)));
                    vec![number(1.0 - shrink) * moved, mean, squares]
                }
                Method::Momentum { alpha, beta, looks_ahead } => {
                    let velocity = number(alpha) * own(2) + after_first(number(beta)) * gradient.clone();
                    let change = if looks_ahead {
                        gradient.clone() + number(alpha) * velocity.clone()
                    } else {
                        velocity.clone()
                    };
                    vec![own(0) - rate * change, velocity]
                }
            };
            results
                .iter()
                .enumerate()
                .for_each(|(list, result)| builder.define(list * count + index, &result.1));
        }
        Ok(())
    }
}
