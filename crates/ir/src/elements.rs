//! Reading and writing the elements of small tensors as plain numbers.

use sardonyx_tensor::{DType, Element, Tensor, TensorBuf, TensorView, TensorViewMut, bf16, f16, try_collect};

use crate::{Result, bail};

/// The most elements that a tensor may have for each to be tracked as a formula.
pub const MAX_VALUES: usize = 128;

/// Whether elements of this type are tracked as formulas.
pub fn is_trackable(dtype: DType) -> bool {
    matches!(dtype, DType::I64 | DType::I32 | DType::Bool)
}

fn convert<T: Element + Copy, U>(tensor: TensorView<'_>, each: impl Fn(T) -> U) -> Result<Vec<U>> {
    Ok(try_collect(tensor.as_slice::<T>()?.iter().copied().map(each))?)
}

/// The elements of an integer or `bool` tensor. A `uint64` beyond the range saturates.
pub fn to_ints(tensor: TensorView<'_>) -> Result<Vec<i64>> {
    match tensor.dtype() {
        DType::I64 => convert::<i64, _>(tensor, i64::from),
        DType::I32 => convert::<i32, _>(tensor, i64::from),
        DType::I16 => convert::<i16, _>(tensor, i64::from),
        DType::I8 => convert::<i8, _>(tensor, i64::from),
        DType::U64 => convert(tensor, |x: u64| i64::try_from(x).unwrap_or(i64::MAX)),
        DType::U32 => convert::<u32, _>(tensor, i64::from),
        DType::U16 => convert::<u16, _>(tensor, i64::from),
        DType::U8 => convert::<u8, _>(tensor, i64::from),
        DType::Bool => convert::<bool, _>(tensor, i64::from),
        other => bail!(InvalidModel, "expected integers, found {other}"),
    }
}

/// The elements of a float, integer or `bool` tensor whose type has at least 8 bits, floats at least 16.
pub fn to_floats(tensor: TensorView<'_>) -> Result<Vec<f64>> {
    match tensor.dtype() {
        DType::F64 => convert::<f64, _>(tensor, f64::from),
        DType::F32 => convert::<f32, _>(tensor, f64::from),
        DType::F16 => convert::<f16, _>(tensor, f64::from),
        DType::BF16 => convert::<bf16, _>(tensor, f64::from),
        dtype if dtype.is_float() || dtype == DType::String => {
            bail!(InvalidModel, "expected numbers, found {dtype}")
        }
        _ => Ok(try_collect(to_ints(tensor)?.into_iter().map(|x| x as f64))?),
    }
}

/// Writes `ints` into a tensor of a [trackable](is_trackable) type, wrapping as a cast would.
pub fn write_ints(tensor: TensorViewMut<'_>, ints: &[i64]) -> Result<()> {
    match tensor.dtype() {
        DType::I32 => tensor.into_slice()?.iter_mut().zip(ints).for_each(|(to, &x)| *to = x as i32),
        DType::Bool => tensor.into_slice()?.iter_mut().zip(ints).for_each(|(to, &x)| *to = x != 0),
        _ => tensor.into_slice::<i64>()?.iter_mut().zip(ints).for_each(|(to, &x)| *to = x),
    }
    Ok(())
}

pub(crate) fn from_ints(dtype: DType, shape: &[usize], ints: &[i64]) -> Result<Tensor> {
    let mut tensor = TensorBuf::zeros(dtype, shape)?;
    write_ints(tensor.view_mut(), ints)?;
    Ok(tensor.into())
}
