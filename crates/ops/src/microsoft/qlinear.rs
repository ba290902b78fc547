//! The QLinear family: a float operator between dequantising its inputs and quantising its result.

use super::{formula, in_layout};
use crate::support::prelude::*;
use crate::support::quantized::{Quantized, quantize};
use crate::support::window::WINDOW_ATTRIBUTES;

pub(super) fn register(dialect: &mut Dialect) {
    let unary = ["LeakyRelu", "Sigmoid", "Softmax", "ReduceMean", "AveragePool", "GlobalAveragePool"];
    for (operator, operands) in unary.map(|name| (name, 1)).into_iter().chain([("Add", 2), ("Mul", 2)]) {
        formula(dialect, &format!("QLinear{operator}"), 3 * operands + 1..=3 * operands + 2, move |attrs| {
            // Softmax says which meaning it has; ReduceMean has its axes as an attribute.
            let opset =
                if operator == "Softmax" { attrs.or("opset", 13usize)?.clamp(1, 13) as u32 } else { 17 };
            let channels_last = attrs.or("channels_last", false)?;
            Ok(move |inputs: &Operands, b: &Builder| {
                let y = in_layout(inputs, b, channels_last, Quantized::at(0).values(inputs, b)?, |x| {
                    let other =
                        if operands == 2 { Quantized::at(3).values(inputs, b)? } else { Name::default() };
                    let node = b
                        .op(operator, &[&x, &other][..operands])
                        .opset(Some(opset))
                        .attrs_of(inputs.node(), WINDOW_ATTRIBUTES);
                    let node = if operator == "Softmax" { node.attr("axis", -1) } else { node };
                    Ok(node
                        .attrs_of(inputs.node(), &["alpha", "axis", "axes", "keepdims", "count_include_pad"])
                        .out())
                })?;
                quantize(inputs, b, &y, 3 * operands, inputs.dtype(0)?)
            })
        });
    }
    formula(dialect, "QLinearWhere", 9..=9, |_| {
        Ok(|inputs: &Operands, b: &Builder| {
            let (x, y) = (Quantized::at(1).values(inputs, b)?, Quantized::at(4).values(inputs, b)?);
            quantize(inputs, b, &b.apply("Where", &[&inputs.name(0), &x, &y]), 7, inputs.dtype(1)?)
        })
    });
    formula(dialect, "QLinearConcat", 5..=usize::MAX, |_| {
        Ok(|inputs: &Operands, b: &Builder| {
            let requantized = |first| {
                quantize(inputs, b, &Quantized::at(first).values(inputs, b)?, 0, inputs.dtype(first)?)
            };
            let parts = (2..inputs.input_count()).step_by(3).map(requantized).collect::<Result<Vec<_>>>()?;
            Ok(b.op("Concat", &parts.iter().collect::<Vec<_>>()).attrs_of(inputs.node(), &["axis"]).out())
        })
    });
    formula(dialect, "QLinearConv", 8..=9, |attrs| {
        let channels_last = attrs.or("channels_last", false)?;
        Ok(move |inputs: &Operands, b: &Builder| {
            in_layout(inputs, b, channels_last, inputs.name(0), |x| {
                let operands: Vec<&Name> = [&x].into_iter().chain(&inputs.node().inputs[1..]).collect();
                Ok(b.op("QLinearConv", &operands)
                    .attrs_of(inputs.node(), WINDOW_ATTRIBUTES)
                    .attrs_of(inputs.node(), &["group"])
                    .out())
            })
        })
    });
    for name in ["QuantizeLinear", "DequantizeLinear"] {
        formula(dialect, name, 2..=3, move |_| {
            Ok(move |inputs: &Operands, b: &Builder| {
                Ok(b.op(name, &inputs.node().inputs.iter().collect::<Vec<_>>())
                    .attrs_of(inputs.node(), &["axis"])
                    .out())
            })
        });
    }
}
