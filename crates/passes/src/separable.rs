//! Running a depthwise convolution together with its neighbours.

use sardonyx_ir::{Builder, Name, NodeRef, Rule, Val};
use sardonyx_ops::fused::conv::{Conv, WHOLE};
use sardonyx_ops::fused::epilogue::{BIAS, FIRST_OWN_INPUT, RESIDUAL};
use sardonyx_ops::fused::separable::EARLIER_STAGES;
use sardonyx_ops::support::window::WINDOW_ATTRIBUTES;

use crate::matching::{f32_result, inputs_of, is_pointwise, replace_with};

pub const RULES: &[Rule] = &[Rule("fusing a depthwise convolution with its neighbours", fuse_neighbours)];

/// The groups and the shape of the weights of a convolution that can be a stage.
fn stage_filter(node: NodeRef<'_>) -> Option<(usize, &[usize])> {
    let (filter, weights) = (node.op::<Conv>()?.filter, node.input(1)?.constant()?.shape());
    let fits = !filter.transposed
        && weights.len() >= 4
        && weights[0] > 1
        && weights[1] > 0
        && node.input(WHOLE).is_none();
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
        .filter(|node| (RESIDUAL..FIRST_OWN_INPUT).all(|index| node.input(index).is_none()))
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

    let mut stages: Vec<NodeRef<'_>> = expansion.into_iter().chain([depthwise]).chain(projection).collect();
    let x = stages[0].input(0)?;
    let last = stages.pop()?;
    let mut inputs: Vec<Name> = inputs_of(last, FIRST_OWN_INPUT)[..FIRST_OWN_INPUT].to_vec();
    inputs[0] = x.name().clone();
    stages.iter().for_each(|stage| inputs.extend_from_slice(&inputs_of(*stage, BIAS + 1)[1..=BIAS]));
    let node = b
        .op("sardonyx.Separable", &Vec::from_iter(&inputs))
        .attrs_of(depthwise.node(), WINDOW_ATTRIBUTES)
        .attr("expands", expansion.is_some())
        .attr("projects", projection.is_some());
    let mut node = last.op::<Conv>()?.epilogue.write(node);
    for (stage, prefix) in stages.iter().zip(EARLIER_STAGES) {
        node = stage.op::<Conv>()?.epilogue.write_as(node, prefix);
    }
    replace_with(b, &node.out())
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
