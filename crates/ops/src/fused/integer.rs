//! What the internal products and convolutions of 8-bit tensors share: their further inputs, and their result.

use sardonyx_kernels::{self as kernels, Codes, IntegerOutput, Quantization, Rows, RowsMut, Shortcut};

use super::epilogue::{Epilogue, FIRST_OWN_INPUT, ProductInputs};
use crate::support::prelude::*;

pub(super) const ZERO_POINTS: usize = FIRST_OWN_INPUT;
pub(super) const SCALES: usize = ZERO_POINTS + 2;
pub(super) const INTEGER_BIAS: usize = SCALES + 2;
pub(super) const SHORTCUT: usize = INTEGER_BIAS + 1;

inputs! {
    /// What an integer product or convolution reads. All but the factors are optional.
    pub struct IntegerInputs {
        product: ProductInputs = 0,
        /// Of each factor.
        zero_points: [Name; 2] = ZERO_POINTS,
        /// Of each factor, in `float32`.
        scales: [Name; 2] = SCALES,
        /// An `int32` for each column, added before the scales apply.
        integer_bias: Name = INTEGER_BIAS,
        /// Bytes of the output's shape, which are added to the quantised result.
        shortcut: Name = SHORTCUT,
    }
}

impl IntegerInputs {
    /// Two factors, each as its bytes, its scale and its zero point.
    pub fn new(left: &[Name; 3], right: &[Name; 3]) -> Self {
        let [scales, zero_points] = [1, 2].map(|part| [left[part].clone(), right[part].clone()]);
        Self { product: ProductInputs::new(&left[0], &right[0]), zero_points, scales, ..Self::default() }
    }
}

/// The type of a tensor that holds such codes, or without any, floats.
pub(super) fn stored_type(codes: Option<Codes>) -> DType {
    codes.map_or(DType::F32, |codes| if codes.signed { DType::I8 } else { DType::U8 })
}

/// What is made of the sums: `int32`, or `float32` if there is a scale, or bytes if there are codes.
#[derive(Clone, Copy, Debug, Default)]
pub struct IntegerResult {
    /// What is done to the scaled sums.
    pub epilogue: Epilogue,
    /// How the epilogue's result is quantised, if it is.
    pub codes: Option<Codes>,
    /// How [`IntegerInputs::shortcut`] is added to those bytes. Its rows are empty until a run.
    pub shortcut: Option<Shortcut<'static>>,
}

impl IntegerResult {
    /// Checks what is added against the output, which it then describes.
    pub(super) fn infer(&self, cx: &mut Infer, shape: &[Dim]) -> Result<()> {
        let is_scaled = cx.has(SCALES) || cx.has(SCALES + 1) || self.codes.is_some();
        self.epilogue.infer(cx, if is_scaled { DType::F32 } else { DType::I32 }, shape)?;
        if let Some(shortcut) = self.shortcut {
            cx.dtype_in(SHORTCUT, |dtype| dtype == stored_type(Some(shortcut.codes)))?;
            super::epilogue::require_shape(cx, SHORTCUT, shape)?;
        }
        if is_scaled {
            cx.output(0, stored_type(self.shortcut.map(|shortcut| shortcut.sum).or(self.codes)), shape);
        }
        Ok(())
    }

    /// The result of one run, whose output has type `dtype` and rows of `columns` elements.
    pub(super) fn bind<'a>(&self, io: &Io<'a>, dtype: DType, columns: usize) -> Result<BoundResult<'a>> {
        let rows = Rows::new(io.optional(SHORTCUT).map_or(&[][..], |x| x.as_bytes()), columns);
        let shortcut = self.shortcut.map(|shortcut| Shortcut { rows, ..shortcut });
        Ok(BoundResult {
            epilogue: self.epilogue.bind(io, columns)?,
            codes: self.codes,
            shortcut,
            dtype,
            columns,
        })
    }
}

/// An [`IntegerResult`] with its operands.
pub(super) struct BoundResult<'a> {
    epilogue: kernels::Epilogue<'a>,
    codes: Option<Codes>,
    shortcut: Option<Shortcut<'a>>,
    dtype: DType,
    columns: usize,
}

impl BoundResult<'_> {
    /// The part from a row on.
    pub fn skip_rows(&self, row: usize) -> Self {
        fn skip<T>(all: Rows<'_, T>, row: usize) -> Rows<'_, T> {
            Rows::new(&all.data[row * all.stride..], all.stride)
        }
        let all = self.epilogue;
        let [residual, gate, addend] = [all.residual, all.gate, all.addend].map(|all| Some(skip(all?, row)));
        let shortcut = self.shortcut.map(|all| Shortcut { rows: skip(all.rows, row), ..all });
        Self { epilogue: kernels::Epilogue { residual, gate, addend, ..all }, shortcut, ..*self }
    }

    /// Has a kernel write it in `bytes`.
    pub fn output<'b>(&'b self, bytes: &'b mut [u8]) -> IntegerOutput<'b> {
        let (epilogue, columns) = (&self.epilogue, self.columns);
        match (self.codes, self.dtype) {
            (Some(codes), _) => {
                IntegerOutput::Quantized(RowsMut::new(bytes, columns), epilogue, codes, self.shortcut)
            }
            (None, DType::F32) => {
                IntegerOutput::Float(RowsMut::new(bytemuck::cast_slice_mut(bytes), columns), epilogue)
            }
            (None, _) => IntegerOutput::Sums(RowsMut::new(bytemuck::cast_slice_mut(bytes), columns)),
        }
    }
}

/// The quantisation of one of the two factors, less any part that has been packed.
pub(super) fn quantization<'a>(io: &Io<'a>, side: usize, signed: bool) -> Result<Quantization<'a>> {
    let zero_points = io.optional(ZERO_POINTS + side).map_or(&[][..], |zeros| zeros.as_bytes());
    Ok(Quantization { signed, zero_points, scales: io.read_optional(SCALES + side)?.unwrap_or_default() })
}
