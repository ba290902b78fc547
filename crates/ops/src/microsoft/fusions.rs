//! Standard operators that ONNX Runtime's optimiser has joined or renamed.

use super::{formula, in_layout, plus_input};
use crate::support::prelude::*;
use crate::support::window::WINDOW_ATTRIBUTES;

pub(super) fn register(dialect: &mut Dialect) {
    for (name, count, approximate) in
        [("Gelu", 1..=1, "none"), ("BiasGelu", 2..=2, "none"), ("FastGelu", 1..=2, "tanh")]
    {
        formula(dialect, name, count, move |_| {
            Ok(move |inputs: &Operands, b: &Builder| {
                Ok(b.op("Gelu", &[&plus_input(inputs, b, inputs.name(0), 1)])
                    .attr("approximate", approximate)
                    .out())
            })
        });
    }
    formula(dialect, "QuickGelu", 1..=1, |attrs| {
        let alpha = attrs.or("alpha", 1.702f32)?;
        Ok(move |inputs: &Operands, b: &Builder| {
            Ok(b.op("Swish", &[&inputs.name(0)]).attr("alpha", alpha).out())
        })
    });
    // The second is the name that the operator had at first.
    for name in ["FusedMatMul", "TransposeMatMul"] {
        formula(dialect, name, 2..=2, |attrs| {
            let flags = |side: &str| -> Result<_> {
                Ok((
                    attrs.or(&format!("trans{side}"), false)?,
                    attrs.or(&format!("transBatch{side}"), false)?,
                ))
            };
            let (flags, alpha) = ([flags("A")?, flags("B")?], attrs.or("alpha", 1f32)?);
            Ok(move |inputs: &Operands, b: &Builder| {
                let product = b.apply(
                    "MatMul",
                    &[&transposed(inputs, b, 0, flags[0])?, &transposed(inputs, b, 1, flags[1])?],
                );
                Ok(if alpha == 1.0 {
                    product
                } else {
                    b.apply("Mul", &[&product, &b.scalar(alpha.into(), inputs.dtype(0)?)])
                })
            })
        });
    }
    formula(dialect, "FusedGemm", 2..=3, |attrs| {
        let activation = Activation::parse(
            attrs,
            vec![
                attrs.get("activation_alpha")?,
                attrs.get("activation_beta")?,
                attrs.get("activation_gamma")?,
            ],
        )?;
        Ok(move |inputs: &Operands, b: &Builder| {
            let gemm = b.op("Gemm", &[0, 1, 2].map(|index| inputs.name(index)).each_ref());
            Ok(activation.apply(
                b,
                gemm.attrs_of(inputs.node(), &["alpha", "beta", "transA", "transB"]).out(),
                inputs.dtype(0)?,
            ))
        })
    });
    for (name, channels_last) in [("FusedConv", false), ("NhwcFusedConv", true)] {
        formula(dialect, name, 2..=4, move |attrs| {
            let activation = Activation::of_convolution(attrs)?;
            Ok(move |inputs: &Operands, b: &Builder| {
                let y = in_layout(inputs, b, channels_last, inputs.name(0), |x| {
                    Ok(convolve(inputs, b, &x, &inputs.name(1)))
                })?;
                Ok(activation.apply(b, plus_input(inputs, b, y, 3), inputs.dtype(0)?))
            })
        });
    }
    formula(dialect, "NhwcMaxPool", 1..=1, |_| {
        Ok(|inputs: &Operands, b: &Builder| {
            in_layout(inputs, b, true, inputs.name(0), |x| {
                Ok(b.op("MaxPool", &[&x]).attrs_of(inputs.node(), WINDOW_ATTRIBUTES).out())
            })
        })
    });
}

/// A Conv of `x` and `weights`, with the node's own bias, window and groups.
pub(super) fn convolve(inputs: &Operands, b: &Builder, x: &Name, weights: &Name) -> Name {
    let conv = b.op("Conv", &[x, weights, &inputs.name(2)]);
    conv.attrs_of(inputs.node(), WINDOW_ATTRIBUTES).attrs_of(inputs.node(), &["group"]).out()
}

/// A factor with its first axis moved behind the batch if `batch`, and then its last two swapped if `matrix`.
fn transposed(inputs: &Operands, b: &Builder, index: usize, (matrix, batch): (bool, bool)) -> Result<Name> {
    let rank = inputs.rank(index)?;
    if rank < 2 || !(matrix || batch) {
        return Ok(inputs.name(index));
    }
    let mut order: Vec<usize> = (0..rank).collect();
    order[..rank - 1].rotate_left(batch.into());
    order[rank - 2..].rotate_left(matrix.into());
    Ok(b.transpose(&inputs.name(index), &order))
}

/// A standard operator named by an attribute, with its alpha, beta and gamma.
pub(super) struct Activation(&'static str, Vec<Option<f32>>);

impl Activation {
    /// The activation of a convolution, whose parameters are one list.
    pub fn of_convolution(attrs: &Attrs) -> Result<Self> {
        let parameters: Vec<f32> = attrs.or("activation_params", Vec::new())?;
        Self::parse(attrs, parameters.into_iter().map(Some).collect())
    }

    fn parse(attrs: &Attrs, mut parameters: Vec<Option<f32>>) -> Result<Self> {
        let names = [
            "Identity",
            "Relu",
            "LeakyRelu",
            "Clip",
            "Sigmoid",
            "Tanh",
            "HardSigmoid",
            "HardSwish",
            "Elu",
            "Selu",
            "Softplus",
            "Softsign",
            "ThresholdedRelu",
            "ScaledTanh",
            "ParametricSoftplus",
        ];
        parameters.resize(3, None);
        Ok(Self(attrs.choice("activation", &names.map(|name| (name, name)))?, parameters))
    }

    pub fn apply(&self, b: &Builder, x: Name, dtype: DType) -> Name {
        if self.0 == "Clip" {
            let [low, high] = [0, 1]
                .map(|side| self.1[side].map(|bound| b.scalar(bound.into(), dtype)).unwrap_or_default());
            return b.apply("Clip", &[&x, &low, &high]);
        }
        let named = ["alpha", "beta", "gamma"].into_iter().zip(&self.1);
        named.fold(b.op(self.0, &[&x]), |node, (name, value)| node.optional_attr(name, *value)).out()
    }
}
