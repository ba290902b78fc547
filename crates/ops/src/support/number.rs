//! Arithmetic over element types, and choosing the Rust type for one.

use num_traits::{AsPrimitive, Bounded, Float, NumAssign};
use sardonyx_tensor::Element;

/// An element type that kernels compute in. Integer arithmetic wraps, as it does in NumPy.
pub trait Number:
    Element + Copy + PartialOrd + NumAssign + Bounded + AsPrimitive<f64> + AsPrimitive<i64>
{
    /// `self + other`, without panicking on overflow.
    fn plus(self, other: Self) -> Self;
    /// `self - other`, without panicking on overflow.
    fn minus(self, other: Self) -> Self;
    /// `self * other`, without panicking on overflow.
    fn times(self, other: Self) -> Self;
    /// The nearest float, or the truncated and saturated integer.
    fn from_f64(value: f64) -> Self;

    /// The nearest `f64`.
    fn as_f64(self) -> f64 {
        self.as_()
    }
}

/// `f32` or `f64`.
pub trait Real: Number + Float {}

impl Real for f32 {}
impl Real for f64 {}

macro_rules! numbers {
    ($plus:ident, $minus:ident, $times:ident: $($type:ty),*) => {$(
        impl Number for $type {
            fn plus(self, other: Self) -> Self {
                self.$plus(other)
            }

            fn minus(self, other: Self) -> Self {
                self.$minus(other)
            }

            fn times(self, other: Self) -> Self {
                self.$times(other)
            }

            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }
    )*};
}

use std::ops::{Add, Mul, Sub};
numbers!(add, sub, mul: f32, f64);
numbers!(wrapping_add, wrapping_sub, wrapping_mul: i8, i16, i32, i64, u8, u16, u32, u64);

/// `by_type!(dtype, T in [F32: f32, I64: i64] => expression)` evaluates the expression with `T` bound to the
/// Rust type for `dtype`, and returns an `Unsupported` error from the enclosing function for any other.
macro_rules! by_type {
    ($dtype:expr, $alias:ident in [$($variant:ident: $type:ty),*] => $body:expr) => {
        match $dtype {
            $(sardonyx_tensor::DType::$variant => { type $alias = $type; $body })*
            other => sardonyx_ir::bail!(Unsupported, "the operator is not implemented for {other}"),
        }
    };
}

/// [`by_type`] over the [`Real`] types.
macro_rules! by_real {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::support::number::by_type!($dtype, $alias in [F32: f32, F64: f64] => $body)
    };
}

/// [`by_type`] over the [`Number`] types.
macro_rules! by_number {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::support::number::by_type!($dtype, $alias in [
            F32: f32, F64: f64, I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
        ] => $body)
    };
}

pub(crate) use {by_number, by_real, by_type};
