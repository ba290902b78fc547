//! Reading and changing what all kinds of product and convolution have in common.

use sardonyx_ir::{PendingNode, ShapedNode};

use super::{
    BlockInputs, BlockMatMul, Conv, ConvInputs, Epilogue, IntegerConv, IntegerInputs, IntegerMatMul,
    IntegerResult, MatMul, ProductInputs,
};
use crate::support::prelude::*;

/// The epilogue of a node, if it is a product whose output is all its own.
pub fn epilogue_of(node: &ShapedNode) -> Option<Epilogue> {
    let conv = || node.op::<Conv>().filter(|op| op.first_channel.is_none()).map(|op| op.epilogue);
    (node.op::<MatMul>().map(|op| op.epilogue))
        .or_else(conv)
        .or_else(|| integer_result_of(node).map(|result| result.epilogue))
        .or_else(|| node.op::<BlockMatMul>().map(|op| op.epilogue))
}

/// Starts a product like `original`, with another epilogue and other common inputs.
pub fn with_epilogue<'b>(
    b: &'b Builder,
    original: &ShapedNode,
    epilogue: Epilogue,
    product: ProductInputs,
) -> Option<PendingNode<'b>> {
    let node = &original.node;
    if let Some(op) = original.op::<MatMul>() {
        Some(b.revise(node, MatMul { epilogue, ..*op }, product))
    } else if let Some(op) = original.op::<Conv>() {
        Some(b.revise(node, Conv { epilogue, ..op.clone() }, ConvInputs { product, ..Inputs::of(node) }))
    } else if let Some(op) = original.op::<BlockMatMul>() {
        Some(b.revise(node, BlockMatMul { epilogue, ..*op }, BlockInputs { product, ..Inputs::of(node) }))
    } else {
        let result = IntegerResult { epilogue, ..integer_result_of(original)? };
        with_integer_result(b, original, result, IntegerInputs { product, ..Inputs::of(node) })
    }
}

/// What a node makes of its sums, if it is an integer product or convolution.
pub fn integer_result_of(node: &ShapedNode) -> Option<IntegerResult> {
    node.op::<IntegerMatMul>().map(|op| op.result).or(node.op::<IntegerConv>().map(|op| op.result))
}

/// Starts an integer product or convolution like `original`, with another result and other inputs.
pub fn with_integer_result<'b>(
    b: &'b Builder,
    original: &ShapedNode,
    result: IntegerResult,
    inputs: IntegerInputs,
) -> Option<PendingNode<'b>> {
    Some(match original.op::<IntegerMatMul>() {
        Some(op) => b.revise(&original.node, IntegerMatMul { result, ..*op }, inputs),
        None => {
            b.revise(&original.node, IntegerConv { result, ..original.op::<IntegerConv>()?.clone() }, inputs)
        }
    })
}
