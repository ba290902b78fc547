//! Functions of one element.

use crate::math;
use crate::simd::{each_vector, vectorized};
use crate::view::Grid;

/// A function of one `f32`, applied to a slice or as the activation of an epilogue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub enum Unary {
    #[default]
    Identity,
    Relu,
    /// `min(max(x, low), high)`. Neither bound may be NaN.
    Clip {
        low: f32,
        high: f32,
    },
    LeakyRelu {
        alpha: f32,
    },
    /// `x` if positive, else `alpha·(eˣ − 1)`.
    Elu {
        alpha: f32,
    },
    Sigmoid,
    Tanh,
    /// GELU by the error function.
    Gelu,
    /// GELU by its tanh approximation.
    GeluTanh,
    /// `x·sigmoid(x)`.
    Silu,
    /// `x·sigmoid(alpha·x)`.
    Swish {
        alpha: f32,
    },
    /// `alpha·x + beta`, clipped to between 0 and 1.
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    HardSwish,
    /// `scale·x + offset`.
    Affine {
        scale: f32,
        offset: f32,
    },
    Softplus,
    Exp,
    Log,
    Erf,
    Sqrt,
    Reciprocal,
    Neg,
    Abs,
    Sin,
    Cos,
    Asin,
    Acos,
    Atan,
    /// `x / (1 + |x|)`.
    Softsign,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
}

impl Unary {
    /// The bounds, if the function only clips.
    pub fn as_clip(self) -> Option<(f32, f32)> {
        match self {
            Self::Identity => Some((f32::NEG_INFINITY, f32::INFINITY)),
            Self::Relu => Some((0.0, f32::INFINITY)),
            Self::Clip { low, high } => Some((low, high)),
            _ => None,
        }
    }

    /// Roughly how many times dearer than a copy it is.
    pub(crate) fn cost(self) -> usize {
        use Unary::*;
        match self {
            Elu { .. } | Sigmoid | Tanh | Gelu | GeluTanh | Silu | Swish { .. } | Softplus => 4,
            Exp | Log | Erf | Sin | Cos | Asin | Acos | Atan => 4,
            _ => 1,
        }
    }
}

vectorized! {
    /// Applies a function to a block.
    ///
    /// # Safety
    /// Both grids must hold `rows` by `columns` elements, and be the same or disjoint. No other thread may touch the
    /// block of `to`.
    pub(crate) unsafe fn map_rows<V>(function: Unary, from: Grid, to: Grid, rows: usize, columns: usize) {
        let dense = from.stride == columns && to.stride == columns;
        let (rows, columns) = if dense { (1, rows * columns) } else { (rows, columns) };
        macro_rules! map {
            (|$x:ident| $result:expr) => {
                for row in 0..rows {
                    let (from, to) = (from.at(row, 0), to.at(row, 0));
                    // SAFETY: the caller vouches for both rows.
                    each_vector!(V, columns, |at, count| unsafe {
                        let $x = V::load_some(from.add(at), count);
                        $result.store_some(to.add(at), count)
                    });
                }
            };
        }
        let (zero, one) = (V::zero(), V::splat(1.0));
        match function {
            Unary::Identity | Unary::Relu | Unary::Clip { .. } => {
                let (low, high) = function.as_clip().unwrap_or_default();
                map!(|x| x.clamp(low, high))
            }
            Unary::LeakyRelu { alpha } => map!(|x| x.less(zero).select(x * V::splat(alpha), x)),
            Unary::Elu { alpha } => {
                map!(|x| x.less(zero).select(math::exp_m1_nonpositive(x.at_most(zero)) * V::splat(alpha), x))
            }
            Unary::Sigmoid => map!(|x| math::sigmoid(x)),
            Unary::Tanh => map!(|x| math::tanh(x)),
            Unary::Gelu => map!(|x| math::gelu(x)),
            Unary::GeluTanh => map!(|x| math::gelu_tanh(x)),
            Unary::Silu => map!(|x| math::gated(x, x)),
            Unary::Swish { alpha } => map!(|x| x * math::sigmoid(x * V::splat(alpha))),
            Unary::HardSigmoid { alpha, beta } => {
                map!(|x| x.mul_add(V::splat(alpha), V::splat(beta)).clamp(0.0, 1.0))
            }
            Unary::HardSwish => map!(|x| x * ((x + V::splat(3.0)) * V::splat(1.0 / 6.0)).clamp(0.0, 1.0)),
            Unary::Affine { scale, offset } => map!(|x| x.mul_add(V::splat(scale), V::splat(offset))),
            Unary::Softplus => map!(|x| math::softplus(x)),
            Unary::Exp => map!(|x| math::exp(x)),
            Unary::Log => map!(|x| math::log(x)),
            Unary::Erf => map!(|x| math::erf(x)),
            Unary::Sqrt => map!(|x| x.sqrt()),
            Unary::Reciprocal => map!(|x| one / x),
            Unary::Neg => map!(|x| x.negate()),
            Unary::Abs => map!(|x| x.abs()),
            Unary::Sin => map!(|x| math::sine::<V, false>(x)),
            Unary::Cos => map!(|x| math::sine::<V, true>(x)),
            Unary::Asin => map!(|x| math::atan(x / ((one - x) * (one + x)).sqrt())),
            Unary::Acos => map!(|x| math::atan(((one - x) / (one + x)).sqrt()) * V::splat(2.0)),
            Unary::Atan => map!(|x| math::atan(x)),
            Unary::Softsign => map!(|x| x / (x.abs() + one)),
            Unary::Floor => map!(|x| math::floor(x)),
            Unary::Ceil => map!(|x| math::floor(x.negate()).negate()),
            Unary::Round => map!(|x| math::round(x)),
        }
    }
}
