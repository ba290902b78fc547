//! The functions that a recurrent layer may apply to its gates.

use sardonyx_kernels::Unary;

use crate::support::prelude::*;

#[derive(Clone, Copy)]
pub enum Activation {
    Relu,
    Tanh,
    Sigmoid,
    Softsign,
    Softplus,
    LeakyRelu(f32),
    ThresholdedRelu(f32),
    Elu(f32),
    Affine(f32, f32),
    ScaledTanh(f32, f32),
    HardSigmoid(f32, f32),
    /// Limits the magnitude.
    Clip(f32),
}

impl Activation {
    /// As many functions as `defaults` has. Those that take parameters use up the lists of them in order.
    pub fn parse_all(attrs: &Attrs, defaults: Vec<&str>) -> Result<Vec<Self>> {
        let given: Vec<&str> = attrs.or("activations", Vec::new())?;
        let names = if given.is_empty() { Some(&defaults[..]) } else { given.get(..defaults.len()) };
        let names =
            names.ok_or_else(|| error!(InvalidModel, "there must be {} activations", defaults.len()))?;
        let mut alphas = attrs.or::<Vec<f32>>("activation_alpha", Vec::new())?.into_iter();
        let mut betas = attrs.or::<Vec<f32>>("activation_beta", Vec::new())?.into_iter();
        let (mut alpha, mut beta) =
            (|default| alphas.next().unwrap_or(default), |default| betas.next().unwrap_or(default));
        let parse = |name: &&str| {
            Ok(match name.to_ascii_lowercase().as_str() {
                "relu" => Self::Relu,
                "tanh" => Self::Tanh,
                "sigmoid" => Self::Sigmoid,
                "softsign" => Self::Softsign,
                "softplus" => Self::Softplus,
                "leakyrelu" => Self::LeakyRelu(alpha(0.01)),
                "thresholdedrelu" => Self::ThresholdedRelu(alpha(1.0)),
                "elu" => Self::Elu(alpha(1.0)),
                "affine" => Self::Affine(alpha(1.0), beta(0.0)),
                "scaledtanh" => Self::ScaledTanh(alpha(1.0), beta(1.0)),
                "hardsigmoid" => Self::HardSigmoid(alpha(0.2), beta(0.5)),
                _ => bail!(InvalidModel, "`{name}` is not an activation"),
            })
        };
        names.iter().map(parse).collect()
    }

    /// The vector kernel's form of the function, if it has one.
    pub fn as_unary(self) -> Option<Unary> {
        Some(match self {
            Self::Relu => Unary::Relu,
            Self::Tanh => Unary::Tanh,
            Self::Sigmoid => Unary::Sigmoid,
            Self::Softplus => Unary::Softplus,
            Self::LeakyRelu(alpha) => Unary::LeakyRelu { alpha },
            Self::Elu(alpha) => Unary::Elu { alpha },
            Self::Affine(scale, offset) => Unary::Affine { scale, offset },
            Self::HardSigmoid(alpha, beta) => Unary::HardSigmoid { alpha, beta },
            Self::Clip(limit) => Unary::Clip { low: -limit, high: limit },
            Self::Softsign | Self::ThresholdedRelu(_) | Self::ScaledTanh(..) => return None,
        })
    }

    pub fn of(self, x: f64) -> f64 {
        let wide = f64::from;
        match self {
            Self::Relu => x.larger(0.0),
            Self::Tanh => x.tanh(),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Softsign => x / (1.0 + x.abs()),
            Self::Softplus => x.larger(0.0) + (-x.abs()).exp().ln_1p(),
            Self::LeakyRelu(alpha) if x < 0.0 => wide(alpha) * x,
            Self::ThresholdedRelu(alpha) if x < wide(alpha) => 0.0,
            Self::Elu(alpha) if x < 0.0 => wide(alpha) * x.exp_m1(),
            Self::LeakyRelu(_) | Self::ThresholdedRelu(_) | Self::Elu(_) => x,
            Self::Affine(alpha, beta) => wide(alpha) * x + wide(beta),
            Self::ScaledTanh(alpha, beta) => wide(alpha) * (wide(beta) * x).tanh(),
            Self::HardSigmoid(alpha, beta) => (wide(alpha) * x + wide(beta)).clamp(0.0, 1.0),
            Self::Clip(limit) => x.clamp(-wide(limit), wide(limit)),
        }
    }
}
