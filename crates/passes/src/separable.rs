//! Running a depthwise convolution together with its neighbours.

use sardonyx_ir::{Builder, Inputs, NodeRef, Rule, Val};
use sardonyx_ops::fused::{Conv, ProductInputs, Separable, SeparableInputs};

use crate::matching::{f32_result, is_pointwise, replace_with};
use crate::operators::is_op;

pub const RULES: &[Rule] = &[Rule("fusing a depthwise convolution with its neighbours", fuse_neighbours)];

/// The groups and the shape of the weights of a convolution that can be a stage.
fn stage_filter(node: NodeRef<'_>) -> Option<(usize, &[usize])> {
    let (&Conv { filter, first_channel, .. }, weights) = (node.op()?, node.input(1)?.constant()?.shape());
    let fits = !filter.transposed
        && weights.len() >= 4
        && weights[0] > 1
        && weights[1] > 0
        && first_channel.is_none();
    f32_result(node).filter(|_| fits).map(|_| (filter.groups, weights))
}

fn is_depthwise(node: NodeRef<'_>) -> bool {
    stage_filter(node).is_some_and(|(groups, weights)| weights[..2] == [groups, 1])
}

fn is_projection(node: NodeRef<'_>) -> bool {
    stage_filter(node).is_some_and(|(groups, _)| groups == 1) && is_pointwise(node)
}

/// The node that computes `value`, if it can be a stage other than the last.
fn earlier_stage(value: Val<'_>) -> Option<NodeRef<'_>> {
    value
        .single_use()?
        .producer()
        .filter(|node| is_op!(node, Conv) && !ProductInputs::of(node.node()).has_matrices())
}

/// The depthwise convolution whose result `node` projects.
fn depthwise_before(node: NodeRef<'_>) -> Option<NodeRef<'_>> {
    earlier_stage(node.input(0)?).filter(|before| is_projection(node) && is_depthwise(*before))
}

fn fuse_neighbours(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    // The last of the nodes speaks for them all.
    let is_last = || {
        is_depthwise(root)
            && root.output(0).is_some_and(|y| y.users().all(|user| depthwise_before(user).is_none()))
    };
    let depthwise = depthwise_before(root).or_else(|| is_last().then_some(root))?;
    let expansion = earlier_stage(depthwise.input(0)?).filter(|node| is_projection(*node));
    let projection = is_projection(root).then_some(root);
    (root != depthwise || expansion.is_some()).then_some(())?;

    let stages = Vec::from_iter(expansion.into_iter().chain([depthwise]).chain(projection));
    let epilogues: Vec<_> =
        stages.iter().map(|stage| Some(stage.op::<Conv>()?.epilogue)).collect::<Option<_>>()?;
    let separable =
        Separable::new(depthwise.op::<Conv>()?.window.clone(), &epilogues, expansion.is_some().into());
    let mut inputs = Vec::from_iter(stages.iter().map(|stage| ProductInputs::of(stage.node())));
    let product = ProductInputs { left: inputs[0].left.clone(), ..inputs.pop()? };
    let earlier = inputs.into_iter().flat_map(|stage| [stage.right, stage.bias]).collect();
    replace_with(b, &b.emit(separable, SeparableInputs { product, earlier }).out())
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_depthwise_convolution_runs_with_pointwise_neighbours() {
        rule("fusing a depthwise convolution with its neighbours")
            .turns(
                "(float[1, 8, 6, 6] x, float[16, 8, 1, 1] Up, float[16, 1, 3, 3] Own, float[16] B, float[8, 16, 1, 1] Down)
                 => (y) {
                    a = Conv(x, Up, B)  b = Relu(a)  c = Conv<group = 16, pads = [1, 1, 1, 1]>(b, Own)
                    d = Sigmoid(c)  y = Conv(d, Down)
                }",
            )
            .into("Transpose Separable Transpose")
            .but_not_with("1, 1] ", "2, 1] ")
            .but_not_with("=> (y)", "=> (y, b, d)");
    }
}
