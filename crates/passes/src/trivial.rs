//! Nodes that change nothing, or that undo the one before.

use sardonyx_ir::{Builder, NodeRef, Rule};
use sardonyx_kernels::Unary;
use sardonyx_ops::standard::cast::Cast;
use sardonyx_ops::standard::elementwise::Binary;
use sardonyx_ops::standard::elementwise::BinaryFunction::Mul;
use sardonyx_ops::standard::generate::ConstantOfShape;
use sardonyx_ops::standard::movement::{Concat, Expand, Slice, Tile, Transpose};

use crate::matching::{
    applied, f32_result, inputs_of, is_power_of_two, is_reshape, is_rounding_of, made_as, rebuilt,
    replace_with, roughly_scaled, scaled, shifted, times,
};
use crate::operators::{MatchNode, MatchValue, is_op};

pub const RULES: &[Rule] = &[
    Rule("dropping a no-op", drop_no_op),
    Rule("merging scale factors", merge_factors),
    Rule("using a fill value as a scalar", use_fill_value),
];

fn drop_no_op(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let output = root.output(0)?;
    let keeps_order = is_reshape(root)
        || is_op!(root, Expand | Tile | Cast)
        || (is_op!(root, Concat) && root.node().inputs.len() == 1)
        || root.geometry::<Transpose>().is_some_and(|perm| perm.is_sorted())
        || root.geometry::<Slice>().is_some_and(|axes| axes.iter().all(|axis| axis.step == 1));
    let source = match (keeps_order, scaled(output), shifted(output)) {
        (true, ..) => root.input(0)?,
        (_, Some((x, 1.0)), _) | (_, _, Some((x, 0.0))) => x,
        _ => return None,
    };
    (source.dtype()? == output.dtype()? && root.same_shape(source.shape()?, output.shape()?)).then_some(())?;
    replace_with(b, source.name())
}

/// Merges two factors where one is a power of two, so that the result is the same to the bit; and removes the
/// one that recognising an activation leaves behind. A Floor or a Cast that follows could magnify any other change.
fn merge_factors(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (inner, second) = roughly_scaled(f32_result(root)?)?;
    let (x, first) = scaled(inner.single_use()?.made_by_binary(Mul)?.output(0)?)?;
    let is_activation = matches!(
        applied(x),
        Some((Unary::Gelu | Unary::GeluTanh | Unary::HardSwish | Unary::Silu | Unary::Swish { .. }, _))
    );
    if is_activation && is_rounding_of(first * second, 1.0) {
        return replace_with(b, x.name());
    }
    // Growing and then shrinking can overflow in between.
    let keeps_overflow = first.abs() <= 1.0 || second.abs() >= 1.0;
    let is_exact = root.binary(Mul).is_some() && (is_power_of_two(first) || is_power_of_two(second));
    (is_exact && keeps_overflow).then(|| b.define(0, &times(b, x.name(), first * second)))
}

/// Exporters write `zeros_like(x)` and `full_like(x, c)` as whole tensors, where one number would do.
fn use_fill_value(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    root.only_op::<Binary>().filter(|root| root.node().attribute("broadcast").is_none())?;
    (0..2).find_map(|side| {
        let (_, fill) = made_as::<ConstantOfShape>(root.input(side)?)?;
        root.same_shape(root.input(1 - side)?.shape()?, root.output(0)?.shape()?).then_some(())?;
        let mut inputs = inputs_of(root, 2);
        inputs[side] = b.constant(fill.value.clone().reshaped(&[]).ok()?);
        replace_with(b, &rebuilt(b, root, &inputs).out())
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_slice_of_everything_in_order_is_dropped() {
        rule("dropping a no-op")
            .turns(
                "(float[4] x) => (y) <int64[1] start = {0}, int64[1] end = {9}, int64[1] step = {1}, int64[1] axis = {0}> {
                    s = Slice(x, start, end, axis, step)  y = Softmax(s)
                }",
            )
            .into("Softmax")
            .but_not_with("{0}, int64[1] end = {9}, int64[1] step = {1}", "{3}, int64[1] end = {-9}, int64[1] step = {-1}")
            .but_not_with("{9}", "{3}");
    }

    #[test]
    fn a_filled_tensor_is_not_made_unless_it_gives_the_shape() {
        rule("using a fill value as a scalar")
            .turns(
                "(float[n, 4] x, float[n, 1] z) => (y) {
                    s = Shape(x)  f = ConstantOfShape<value = float[1] {3}>(s)  y = Sub(f, x)
                }",
            )
            .into("Sub")
            .but_not_with("Sub(f, x)", "Sub(f, z)");
    }

    #[test]
    fn factors_merge_only_if_no_bit_changes() {
        rule("merging scale factors")
            .turns(
                "(float[n] x) => (y) <float first = {4}, float second = {3}> {
                    a = Mul(x, first)  y = Mul(a, second)
                }",
            )
            .into("Mul")
            .but_not_with("{4}", "{7}")
            .but_not_with("{3}", "{0.3}");
    }
}
