//! The layers of gated delta networks: a causal convolution, linear attention, and the gates around them.

use super::require_defaults;
use crate::fused::{Norm, NormInputs};
use crate::microsoft::{formula, refuse_inputs};
use crate::standard::attention::LinearAttention;
use crate::support::emit::input_as;
use crate::support::number::convert;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("CausalConvWithState").inputs(2..=4).outputs(1..=2), CausalConv::parse);
    dialect.op(Schema::new("LinearAttention").inputs(3..=6).outputs(1..=2).widens(), |attrs| {
        require_defaults(attrs, &[("state_window", 0)])?;
        LinearAttention::parse_microsoft(attrs)
    });
    dialect.composite(Schema::new("LinearAttentionGate").inputs(3..=4).outputs(1..=2), |_| Ok(Gates));
    formula(dialect, "GatedRMSNorm", 3..=3, |attrs| {
        let activation =
            attrs.choice("activation", &[("silu", "Swish"), ("swish", "Swish"), ("sigmoid", "Sigmoid")])?;
        let epsilon = attrs.or("epsilon", 1e-5)?;
        Ok(move |inputs: &Operands, b: &Builder| gated_norm(inputs, b, activation, epsilon))
    });
    formula(dialect, "GatedAdd", 3..=4, |_| {
        Ok(|inputs: &Operands, b: &Builder| {
            refuse_inputs(inputs, &[(3, "gate_weight")])?;
            Ok(b.apply("Add", &[&inputs.name(0), &b.apply("Mul", &[&inputs.name(1), &inputs.name(2)])]))
        })
    });
}

/// The standard operator of this name, or the same on `[batch, time, channels…]`.
struct CausalConv {
    channels_last: bool,
}

impl CausalConv {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let for_gpus = [
            "state_window",
            "state_length",
            "state_update_capacity",
            "input_channels",
            "input_channel_offset",
        ];
        require_defaults(attrs, &for_gpus.map(|name| (name, 0)))?;
        require_defaults(attrs, &[("ndim", 1), ("state_channels_last", -1)])?;
        attrs.get::<&str>("activation").and(attrs.get::<i64>("dilation"))?;
        Ok(Self { channels_last: attrs.or("channels_last", false)? })
    }
}

impl Composite for CausalConv {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        const PAST: usize = 3;
        let mut operands = [0, 1, 2, PAST].map(|index| inputs.name(index));
        for index in [0, PAST].into_iter().filter(|&index| self.channels_last && inputs.has(index)) {
            let [batch, time, channels @ ..] = inputs.shape(index)? else {
                bail!(InvalidModel, "input `{}` needs a batch and a time", inputs.name(index))
            };
            let flat = b.reshape(&operands[index], &[batch.clone(), time.clone(), Dim::product(channels)]);
            operands[index] = b.transpose(&flat, &[0, 2, 1]);
        }
        let node = b.op("CausalConvWithState", &operands.each_ref());
        let mut results = node.attrs_of(inputs.node(), &["activation", "dilation"]).outs(2);
        if self.channels_last {
            // A size of 0 keeps the axis as it is.
            let shape = b.dims(&[&[Dim::ZERO, Dim::ZERO], &inputs.shape(0)?[2..]].concat());
            for result in &mut results {
                *result = b.apply("Reshape", &[&b.transpose(result, &[0, 2, 1]), &shape]);
            }
        }
        b.define_all(&results);
        Ok(())
    }
}

/// Linear attention's decay, `scale·softplus(a + bias)`, and its rate of update, `sigmoid(b)`.
struct Gates;

impl Composite for Gates {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let wide = |index| input_as(inputs, b, index, DType::F32);
        let softened = b.apply("Softplus", &[&b.apply("Add", &[&wide(0)?, &wide(1)?])]);
        b.define(0, &convert(b, &b.apply("Mul", &[&softened, &wide(2)?]), DType::F32, inputs.dtype(0)?));
        if inputs.has(3) {
            b.define(1, &b.apply("Sigmoid", &[&inputs.name(3)]));
        }
        Ok(())
    }
}

/// RMS normalisation of each run of elements as long as the scale, times the activation of a gate.
fn gated_norm(inputs: &Operands, b: &Builder, activation: &str, epsilon: f32) -> Result<Name> {
    let (shape, [size]) = (inputs.shape(0)?, inputs.shape_of_rank(1)?);
    let Some((width, outer)) = shape.split_last() else {
        bail!(InvalidModel, "the input cannot be a scalar")
    };
    let wide = |index| input_as(inputs, b, index, DType::F32);
    let runs = b.reshape(&wide(0)?, &[outer, &[width.floor_div(size.max(1)), size.clone()]].concat());
    let normalised = b
        .emit(
            Norm { axis: -1, epsilon, rms: true },
            NormInputs { scale: wide(1)?, ..NormInputs::bare(&runs) },
        )
        .out();
    let gated = b.apply("Mul", &[&b.reshape(&normalised, shape), &b.apply(activation, &[&wide(2)?])]);
    Ok(convert(b, &gated, DType::F32, inputs.dtype(0)?))
}
