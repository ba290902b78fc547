//! The operators that treat each position along an axis alone, and so can run on just some of the positions.

use sardonyx_dim::Dim;
use sardonyx_ir::{Name, ShapedNode};
use sardonyx_ops::fused::epilogue::{ADDEND, GATE, RESIDUAL};
use sardonyx_ops::fused::{
    BlockMatMul, Chain, Conv, IntegerMatMul, MatMul, MatMuls, Norm, Rotary, norm, rotary,
};
use sardonyx_ops::standard::cast::Cast;
use sardonyx_ops::standard::elementwise::{Binary, Clip, Pow, Unary, Where};
use sardonyx_ops::standard::index::Gather;
use sardonyx_ops::standard::movement::{Concat, Slice, Split, Transpose};
use sardonyx_ops::standard::normalize::Softmax;
use sardonyx_ops::standard::quantize::{DequantizeLinear, QuantizeLinear};
use sardonyx_ops::standard::reduce::Reduce;

use crate::matching::{has_one_tap, reshapes};
use crate::operators::is_op;

/// Gives the shape of a value.
pub type Shapes<'a> = &'a dyn Fn(&Name) -> Option<&'a [Dim]>;

/// Whether each element of a node's output depends only on the matching elements of its inputs.
pub fn is_elementwise(node: &ShapedNode) -> bool {
    let is_whole_chain = node.op::<Chain>().is_some_and(|chain| chain.parts.is_none());
    // Before opset 7 this attribute aligned the operands by an axis.
    (is_whole_chain || is_op!(node, Unary | Binary | Cast | Clip | Pow | Where))
        && node.node.attribute("broadcast").is_none()
}

/// If each position on `axis` of a node's outputs needs only that position of its inputs: the inputs that have such an
/// axis, each with its own number for it. There, the size of an input may be 1 and broadcast.
pub fn row_inputs(node: &ShapedNode, axis: usize, shapes: Shapes<'_>) -> Option<Vec<(usize, usize)>> {
    let (inputs, output) = (&node.node.inputs, shapes(node.results().next().filter(|_| node.is_direct())?)?);
    let given = || (0..inputs.len()).filter(|&position| !inputs[position].is_empty());
    let aligned = |positions: &[usize]| {
        Some(given().filter(|own| positions.contains(own)).map(|own| (own, axis)).collect())
    };
    let input = shapes(inputs.first()?)?;
    if is_elementwise(node) {
        let own_axis =
            |position: usize| Some((axis + shapes(&inputs[position])?.len()).checked_sub(output.len()));
        let axes = given().map(|position| Some(own_axis(position)?.map(|own| (position, own))));
        return Some(axes.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect());
    }
    if reshapes(node) {
        let matches = |&own: &usize| {
            input[own] == output[axis] && Dim::product(&input[..own]) == Dim::product(&output[..axis])
        };
        return Some(vec![(0, (0..input.len()).find(matches)?)]);
    }
    if let Some(perm) = node.geometry::<Transpose>() {
        return Some(vec![(0, perm[axis])]);
    }
    if let Some(rotary) = node.op::<Rotary>() {
        let tables: &[usize] = if given().any(|position| position == 3) { &[3] } else { &[1, 2] };
        let own = [0, 1 + usize::from(rotary.heads_first)].iter().position(|&own| own == axis)?;
        let turned = given().filter(|position| [0, rotary::TWIN].contains(position)).map(|x| (x, axis));
        return Some(tables.iter().map(|&table| (table, own)).chain(turned).collect());
    }
    if let Some(&joined) = node.geometry::<Concat>() {
        return aligned(&Vec::from_iter(given())).filter(|_| joined != axis);
    }
    if let Some(&first_normalised) = node.geometry::<Norm>() {
        return aligned(&[0, norm::RESIDUAL]).filter(|_| axis < first_normalised);
    }
    let is_single =
        |position: usize| shapes(&inputs[position]).is_some_and(|shape| shape.iter().all(|size| *size == 1));
    let has_matrix = || shapes(&inputs[1]).is_some_and(|shape| shape.len() == 2);
    let is_product = is_op!(node, BlockMatMul)
        || node.op::<MatMul>().is_some_and(|op| !op.transposed[0] && has_matrix())
        || node
            .op::<IntegerMatMul>()
            .is_some_and(|op| op.treats_rows_alike(&node.node, &is_single) && has_matrix())
        || node.op::<Conv>().is_some_and(|op| op.first_channel.is_none() && has_one_tap(node));
    if is_op!(node, MatMuls) {
        return aligned(&[0]).filter(|_| axis + 1 < output.len());
    }
    if is_product {
        return aligned(&[0, RESIDUAL, GATE, ADDEND]).filter(|_| axis + 1 < output.len());
    }
    let converts = is_op!(node, QuantizeLinear | DequantizeLinear);
    let spares_axis = (converts && given().skip(1).all(is_single))
        || node
            .geometry::<Slice>()
            .is_some_and(|axes| axes[axis].step == 1 && axes[axis].length == input[axis])
        || node.geometry::<Split>().is_some_and(|split| split.axis != axis)
        || node.geometry::<Gather>().is_some_and(|&own| own > axis)
        || node.geometry::<Softmax>().is_some_and(|own| own.start > axis)
        || node.geometry::<Reduce>().is_some_and(|own| own.iter().all(|&own| own > axis));
    aligned(&[0]).filter(|_| spares_axis)
}
