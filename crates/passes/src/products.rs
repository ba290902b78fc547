//! What a matrix product or a convolution can do to its inputs at no cost.

use sardonyx_dim::Dim;
use sardonyx_ir::model::AttributeValue;
use sardonyx_ir::{Builder, NodeRef, Rule};
use sardonyx_ops::fused::conv::Conv;
use sardonyx_ops::fused::epilogue::{ADDEND, RESIDUAL};
use sardonyx_ops::fused::matmul::MatMul;
use sardonyx_ops::standard::movement::{Pad, PadMode};

use crate::matching::{inputs_of, rebuilt, replace_with, reshaped, transposed};

pub const RULES: &[Rule] = &[
    Rule("reading a factor transposed", absorb_transpose),
    Rule("multiplying without flattening", absorb_flattening),
    Rule("padding inside a convolution", absorb_padding),
];

fn absorb_transpose(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let product = root.op::<MatMul>()?;
    ["transA", "transB"].into_iter().enumerate().find_map(|(side, attribute)| {
        let (source, perm) = transposed(root.input(side)?)?;
        let (batch, &[first, second]) = perm.split_last_chunk()?;
        (batch.is_sorted() && (first, second) == (batch.len() + 1, batch.len())).then_some(())?;
        let mut inputs = inputs_of(root, 2);
        inputs[side] = source.name().clone();
        replace_with(b, &rebuilt(b, root, &inputs).attr(attribute, !product.transposed[side]).out())
    })
}

/// Moves a reshape of a product's rows to its left factor, so that what follows can join the epilogue.
fn absorb_flattening(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let product = reshaped(root.output(0)?)?.single_use()?.producer()?;
    let is_plain = !product.op::<MatMul>()?.transposed[0]
        && (RESIDUAL..=ADDEND).all(|index| product.input(index).is_none());
    let (left, (columns, rows)) = (product.input(0)?, root.output(0)?.shape()?.split_last()?);
    (is_plain
        && product.input(1)?.rank()? == 2
        && !rows.is_empty()
        && product.output(0)?.shape()?.last()? == columns)
        .then_some(())?;
    let shape: Vec<Dim> = rows.iter().chain(left.shape()?.last()).cloned().collect();
    let mut inputs = inputs_of(product, 2);
    inputs[0] = b.reshape(left.name(), &shape);
    replace_with(b, &rebuilt(b, product, &inputs).out())
}

fn absorb_padding(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let axes =
        root.geometry::<Conv>().filter(|_| root.op::<Conv>().is_some_and(|conv| !conv.filter.transposed))?;
    let pad = root.input(0)?.single_use()?.producer()?;
    let value_attribute = pad.node().attribute("value");
    let adds_zeros = pad.op::<Pad>()?.mode == PadMode::Constant
        && pad.input(2).is_none_or(|value| value.scalar() == Some(0.0))
        && value_attribute.is_none_or(|value| *value == AttributeValue::Float(0.0));
    let [batch, spatial @ .., channels] = pad.geometry::<Pad>()?.as_slice() else { return None };
    (adds_zeros && batch.iter().chain(channels).all(|change| *change == 0)).then_some(())?;
    let total = |added: &Dim, own: &Dim| {
        Some(added.as_const().filter(|&added| added >= 0)?.saturating_add(own.as_const()?))
    };
    let begins = spatial.iter().zip(axes).map(|([added, _], axis)| total(added, &axis.pad_begin));
    let ends = spatial.iter().zip(axes).map(|([_, added], axis)| total(added, &axis.pad_end));
    let pads: Vec<i64> = begins.chain(ends).collect::<Option<_>>()?;
    let mut inputs = inputs_of(root, 2);
    inputs[0] = pad.input(0)?.name().clone();
    replace_with(b, &rebuilt(b, root, &inputs).attr("auto_pad", "NOTSET").attr("pads", pads).out())
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_product_reads_its_matrices_transposed() {
        rule("reading a factor transposed")
            .turns(
                "(float[4, 4, 4] x, float[4, 4, 4] z) => (y) {
                    t = Transpose<perm = [0, 2, 1]>(z)  y = MatMul(x, t)
                }",
            )
            .into("MatMul")
            .but_not_with("0, 2, 1", "2, 1, 0");
    }

    #[test]
    fn a_reshape_of_the_rows_moves_before_a_product() {
        rule("multiplying without flattening")
            .turns(
                "(float[6, 8] x, float[8, 4] W) => (y) <int64[3] shape = {2, 3, 4}> {
                    p = MatMul(x, W)  r = Reshape(p, shape)  y = Relu(r)
                }",
            )
            .into("MatMul")
            .but_not_with("{2, 3, 4}", "{2, 4, 3}");
    }

    #[test]
    fn only_zeros_are_padded_inside_a_convolution() {
        rule("padding inside a convolution")
            .turns(
                "(float[1, 8, 6, 6] x, float[8, 8, 3, 3] W) => (y)
                 <int64[8] pads = {0, 0, 1, 2, 0, 0, 2, 1}, float fill = {0}> {
                    a = Conv(x, W)  p = Pad(a, pads, fill)  y = Conv<pads = [1, 0, 0, 1]>(p, W)
                }",
            )
            .into("Transpose Conv Conv Transpose")
            .but_not_with("fill = {0}", "fill = {1}")
            .but_not_with("Pad(", r#"Pad<mode = "edge">("#)
            .but_not_with("1, 2, 0", "-1, 2, 0")
            .but_not_with("{0, 0, 1", "{1, 0, 1");
    }
}
