//! What a matrix product or a convolution can do to its inputs at no cost.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Inputs, NodeRef, Rule};
use sardonyx_ops::fused::{Conv, ConvInputs, MatMul, ProductInputs};

use crate::matching::{made_as, replace_with, reshaped, transposed, zero_padded};

pub const RULES: &[Rule] = &[
    Rule("reading a factor transposed", absorb_transpose),
    Rule("multiplying without flattening", absorb_flattening),
    Rule("padding inside a convolution", absorb_padding),
];

fn absorb_transpose(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let mut product = *root.op::<MatMul>()?;
    (0..2).find_map(|side| {
        let (source, perm) = transposed(root.input(side)?)?;
        let (batch, &[first, second]) = perm.split_last_chunk()?;
        (batch.is_sorted() && (first, second) == (batch.len() + 1, batch.len())).then_some(())?;
        let mut inputs = ProductInputs::of(root.node());
        *[&mut inputs.left, &mut inputs.right][side] = source.name().clone();
        product.transposed[side] ^= true;
        replace_with(b, &b.emit(product, inputs).out())
    })
}

/// Moves a reshape of a product's rows to its left factor, so that what follows can join the epilogue.
fn absorb_flattening(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (node, &product) = made_as::<MatMul>(reshaped(root.output(0)?)?.single_use()?)?;
    let (inputs, (columns, rows)) = (ProductInputs::of(node.node()), root.output(0)?.shape()?.split_last()?);
    let is_plain = !product.transposed[0] && !inputs.has_matrices() && node.input(1)?.rank()? == 2;
    (is_plain && !rows.is_empty() && node.output(0)?.shape()?.last()? == columns).then_some(())?;
    let shape: Vec<Dim> = rows.iter().chain(node.input(0)?.shape()?.last()).cloned().collect();
    let left = b.reshape(&inputs.left, &shape);
    replace_with(b, &b.revise(node.node(), product, ProductInputs { left, ..inputs }).out())
}

fn absorb_padding(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (conv, axes) = (root.op::<Conv>().filter(|conv| !conv.filter.transposed)?, root.geometry::<Conv>()?);
    let (x, added) = zero_padded(root.input(0)?)?;
    let [[0, 0], spatial @ .., [0, 0]] = &added[..] else {
        return root.decline("the batch or the channels are padded too");
    };
    let total = |added: usize, own: &Dim| Some(added.saturating_add(own.as_const()? as usize));
    let begins = spatial.iter().zip(axes).map(|(&[added, _], axis)| total(added, &axis.pad_begin));
    let ends = spatial.iter().zip(axes).map(|(&[_, added], axis)| total(added, &axis.pad_end));
    let window = conv.window.with_pads(begins.chain(ends).collect::<Option<_>>()?)?;
    let mut inputs = ConvInputs::of(root.node());
    inputs.product.left = x.name().clone();
    replace_with(b, &b.emit(Conv { window, ..conv.clone() }, inputs).out())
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
