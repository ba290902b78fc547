//! Giving a tensor the type and the axes that an input takes.

use sardonyx::model::{DeclaredDim, Type, ValueInfo};
use sardonyx::{DType, Result, Tensor};
use sardonyx_ir::{declared_shape, ensure};

use super::Reader;
use crate::tensors::cast;
use crate::tensors::json::EXACT_WHOLE;

/// The type that an input declares for its elements.
pub fn dtype_of(input: &ValueInfo) -> Option<DType> {
    if let Some(Type::Tensor(declared)) = &input.r#type { declared.dtype } else { None }
}

/// The size of each of an input's axes, where it is fixed.
pub fn sizes_of(input: &ValueInfo) -> Option<Vec<Option<usize>>> {
    let size =
        |dim: &DeclaredDim| if let DeclaredDim::Size(size @ 0..) = dim { Some(*size as usize) } else { None };
    Some(declared_shape(input)?.iter().map(size).collect())
}

impl Reader<'_> {
    /// `tensor` in the input's type, where that is an ordinary conversion: a float to another precision, or
    /// numbers that the type holds exactly. Text has no type of its own, so converting it needs no note.
    pub(super) fn converted(&self, input: &ValueInfo, tensor: Tensor, is_text: bool) -> Result<Tensor> {
        let (name, from) = (&input.name, tensor.dtype());
        let Some(to) = dtype_of(input).filter(|&to| to != from) else { return Ok(tensor) };
        let is_number = |dtype: DType| dtype.is_float() || dtype.is_integer() || dtype == DType::Bool;
        if !is_number(from) || !is_number(to) || (from.is_float() && !to.is_float() && !is_text) {
            return Ok(tensor);
        }
        let (result, widened) = (cast(&tensor, to)?, |tensor| cast(tensor, DType::F64));
        if from == DType::F64 && !to.is_float() {
            let floats = tensor.as_slice::<f64>()?;
            ensure!(
                !floats.iter().any(|x| x.is_nan()),
                InvalidInput,
                "input `{name}` is {to}, which has no missing value"
            );
            ensure!(
                floats.iter().all(|x| x.abs() < EXACT_WHOLE),
                InvalidInput,
                "input `{name}` is {to}, and a number is too large to be exact in it"
            );
        }
        let is_kept = (to.is_float() && (from.is_float() || is_text))
            || (cast(&result, from)? == tensor && widened(&result)? == widened(&tensor)?);
        ensure!(
            is_kept,
            InvalidInput,
            "input `{name}` is {to}, which cannot hold all of the {from} values given"
        );
        if !is_text {
            self.note(format_args!("converted input `{name}` from {from} to {to}"));
        }
        Ok(result)
    }

    /// People write one row as a flat list, and one column too. This adds the axes that they leave out.
    pub(super) fn with_axes(&self, input: &ValueInfo, tensor: Tensor) -> Result<Tensor> {
        let (sizes, own) = (sizes_of(input).unwrap_or_default(), tensor.shape());
        let candidates = match sizes.len().saturating_sub(own.len()) {
            0 => return Ok(tensor),
            _ if own.is_empty() => vec![vec![1; sizes.len()]],
            1 => vec![[&[1], own].concat(), [own, &[1]].concat()],
            _ => Vec::new(),
        };
        let fits = |shape: &Vec<usize>| {
            shape.iter().zip(&sizes).all(|(own, size)| size.is_none_or(|size| size == *own))
        };
        let Some(shape) = candidates.into_iter().find(fits) else { return Ok(tensor) };
        self.note(format_args!("taking input `{}` to have the shape {shape:?}", input.name));
        Ok(tensor.reshaped(&shape)?)
    }
}
