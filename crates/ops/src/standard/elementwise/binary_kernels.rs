//! The kernels of the functions of two elements.

use bytemuck::{cast_slice, cast_slice_mut};
use num_traits::PrimInt;
use sardonyx_kernels::{self as kernels, Elementwise, Operand};

use super::BinaryFunction::{self, *};
use crate::support::broadcast::{Pacing, PieceFn, Spread, for_each_piece, zip};
use crate::support::number::by_integer;
use crate::support::prelude::*;

pub(super) fn lower(function: BinaryFunction, cx: &mut Lower) -> Result<Lowered> {
    let dtype = cx.dtype(0)?;
    if let (DType::F32, Some(function)) = (dtype, function.vector()) {
        let kernel = Elementwise::select(cx.target());
        cx.uses(kernel.id());
        for index in 0..2 {
            if cx.output(0).shape() == Some(cx.shape(index)?) && cx.name(0) != cx.name(1) {
                cx.may_overwrite(index);
            }
        }
        return cx.kernel(move |io| apply_vector(io, kernel, function));
    }
    let piece: PieceFn = match (function, dtype) {
        (_, DType::String) => return cx.kernel(equal_strings),
        (And | BitwiseAnd, _) => |x, y| zip(x, y, |a: u8, b: u8| a & b),
        (Or | BitwiseOr, _) => |x, y| zip(x, y, |a: u8, b: u8| a | b),
        (Xor | BitwiseXor, _) => |x, y| zip(x, y, |a: u8, b: u8| a ^ b),
        (_, DType::Bool) => of_numbers::<u8>(function),
        (Div | FloorMod | TruncMod, DType::F32 | DType::F64) => by_real!(dtype, T => of_reals::<T>(function)),
        // A `float64` quotient of such integers is never rounded across a whole number, and takes half as long.
        (Div, DType::I32) => |x, y| zip(x, y, |a: i32, b: i32| (f64::from(a) / f64::from(b)) as i64 as i32),
        (Div | FloorMod | TruncMod | ShiftLeft | ShiftRight, _) => {
            by_integer!(dtype, T => of_integers::<T>(function))
        }
        _ => by_number!(dtype, T => of_numbers::<T>(function)),
    };
    let pacing = if function.divides() { Pacing::DEAR } else { Pacing::CHEAP };
    let checks_divisor = function.divides() && dtype.is_integer();
    cx.kernel(move |io| {
        let by_zero =
            checks_divisor && by_size!(dtype, T => io.input(1)?.items::<T>()?.iter().fold(false, |any, x| any | (*x == T::default())));
        ensure!(!by_zero, InvalidInput, "an integer is divided by zero");
        for_each_piece(io, 2, pacing, &piece)
    })
}

fn apply_vector(io: &mut Io, kernel: Elementwise, function: kernels::Binary) -> Result<()> {
    let Some(sardonyx_ir::Output::Shaped(output)) = io.outputs.first() else {
        bail!(Internal, "the output has no shape")
    };
    let whole = |index| match io.optional(index) {
        Some(x) => Spread::new(x.shape(), output.shape()).as_operand(x.as_slice().ok()?),
        None => Some((Operand::Output, None)),
    };
    if let (Some((a, a_width)), Some((b, b_width))) = (whole(0), whole(1))
        && a_width.zip(b_width).is_none_or(|(a, b)| a == b)
    {
        kernel.binary(io.executor(), function, a, b, io.write(0)?);
        return Ok(());
    }
    for_each_piece(io, 2, Pacing { cost: 1, takes_scalars: true }, &|[a, b, _], y| {
        let [a, b] = [a, b].map(|piece| match piece {
            [] => Operand::Output,
            _ if piece.len() == y.len() => Operand::Slice(cast_slice(piece)),
            _ => Operand::Scalar(cast_slice(piece)[0]),
        });
        kernel.binary_serial(function, a, b, cast_slice_mut(y));
    })
}

fn of_numbers<T: Number>(function: BinaryFunction) -> PieceFn {
    fn less<T: Number>(x: [&[u8]; 3], y: &mut [u8]) {
        zip(x, y, |a: T, b: T| u8::from(a < b));
    }
    fn at_most<T: Number>(x: [&[u8]; 3], y: &mut [u8]) {
        zip(x, y, |a: T, b: T| u8::from(a <= b));
    }
    match function {
        Add => |x, y| zip(x, y, T::plus),
        Sub => |x, y| zip(x, y, T::minus),
        Mul => |x, y| zip(x, y, T::times),
        Min => |x, y| zip(x, y, T::smaller),
        Max => |x, y| zip(x, y, T::larger),
        PRelu => |x, y| zip(x, y, |a: T, b| if a < T::zero() { a.times(b) } else { a }),
        Less => less::<T>,
        LessOrEqual => at_most::<T>,
        Greater => |[a, b, c], y| less::<T>([b, a, c], y),
        GreaterOrEqual => |[a, b, c], y| at_most::<T>([b, a, c], y),
        _ => |x, y| zip(x, y, |a: T, b: T| u8::from(a == b)),
    }
}

/// Turns the remainder of truncating division by `divisor` into that of flooring division.
fn floored<T: Number>(remainder: T, divisor: T) -> T {
    let differ = remainder != T::zero() && (remainder < T::zero()) != (divisor < T::zero());
    if differ { remainder.plus(divisor) } else { remainder }
}

fn of_reals<T: Real>(function: BinaryFunction) -> PieceFn {
    match function {
        Div => |x, y| zip(x, y, |a: T, b: T| a / b),
        TruncMod => |x, y| zip(x, y, |a: T, b: T| a % b),
        _ => |x, y| zip(x, y, |a: T, b: T| floored(a % b, b).copysign(b)),
    }
}

fn of_integers<T: Number + PrimInt>(function: BinaryFunction) -> PieceFn {
    /// The lowest integer over -1 overflows, and wraps to itself.
    fn quotient<T: PrimInt>(a: T, b: T) -> T {
        a.checked_div(&b).unwrap_or(a)
    }
    fn remainder<T: Number + PrimInt>(a: T, b: T) -> T {
        a.minus(quotient(a, b).times(b))
    }
    fn distance<T: PrimInt>(by: T) -> Option<usize> {
        by.to_usize().filter(|&by| by < 8 * size_of::<T>())
    }
    fn sign_fill<T: PrimInt>(a: T) -> T {
        if a < T::zero() { !T::zero() } else { T::zero() }
    }
    match function {
        Div => |x, y| zip(x, y, quotient::<T>),
        TruncMod => |x, y| zip(x, y, remainder::<T>),
        FloorMod => |x, y| zip(x, y, |a: T, b| floored(remainder(a, b), b)),
        ShiftLeft => |x, y| zip(x, y, |a: T, b: T| distance(b).map_or(T::zero(), |by| a << by)),
        _ => |x, y| zip(x, y, |a: T, b: T| distance(b).map_or(sign_fill(a), |by| a >> by)),
    }
}

fn equal_strings(io: &mut Io) -> Result<()> {
    let (a, b, y) = (io.input(0)?, io.input(1)?, io.output(0)?);
    let [left, right] = [a, b].map(|input| Spread::new(input.shape(), y.shape()));
    let (a, b) = (a.as_slice::<String>()?, b.as_slice::<String>()?);
    for (index, y) in y.into_slice::<bool>()?.iter_mut().enumerate() {
        *y = a[left.offset(index)] == b[right.offset(index)];
    }
    Ok(())
}
