//! Trading one kernel for another around convolutions.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Inputs, Name, NodeRef, Rule, Val};
use sardonyx_kernels::{Link, Source, Unary};
use sardonyx_ops::fused::{
    Chain, Conv, ConvInputs, Epilogue, Filter, Gapped, GappedInputs, MatMul, ProductInputs,
};
use sardonyx_ops::standard::elementwise::BinaryFunction::{Add, Mul};
use sardonyx_ops::standard::movement::Concat;
use sardonyx_ops::support::window::{Window, to_channels_last};

use crate::matching::{f32_result, made_as, replace_with};
use crate::operators::{MatchNode, MatchValue};

pub const RULES: &[Rule] = &[
    Rule("scaling and shifting channels in one pass", affine_as_depthwise),
    Rule("enlarging by a matrix product", enlargement_as_product),
    Rule("enlarging by a product and an overlap-add", enlargement_as_overlap_add),
    Rule("repeating channels for a depthwise convolution", repeat_channels),
];

/// For when it is settled which convolutions stand alone.
pub const LAST: &[Rule] = &[
    Rule("convolving by Winograd's method", allow_winograd),
    Rule("convolving straight into a Concat", concat_in_place),
];

/// Offers the method to the layers that may have a form of it. The kernel decides, from the weights and the sizes.
fn allow_winograd(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (conv, axes) = (f32_result(root).and(root.op::<Conv>())?, root.geometry::<Conv>()?);
    let slides = axes.iter().all(|axis| axis.stride == 1 && axis.kernel != 1);
    (!conv.winograd && !conv.filter.transposed && conv.filter.groups == 1 && slides).then_some(())?;
    replace_with(b, &b.emit(Conv { winograd: true, ..conv.clone() }, Inputs::of(root.node())).out())
}

/// A batch norm that follows no convolution becomes one of a single tap, whose epilogue takes the activation.
fn affine_as_depthwise(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let shape = f32_result(root.binary(Add)?)?.shape().filter(|shape| shape.len() >= 3)?;
    let (channels, spatial) = (shape.last()?.as_const().filter(|&channels| channels >= 8)?, shape.len() - 2);
    let per_channel = |value: Val<'_>| {
        value.constant().is_some_and(|x| x.len() as i64 == channels && x.shape().last() == Some(&x.len()))
    };
    let (product, shift) = root.either_way().find(|&(_, shift)| per_channel(shift))?;
    let (x, scale) =
        product.single_use()?.made_by_binary(Mul)?.either_way().find(|&(_, scale)| per_channel(scale))?;
    // After another product, the whole is better left to one element-wise pass.
    x.single_use().and_then(|x| x.made_by_binary(Mul)).is_none().then_some(())?;
    let filters: Vec<Dim> = [channels.into()].into_iter().chain(vec![Dim::ONE; 1 + spatial]).collect();
    let (weights, bias) = (b.reshape(scale.name(), &filters), b.reshape(shift.name(), &filters[..1]));
    let conv = Conv::new(Window::centred(), Filter { groups: channels as usize, transposed: false });
    replace_with(
        b,
        &b.emit(conv, ProductInputs { bias, ..ProductInputs::new(x.name(), &weights) }.into()).out(),
    )
}

/// Where the windows of a transposed convolution just tile the output, each is one row of a product. That pays
/// when there are too few output channels to fill a vector, since the row also spans the window's taps.
fn enlargement_as_product(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (conv, axes, shape) = (root.op::<Conv>()?, root.geometry::<Conv>()?, f32_result(root)?.shape()?);
    let (x, weights) = (root.input(0)?, root.input(1)?);
    let tiles = axes.iter().all(|axis| {
        axis.kernel == axis.stride as i64
            && axis.dilation == 1
            && axis.pad_begin == 0
            && axis.output == &axis.input * &axis.kernel
    });
    let (rank, channels) = (shape.len(), shape.last()?);
    let own = ProductInputs::of(root.node());
    let is_plain = conv.filter.transposed && conv.filter.groups == 1 && !own.has_matrices();
    (tiles && is_plain && channels.as_const()? < 8).then_some(())?;

    let window: Vec<Dim> = axes.iter().map(|axis| axis.kernel.clone()).chain([channels.clone()]).collect();
    let columns = Dim::product(&window);
    let taps_first: Vec<usize> = to_channels_last(rank);
    let matrix =
        b.reshape(&b.transpose(weights.name(), &taps_first), &[x.shape()?.last()?.clone(), columns.clone()]);
    let mut inputs = ProductInputs::new(x.name(), &matrix);
    if !own.bias.is_empty() {
        inputs.bias = b.reshape(&b.apply("Expand", &[&own.bias, &b.dims(&window)]), &[columns]);
    }
    let product = b.emit(MatMul { epilogue: conv.epilogue, ..MatMul::default() }, inputs).out();
    let windows = b.reshape(&product, &[&x.shape()?[..rank - 1], &window].concat());
    let interleaved = (1..rank - 1).flat_map(|axis| [axis, axis + rank - 2]);
    let perm: Vec<usize> = [0].into_iter().chain(interleaved).chain([2 * rank - 3]).collect();
    replace_with(b, &b.reshape(&b.transpose(&windows, &perm), shape))
}

/// Where such windows overlap, as in an inverse STFT, the product gives each input's window and Col2Im adds them up.
fn enlargement_as_overlap_add(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    const MOST_GROWTH: usize = 16;
    let (conv, axes, shape) = (root.op::<Conv>()?, root.geometry::<Conv>()?, f32_result(root)?.shape()?);
    // The weights may be computed, as a Fourier basis often is.
    let weights = root.input(1)?.shape()?.iter().map(|size| usize::try_from(size.as_const()?).ok());
    let (own, weights) = (ProductInputs::of(root.node()), weights.collect::<Option<Vec<_>>>()?);
    let &[inputs, outputs, ref kernel @ ..] = &weights[..] else { return None };
    let columns = kernel.iter().try_fold(outputs, |count, &size| count.checked_mul(size))?;
    let is_plain = conv.filter.transposed && conv.filter.groups == 1 && !own.has_matrices();
    // With fewer input channels, adding up the windows would cost more than the product saves.
    (is_plain && outputs < 8 && inputs >= 6 * outputs && columns >= 16).then_some(())?;
    let stored = inputs.max(axes.iter().fold(outputs, |count, axis| count.saturating_mul(axis.stride)));
    if columns / MOST_GROWTH > stored {
        return root.decline("the windows would take far more memory than the input and the output");
    }
    let pads = axes.iter().map(|axis| &axis.pad_begin).chain(axes.iter().map(|axis| &axis.pad_end));
    let pads: Vec<i64> = pads.map(|pad| pad.as_const().filter(|&pad| pad >= 0)).collect::<Option<_>>()?;
    let (batch, pixels) = (shape[0].clone(), Dim::product(axes.iter().map(|axis| &axis.input)));

    let matrix = b.reshape(&own.right, &[inputs.into(), columns.into()]);
    let product = MatMul {
        epilogue: Epilogue { alpha: conv.epilogue.alpha, ..Epilogue::NOTHING },
        ..MatMul::default()
    };
    let windows = b
        .emit(product, ProductInputs::new(&b.reshape(&own.left, &[batch, pixels, inputs.into()]), &matrix))
        .out();
    let sizes =
        [b.dims(&shape[1..shape.len() - 1]), b.ints(&Vec::from_iter(kernel.iter().map(|&size| size as i64)))];
    let sums = b
        .op("Col2Im", &[&b.transpose(&windows, &[0, 2, 1]), &sizes[0], &sizes[1]])
        .attr("strides", Vec::from_iter(axes.iter().map(|axis| axis.stride)))
        .attr("dilations", Vec::from_iter(axes.iter().map(|axis| axis.dilation)))
        .attr("pads", pads);
    // The rest is done with the channels first, so that the last transpose can cancel with the next.
    let mut y = sums.out();
    if !own.bias.is_empty() {
        let per_channel = [vec![outputs.into()], vec![Dim::ONE; kernel.len()]].concat();
        y = b.apply("Add", &[&y, &b.reshape(&own.bias, &per_channel)]);
    }
    if conv.epilogue.activation != Unary::Identity {
        let activation =
            sardonyx_kernels::Chain::new(vec![Link::Unary(conv.epilogue.activation, [Source::Input(0)])])?;
        y = b.emit(Chain::new(activation), vec![y]).out();
    }
    replace_with(b, &b.transpose(&y, &to_channels_last(shape.len())))
}

/// With a few filters for each channel, a group fills little of a vector. With the channel repeated for each filter,
/// the convolution is a plain depthwise one.
fn repeat_channels(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let conv = f32_result(root).and(root.op::<Conv>()).filter(|conv| !conv.filter.transposed)?;
    let (&[outputs, 1, ..], groups) = (root.input(1)?.constant()?.shape(), conv.filter.groups) else {
        return None;
    };
    (groups >= 4 && (2..8).contains(&(outputs / groups))).then_some(())?;
    let sources = Vec::from_iter((0..outputs).map(|output| (output / (outputs / groups)) as i64));
    let mut inputs = ConvInputs::of(root.node());
    inputs.product.left = b.op("Gather", &[&inputs.product.left, &b.ints(&sources)]).attr("axis", -1).out();
    replace_with(
        b,
        &b.emit(Conv { filter: Filter { groups: outputs, transposed: false }, ..conv.clone() }, inputs).out(),
    )
}

/// The convolutions that only a Concat of channels reads write their parts of it themselves.
fn concat_in_place(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let shape = f32_result(root).filter(|output| !output.is_pinned())?.shape()?;
    (*root.geometry::<Concat>()? + 1 == shape.len()).then_some(())?;
    let (mut writers, mut parts, mut offsets, mut offset) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for index in 0..root.node().inputs.len() {
        let part = root.input(index)?;
        match part.single_use().and_then(made_as::<Conv>).filter(|(_, conv)| conv.first_channel.is_none()) {
            Some((node, conv)) => {
                writers.push((node.node(), Conv { first_channel: Some(offset), ..conv.clone() }))
            }
            None => {
                parts.push(part.name().clone());
                offsets.push(offset);
            }
        }
        offset += part.shape()?.last()?.as_const()? as usize;
    }
    (!writers.is_empty()).then_some(())?;
    let gapped = b.emit(Gapped { offsets }, GappedInputs { shape: b.dims(shape), parts }).out();
    let whole = writers.into_iter().fold(gapped, |whole: Name, (node, conv)| {
        b.revise(node, conv, ConvInputs { whole, ..Inputs::of(node) }).out()
    });
    replace_with(b, &whole)
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_batch_norm_alone_is_one_pass() {
        rule("scaling and shifting channels in one pass")
            .turns(
                "(float[n, 5, 8] x, float[8] Scale, float[8] Shift) => (y) {
                    p = Mul(x, Scale)  s = Add(p, Shift)  y = Relu(s)
                }",
            )
            .into("Conv")
            .but_not_with("float[8] Scale", "float[5, 1] Scale")
            .but_not_with("Shift) =>", "Unused, float[5, 8] Shift) =>");
    }

    #[test]
    fn windows_that_tile_the_output_are_rows_of_a_product() {
        rule("enlarging by a matrix product")
            .turns(
                "(float[1, 8, 4, 4] x, float[8, 2, 2, 2] W, float[2] B) => (y) {
                    y = ConvTranspose<strides = [2, 2]>(x, W, B)
                }",
            )
            .into("Transpose MatMul Transpose Transpose")
            .but_not_with("strides = [2, 2]", "strides = [1, 2]")
            .but_not_with("strides = [2, 2]", "strides = [2, 2], output_padding = [1, 1]");
    }

    #[test]
    fn windows_that_overlap_are_added_up_after_a_product() {
        rule("enlarging by a product and an overlap-add")
            .turns(
                "(float[n, 18, h, 5] x, float[18, 3, 4, 3] W, float[3] B) => (y) {
                    c = ConvTranspose<strides = [2, 3], pads = [1, 0, 2, 1], dilations = [1, 2], output_padding = [1, 0]>(x, W, B)
                    y = Tanh(c)
                }",
            )
            .into("Transpose MatMul Transpose Col2Im Chain")
            .but_not_with("3, 4, 3] W, float[3] B", "4, 4, 3] W, float[4] B")
            .but_not_with("4, 3] W", "40, 30] W");
    }

    #[test]
    fn weights_that_are_computed_enlarge_in_the_same_ways() {
        let text = "(float[2, 18, 5] x, float[18, 1, 16] w) => (y) { v = Cos(w)  y = ConvTranspose<strides = [4]>(x, v) }";
        rule("enlarging by a product and an overlap-add")
            .turns(text)
            .into("Cos Transpose MatMul Transpose Col2Im")
            .but_not_with("[4]", "[16]");
        rule("enlarging by a matrix product")
            .turns(&text.replace("[4]", "[16]"))
            .into("Cos Transpose MatMul")
            .but_not_with("[16]", "[4]");
    }

    #[test]
    fn two_filters_for_each_channel_make_a_depthwise_convolution() {
        rule("repeating channels for a depthwise convolution")
            .turns("(float[n, 8, 6, 6] x, float[16, 1, 3, 3] W, float[16] B) => (y) { y = Conv<group = 8>(x, W, B) }")
            .into("Transpose Gather Conv Transpose")
            .but_not_with("16", "64")
            .but_not_with("8, 6, 6] x, float[16, 1,", "16, 6, 6] x, float[16, 2,");
    }

    #[test]
    fn only_a_sliding_window_is_offered_winograds_method() {
        rule("convolving by Winograd's method")
            .turns("(float[1, 8, 9, 9] x, float[8, 8, 3, 3] W) => (y) { y = Conv<strides = [1, 1]>(x, W) }")
            .into("Transpose Conv Transpose")
            .but_not_with("[1, 1]", "[2, 2]")
            .but_not_with("Conv<", "ConvTranspose<");
    }

    #[test]
    fn convolutions_write_their_channels_of_a_concat() {
        rule("convolving straight into a Concat")
            .turns(
                "(float[1, 8, 4, 4] x, float[8, 8, 1, 1] V, float[8, 8, 1, 1] W) => (y) {
                    a = Conv(x, V)  b = Conv(x, W)  y = Concat<axis = 1>(a, b)
                }",
            )
            .into("Transpose Gapped Conv Conv Transpose")
            .but_not_with("axis = 1", "axis = 2")
            .but_not_with("(y)", "(y, a, b)");
    }
}
