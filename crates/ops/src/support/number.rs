//! Arithmetic over element types, and choosing the Rust type for one.

use std::ops::{Add, Mul, Sub};

use bytemuck::Pod;
use num_traits::{AsPrimitive, Bounded, Float, NumAssign};
use sardonyx_ir::{Builder, Io, Name, Result, bail};
use sardonyx_tensor::{DType, Element};

/// An element type that kernels compute in. Integer arithmetic wraps, as it does in NumPy.
pub trait Number:
    Element + Pod + PartialOrd + NumAssign + Bounded + AsPrimitive<f64> + AsPrimitive<i64>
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

    /// Whether this is NaN.
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// The larger of the two, or NaN if either is.
    fn larger(self, other: Self) -> Self {
        if self > other || self.is_unordered() { self } else { other }
    }

    /// The smaller of the two, or NaN if either is.
    fn smaller(self, other: Self) -> Self {
        if self < other || self.is_unordered() { self } else { other }
    }

    /// A key that sorts as the number does, with NaN last and both zeros alike.
    fn order_key(self) -> u64 {
        const SIGN: u64 = 1 << 63;
        let integer = AsPrimitive::<i64>::as_(self).cast_unsigned();
        match (Self::DTYPE, (self.as_f64() + 0.0).to_bits()) {
            (DType::U64, _) => integer,
            (dtype, _) if dtype.is_integer() => integer ^ SIGN,
            _ if self.is_unordered() => u64::MAX,
            (_, bits) if bits & SIGN == 0 => bits | SIGN,
            (_, bits) => !bits,
        }
    }

    /// The absolute value; the lowest signed integer is its own.
    fn magnitude(self) -> Self {
        if self <= Self::zero() { Self::zero().minus(self) } else { self }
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

numbers!(add, sub, mul: f32, f64);
numbers!(wrapping_add, wrapping_sub, wrapping_mul: i8, i16, i32, i64, u8, u16, u32, u64);

/// Whether this is a [`Real`] type, or widens to one.
pub fn is_real(dtype: DType) -> bool {
    dtype.is_float() && dtype.bits() >= 16
}

/// Whether this is an integer of at least 8 bits.
pub fn is_whole(dtype: DType) -> bool {
    dtype.is_integer() && dtype.bits() >= 8
}

/// Whether this is a [`Number`] type, or widens to one.
pub fn is_number(dtype: DType) -> bool {
    is_real(dtype) || is_whole(dtype)
}

/// The type in which an expansion computes on `dtype`, so that it rounds to a half type only once.
pub fn working_type(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

/// `value`, which has type `from`, as type `to`. No node is emitted if they are the same.
pub fn convert(builder: &Builder, value: &Name, from: DType, to: DType) -> Name {
    if from == to { value.clone() } else { builder.cast(value, to) }
}

/// The one element of an input that may be skipped.
pub fn scalar_input<T: Element + Copy>(io: &Io, index: usize) -> Result<Option<T>> {
    match io.read_optional::<T>(index)? {
        None => Ok(None),
        Some(&[value]) => Ok(Some(value)),
        Some(all) => bail!(InvalidInput, "input {index} must hold one element, not {}", all.len()),
    }
}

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

/// [`by_type`] over the integer [`Number`] types.
macro_rules! by_integer {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::support::number::by_type!($dtype, $alias in [
            I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
        ] => $body)
    };
}

pub(crate) use {by_integer, by_number, by_real, by_type};
