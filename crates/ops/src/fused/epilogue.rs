//! What the internal products and convolutions do to their sums before storing them.
//!
//! Each such operator takes its two factors as inputs 0 and 1, then the four optional inputs named here,
//! then any of its own. So one fusion rule serves them all.

use sardonyx_ir::PendingNode;
use sardonyx_kernels::{self as kernels, Rows, Unary};

use super::attributes::{decode_function, encode_function};
use crate::support::prelude::*;

const ATTRIBUTES: [&str; 3] = ["alpha", "activation", "activation_params"];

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

/// Turns each sum into `activation(alpha·sum + bias + residual)·gate + addend`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epilogue {
    /// The factor of the sum.
    pub alpha: f32,
    /// The function applied.
    pub activation: Unary,
}

impl Epilogue {
    /// Leaves the sums as they are, unless there are inputs.
    pub const NOTHING: Self = Self { alpha: 1.0, activation: Unary::Identity };

    /// Reads the attributes `alpha`, `activation` and `activation_params`.
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        Self::parse_as(attrs, "")
    }

    /// Reads those attributes with `prefix` before their names.
    pub fn parse_as(attrs: &Attrs, prefix: &str) -> Result<Self> {
        let [alpha, name, parameters] = ATTRIBUTES.map(|name| [prefix, name].concat());
        let activation =
            decode_function(attrs.or(&name, "Identity")?, &attrs.or(&parameters, Vec::<f32>::new())?)?;
        Ok(Self { alpha: attrs.or(&alpha, 1.0)?, activation })
    }

    /// Sets the attributes that [`parse`](Self::parse) reads.
    pub fn write(self, node: PendingNode<'_>) -> PendingNode<'_> {
        self.write_as(node, "")
    }

    /// Sets the attributes that [`parse_as`](Self::parse_as) reads.
    pub fn write_as<'b>(self, node: PendingNode<'b>, prefix: &str) -> PendingNode<'b> {
        let ([alpha, name, parameters], function) =
            (ATTRIBUTES.map(|name| [prefix, name].concat()), encode_function(self.activation));
        node.attr(&alpha, self.alpha).attr(&name, function.0).attr(&parameters, function.1)
    }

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
