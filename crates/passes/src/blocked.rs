//! Undoing the blocked layout of files that ONNX Runtime has optimised.
//!
//! Each of their convolutions expands to a plain one between reorderings. These rules move the reordering after it
//! down through the standard operators that such files apply to blocked images, until it meets the next and they
//! cancel.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Name, NodeRef, Rule, Val};
use sardonyx_ops::microsoft::nchwc::{Reorder, to_blocked};
use sardonyx_ops::standard::elementwise::{Binary, Clip, Unary};
use sardonyx_ops::standard::movement::Concat;

use crate::matching::{inputs_of, rebuilt, replace_with, reshaped};
use crate::operators::is_op;

pub const RULES: &[Rule] =
    &[Rule("cancelling reorderings of channels", cancel), Rule("working on plain images", sink)];

/// The plain image that `value` is the blocked form of, and the block size.
fn plain_source(value: Val<'_>) -> Option<(Val<'_>, usize)> {
    let node = value.producer()?;
    let reorder = node.op::<Reorder>().filter(|reorder| reorder.blocks)?;
    Some((node.input(0)?, reorder.block))
}

/// The same for a blocked image that has been reshaped to its true `[batch, blocks, height, width, block]`.
fn plain_source_of_split(value: Val<'_>) -> Option<Val<'_>> {
    let (source, block) = plain_source(reshaped(value)?)?;
    let [batch, channels, height, width] = <&[Dim; 4]>::try_from(source.shape()?).ok()?.clone();
    (value.shape()? == [batch, channels.floor_div(block), height, width, block.into()]).then_some(source)
}

fn cancel(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    root.op::<Reorder>().filter(|reorder| !reorder.blocks)?;
    replace_with(b, plain_source(root.input(0)?)?.0.name())
}

/// Applies element-wise work or a Concat of channels to the plain images, and blocks the result.
fn sink(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let shape = root.output(0)?.shape().filter(|shape| matches!(shape.len(), 4 | 5))?;
    let joins_channels = root.geometry::<Concat>() == Some(&1);
    (joins_channels || is_op!(root, Unary | Binary | Clip)).then_some(())?;
    let plain = |operand: Val<'_>| -> Option<Name> {
        if shape.len() == 5 {
            return Some(plain_source_of_split(operand)?.name().clone());
        }
        // Under their claimed shapes, blocked images would broadcast the wrong elements.
        let source = plain_source(operand)?.0;
        (joins_channels || root.same_shape(source.shape()?, shape)).then(|| source.name().clone())
    };
    let is_scalar = |operand: Val<'_>| {
        !joins_channels && operand.rank().is_some_and(|rank| rank <= 4) && operand.scalar().is_some()
    };
    let mut inputs = Vec::new();
    for index in 0..root.node().inputs.len() {
        inputs.push(match root.input(index) {
            Some(operand) if !is_scalar(operand) => plain(operand)?,
            _ => root.node().inputs[index].clone(),
        });
    }
    (inputs != inputs_of(root, 0)).then_some(())?;
    let result = to_blocked(b, &rebuilt(b, root, &inputs).out());
    replace_with(b, &if shape.len() == 5 { b.reshape(&result, shape) } else { result })
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn reorderings_that_meet_cancel() {
        rule("cancelling reorderings of channels")
            .turns(
                "(float[1, 16, 4, 4] x) => (y) {
                    a = com.microsoft.nchwc.ReorderInput(x)  r = Relu(a)
                    y = com.microsoft.nchwc.ReorderOutput<channels = 16>(r)
                }",
            )
            .into("Relu")
            .but_not_with("Relu(a)", "Softmax(a)");
    }

    #[test]
    fn blocked_images_are_added_as_plain_ones() {
        rule("working on plain images")
            .turns(
                "(float[1, 16, 4, 4] x, float[1, 16, 4, 4] z) => (y) {
                    a = com.microsoft.nchwc.ReorderInput(x)  b = com.microsoft.nchwc.ReorderInput(z)  s = Add(a, b)
                    y = com.microsoft.nchwc.ReorderOutput<channels = 16>(s)
                }",
            )
            .into("Add")
            .but_not_with("Add(a, b)", "Add(a, z)");
    }
}
