//! IsNaN, IsInf, Not and BitwiseNot: functions of an element's bits.

use crate::support::broadcast::{Pacing, for_each_piece, map};
use crate::support::formulas::describe_broadcast;
use crate::support::narrow::decoding_table;
use crate::support::number::is_whole;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("IsNaN").since(9).widens(), |_| {
        Ok(Classify { nan: true, negative: false, positive: false })
    });
    dialect.op(Schema::new("IsInf").since(10).widens(), |attrs| {
        let (negative, positive) = (attrs.or("detect_negative", true)?, attrs.or("detect_positive", true)?);
        Ok(Classify { nan: false, negative, positive })
    });
    dialect.op(Schema::new("Not"), |_| Ok(Invert { logical: true }));
    dialect.op(Schema::new("BitwiseNot").since(18), |_| Ok(Invert { logical: false }));
}

/// Finds NaN, or the infinities of either sign.
#[derive(Clone, Copy)]
pub struct Classify {
    /// Whether it finds NaN.
    pub nan: bool,
    negative: bool,
    positive: bool,
}

impl Classify {
    fn test<T: Real>(self, x: T) -> u8 {
        u8::from(
            self.nan & x.is_nan()
                | self.negative & (x == T::neg_infinity())
                | self.positive & (x == T::infinity()),
        )
    }
}

impl Op for Classify {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        describe_broadcast(cx, DType::Bool, &|_| None)?;
        cx.dtype_in(0, DType::is_float).map(drop)
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let (class, dtype) = (*self, cx.dtype(0)?);
        if dtype.size() == 1 {
            let table = decoding_table(dtype).map(|x| class.test(x));
            return cx.kernel(move |io| {
                for_each_piece(io, 1, Pacing::CHEAP, &|x, y| map(x, y, |x: u8| table[usize::from(x)]))
            });
        }
        if class.nan {
            return by_real!(dtype, T => cx.kernel(move |io| {
                for_each_piece(io, 1, Pacing::CHEAP, &|x, y| map(x, y, |x: T| u8::from(x.is_nan())))
            }));
        }
        by_real!(dtype, T => cx.kernel(move |io| {
            for_each_piece(io, 1, Pacing::CHEAP, &|x, y| map(x, y, |x: T| class.test(x)))
        }))
    }
}

/// Flips a `bool`, or every bit of an integer.
pub struct Invert {
    logical: bool,
}

impl Op for Invert {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let dtype =
            cx.dtype_in(0, |dtype| if self.logical { dtype == DType::Bool } else { is_whole(dtype) })?;
        describe_broadcast(cx, dtype, &|x| {
            Some(if self.logical { x[0].equals(0).to_dim() } else { -1 - &x[0] })
        })
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let mask = if self.logical { 1 } else { u8::MAX };
        cx.kernel(move |io| for_each_piece(io, 1, Pacing::CHEAP, &|x, y| map(x, y, |x: u8| x ^ mask)))
    }
}
