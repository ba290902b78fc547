//! Parallel branches that are added become one convolution. Networks such as RepVGG, MobileOne and FastViT are trained
//! with a large kernel, a small one and a batch norm side by side, and are often exported that way.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Inputs, Name, NodeRef, Rule, Val};
use sardonyx_ops::fused::{Conv, Epilogue, ProductInputs};
use sardonyx_ops::standard::elementwise::BinaryFunction::{Add, Mul};
use sardonyx_ops::support::window::SlidingAxis;

use crate::matching::{f32_result, is_moderate, made_as, replace_with};
use crate::operators::{MatchNode, MatchValue};

pub const RULES: &[Rule] = &[
    Rule("adding a smaller kernel to a larger one", add_kernels),
    Rule("adding a scaled input to a kernel", add_scaled_input),
];

/// A convolution with constant weights and at most a bias, whose result only the root reads.
struct Branch<'g> {
    node: NodeRef<'g>,
    conv: &'g Conv,
    axes: &'g [SlidingAxis],
    inputs: ProductInputs,
}

impl<'g> Branch<'g> {
    fn computing(value: Val<'g>, root: NodeRef<'_>) -> Option<Self> {
        let (node, conv) = made_as::<Conv>(value.single_use()?)?;
        let inputs = ProductInputs::of(node.node());
        let is_plain =
            conv.epilogue == Epilogue::NOTHING && !inputs.has_matrices() && conv.first_channel.is_none();
        let is_whole = root.same_shape(value.shape()?, f32_result(root)?.shape()?);
        (is_plain && is_whole && !conv.filter.transposed).then_some(())?;
        Some(Self { node, conv, axes: node.geometry::<Conv>()?, inputs })
    }

    fn has_moderate_constants(&self) -> bool {
        (1..3).filter_map(|index| self.node.input(index)).all(is_moderate)
    }

    /// The pads that put a window on this one's taps. `own` gives its size and its padding in front on each axis.
    fn pads_around(&self, own: impl Fn(usize) -> Option<[i64; 2]>) -> Option<Vec<i64>> {
        let (mut before, mut after) = (vec![0, 0], vec![0, 0]);
        for (index, axis) in self.axes.iter().enumerate() {
            let ([kernel, pad], step) = (own(index)?, axis.dilation as i64);
            let offset = Some(axis.pad_begin.as_const()? - pad).filter(|offset| offset % step == 0)? / step;
            before.push(offset);
            after.push(axis.kernel.as_const()? - kernel - offset);
        }
        Some([before, after].concat()).filter(|pads| pads.iter().all(|&pad| pad >= 0))
    }

    fn finish(mut self, weights: &Name, pads: &[i64], bias: &Name, b: &Builder<'_>) -> Option<()> {
        self.inputs.right = b.apply("Add", &[&self.inputs.right, &b.apply("Pad", &[weights, &b.ints(pads)])]);
        if !bias.is_empty() {
            let own = &self.inputs.bias;
            self.inputs.bias = if own.is_empty() { bias.clone() } else { b.apply("Add", &[own, bias]) };
        }
        replace_with(b, &b.revise(self.node.node(), self.conv.clone(), self.inputs.into()).out())
    }
}

fn add_kernels(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    root.binary(Add)?.either_way().find_map(|(large, small)| {
        let (large, small) = (Branch::computing(large, root)?, Branch::computing(small, root)?);
        (large.inputs.left == small.inputs.left && large.conv.filter.groups == small.conv.filter.groups)
            .then_some(())?;
        let pads = large.pads_around(|index| {
            let (outer, inner) = (&large.axes[index], &small.axes[index]);
            let is_aligned =
                inner.stride == outer.stride && (inner.dilation == outer.dilation || inner.kernel == 1);
            is_aligned.then_some([inner.kernel.as_const()?, inner.pad_begin.as_const()?])
        })?;
        (large.has_moderate_constants() && small.has_moderate_constants()).then_some(())?;
        large.finish(&small.inputs.right, &pads, &small.inputs.bias, b)
    })
}

fn add_scaled_input(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    root.binary(Add)?.either_way().find_map(|(convolved, affine)| {
        let (sum, branch) = (affine.single_use()?.made_by_binary(Add)?, Branch::computing(convolved, root)?);
        let (x, weights) = (branch.node.input(0)?, branch.node.input(1)?.constant()?.shape());
        let (channels, per_group) = (weights[0], weights[1]);
        let is_per_channel = |value: Val<'_>| {
            let fits = value
                .constant()
                .is_some_and(|own| own.len() == channels && own.shape().last() == Some(&channels));
            fits && is_moderate(value)
        };
        let (product, shift) = sum.either_way().find(|&(_, shift)| is_per_channel(shift))?;
        let product = product.single_use()?.made_by_binary(Mul)?;
        let (_, scale) = product.either_way().find(|&(own, scale)| own == x && is_per_channel(scale))?;
        let pads = branch.pads_around(|index| (branch.axes[index].stride == 1).then_some([1, 0]))?;
        (root.same_shape(x.shape()?, convolved.shape()?) && branch.has_moderate_constants()).then_some(())?;

        // Each output channel reads the input channel at its own place in its group.
        let square = b.apply("ConstantOfShape", &[&b.ints(&[per_group as i64; 2])]);
        let own = b.apply(
            "Tile",
            &[&b.apply("EyeLike", &[&square]), &b.ints(&[branch.conv.filter.groups as i64, 1])],
        );
        let mut shape = vec![Dim::ONE; weights.len()];
        shape[0] = channels.into();
        let (scale, bias) = (b.reshape(scale.name(), &shape), b.reshape(shift.name(), &shape[..1]));
        shape[1] = per_group.into();
        branch.finish(&b.apply("Mul", &[&b.reshape(&own, &shape), &scale]), &pads, &bias, b)
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_kernel_that_lies_on_another_ones_taps_joins_it() {
        rule("adding a smaller kernel to a larger one")
            .turns(
                "(float[1, 4, 9, 9] x, float[1, 4, 9, 9] z, float[6, 2, 3, 5] K, float[6, 2, 1, 3] L, float[6] B) => (y) {
                    a = Conv<group = 2, strides = [2, 2], dilations = [2, 1], pads = [2, 2, 2, 2]>(x, K)
                    b = Conv<group = 2, strides = [2, 2], dilations = [1, 1], pads = [0, 2, 0, 0]>(x, L, B)
                    s = Add(b, a)  y = Relu(s)
                }",
            )
            .into("Transpose Conv Transpose")
            .but_not_with("(x, L", "(z, L")
            .but_not_with("(y)", "(y, b)")
            .but_not_with("pads = [2, 2, 2, 2]", "pads = [1, 2, 3, 2]")
            .but_not_with("pads = [2, 2, 2, 2]", "pads = [2, 1, 2, 3]")
            .but_not_with("[1, 1], pads = [0, 2, 0, 0]", "[1, 2], pads = [0, 2, 0, 2]");
    }

    #[test]
    fn a_batch_norm_of_the_input_joins_the_tap_that_reads_the_same_pixel() {
        rule("adding a scaled input to a kernel")
            .turns(
                "(float[1, 6, 7, 7] x, float[6, 3, 3, 3] K, float[6, 1, 1] S, float[6, 1, 1] T) => (y) {
                    p = MaxPool<kernel_shape = [2, 2]>(x)  c = Conv<group = 2, pads = [1, 2, 1, 0]>(p, K)
                    m = Mul(p, S)  n = Add(m, T)  y = Add(c, n)
                }",
            )
            .into("Transpose Pool Conv Transpose")
            .but_not_with("[6, 1, 1] S", "[6, 1] S")
            .but_not_with("pads = [1, 2, 1, 0]", "dilations = [2, 1], pads = [1, 2, 3, 0]");
    }
}
