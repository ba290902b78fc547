//! Range.

use sardonyx_ir::elements::{MAX_VALUES, is_trackable, to_floats};

use crate::support::number::{by_type, is_real, scalar_input};
use crate::support::prelude::*;

/// Evenly spaced numbers. For integers, its geometry is the first of them and the step.
pub struct Range;

/// The length of a range of floats.
fn float_length(start: f64, limit: f64, delta: f64) -> Result<usize> {
    let length = ((limit - start) / delta).ceil();
    ensure!(
        delta != 0.0 && length < i64::MAX as f64,
        InvalidInput,
        "the range from {start} to {limit} by {delta} has no end"
    );
    Ok(length as usize)
}

fn infer_integers(cx: &mut Infer, dtype: DType) -> Result<[Dim; 2]> {
    let (start, limit, delta) = (cx.dim(0)?, cx.dim(1)?, cx.dim(2)?);
    cx.require(delta.differs(0), "the step must not be 0")?;
    let length = cx.simplify(&(limit - &start).ceil_div(&delta).max(0));
    cx.output(0, dtype, [&length]);
    let last = &start + (&length - 1) * &delta;
    match (length.as_const(), cx.prove(&delta.ge(0))) {
        _ if !is_trackable(dtype) || !last.is_valid() => {}
        (Some(length), _) if length <= MAX_VALUES as i64 => {
            cx.set_values(0, (0..length).map(|index| &start + index * &delta).collect())
        }
        (_, Some(true)) => cx.set_extremes(0, start.clone(), last),
        (_, Some(false)) => cx.set_extremes(0, last, start.clone()),
        (_, None) => {}
    }
    Ok([start, delta])
}

impl Op for Range {
    type Geometry = Option<[Dim; 2]>;

    fn infer(&self, cx: &mut Infer) -> Result<Self::Geometry> {
        cx.dtype_in(0, |dtype| is_real(dtype) || matches!(dtype, DType::I16 | DType::I32 | DType::I64))?;
        let dtype = cx.same_dtype(0, [1, 2])?;
        if dtype.is_integer() {
            let describe_unknown = |cx: &mut Infer| {
                let length = cx.fresh("Range", None);
                cx.output(0, dtype, [length]);
            };
            return infer_integers(cx, dtype).map(Some).inspect_err(|_| describe_unknown(cx));
        }
        let number = |index| <[f64; 1]>::try_from(to_floats(cx.constant(index).ok()?.view()).ok()?).ok();
        let length = match [0, 1, 2].map(number) {
            [Some([start]), Some([limit]), Some([delta])] => float_length(start, limit, delta)?.into(),
            _ => cx.fresh("Range", None),
        };
        cx.output(0, dtype, [length]);
        Ok(None)
    }

    fn lower(&self, geometry: &Self::Geometry, cx: &mut Lower) -> Result<Lowered> {
        let Some(geometry) = geometry else {
            return by_real!(cx.dtype(0)?, T => cx.kernel(float_range::<T>));
        };
        let [start, delta] = geometry.each_ref().map(|dim| cx.param(dim));
        by_type!(cx.dtype(0)?, T in [I16: i16, I32: i32, I64: i64] => cx.kernel(move |io| {
            let (mut value, delta) = (io.param(start) as T, io.param(delta) as T);
            for y in io.write::<T>(0)? {
                (*y, value) = (value, value.wrapping_add(delta));
            }
            Ok(())
        }))
    }
}

fn float_range<T: Real>(io: &mut Io) -> Result<()> {
    let number =
        |index| Ok::<_, sardonyx_ir::Error>(scalar_input::<T>(io, index)?.unwrap_or_default().as_f64());
    let (start, limit, delta) = (number(0)?, number(1)?, number(2)?);
    let mut range = TensorBuf::zeros(T::DTYPE, &[float_length(start, limit, delta)?])?;
    for (index, y) in range.as_mut_slice::<T>()?.iter_mut().enumerate() {
        *y = T::from_f64(start + index as f64 * delta);
    }
    io.set(0, Tensor::from(range))
}
