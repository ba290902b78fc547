//! What the internal products and convolutions do to their sums before storing them.
//!
//! Each such operator takes [`ProductInputs`] before any of its own, so one fusion rule serves them all.

use sardonyx_kernels::{self as kernels, Rows, Unary};

use crate::support::prelude::*;

/// The input that holds a value for each column, the output's last axis.
pub const BIAS: usize = 2;
/// The input that is added before the activation. It and the next two have the output's shape.
pub const RESIDUAL: usize = 3;
/// The input that multiplies the activation's result.
pub const GATE: usize = 4;
/// The input that is added last.
pub const ADDEND: usize = 5;
/// The first input after those of the epilogue.
pub const FIRST_OWN_INPUT: usize = 6;

inputs! {
    /// The two factors, and the optional inputs of the [`Epilogue`].
    pub struct ProductInputs {
        left: Name = 0,
        right: Name = 1,
        bias: Name = BIAS,
        residual: Name = RESIDUAL,
        gate: Name = GATE,
        addend: Name = ADDEND,
    }
}

impl ProductInputs {
    /// Just the factors.
    pub fn new(left: &Name, right: &Name) -> Self {
        Self { left: left.clone(), right: right.clone(), ..Self::default() }
    }

    /// Whether the epilogue reads anything of the output's shape.
    pub fn has_matrices(&self) -> bool {
        [&self.residual, &self.gate, &self.addend].iter().any(|name| !name.is_empty())
    }
}

/// Turns each sum into `activation(alpha·sum + bias + residual)·gate + addend`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epilogue {
    /// The factor of the sum.
    pub alpha: f32,
    /// The function applied.
    pub activation: Unary,
}

impl Default for Epilogue {
    fn default() -> Self {
        Self::NOTHING
    }
}

impl Epilogue {
    /// Leaves the sums as they are, unless there are inputs.
    pub const NOTHING: Self = Self { alpha: 1.0, activation: Unary::Identity };

    /// Checks the epilogue's inputs against the output, which it then describes.
    pub fn infer(&self, cx: &mut Infer, dtype: DType, shape: &[Dim]) -> Result<()> {
        let is_plain = *self == Self::NOTHING && !(BIAS..=ADDEND).any(|index| cx.has(index));
        ensure!(
            is_plain || dtype == DType::F32 || dtype.is_half(),
            Unsupported,
            "a fused {dtype} product is not supported"
        );
        for index in BIAS..=ADDEND {
            if cx.has(index) {
                cx.dtype_in(index, |own| own == dtype)?;
                let wanted = if index == BIAS { &shape[shape.len().saturating_sub(1)..] } else { shape };
                require_shape(cx, index, wanted)?;
            }
        }
        cx.output(0, dtype, shape);
        Ok(())
    }

    /// The epilogue of one run that has no matrices.
    pub fn with_bias<'a>(&self, bias: Option<&'a [f32]>) -> kernels::Epilogue<'a> {
        kernels::Epilogue { alpha: self.alpha, bias, activation: self.activation, ..Default::default() }
    }

    /// The epilogue of one run, whose output has rows of `columns` elements.
    pub fn bind<'a>(&self, io: &Io<'a>, columns: usize) -> Result<kernels::Epilogue<'a>> {
        let rows = |index| io.read_optional(index).map(|data| data.map(|data| Rows::new(data, columns)));
        let (residual, gate, addend) = (rows(RESIDUAL)?, rows(GATE)?, rows(ADDEND)?);
        Ok(kernels::Epilogue { residual, gate, addend, ..self.with_bias(io.read_optional(BIAS)?) })
    }
}

/// Checks the shape of an input that is added to the output.
pub(super) fn require_shape(cx: &mut Infer, index: usize, wanted: &[Dim]) -> Result<()> {
    let own = cx.shape(index)?;
    ensure!(
        own.len() == wanted.len(),
        InvalidModel,
        "input `{}` must have rank {}",
        cx.name(index),
        wanted.len()
    );
    for (own, wanted) in own.iter().zip(wanted) {
        cx.require_equal(own, wanted, "what is added must match the output")?;
    }
    Ok(())
}
