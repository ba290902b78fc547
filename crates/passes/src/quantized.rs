//! Products and convolutions of 8-bit tensors, written with separate scaling or between DequantizeLinear nodes.

use sardonyx_ir::{Builder, Inputs, Name, NodeRef, Rule, Val};
use sardonyx_ops::fused::{
    Conv, IntegerConv, IntegerInputs, IntegerMatMul, IntegerResult, MatMul, ProductInputs, integer_result_of,
    with_integer_result,
};
use sardonyx_ops::standard::cast::Cast;
use sardonyx_ops::standard::elementwise::BinaryFunction::Mul;
use sardonyx_ops::standard::quantize::DequantizeLinear;
use sardonyx_ops::support::axes::resolve_axis;
use sardonyx_ops::support::quantized::is_byte;
use sardonyx_tensor::DType;

use crate::matching::{f32_result, inputs_of, rebuilt, replace_with, transposed};
use crate::operators::{MatchNode, MatchValue, is_op};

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
    let columns = f32_result(root.binary(Mul)?)?.shape()?.last()?;
    root.either_way().find_map(|(sums, scale)| {
        let product = sums.single_use()?.made_by_op::<Cast>()?.input(0)?.single_use()?.producer()?;
        let result = integer_result_of(product.shaped())?;
        let has_columns = is_op!(product, IntegerConv) || product.input(1)?.rank()? == 2;
        (product.output(0)?.dtype()? == DType::I32 && has_columns).then_some(())?;
        let mut sizes = scale.shape()?.iter().rev();
        (sizes.next().is_none_or(|last| *last == 1 || last == columns) && sizes.all(|size| *size == 1))
            .then_some(())?;
        let mut inputs = IntegerInputs::of(product.node());
        inputs.scales[1] = scale.name().clone();
        replace_with(b, &with_integer_result(b, product.shaped(), result, inputs)?.out())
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

/// The inputs of the float product `root` with the codes of its factors, whose sums have `depth` terms.
fn integer_inputs(root: NodeRef<'_>, depth: i64, free_axis: usize) -> Option<IntegerInputs> {
    let mut inputs =
        IntegerInputs::new(&codes(root.input(0)?, None)?, &codes(root.input(1)?, Some(free_axis))?);
    if depth > MOST_TERMS {
        return root.decline("a sum of so many terms could overflow");
    }
    let ProductInputs { left, right, .. } = inputs.product;
    inputs.product = ProductInputs { left, right, ..Inputs::of(root.node()) };
    Some(inputs)
}

fn multiply_codes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let &MatMul { transposed: [false, transposed], epilogue } = f32_result(root).and(root.op())? else {
        return None;
    };
    root.input(1)?.constant().filter(|right| right.shape().len() == 2)?;
    let inputs = integer_inputs(root, root.input(0)?.shape()?.last()?.as_const()?, usize::from(!transposed))?;
    let result = IntegerResult { epilogue, ..IntegerResult::default() };
    replace_with(b, &b.emit(IntegerMatMul { transposed, result }, inputs).out())
}

fn transpose_codes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (floats, perm) = transposed(root.output(0)?)?;
    let [codes, scale, zero_point] = codes(floats, None)?;
    replace_with(b, &rebuilt(b, floats.producer()?, &[b.transpose(&codes, perm), scale, zero_point]).out())
}

fn convolve_codes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let conv = f32_result(root).and(root.op::<Conv>()).filter(|conv| !conv.filter.transposed)?;
    let depth: usize = root.input(1)?.constant()?.shape()[1..].iter().product();
    let inputs = integer_inputs(root, depth as i64, 0)?;
    let result = IntegerResult { epilogue: conv.epilogue, ..IntegerResult::default() };
    replace_with(
        b,
        &b.emit(IntegerConv { window: conv.window.clone(), filter: conv.filter, result }, inputs).out(),
    )
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_scale_for_each_column_joins_an_integer_product() {
        rule("scaling inside an integer product")
            .turns(
                "(uint8[16, 16] x, int8[16, 16] W, float[16] scale) => (y) {
                    sums = MatMulInteger(x, W)  floats = Cast<to = 1>(sums)  y = Mul(floats, scale)
                }",
            )
            .into("IntegerMatMul")
            .but_not_with("float[16] scale", "float[16, 1] scale");
    }

    #[test]
    fn scales_may_not_vary_along_the_sum() {
        rule("multiplying before dequantising")
            .turns(
                "(uint8[16, 16] x, int8[16, 16] W, float[16] Scales) => (y) <float scale = {0.0001}> {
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
                "(uint8[16, 16] x, float[16] Scales) => (y) <float scale = {0.01}> {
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
