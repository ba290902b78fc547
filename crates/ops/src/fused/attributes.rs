//! How the internal operators hold element-wise functions and quantisations in attributes.

use sardonyx_kernels::{Codes, Unary};

use crate::support::prelude::*;

macro_rules! functions {
    ($($variant:ident $({ $($field:ident),* })?),*) => {
        /// The name and parameters of a function.
        pub fn encode_function(function: Unary) -> (&'static str, Vec<f32>) {
            match function {
                $(Unary::$variant $({ $($field),* })? => (stringify!($variant), vec![$($($field),*)?]),)*
            }
        }

        /// The inverse of [`encode_function`].
        pub fn decode_function(name: &str, parameters: &[f32]) -> Result<Unary> {
            match (name, parameters) {
                $((stringify!($variant), &[$($($field),*)?]) if !parameters.iter().any(|x| x.is_nan()) => {
                    Ok(Unary::$variant $({ $($field),* })?)
                })*
                _ => bail!(Unsupported, "activation {name}{parameters:?} is not supported"),
            }
        }
    };
}

#[rustfmt::skip]
functions!(
    Identity, Relu, Clip { low, high }, LeakyRelu { alpha }, Elu { alpha }, Sigmoid, Tanh, Gelu, GeluTanh, Silu,
    Swish { alpha }, HardSigmoid { alpha, beta }, HardSwish, Affine { scale, offset }, Softplus, Exp, Log, Erf,
    Sqrt, Reciprocal, Neg, Abs, Sin, Cos, Floor, Ceil, Round
);

/// A quantisation as its scale, the byte of its zero point, and whether it is signed.
pub fn encode_codes(codes: Codes) -> Vec<f32> {
    vec![codes.scale, codes.zero_point.into(), u8::from(codes.signed).into()]
}

/// The inverse of [`encode_codes`].
pub fn decode_codes(numbers: &[f32]) -> Result<Codes> {
    let &[scale, zero_point, signed] = numbers else {
        bail!(InvalidModel, "a quantisation is three numbers")
    };
    Ok(Codes { signed: signed != 0.0, zero_point: zero_point as u8, scale })
}

/// The quantisation in an attribute that may be absent.
pub fn optional_codes(attrs: &Attrs, name: &str) -> Result<Option<Codes>> {
    attrs.get::<Vec<f32>>(name)?.as_deref().map(decode_codes).transpose()
}

/// The type of a tensor that holds such codes, or without any, floats.
pub fn stored_type(codes: Option<Codes>) -> DType {
    codes.map_or(DType::F32, |codes| if codes.signed { DType::I8 } else { DType::U8 })
}
