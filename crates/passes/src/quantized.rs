//! Products of 8-bit tensors, written with separate scaling or between DequantizeLinear nodes.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Name, NodeRef, PendingNode, Rule, Val};
use sardonyx_kernels::IntegerConv;
use sardonyx_ops::fused::attributes::encode_codes;
use sardonyx_ops::fused::conv::Conv;
use sardonyx_ops::fused::epilogue::FIRST_OWN_INPUT;
use sardonyx_ops::fused::integer_conv::usable_filters;
use sardonyx_ops::fused::integer_matmul::{SCALES, ZERO_POINTS};
use sardonyx_ops::fused::matmul::MatMul;
use sardonyx_ops::fused::patches::Patches;
use sardonyx_ops::fused::{IntegerMatMul, epilogue_of};
use sardonyx_ops::standard::quantize::DequantizeLinear;
use sardonyx_ops::support::axes::resolve_axis;
use sardonyx_ops::support::quantized::is_byte;
use sardonyx_ops::support::window::{WINDOW_ATTRIBUTES, to_channels_last};
use sardonyx_tensor::DType;

use crate::matching::{
    f32_result, inputs_of, is_pointwise, quantized, rebuilt, replace_with, reshaped, transposed,
};

pub const RULES: &[Rule] = &[
    Rule("scaling inside an integer product", fuse_scale),
    Rule("multiplying before dequantising", multiply_codes),
];

/// For when layouts are settled, and before epilogues change the weights.
pub const CONVOLVE: &[Rule] = &[
    Rule("transposing before dequantising", transpose_codes),
    Rule("convolving before dequantising", convolve_codes),
    Rule("pooling bytes as floats", pool_as_floats),
];
/// For when epilogues are complete.
pub const REQUANTIZE: &[Rule] = &[Rule("quantising inside an integer product", requantize)];
/// For when outputs are quantised.
pub const WINOGRAD: &[Rule] = &[Rule("convolving bytes without patches", convolve_without_patches)];

/// The sums are 32 bits wide, which 255·255 for each of this many terms cannot overflow.
const MOST_TERMS: i64 = 33_000;

/// `Cast(product)·scale`, with one scale or one for each column, as dynamic quantisation writes it.
fn fuse_scale(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let columns = f32_result(root.only("Mul")?)?.shape()?.last()?;
    root.either_way().find_map(|(sums, scale)| {
        let product = sums.single_use()?.made_by("Cast")?.input(0)?.single_use()?.producer()?;
        product.op::<IntegerMatMul>()?;
        (product.output(0)?.dtype()? == DType::I32 && product.input(1)?.rank()? == 2).then_some(())?;
        let mut sizes = scale.shape()?.iter().rev();
        (sizes.next().is_none_or(|last| *last == 1 || last == columns) && sizes.all(|size| *size == 1))
            .then_some(())?;
        let mut inputs = inputs_of(product, SCALES + 2);
        inputs[SCALES + 1] = scale.name().clone();
        replace_with(b, &rebuilt(b, product, &inputs).out())
    })
}

/// The codes, scale and zero point that `value` is dequantised from, if they vary along `free_axis` at most.
fn codes(value: Val<'_>, free_axis: Option<usize>) -> Option<[Name; 3]> {
    let node = value.producer()?;
    let (granularity, scale) = (node.op::<DequantizeLinear>()?.granularity, node.input(1)?);
    let varying_axis = resolve_axis(granularity.axis, value.rank()?).ok().filter(|_| granularity.block == 0);
    let fits =
        scale.shape()?.iter().all(|size| *size == 1) || (free_axis.is_some() && varying_axis == free_axis);
    (fits && is_byte(node.input(0)?.dtype()?) && scale.dtype()? == DType::F32).then_some(())?;
    inputs_of(node, 3).try_into().ok()
}

/// An integer product of two factors' codes, with the epilogue of the float product `root`.
fn with_epilogue_of<'b>(
    root: NodeRef<'_>,
    [left, right]: [[Name; 3]; 2],
    b: &'b Builder<'_>,
) -> Option<PendingNode<'b>> {
    let mut inputs = inputs_of(root, FIRST_OWN_INPUT)[..FIRST_OWN_INPUT].to_vec();
    let ([left, left_scale, left_zero], [right, right_scale, right_zero]) = (left, right);
    (inputs[0], inputs[1]) = (left, right);
    inputs.extend([left_zero, right_zero, left_scale, right_scale]);
    Some(epilogue_of(root.shaped())?.write(b.op("sardonyx.IntegerMatMul", &Vec::from_iter(&inputs))))
}

fn multiply_codes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let [false, transposed] = f32_result(root).and(root.op::<MatMul>())?.transposed else { return None };
    let (left, right) = (root.input(0)?, root.input(1)?);
    let free_axis =
        right.constant().filter(|right| right.shape().len() == 2).map(|_| usize::from(!transposed));
    (left.shape()?.last()?.as_const()? <= MOST_TERMS && free_axis.is_some()).then_some(())?;
    let product = with_epilogue_of(root, [codes(left, None)?, codes(right, free_axis)?], b)?;
    replace_with(b, &product.attr("transB", transposed).out())
}

fn transpose_codes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (floats, perm) = transposed(root.output(0)?)?;
    let [codes, scale, zero_point] = codes(floats, None)?;
    replace_with(b, &rebuilt(b, floats.producer()?, &[b.transpose(&codes, perm), scale, zero_point]).out())
}

fn convolve_codes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (filter, weights) = (f32_result(root).and(root.op::<Conv>())?.filter, root.input(1)?);

    let (mut x, mut w, shape) =
        (codes(root.input(0)?, None)?, codes(weights, Some(0))?, weights.constant()?.shape());
    let depth: usize = shape[1..].iter().product();
    // Gathering windows of a few channels costs more than multiplying them as floats.
    let is_wide = shape[1] >= 16 || is_pointwise(root);
    (filter.groups == 1 && !filter.transposed && is_wide && depth as i64 <= MOST_TERMS).then_some(())?;
    x[0] = b.op("sardonyx.Patches", &[&x[0], &w[0], &x[2]]).attrs_of(root.node(), WINDOW_ATTRIBUTES).out();
    w[0] = b.reshape(&b.transpose(&w[0], &to_channels_last(shape.len())), &[shape[0].into(), depth.into()]);
    replace_with(b, &with_epilogue_of(root, [x, w], b)?.attr("transB", true).out())
}

/// Only floats have a vector kernel for pooling, and every byte is exact as one.
fn pool_as_floats(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (x, one) = (root.only("sardonyx.Pool")?.input(0)?, b.scalar(1.0, DType::F32));
    let dtype = x.dtype().filter(|dtype| is_byte(*dtype) && root.output(1).is_none())?;
    let pooled = rebuilt(b, root, &[b.op("DequantizeLinear", &[x.name(), &one]).out()]).outs(1);
    replace_with(b, &b.op("QuantizeLinear", &[&pooled[0], &one]).attr("output_dtype", dtype).out())
}

fn requantize(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (floats, codes) = quantized(root.output(0)?)?;
    let product = floats.single_use()?.made_by("sardonyx.IntegerMatMul")?;
    replace_with(
        b,
        &rebuilt(b, product, &inputs_of(product, 0)).attr("output_codes", encode_codes(codes)).out(),
    )
}

/// A scaled product of the patches of a 3×3 convolution, where Winograd's form is exact and faster.
fn convolve_without_patches(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (product, patches) = (root.op::<IntegerMatMul>()?, root.input(0)?.producer()?);
    let (axes, (weights, order)) = (patches.geometry::<Patches>()?, transposed(reshaped(root.input(1)?)?)?);
    let &[outputs, inputs, 3, 3] = weights.constant()?.shape() else { return None };
    let pixels = Dim::product(axes.iter().map(|axis| &axis.output)).as_const().map(|pixels| pixels as usize);
    let is_plain = axes.iter().all(|axis| axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1);
    let is_same =
        product.transposed && order == to_channels_last(4) && patches.input(2) == root.input(ZERO_POINTS);
    (is_plain && is_same && root.input(1)?.rank()? == 2 && root.output(0)?.dtype()? != DType::I32)
        .then_some(())?;
    IntegerConv::pays(inputs, outputs, pixels).then_some(())?;

    let load = |value: Val<'_>| value.constant()?.load().ok();
    let zero_points = root.input(ZERO_POINTS + 1).map_or(Some(None), |zeros| load(zeros).map(Some))?;
    if usable_filters(&load(weights)?, zero_points.as_ref()).is_none() {
        return root.decline("the input channels are few or odd, or a sum could need more than 26 bits");
    }
    let mut operands = inputs_of(root, 0);
    (operands[0], operands[1]) = (patches.input(0)?.name().clone(), weights.name().clone());
    let node =
        b.op("sardonyx.IntegerConv", &Vec::from_iter(&operands)).attrs_of(patches.node(), WINDOW_ATTRIBUTES);
    replace_with(b, &product.epilogue.write(node).attrs_of(root.node(), &["output_codes"]).out())
}
