//! Going from bytes to bytes without storing the floats between them. These rules wait until epilogues are complete.

use sardonyx_ir::{Builder, Inputs, NodeRef, Rule};
use sardonyx_kernels::{Codes, Pooling, Rows, Shortcut};
use sardonyx_ops::fused::{IntegerInputs, IntegerResult, Pool, integer_result_of, with_integer_result};
use sardonyx_ops::standard::elementwise::BinaryFunction::Add;
use sardonyx_ops::standard::movement::{Concat, Slice};

use crate::matching::{applied, dequantized, inputs_of, is_reshape, quantized, rebuilt, replace_with};
use crate::operators::{MatchNode, MatchValue, is_op};

pub const RULES: &[Rule] = &[
    Rule("quantising inside an integer product", requantize),
    Rule("adding a shortcut inside an integer product", add_shortcut),
    Rule("selecting bytes without dequantising", select_codes),
];

/// Whether each byte has its own value, in order, and no ratio of two such scales is out of range.
fn is_ordinary(codes: Codes) -> bool {
    (1e-12..1e12).contains(&codes.scale)
}

fn requantize(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (floats, codes) = quantized(root.output(0)?)?;
    let product = floats.single_use()?.producer()?;
    let result = IntegerResult { codes: Some(codes), ..integer_result_of(product.shaped())? };
    replace_with(b, &with_integer_result(b, product.shaped(), result, Inputs::of(product.node()))?.out())
}

/// The quantised sum, perhaps clipped, of a product's bytes and other bytes.
fn add_shortcut(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (floats, sum_codes) = quantized(root.output(0)?)?;
    let (sum, clip) = match applied(floats.single_use()?) {
        Some((function, sum)) => (sum, function.as_clip()?),
        None => (floats, (f32::NEG_INFINITY, f32::INFINITY)),
    };
    sum.single_use()?.made_by_binary(Add)?.either_way().find_map(|(result, other)| {
        let ((bytes, codes), (shortcut, shortcut_codes)) =
            (dequantized(result.single_use()?)?, dequantized(other)?);
        let product = bytes.single_use()?.producer()?;
        let mut own = integer_result_of(product.shaped()).filter(|own| own.shortcut.is_none())?;
        let fits = own.codes == Some(codes)
            && [codes, shortcut_codes, sum_codes].into_iter().all(is_ordinary)
            && result != other
            && root.same_shape(bytes.shape()?, shortcut.shape()?);
        fits.then_some(())?;
        own.shortcut =
            Some(Shortcut { rows: Rows::new(&[], 0), codes: shortcut_codes, clip, sum: sum_codes });
        let inputs = IntegerInputs { shortcut: shortcut.name().clone(), ..Inputs::of(product.node()) };
        replace_with(b, &with_integer_result(b, product.shaped(), own, inputs)?.out())
    })
}

/// Bytes that are dequantised, at most moved or chosen among, and quantised as they were.
fn select_codes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (floats, codes) = quantized(root.output(0)?).filter(|(_, codes)| is_ordinary(*codes))?;
    let source = |value| dequantized(value).filter(|(_, own)| *own == codes).map(|(bytes, _)| bytes.name());
    if let Some(bytes) = source(floats) {
        return replace_with(b, bytes);
    }
    let node = floats.single_use()?.producer().filter(|node| node.node().outputs.len() == 1)?;
    let is_max = node.op::<Pool>().is_some_and(|pool| pool.pooling == Pooling::Max);
    let count = match is_max || is_reshape(node) || is_op!(node, Slice) {
        true => 1,
        false => node.only_op::<Concat>()?.node().inputs.len(),
    };
    let mut inputs = inputs_of(node, count);
    for (index, input) in inputs[..count].iter_mut().enumerate() {
        *input = source(node.input(index)?)?.clone();
    }
    replace_with(b, &rebuilt(b, node, &inputs).out())
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_product_quantises_with_one_scale() {
        rule("quantising inside an integer product")
            .turns(
                "(uint8[n, 16] x, int8[16, 16] W, float[16] Scales) => (y) <float scale = {0.01}> {
                    a = DequantizeLinear(x, scale)  w = DequantizeLinear(W, scale)
                    p = MatMul(a, w)  y = QuantizeLinear(p, scale)
                }",
            )
            .into("IntegerMatMul")
            .but_not_with("(p, scale)", "(p, Scales)")
            .but_not_with("(y)", "(y, p)");
    }

    #[test]
    fn a_product_adds_bytes_of_its_own_shape() {
        rule("adding a shortcut inside an integer product")
            .turns(
                "(uint8[4, 16] x, int8[16, 16] W, uint8[4, 16] other) => (y) <float scale = {0.01}, float wide = {0.03}> {
                    a = DequantizeLinear(x, scale)  w = DequantizeLinear(W, scale)
                    p = MatMul(a, w)  bytes = QuantizeLinear(p, scale)
                    left = DequantizeLinear(bytes, scale)  right = DequantizeLinear(other, scale)
                    sum = Add(left, right)  r = Relu(sum)  y = QuantizeLinear(r, wide)
                }",
            )
            .into("IntegerMatMul")
            .but_not_with("uint8[4, 16] other", "uint8[4, 1] other")
            .but_not_with("Relu", "Tanh");
    }

    #[test]
    fn bytes_are_moved_as_they_are_if_the_scale_stays() {
        rule("selecting bytes without dequantising")
            .turns(
                "(uint8[n, 16] x, uint8[n, 16] z) => (y) <float scale = {0.01}, float wide = {0.03}> {
                    a = DequantizeLinear(x, scale)  b = DequantizeLinear(z, scale)
                    c = Concat<axis = 1>(a, b)  y = QuantizeLinear(c, scale)
                }",
            )
            .into("Concat")
            .but_not_with("(z, scale)", "(z, wide)");
    }
}
