//! Operators written out in older ones, for opsets that lack them.

mod attention;

use sardonyx_ir::{Name, Result, bail, ensure};
use sardonyx_tensor::{DType, Tensor};

use super::steps::Step;
use crate::tools::emit::{float, given, int, node, text};

/// The opset that the formulas are written in. Their nodes are converted from there like any others.
const OPSET: u32 = 13;

/// Emits the node's formula, and gives the opset of the new nodes.
pub fn spell_out(step: Step) -> Result<u32> {
    let (e, own, op_type) = (step.e, &step.node, step.node.op_type.as_str());
    let refusal = || {
        sardonyx_ir::error!(
            Unsupported,
            "{op_type} came with opset {}, and no older equivalent is known",
            step.version
        )
    };
    let (x, y) = step.ends().map_err(|_| refusal())?;
    let (x, second) = (&x, own.inputs.get(1).cloned().unwrap_or_default());
    let alpha = || step.element(float(own, "alpha").unwrap_or(1.0).into());
    let times_x = |factor: Name| e.op("Mul", &[x, &factor]);
    let result = match op_type {
        "Resize" => {
            let enlarges = step.numbers(1).is_ok_and(|scales| scales.iter().all(|&scale| scale >= 1.0));
            ensure!(
                enlarges,
                Unsupported,
                "before opset 10, an image can only be enlarged, by constant scales"
            );
            return Ok(renamed(step, "Upsample", 9));
        }
        "ScatterElements" => return Ok(renamed(step, "Scatter", 10)),
        "GreaterOrEqual" | "LessOrEqual" => {
            let strict = e.op(op_type.trim_end_matches("OrEqual"), &[x, &second]);
            e.op("Or", &[&strict, &e.op("Equal", &[x, &second])])
        }
        "CastLike" => e.cast(x, step.dtype(1)?),
        "Celu" => e.op("Mul", &[&e.op("Elu", &[&e.op("Div", &[x, &alpha()?])]), &alpha()?]),
        "ThresholdedRelu" => e.op("Where", &[&e.op("Greater", &[x, &alpha()?]), x, &step.element(0.0)?]),
        "HardSwish" => times_x(e.op_with("HardSigmoid", &[x], "alpha", 1.0f32 / 6.0)),
        "Mish" => times_x(e.op("Tanh", &[&e.op("Softplus", &[x])])),
        "Swish" => times_x(e.op("Sigmoid", &[&times_x(alpha()?)])),
        "Gelu" => {
            let curve = if text(own, "approximate") == Some("tanh") {
                let cube = e.op("Mul", &[&e.op("Pow", &[x, &step.element(3.0)?]), &step.element(0.044715)?]);
                let factor = step.element(std::f64::consts::FRAC_2_PI.sqrt())?;
                e.op("Tanh", &[&e.op("Mul", &[&e.op("Add", &[x, &cube]), &factor])])
            } else {
                e.op("Erf", &[&e.op("Div", &[x, &step.element(std::f64::consts::SQRT_2)?])])
            };
            e.op("Mul", &[&times_x(e.op("Add", &[&curve, &step.element(1.0)?])), &step.element(0.5)?])
        }
        "LayerNormalization" | "RMSNormalization" => normalized(&step, x)?,
        "GroupNormalization" => normalized_in_groups(&step, x)?,
        "Trilu" => triangle(&step, x)?,
        "RotaryEmbedding" => attention::rotated(&step)?,
        "Attention" => attention::attended(&step)?,
        _ => return Err(refusal()),
    };
    e.define(&y, &result);
    Ok(OPSET)
}

fn renamed(mut step: Step, op_type: &str, opset: u32) -> u32 {
    step.node.op_type = op_type.into();
    step.e.push(step.node);
    opset
}

fn normalized(step: &Step, x: &Name) -> Result<Name> {
    let (e, own, dtype) = (step.e, &step.node, step.dtype(0)?);
    let axes = match int(own, "axis").unwrap_or(-1) {
        axis @ ..0 if step.shape(0).is_err() => Vec::from_iter(axis.max(-32)..0),
        axis => (step.resolved(axis)?..step.shape(0)?.len() as i64).collect(),
    };
    let mean = |value: &Name| e.op_with("ReduceMean", &[value], "axes", axes.clone());
    let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
    let number = |value: f32| Result::<_>::Ok(e.constant(crate::tools::cast(&Tensor::scalar(value), wide)?));
    let mut centred = if dtype == wide { x.clone() } else { e.cast(x, wide) };
    let wanted = |index: usize| own.outputs.get(index).filter(|name| step.around.used.contains(name));
    if own.op_type == "LayerNormalization" {
        let centre = mean(&centred);
        wanted(1).inspect(|name| e.define(name, &e.cast(&centre, DType::F32)));
        centred = e.op("Sub", &[&centred, &centre]);
    }
    let variance = mean(&e.op("Pow", &[&centred, &number(2.0)?]));
    let deviation =
        e.op("Sqrt", &[&e.op("Add", &[&variance, &number(float(own, "epsilon").unwrap_or(1e-5))?])]);
    wanted(2).inspect(|name| e.define(name, &e.cast(&e.op("Reciprocal", &[&deviation]), DType::F32)));
    let (standard, narrow) = (e.op("Div", &[&centred, &deviation]), step.dtype(1)?);
    let scaled =
        e.op("Mul", &[&if narrow == wide { standard } else { e.cast(&standard, narrow) }, &own.inputs[1]]);
    Ok(given(own, 2).map_or_else(|| scaled.clone(), |bias| e.op("Add", &[&scaled, bias])))
}

/// Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
fn normalized_in_groups(step: &Step, x: &Name) -> Result<Name> {
    let (e, own) = (step.e, &step.node);
    let (Some(groups @ 1..=0xffff), [_, scale, bias]) = (int(own, "num_groups"), &own.inputs[..]) else {
        bail!(InvalidModel, "the number of groups or of inputs is wrong")
    };
    let filled =
        |value: f32| crate::tools::cast(&Tensor::vector(vec![value; groups as usize]), step.dtype(0)?);
    let (ones, zeros) = (e.constant(filled(1.0)?), e.constant(filled(0.0)?));
    let grouped = e.op("Reshape", &[x, &e.ints(&[0, groups, -1])]);
    let epsilon = float(own, "epsilon").unwrap_or(1e-5);
    let standard = e.add(node("InstanceNormalization", &[&grouped, &ones, &zeros]).with("epsilon", epsilon));
    let lined_up = e.op("Reshape", &[&standard, &e.ints(&[0, step.size(1, 0)?, -1])]);
    let column = |values: &Name| e.op("Reshape", &[values, &e.ints(&[-1, 1])]);
    let result = e.op("Add", &[&e.op("Mul", &[&lined_up, &column(scale)]), &column(bias)]);
    Ok(e.op("Reshape", &[&result, &e.op("Shape", &[x])]))
}

/// For the last two axes of `x`, how far each element is to the right of the diagonal.
fn offsets_from_diagonal(step: &Step, x: &Name) -> Name {
    let (e, scalar) = (step.e, |value: i64| step.e.constant(Tensor::scalar(value)));
    let positions = |axis| {
        e.op("Range", &[&scalar(0), &e.op("Gather", &[&e.op("Shape", &[x]), &scalar(axis)]), &scalar(1)])
    };
    e.op("Sub", &[&positions(-1), &e.op("Unsqueeze", &[&positions(-2), &e.ints(&[1])])])
}

fn triangle(step: &Step, x: &Name) -> Result<Name> {
    let e = step.e;
    let diagonal = given(&step.node, 1).cloned().unwrap_or_else(|| e.constant(Tensor::scalar(0i64)));
    let side = if int(&step.node, "upper") == Some(0) { "Greater" } else { "Less" };
    let is_outside = e.op(side, &[&offsets_from_diagonal(step, x), &diagonal]);
    Ok(match step.dtype(0)? {
        DType::Bool => e.op("And", &[&e.op("Not", &[&is_outside]), x]),
        _ => e.op("Where", &[&is_outside, &step.element(0.0)?, x]),
    })
}
