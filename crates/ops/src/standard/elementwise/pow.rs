//! Pow.

use bytemuck::{cast_slice, cast_slice_mut};
use sardonyx_kernels as kernels;

use super::{apply_vector, choose_vector};
use crate::support::broadcast::{Pacing, PieceFn, Pieces, for_each_piece, map, zip};
use crate::support::formulas::describe_broadcast;
use crate::support::number::{is_number, is_real, working_type};
use crate::support::prelude::*;

/// Raises to a power. Its geometry is the exponent, if that is one constant.
pub struct Pow;

fn constant_exponent(inputs: &Operands) -> Option<f64> {
    inputs.tensor(1).ok()?.constant().filter(|exponent| exponent.len() == 1)?;
    inputs.floats(1).ok()?.pop()
}

impl Op for Pow {
    type Geometry = Option<f64>;

    /// Casts the exponent to the base's type or the widest of its kind, so that few kernels are needed.
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let (Ok(base), Ok(exponent)) = (inputs.dtype_in(0, is_number), inputs.dtype_in(1, is_number)) else {
            return Ok(());
        };
        let wanted = match base {
            _ if base.is_float() && working_type(base) == working_type(exponent) => exponent,
            _ if base.is_integer() && exponent.is_integer() => DType::I64,
            _ => DType::F64,
        };
        if wanted != exponent {
            builder
                .define(0, &builder.apply("Pow", &[&inputs.name(0), &builder.cast(&inputs.name(1), wanted)]));
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<Option<f64>> {
        let dtype = cx.dtype_in(0, |dtype| is_real(dtype) || matches!(dtype, DType::I32 | DType::I64))?;
        describe_broadcast(cx, dtype, &|x| {
            let exponent = x[1].as_const().filter(|exponent| (0..=8).contains(exponent))?;
            Some(Dim::product((0..exponent).map(|_| &x[0])))
        })?;
        cx.dtype_in(1, is_number)?;
        Ok(constant_exponent(cx))
    }

    fn lower(&self, exponent: &Option<f64>, cx: &mut Lower) -> Result<Lowered> {
        use DType::{F32, F64, I32, I64};
        let base = cx.dtype(0)?;
        let simple: Option<PieceFn> = match (base, *exponent) {
            (_, Some(1.0)) => return Ok(Lowered::Alias(0)),
            (F32, Some(exponent @ (0.5 | -1.0))) => {
                let function = if exponent > 0.0 { kernels::Unary::Sqrt } else { kernels::Unary::Reciprocal };
                let kernel = choose_vector(cx);
                return cx.kernel(move |io| apply_vector(io, kernel, function));
            }
            (F32, Some(2.0)) => {
                let kernel = choose_vector(cx);
                return cx.kernel(move |io| {
                    let x = io.read_optional(0)?.map_or(kernels::Operand::Output, kernels::Operand::Slice);
                    kernel.binary(io.executor(), kernels::Binary::Mul, x, x, io.write(0)?);
                    Ok(())
                });
            }
            (F32, Some(3.0)) => Some(|x, y| map(x, y, |x: f32| x * x * x)),
            (F64, Some(2.0)) => Some(|x, y| map(x, y, |x: f64| x * x)),
            _ => None,
        };
        if let Some(function) = simple {
            return cx.kernel(move |io| for_each_piece(io, 1, Pacing::CHEAP, &function));
        }
        let function: PieceFn = match (base, cx.dtype(1)?) {
            (F32, F32) => {
                let kernel = kernels::Elementwise::select(cx.target());
                cx.uses(kernel.id());
                let powers = move |[x, exponents, _]: Pieces, y: &mut [u8]| {
                    kernel.powers(cast_slice(x), cast_slice(exponents), cast_slice_mut(y))
                };
                return cx.kernel(move |io| for_each_piece(io, 2, Pacing::DEAR, &powers));
            }
            (F32, _) => |x, y| zip(x, y, |a: f32, b| f64::from(a).powf(b) as f32),
            (F64, _) => |x, y| zip(x, y, f64::powf),
            (I32, I64) => |x, y| zip(x, y, |a: i32, b| integer_power(a.into(), b) as i32),
            (I32, _) => |x, y| zip(x, y, |a: i32, b| f64::from(a).powf(b) as i32),
            (_, I64) => |x, y| zip(x, y, integer_power),
            _ => |x, y| zip(x, y, |a: i64, b| (a as f64).powf(b) as i64),
        };
        cx.kernel(move |io| for_each_piece(io, 2, Pacing::DEAR, &function))
    }
}

/// The power, wrapped if it overflows and truncated if it is a fraction.
fn integer_power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let (mut power, mut bits) = (1i64, exponent.unsigned_abs());
    while bits != 0 {
        power = if bits & 1 == 1 { power.wrapping_mul(base) } else { power };
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    power
}
