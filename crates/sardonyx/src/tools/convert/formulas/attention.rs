//! Attention and RotaryEmbedding in the operators of older opsets.

use sardonyx_ir::{Name, Result, ensure};
use sardonyx_tensor::{DType, Tensor};

use super::offsets_from_diagonal;
use crate::tools::convert::steps::Step;
use crate::tools::emit::{Emitter, float, given, int};

fn swap_heads_and_tokens(e: &Emitter, x: &Name) -> Name {
    e.op_with("Transpose", &[x], "perm", vec![0i64, 2, 1, 3])
}

/// An input as `[batch, heads, tokens, width]`, with the number of its heads and their width.
fn by_heads(step: &Step, input: usize, attribute: &str) -> Result<(Name, i64, i64)> {
    let (e, rank) = (step.e, step.shape(input)?.len());
    let x = &step.node.inputs[input];
    if rank == 4 {
        return Ok((x.clone(), step.size(input, 1)?, step.size(input, 3)?));
    }
    let heads = int(&step.node, attribute).unwrap_or(0);
    ensure!(heads > 0, InvalidModel, "`{attribute}` is missing");
    let width = step.size(input, 2)? / heads;
    Ok((swap_heads_and_tokens(e, &e.op("Reshape", &[x, &e.ints(&[0, 0, heads, width])])), heads, width))
}

/// `[batch, heads, tokens, width]` in the layout of the first input.
fn like_first_input(step: &Step, x: Name) -> Result<Name> {
    let e = step.e;
    Ok(if step.shape(0)?.len() == 4 {
        x
    } else {
        e.op("Reshape", &[&swap_heads_and_tokens(e, &x), &e.ints(&[0, 0, -1])])
    })
}

pub fn rotated(step: &Step) -> Result<Name> {
    let (e, own) = (step.e, &step.node);
    let (x, _, width) = by_heads(step, 0, "num_heads")?;
    ensure!(own.inputs.len() >= 3, InvalidModel, "the cosines and sines are missing");
    let turned = int(own, "rotary_embedding_dim").filter(|&size| size > 0).unwrap_or(width);
    let slice = |x: &Name, [start, end, stride]: [i64; 3]| {
        e.op("Slice", &[x, &e.ints(&[start]), &e.ints(&[end]), &e.ints(&[3]), &e.ints(&[stride])])
    };
    let [cos, sin] = [1, 2].map(|input| {
        let rows = given(own, 3)
            .map_or_else(|| own.inputs[input].clone(), |at| e.op("Gather", &[&own.inputs[input], at]));
        slice(&e.op("Unsqueeze", &[&rows, &e.ints(&[1])]), [0, turned / 2, 1])
    });
    let is_interleaved = int(own, "interleaved") == Some(1);
    let halves = if is_interleaved {
        [[0, turned, 2], [1, turned, 2]]
    } else {
        [[0, turned / 2, 1], [turned / 2, turned, 1]]
    };
    let [a, b] = halves.map(|half| slice(&x, half));
    let combined = |op_type, first: &Name, second: &Name| {
        e.op(op_type, &[&e.op("Mul", &[&a, first]), &e.op("Mul", &[&b, second])])
    };
    let mut parts = vec![combined("Sub", &cos, &sin), combined("Add", &sin, &cos)];
    if is_interleaved {
        let columns = Vec::from_iter(parts.iter().map(|part| e.op("Unsqueeze", &[part, &e.ints(&[4])])));
        let pairs = e.op_with("Concat", &Vec::from_iter(&columns), "axis", 4);
        parts = vec![e.op("Reshape", &[&pairs, &e.ints(&[0, 0, 0, turned])])];
    }
    parts.extend((turned < width).then(|| slice(&x, [turned, width, 1])));
    like_first_input(step, e.op_with("Concat", &Vec::from_iter(&parts), "axis", 3))
}

pub fn attended(step: &Step) -> Result<Name> {
    let (e, own) = (step.e, &step.node);
    let wanted = |index: usize| own.outputs.get(index).filter(|name| step.around.used.contains(name));
    ensure!(wanted(3).is_none(), Unsupported, "the scores of Attention cannot be an output before opset 23");
    ensure!(
        given(own, 6).is_none() && int(own, "left_window_size").or(int(own, "right_window_size")).is_none(),
        Unsupported,
        "Attention with windows or lengths of its keys has no older equivalent"
    );
    let (query, heads, width) = by_heads(step, 0, "q_num_heads")?;
    let mut cached = Vec::new();
    for input in [1, 2] {
        let (mut x, own_heads, _) = by_heads(step, input, "kv_num_heads")?;
        if let Some(past) = given(own, input + 3) {
            x = e.op_with("Concat", &[past, &x], "axis", 2);
        }
        wanted(input).inspect(|name| e.define(name, &e.op("Identity", &[&x])));
        if own_heads != heads {
            let sources = Vec::from_iter((0..heads).map(|head| head * own_heads / heads));
            x = e.op_with("Gather", &[&x, &e.ints(&sources)], "axis", 1);
        }
        cached.push(x);
    }
    // Each factor takes the root of the scale, so that 16-bit floats do not overflow.
    let root = step.element(float(own, "scale").map_or((width as f64).sqrt().recip(), f64::from).sqrt())?;
    let keys = e.op_with("Transpose", &[&cached[0]], "perm", vec![0i64, 1, 3, 2]);
    let mut scores = e.op("MatMul", &[&e.op("Mul", &[&query, &root]), &e.op("Mul", &[&keys, &root])]);
    if let Some(cap) = float(own, "softcap").filter(|&cap| cap > 0.0) {
        let cap = step.element(cap.into())?;
        scores = e.op("Mul", &[&e.op("Tanh", &[&e.op("Div", &[&scores, &cap])]), &cap]);
    }
    let (never, zero) = (step.element(f64::NEG_INFINITY)?, step.element(0.0)?);
    if int(own, "is_causal") == Some(1) {
        let scalar = |value: i64| e.constant(Tensor::scalar(value));
        let past = given(own, 4)
            .map_or_else(|| scalar(0), |past| e.op("Gather", &[&e.op("Shape", &[past]), &scalar(2)]));
        scores = e.op(
            "Where",
            &[&e.op("Greater", &[&offsets_from_diagonal(step, &scores), &past]), &never, &scores],
        );
    }
    let Some(mask) = given(own, 3) else {
        return like_first_input(
            step,
            e.op("MatMul", &[&e.op_with("Softmax", &[&scores], "axis", 3), &cached[1]]),
        );
    };
    scores = match step.dtype(3)? {
        DType::Bool => e.op("Where", &[mask, &scores, &never]),
        _ => e.op("Add", &[&scores, mask]),
    };
    // A query that may see nothing gives zeros.
    let is_blind = e.op("Equal", &[&e.op_with("ReduceMax", &[&scores], "axes", vec![3i64]), &never]);
    let weights = e.op("Where", &[&is_blind, &zero, &e.op_with("Softmax", &[&scores], "axis", 3)]);
    like_first_input(step, e.op("MatMul", &[&weights, &cached[1]]))
}
