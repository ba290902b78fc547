//! Products and convolutions of 8-bit tensors, written with separate scaling or between DequantizeLinear nodes.

use sardonyx_ir::{Builder, Name, NodeRef, PendingNode, Rule, Val};
use sardonyx_ops::fused::conv::Conv;
use sardonyx_ops::fused::epilogue::{ADDEND, BIAS};
use sardonyx_ops::fused::integer::SCALES;
use sardonyx_ops::fused::matmul::MatMul;
use sardonyx_ops::fused::{IntegerConv, epilogue_of, integer_result_of};
use sardonyx_ops::standard::quantize::DequantizeLinear;
use sardonyx_ops::support::axes::resolve_axis;
use sardonyx_ops::support::quantized::{integer_inputs, is_byte};
use sardonyx_ops::support::window::WINDOW_ATTRIBUTES;
use sardonyx_tensor::DType;

use crate::matching::{f32_result, inputs_of, rebuilt, replace_with, transposed};

const FUSE_SCALE: Rule = Rule("scaling inside an integer product", fuse_scale);

pub const RULES: &[Rule] = &[FUSE_SCALE, Rule("multiplying before dequantising", multiply_codes)];

/// For when layouts are settled, and before epilogues change the weights.
pub const CONVOLVE: &[Rule] = &[
    FUSE_SCALE,
    Rule("transposing before dequantising", transpose_codes),
    Rule("convolving before dequantising", convolve_codes),
];

/// The sums are 32 bits wide, which 255·255 for each of this many terms cannot overflow.
const MOST_TERMS: i64 = 33_000;

/// `Cast(product)·scale`, with one scale or one for each column, as dynamic quantisation writes it.
fn fuse_scale(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let columns = f32_result(root.only("Mul")?)?.shape()?.last()?;
    root.either_way().find_map(|(sums, scale)| {
        let product = sums.single_use()?.made_by("Cast")?.input(0)?.single_use()?.producer()?;
        integer_result_of(product.shaped())?;
        let has_columns = product.op::<IntegerConv>().is_some() || product.input(1)?.rank()? == 2;
        (product.output(0)?.dtype()? == DType::I32 && has_columns).then_some(())?;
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

/// The integer `operator` on two factors' codes, with the epilogue of the float product `root`.
fn with_epilogue_of<'b>(
    operator: &str,
    root: NodeRef<'_>,
    [left, right]: [[Name; 3]; 2],
    b: &'b Builder<'_>,
) -> Option<PendingNode<'b>> {
    let mut inputs = integer_inputs(&left, &right, &Name::default());
    inputs[BIAS..=ADDEND].clone_from_slice(&inputs_of(root, ADDEND + 1)[BIAS..=ADDEND]);
    Some(epilogue_of(root.shaped())?.write(b.op(operator, &inputs.each_ref())))
}

fn multiply_codes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let [false, transposed] = f32_result(root).and(root.op::<MatMul>())?.transposed else { return None };
    let (left, right) = (root.input(0)?, root.input(1)?);
    let free_axis =
        right.constant().filter(|right| right.shape().len() == 2).map(|_| usize::from(!transposed));
    (left.shape()?.last()?.as_const()? <= MOST_TERMS && free_axis.is_some()).then_some(())?;
    let factors = [codes(left, None)?, codes(right, free_axis)?];
    let product = with_epilogue_of("sardonyx.IntegerMatMul", root, factors, b)?;
    replace_with(b, &product.attr("transB", transposed).out())
}

fn transpose_codes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (floats, perm) = transposed(root.output(0)?)?;
    let [codes, scale, zero_point] = codes(floats, None)?;
    replace_with(b, &rebuilt(b, floats.producer()?, &[b.transpose(&codes, perm), scale, zero_point]).out())
}

fn convolve_codes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (filter, weights) = (f32_result(root).and(root.op::<Conv>())?.filter, root.input(1)?);
    let depth: usize = weights.constant()?.shape()[1..].iter().product();
    (!filter.transposed && depth as i64 <= MOST_TERMS).then_some(())?;
    let factors = [codes(root.input(0)?, None)?, codes(weights, Some(0))?];
    let conv = with_epilogue_of("sardonyx.IntegerConv", root, factors, b)?;
    replace_with(b, &conv.attrs_of(root.node(), WINDOW_ATTRIBUTES).attr("group", filter.groups).out())
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_scale_for_each_column_joins_an_integer_product() {
        rule("scaling inside an integer product")
            .turns(
                "(uint8[8, 8] x, int8[8, 8] W, float[8] scale) => (y) {
                    sums = MatMulInteger(x, W)  floats = Cast<to = 1>(sums)  y = Mul(floats, scale)
                }",
            )
            .into("IntegerMatMul")
            .but_not_with("float[8] scale", "float[8, 1] scale");
    }

    #[test]
    fn scales_may_not_vary_along_the_sum() {
        rule("multiplying before dequantising")
            .turns(
                "(uint8[8, 8] x, int8[8, 8] W, float[8] Scales) => (y) <float scale = {0.0001}> {
                    a = DequantizeLinear(x, scale)  w = DequantizeLinear<axis = 1>(W, Scales)  y = MatMul(a, w)
                }",
            )
            .into("IntegerMatMul")
            .but_not_with("axis = 1", "axis = 0");
    }

    #[test]
    fn bytes_with_one_scale_are_transposed_as_bytes() {
        rule("transposing before dequantising")
            .turns(
                "(uint8[8, 8] x, float[8] Scales) => (y) <float scale = {0.01}> {
                    floats = DequantizeLinear(x, scale)  y = Transpose(floats)
                }",
            )
            .into("Transpose DequantizeLinear")
            .but_not_with("(x, scale)", "(x, Scales)");
    }

    #[test]
    fn scales_may_vary_only_by_output_channel() {
        rule("convolving before dequantising")
            .turns(
                "(uint8[1, 8, 5, 5] x, int8[8, 8, 2, 2] W, float[8] Scales) => (y) <float scale = {0.0001}> {
                    a = DequantizeLinear(x, scale)  w = DequantizeLinear<axis = 0>(W, Scales)
                    y = Conv<strides = [2, 1]>(a, w)
                }",
            )
            .into("Transpose IntegerConv Transpose")
            .but_not_with("axis = 0", "axis = 1");
    }
}
