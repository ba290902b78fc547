//! Pooling one axis at a time. The cost is then the sum of the window's sides and not their product, the axes after the
//! pooled one all count as channels, and the channels may as well come first.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Name, NodeRef, Rule, Val};
use sardonyx_ops::fused::Pool;
use sardonyx_ops::support::window::{to_channels_first, to_channels_last};

use crate::matching::{f32_result, replace_with, transposed};
use crate::operators::MatchValue;

/// For when layouts are settled.
pub const FIRST: &[Rule] = &[Rule("pooling with the channels first", pool_channels_first)];

pub const RULES: &[Rule] = &[Rule("pooling one axis at a time", pool_by_axes)];

/// Emits the pooling `node` for an `x` whose spatial axes start at `first`.
fn by_axes(node: NodeRef<'_>, x: Val<'_>, first: usize, b: &Builder<'_>) -> Option<Name> {
    let (pool, axes) = (
        f32_result(node).and(node.op::<Pool>()).filter(|_| node.output(1).is_none())?,
        node.geometry::<Pool>()?,
    );
    let (mut shape, mut value) = (x.shape()?.to_vec(), x.name().clone());
    for (index, axis) in axes.iter().enumerate() {
        if axis.kernel != 1 || axis.stride != 1 || axis.input != axis.output {
            let (before, after) = (&shape[..first + index], &shape[first + index + 1..]);
            let lines = b.reshape(&value, &[Dim::product(before), axis.input.clone(), Dim::product(after)]);
            let window = pool.window.of_axes(index..index + 1, axes.len());
            value = b.revise(node.node(), Pool { window, ..pool.clone() }, lines).out();
            shape[first + index] = axis.output.clone();
        }
    }
    Some(b.reshape(&value, &shape))
}

/// A pooling with no convolution on either side needs neither of its transposes.
fn pool_channels_first(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (pooled, after) = transposed(root.output(0)?)?;
    let node = pooled.single_use()?.made_by_op::<Pool>()?;
    let (x, before) = transposed(node.input(0)?.single_use()?)?;
    (before == to_channels_last(before.len()) && after == to_channels_first(after.len())).then_some(())?;
    // On short lines, vectors would be mostly empty.
    let [width, channels] = [x.rank()? - 1, 1].map(|axis| x.shape().and_then(|shape| shape[axis].as_const()));
    (width.is_none_or(|width| width >= 32) || channels.is_some_and(|channels| channels < 8)).then_some(())?;
    replace_with(b, &by_axes(node, x, 2, b)?)
}

fn pool_by_axes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (axes, x) = (root.geometry::<Pool>().filter(|axes| axes.len() > 1)?, root.input(0)?);
    // The loads for each output: of one pass, and of a pass for each axis with two more for its store.
    let (mut together, mut apart) = (1.0, 0.0);
    for axis in axes {
        let taps = axis.kernel.as_const()? as f64;
        (together, apart) = (together * taps, apart * axis.stride as f64 + taps + 2.0);
    }
    let is_narrow = x.shape()?.last()?.as_const().is_some_and(|channels| channels < 4);
    (is_narrow || together > 1.25 * apart).then_some(())?;
    replace_with(b, &by_axes(root, x, 1, b)?)
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_lone_pooling_needs_no_transposes() {
        rule("pooling with the channels first")
            .turns(
                "(float[n, 9, 7, 33] x) => (y) {
                    y = AveragePool<kernel_shape = [3, 2], strides = [2, 3], pads = [1, 0, 2, 1], ceil_mode = 1>(x)
                }",
            )
            .into("Pool Pool")
            .but_not_with("33", "6");
    }

    #[test]
    fn a_large_window_is_pooled_by_its_sides() {
        rule("pooling one axis at a time")
            .turns(
                "(float[1, 8, 9, 9] x, float[8, 8, 1, 1] W) => (y) {
                    c = Conv(x, W)  y = MaxPool<kernel_shape = [5, 5], pads = [2, 1, 0, 2]>(c)
                }",
            )
            .into("Transpose Conv Pool Pool Transpose")
            .but_not_with("[5, 5]", "[3, 3]")
            .but_not_with(
                "(y) {\n                    c = Conv(x, W)  y =",
                "(y, i) { c = Conv(x, W)  y, i =",
            );
    }
}
