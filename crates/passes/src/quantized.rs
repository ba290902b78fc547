//! Products of 8-bit tensors, written with separate scaling or between DequantizeLinear nodes.

use sardonyx_ir::{Builder, Name, NodeRef, Rule, Val};
use sardonyx_ops::fused::IntegerMatMul;
use sardonyx_ops::fused::integer_matmul::SCALES;
use sardonyx_ops::standard::quantize::DequantizeLinear;
use sardonyx_ops::support::axes::resolve_axis;
use sardonyx_ops::support::quantized::{integer_product, is_byte};
use sardonyx_tensor::DType;

use crate::matching::{f32_result, inputs_of, plain_product, rebuilt, replace_with};

pub const RULES: &[Rule] = &[
    Rule("scaling inside an integer product", fuse_scale),
    Rule("multiplying before dequantising", multiply_codes),
];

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

fn multiply_codes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (left, right, [false, transposed]) = plain_product(root)? else { return None };
    // The sums are 32 bits wide, which 255·255 for each of this many terms cannot overflow.
    const MOST_TERMS: i64 = 33_000;
    (f32_result(root).is_some()
        && left.shape()?.last()?.as_const()? <= MOST_TERMS
        && right.constant()?.shape().len() == 2)
        .then_some(())?;
    let product = integer_product(
        b,
        &codes(left, None)?,
        &codes(right, Some(usize::from(!transposed)))?,
        &Name::default(),
    );
    replace_with(b, &product.attr("transB", transposed).out())
}
