//! Keeping the channels last between convolutions.
//!
//! Each convolution comes with a transpose on either side. These rules move the one after it down through
//! whatever works in any layout, until it meets the one before the next convolution and they cancel.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Mark, Name, NodeRef, Rule, Val};
use sardonyx_ops::fused::{Moments, Norm};
use sardonyx_ops::standard::cast::Cast;
use sardonyx_ops::standard::elementwise::{Binary, Classify, Clip, Invert, Pow, Unary, Where};
use sardonyx_ops::standard::image::Resize;
use sardonyx_ops::standard::movement::{Concat, Pad, Slice, Split, Transpose};
use sardonyx_ops::standard::quantize::{DequantizeLinear, QuantizeLinear};
use sardonyx_ops::standard::shape::Reshape;
use sardonyx_ops::support::window::{to_channels_first, to_channels_last};

use crate::matching::{
    f32_result, inputs_of, rebuilt, reduced_axes, replace_with, reshaped, transposed, with_rank,
};
use crate::operators::{MatchNode, is_op};

pub const RULES: &[Rule] = &[
    Rule("keeping channels last through element-wise work", sink_through_elementwise),
    Rule("keeping channels last through an operator with axes", sink_through_axes),
    Rule("keeping channels last through a reduction", sink_through_reduction),
    Rule("keeping channels last through a shuffle", sink_through_shuffle),
    Rule("keeping channels last through a normalisation", sink_through_norm),
];

/// The channels-last value that `value` is the channels-first form of.
fn channels_last_source(value: Val<'_>) -> Option<Val<'_>> {
    let (source, perm) = transposed(value)?;
    (perm.len() >= 3 && perm == to_channels_first(perm.len())).then_some(source)
}

fn is_wanted_channels_last(value: Val<'_>) -> bool {
    value
        .users()
        .any(|user| user.geometry::<Transpose>().is_some_and(|perm| *perm == to_channels_last(perm.len())))
}

/// The first `count` inputs of the root with their channels last, if at least one already is so and
/// converting the others costs no more than it saves.
fn converted_operands(root: NodeRef<'_>, count: usize, b: &Builder<'_>) -> Option<Vec<Name>> {
    let (output, operands) =
        (root.output(0)?, (0..count).map(|index| root.input(index)).collect::<Option<Vec<_>>>()?);
    // With three axes the two layouts are each other's transpose, so a node could be converted back and forth.
    let rank = output.rank().filter(|_| !root.node().has_mark(Mark::ChannelsLast))?;
    operands.iter().find(|operand| {
        operand.rank() == Some(rank)
            && operand.constant().is_none()
            && channels_last_source(**operand).is_some()
    })?;
    let mut inputs = inputs_of(root, count);
    for (input, operand) in inputs.iter_mut().zip(operands) {
        let own = operand.shape()?;
        if let Some(source) = channels_last_source(operand).filter(|_| own.len() == rank) {
            *input = source.name().clone();
        } else if own.iter().any(|size| *size != 1) {
            let shape: Vec<Dim> = with_rank(own, rank);
            let is_free =
                operand.constant().is_some() || shape[1] == 1 || shape[2..].iter().all(|size| *size == 1);
            (is_free || is_wanted_channels_last(operand) || is_wanted_channels_last(output)).then_some(())?;
            *input = b.transpose(&b.reshape(input, &shape), &to_channels_last(rank));
        }
    }
    Some(inputs)
}

/// Defines the root's outputs as the channels-first forms of `results`.
fn define_channels_first(root: NodeRef<'_>, results: &[Name], b: &Builder<'_>) -> Option<()> {
    let perm = to_channels_first(root.output(0)?.rank()?);
    results.iter().enumerate().for_each(|(index, result)| b.define(index, &b.transpose(result, &perm)));
    Some(())
}

fn sink_through_elementwise(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let is_per_tensor = || {
        (1..3)
            .filter_map(|index| root.input(index))
            .all(|x| x.shape().is_some_and(|s| s.iter().all(|size| *size == 1)))
    };
    let count = match root {
        // Before opset 7 these attributes aligned the operands by an axis.
        _ if root.node().attribute("broadcast").is_some() => return None,
        _ if is_op!(root, Unary | Cast | Clip | Classify | Invert) => 1,
        _ if is_op!(root, QuantizeLinear | DequantizeLinear) && is_per_tensor() => 1,
        _ if is_op!(root, Binary | Pow) => 2,
        _ if is_op!(root, Where) => 3,
        _ => return None,
    };
    let inputs = converted_operands(root, count, b)?;
    define_channels_first(root, &[rebuilt(b, root, &inputs).marked(Mark::ChannelsLast).out()], b)
}

fn sink_through_axes(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let rank = root.output(0)?.rank().filter(|&rank| rank >= 3)?;
    if let Some(&axis) = root.geometry::<Concat>() {
        let inputs = converted_operands(root, root.node().inputs.len(), b)?;
        return define_channels_first(
            root,
            &[rebuilt(b, root, &inputs)
                .marked(Mark::ChannelsLast)
                .attr("axis", to_channels_first(rank)[axis])
                .out()],
            b,
        );
    }
    let x = channels_last_source(root.input(0)?)?.name();
    // One formula for each axis, reordered for the channels-last tensor.
    let reordered =
        |of_axis: &dyn Fn(usize) -> Dim| to_channels_last(rank).into_iter().map(of_axis).collect::<Vec<_>>();
    let results = if let Some(split) = root.geometry::<Split>() {
        b.op("Split", &[x, &b.dims(&split.lengths)])
            .attr("axis", to_channels_first(rank)[split.axis])
            .outs(split.lengths.len())
    } else if let Some(axes) = root.geometry::<Slice>() {
        axes.iter().all(|axis| axis.step.as_const().is_some_and(|step| step > 0)).then_some(())?;
        let starts = reordered(&|axis| axes[axis].start.clone());
        let ends = reordered(&|axis| &axes[axis].start + &axes[axis].length * &axes[axis].step);
        let steps = reordered(&|axis| axes[axis].step.clone());
        b.op("Slice", &[x, &b.dims(&starts), &b.dims(&ends), &Name::default(), &b.dims(&steps)]).outs(1)
    } else if let Some(changes) = root.geometry::<Pad>().filter(|_| root.node().attribute("value").is_none())
    {
        let pads = [0, 1].map(|end| reordered(&|axis| changes[axis][end].clone())).concat();
        b.op("Pad", &[x, &b.dims(&pads), &inputs_of(root, 3)[2]]).attrs_of(root.node(), &["mode"]).outs(1)
    } else {
        vec![resized_channels_last(root, x, rank, b)?]
    };
    define_channels_first(root, &results, b)
}

/// A Resize of opset 11 or later, on the channels-last `x`.
fn resized_channels_last(root: NodeRef<'_>, x: &Name, rank: usize, b: &Builder<'_>) -> Option<Name> {
    let mut inputs = inputs_of(root.only_op::<Resize>().filter(|_| root.node().inputs.len() > 2)?, 0);
    root.node().attribute("axes").is_none().then_some(())?;
    // A result that only the caller reads is mostly an enlargement, as of a segmentation, so the input is less to transpose.
    root.output(0)?.users().next()?;
    inputs[0] = x.clone();
    let order: Vec<i64> = to_channels_last(rank).into_iter().map(|axis| axis as i64).collect();
    for (index, input) in inputs.iter_mut().enumerate().skip(1) {
        let Some(per_axis) = root.input(index).filter(|vector| vector.shape() != Some(&[Dim::ZERO])) else {
            continue;
        };
        per_axis.shape().filter(|shape| *shape == [Dim::from(rank)] && per_axis.descriptor().is_known())?;
        *input = b.apply("Gather", &[input, &b.ints(&order)]);
    }
    Some(rebuilt(b, root, &inputs).out())
}

fn sink_through_reduction(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let ((axes, keeps), source) = (reduced_axes(root)?, channels_last_source(root.input(0)?)?);
    let perm = to_channels_first(source.rank()?);
    let moved: Vec<i64> = axes.iter().map(|&axis| perm[axis] as i64).collect();
    (!moved.is_empty()).then_some(())?;
    let reduced = b.apply(&root.node().op_type, &[source.name(), &b.ints(&moved)]);
    let result = b.transpose(&reduced, &perm);
    replace_with(b, &if keeps { result } else { b.reshape(&result, root.output(0)?.shape()?) })
}

/// Instance normalisation, or group normalisation on a reshape to `[batch, groups, …]`.
fn sink_through_norm(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (norm, grouped) = (f32_result(root).and(root.op::<Norm>())?, root.input(0)?);
    let is_bare = (1..4).all(|index| root.input(index).or(root.output(index)).is_none());
    (is_bare && !norm.rms && root.geometry::<Norm>() == Some(&2)).then_some(())?;
    let image = reshaped(grouped).unwrap_or(grouped);
    let (x, shape) = (channels_last_source(image)?.name(), grouped.shape()?);
    let (groups, channels) =
        (shape[1].as_const().filter(|&groups| groups > 0)?, image.shape()?[1].as_const()?);
    (channels % groups == 0 && root.same_shape(&shape[..1], &image.shape()?[..1])).then_some(())?;
    let moments = b.emit(Moments { groups: groups as usize, epsilon: norm.epsilon }, x.clone()).outs(2);
    let y = b.apply("Mul", &[&b.apply("Sub", &[x, &moments[0]]), &moments[1]]);
    replace_with(b, &b.reshape(&b.transpose(&y, &to_channels_first(image.rank()?)), shape))
}

/// Channels that are split in two axes, which are swapped and merged again. Reshaping first has already joined
/// the swap to the transpose from channels-last; this takes them apart around the merge.
fn sink_through_shuffle(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (split, merged) = (root.only_op::<Reshape>()?.input(0)?.single_use()?, root.output(0)?.shape()?);
    let ((source, perm), rank) = (transposed(split)?, merged.len());
    let is_shuffle = rank >= 3 && perm.iter().copied().eq([0, rank, rank - 1].into_iter().chain(1..rank - 1));
    (is_shuffle && split.shape()?[0] == merged[0] && split.shape()?[3..] == merged[2..]).then_some(())?;
    let swapped = b.transpose(source.name(), &(0..rank - 1).chain([rank, rank - 1]).collect::<Vec<_>>());
    let shape: Vec<Dim> = to_channels_last(rank).into_iter().map(|axis| merged[axis].clone()).collect();
    define_channels_first(root, &[b.reshape(&swapped, &shape)], b)
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn elementwise_work_stays_between_convolutions() {
        rule("keeping channels last through element-wise work")
            .turns(
                "(float[1, 8, 4, 4] x, float[8, 8, 1, 1] W, float[8, 1, 1] Floor) => (y) {
                    a = Conv(x, W)  b = Max(a, Floor)  y = Conv(b, W)
                }",
            )
            .into("Transpose Conv Max Conv Transpose")
            .but_not_with("Max(a, Floor)", "Softmax(a)");
    }

    #[test]
    fn a_slice_stays_between_convolutions_unless_it_reverses() {
        rule("keeping channels last through an operator with axes")
            .turns(
                "(float[1, 8, 4, 4] x, float[8, 8, 2, 2] W) => (y)
                 <int64[1] start = {1}, int64[1] end = {3}, int64[1] step = {1}, int64[1] axis = {2}> {
                    a = Conv(x, W)  b = Slice(a, start, end, axis, step)  y = Conv(b, W)
                }",
            )
            .into("Transpose Conv Slice Conv Transpose")
            .but_not_with("end = {3}, int64[1] step = {1}", "end = {-9}, int64[1] step = {-1}");
    }

    #[test]
    fn a_reduction_reads_channels_last() {
        rule("keeping channels last through a reduction")
            .turns(
                "(float[1, 8, 4, 4] x, float[8, 8, 1, 1] W) => (y) <int64[2] axes = {2, 3}> {
                    a = Conv(x, W)  y = ReduceMean<keepdims = 0>(a, axes)
                }",
            )
            .into("Transpose Conv ReduceMean")
            .but_not_with("Conv(x, W)", "Transpose<perm = [0, 2, 1, 3]>(x)");
    }

    #[test]
    fn a_shuffle_of_channels_stays_between_convolutions() {
        rule("keeping channels last through a shuffle")
            .turns(
                "(float[1, 8, 4, 4] x, float[8, 8, 1, 1] W) => (y)
                 <int64[5] split = {1, 2, 4, 4, 4}, int64[4] merged = {1, 8, 4, 4}> {
                    a = Conv(x, W)  s = Reshape(a, split)  t = Transpose<perm = [0, 2, 1, 3, 4]>(s)
                    b = Reshape(t, merged)  y = Conv(b, W)
                }",
            )
            .into("Transpose Conv Transpose Conv Transpose")
            .but_not_with("0, 2, 1, 3, 4", "0, 2, 1, 4, 3");
    }

    #[test]
    fn an_instance_norm_reads_channels_last() {
        rule("keeping channels last through a normalisation")
            .turns(
                "(float[1, 8, 4, 4] x, float[8, 8, 1, 1] W, float[8] Scale, float[8] Bias, float[4] Row) => (y) {
                    a = Conv(x, W)  y = InstanceNormalization(a, Scale, Bias)
                }",
            )
            .into("Transpose Conv Moments Chain Transpose")
            .but_not_with("InstanceNormalization(a, Scale, Bias)", "LayerNormalization(a, Row)");
    }
}
