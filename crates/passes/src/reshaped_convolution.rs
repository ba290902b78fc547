//! Convolutions that run faster in another shape: with one axis fewer, or as a product with the channels first.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Inputs, Name, NodeRef, Rule};
use sardonyx_ops::fused::{Conv, ConvInputs, Epilogue, MatMul, ProductInputs, Unfold};
use sardonyx_ops::support::window::{to_channels_first, to_channels_last};
use sardonyx_tensor::DType;

use crate::matching::{f32_result, made_as, replace_with, transposed};

pub const RULES: &[Rule] = &[
    Rule("convolving frame by frame", convolve_frames),
    Rule("convolving unfolded windows", convolve_unfolded),
];

/// A 3-D window that is one frame deep is a 2-D one over a batch of frames, for which there is Winograd's method.
fn convolve_frames(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (conv, shape) =
        (root.op::<Conv>().filter(|conv| !conv.filter.transposed)?, f32_result(root)?.shape()?);
    let [frames, rows, _] = &root.geometry::<Conv>()?[..] else { return None };
    let is_flat = frames.kernel == 1 && frames.stride == 1 && frames.pad_begin == 0 && frames.pad_end == 0;
    (is_flat && rows.kernel != 1 && conv.first_channel.is_none()).then_some(())?;
    let merged = |name: &Name, own: &[Dim]| b.reshape(name, &[&[&own[0] * &own[1]], &own[2..]].concat());
    let (mut inputs, weights) = (ProductInputs::of(root.node()), root.input(1)?.shape()?);
    inputs.left = merged(&inputs.left, root.input(0)?.shape()?);
    inputs.right = b.reshape(&inputs.right, &[&weights[..2], &weights[3..]].concat());
    for matrix in [&mut inputs.residual, &mut inputs.gate, &mut inputs.addend]
        .into_iter()
        .filter(|name| !name.is_empty())
    {
        *matrix = merged(matrix, shape);
    }
    let flat = Conv { window: conv.window.of_axes(1..3, 3), ..conv.clone() };
    replace_with(b, &b.reshape(&b.emit(flat, inputs.into()).out(), shape))
}

/// Where a few inputs make many outputs that are wanted channels first, unfolding the inputs is cheaper than
/// transposing the outputs.
fn convolve_unfolded(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let ((result, after), shape) = (transposed(root.output(0)?)?, f32_result(root)?.shape()?);
    let (node, conv) = made_as::<Conv>(result.single_use()?)?;
    let (inputs, weights) = (ConvInputs::of(node.node()).product, node.input(1)?.constant()?.shape());
    let (outputs, depth) = (weights[0], weights[1..].iter().product::<usize>());
    let is_plain = !conv.filter.transposed
        && conv.filter.groups == 1
        && !inputs.has_matrices()
        && conv.first_channel.is_none();
    (is_plain
        && conv.epilogue.alpha == 1.0
        && after == to_channels_first(shape.len())
        && 4 * depth <= outputs)
        .then_some(())?;
    let (x, before) = transposed(node.input(0)?)?;
    (before == to_channels_last(shape.len())).then_some(())?;

    let kernel = weights[2..].iter().map(|&size| size.into()).collect();
    let windows =
        b.revise(node.node(), Unfold { window: conv.window.clone(), kernel }, x.name().clone()).out();
    let bias = if inputs.bias.is_empty() {
        b.scalar(0.0, DType::F32)
    } else {
        b.reshape(&inputs.bias, &[outputs.into(), Dim::ONE])
    };
    let parts = [
        b.reshape(&inputs.right, &[outputs.into(), depth.into()]),
        b.apply("Expand", &[&bias, &b.ints(&[outputs as i64, 1])]),
    ];
    let filters = b.op("Concat", &[&parts[0], &parts[1]]).attr("axis", 1).out();
    let product = MatMul { epilogue: Epilogue { alpha: 1.0, ..conv.epilogue }, ..MatMul::default() };
    replace_with(
        b,
        &b.reshape(&b.revise(node.node(), product, ProductInputs::new(&filters, &windows)).out(), shape),
    )
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_window_of_one_frame_is_a_flat_one() {
        rule("convolving frame by frame")
            .turns(
                "(float[n, 8, 4, 5, 6] x, float[8, 8, 1, 3, 2] W) => (y) {
                    c = Conv<pads = [0, 1, 0, 0, 1, 1]>(x, W)  s = Add(c, x)  y = Conv<strides = [2, 1, 1]>(s, W)
                }",
            )
            .into("Transpose Conv Conv Transpose")
            .but_not_with("[0, 1, 0, 0, 1, 1]>(x, W)  s = Add(c, x)", "[1, 1, 0, 0, 1, 1]>(x, W)  s = Relu(c)");
    }

    #[test]
    fn many_outputs_of_few_inputs_are_a_product() {
        rule("convolving unfolded windows")
            .turns(
                "(float[n, 2, 7, 9] x, float[48, 2, 2, 3] W, float[48] B) => (y) {
                    c = Conv<pads = [1, 3, 0, 2], strides = [1, 2], dilations = [2, 1]>(x, W, B)  y = Relu(c)
                }",
            )
            .into("Unfold MatMul")
            .but_not_with("48", "40");
    }
}
