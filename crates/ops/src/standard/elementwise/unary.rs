//! Functions of one element: the shape rule and the choice of kernel that they share.

use sardonyx_kernels as kernels;

use super::{apply_vector, choose_vector};
use crate::support::broadcast::{Pacing, PieceFn, Pieces, for_each_piece, map};
use crate::support::formulas::{describe_broadcast, map_extremes};
use crate::support::number::{by_integer, convert, is_real, is_whole};
use crate::support::prelude::*;

/// Computes a piece of floats, given the operator's coefficients.
pub(super) type FloatFn = fn(Pieces, &mut [u8], [f64; 2]);

/// What a function does with integers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnIntegers {
    Refused,
    /// It computes in `f64` and truncates.
    AsFloats,
    Abs,
    Neg,
    Relu,
    Sign,
}

/// A function of one number, such as `Relu` or `Exp`.
pub struct Unary {
    pub(super) vector: Option<kernels::Unary>,
    /// The portable code for `f32` and for `f64`.
    pub(super) portable: [FloatFn; 2],
    pub(super) coefficients: [f32; 2],
    pub(super) integers: OnIntegers,
}

impl Unary {
    /// What the operator does to `f32`, if a vector kernel or an epilogue can do it.
    pub fn function(&self) -> Option<kernels::Unary> {
        self.vector
    }

    fn formula(&self, x: &Dim) -> Option<Dim> {
        match self.integers {
            OnIntegers::Abs => Some(x.abs()),
            OnIntegers::Neg => Some(-x),
            OnIntegers::Relu => Some(x.max(0)),
            OnIntegers::Sign => Some(x.clamp(-1, 1)),
            OnIntegers::Refused | OnIntegers::AsFloats => None,
        }
    }

    fn integer_function<T: Number>(&self) -> PieceFn {
        match self.integers {
            OnIntegers::Abs => |x, y| map(x, y, T::magnitude),
            OnIntegers::Neg => |x, y| map(x, y, |x| T::zero().minus(x)),
            OnIntegers::Relu => |x, y| map(x, y, |x| T::zero().larger(x)),
            _ => |x, y| {
                map(x, y, |x: T| if x < T::zero() { T::zero().minus(T::one()) } else { x.smaller(T::one()) })
            },
        }
    }
}

impl Op for Unary {
    type Geometry = ();

    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        if self.integers == OnIntegers::AsFloats
            && let Ok(dtype) = inputs.dtype_in(0, is_whole)
        {
            let x = convert(builder, &inputs.name(0), dtype, DType::F64);
            builder.define(0, &builder.cast(&builder.like(inputs.node(), &[&x]).out(), dtype));
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let dtype = cx
            .dtype_in(0, |dtype| is_real(dtype) || is_whole(dtype) && self.integers != OnIntegers::Refused)?;
        describe_broadcast(cx, dtype, &|x| self.formula(&x[0]))?;
        if self.integers != OnIntegers::Abs {
            map_extremes(cx, 0, dtype, self.integers != OnIntegers::Neg, &|x| self.formula(&x));
        }
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        match (cx.dtype(0)?, self.vector) {
            (DType::F32, Some(function)) => {
                let kernel = choose_vector(cx);
                cx.kernel(move |io| apply_vector(io, kernel, function))
            }
            (DType::F64, Some(kernels::Unary::Tanh)) => {
                let kernel = kernels::Elementwise::select(cx.target());
                cx.uses(kernel.id());
                cx.kernel(move |io| {
                    kernel.tanh_of_doubles(io.executor(), io.read(0)?, io.write(0)?);
                    Ok(())
                })
            }
            (DType::F64, Some(kernels::Unary::Exp)) => {
                let kernel = kernels::Elementwise::select(cx.target());
                cx.uses(kernel.id());
                let exponentiate = move |[x, ..]: Pieces, y: &mut [u8]| {
                    y.copy_from_slice(&x[..y.len()]);
                    kernel.exp_of_doubles(bytemuck::cast_slice_mut(y))
                };
                cx.kernel(move |io| for_each_piece(io, 1, Pacing::DEAR, &exponentiate))
            }
            (dtype @ (DType::F32 | DType::F64), _) => {
                let function = self.portable[usize::from(dtype == DType::F64)];
                let coefficients = self.coefficients.map(f64::from);
                cx.kernel(move |io| for_each_piece(io, 1, Pacing::DEAR, &|x, y| function(x, y, coefficients)))
            }
            (dtype, _) => {
                let function = by_integer!(dtype, T => self.integer_function::<T>());
                cx.kernel(move |io| for_each_piece(io, 1, Pacing::CHEAP, &function))
            }
        }
    }
}
