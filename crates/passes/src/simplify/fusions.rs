//! Fusions into standard operators. The engine declines those that the model's opset lacks.

use sardonyx_dim::Dim;
use sardonyx_ir::model::AttributeValue;
use sardonyx_ir::{Builder, Name, NodeRef, Rule, Val};
use sardonyx_ops::standard::convolution::Conv;
use sardonyx_ops::standard::elementwise::BinaryFunction::{Add, Mul};
use sardonyx_ops::standard::linear::MatMul;
use sardonyx_ops::standard::normalize::{BatchNormalization, LayerNormalization};
use sardonyx_tensor::DType;

use crate::matching::{f32_result, inputs_of, is_moderate, made_as, rebuilt, replace_with, zero_padded};
use crate::norm::recognise;
use crate::operators::{MatchNode, MatchValue};

pub const RULES: &[Rule] = &[
    Rule("folding a batch normalisation", fold_batch_norm),
    Rule("folding a factor or bias into a convolution", fold_channel_constant),
    Rule("padding inside a convolution", absorb_padding),
    Rule("fusing a product and a sum", fuse_gemm),
    Rule("fusing a normalisation", fuse_norm),
    Rule("fusing a norm's bias", fuse_norm_bias),
];

fn int_attribute(node: NodeRef<'_>, name: &str) -> Option<i64> {
    if let AttributeValue::Int(value) = node.node().attribute(name)? { Some(*value) } else { None }
}

/// A constant that will be an initializer, unlike a weight that is dequantised during the run.
fn stored(value: Val<'_>) -> Option<Val<'_>> {
    (value.constant().is_some() && value.producer().is_none()).then_some(value)
}

/// A convolution with stored weights, whose result is being scaled and shifted for each channel.
struct Filter<'g> {
    node: NodeRef<'g>,
    inputs: Vec<Name>,
    /// The shape in which a value for each channel broadcasts against the weights.
    channel_shape: Vec<i64>,
}

impl<'g> Filter<'g> {
    fn computing(value: Val<'g>) -> Option<Self> {
        let node = value.single_use()?.producer()?;
        let filter = &node.op::<Conv>()?.0.filter;
        let axis = if filter.transposed { (filter.groups == 1).then_some(1)? } else { 0 };
        f32_result(node)?;
        node.input(2).is_none_or(|bias| stored(bias).is_some()).then_some(())?;
        let mut channel_shape = vec![1; stored(node.input(1)?)?.rank()?];
        *channel_shape.get_mut(axis)? = -1;
        Some(Self { node, inputs: inputs_of(node, 3), channel_shape })
    }

    fn scale(&mut self, b: &Builder<'_>, factors: &Name) {
        let shaped = b.apply("Reshape", &[factors, &b.ints(&self.channel_shape)]);
        self.inputs[1] = b.apply("Mul", &[&self.inputs[1], &shaped]);
        if !self.inputs[2].is_empty() {
            self.inputs[2] = b.apply("Mul", &[&self.inputs[2], factors]);
        }
    }

    fn shift(&mut self, b: &Builder<'_>, addends: &Name) {
        let bias = &mut self.inputs[2];
        *bias = if bias.is_empty() { addends.clone() } else { b.apply("Add", &[bias, addends]) };
    }

    fn finish(mut self, b: &Builder<'_>) -> Option<()> {
        self.inputs.retain(|name| !name.is_empty());
        replace_with(b, &rebuilt(b, self.node, &self.inputs).out())
    }
}

fn fold_batch_norm(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let mut filter = Filter::computing(root.only_op::<BatchNormalization>()?.input(0)?)?;
    let is_inference =
        root.node().outputs.len() == 1 && int_attribute(root, "training_mode").unwrap_or(0) == 0;
    (is_inference && root.opset()? >= 7).then_some(())?;
    let vector = |index| Some(stored(root.input(index)?).filter(|x| x.rank() == Some(1))?.name());
    let (scale, bias, mean, variance) = (vector(1)?, vector(2)?, vector(3)?, vector(4)?);
    let epsilon =
        if let Some(AttributeValue::Float(own)) = root.node().attribute("epsilon") { *own } else { 1e-5 };
    let padded = b.apply("Add", &[variance, &b.scalar(epsilon.into(), DType::F32)]);
    let factors = b.apply("Div", &[scale, &b.apply("Sqrt", &[&padded])]);
    filter.scale(b, &factors);
    filter.shift(b, &b.apply("Sub", &[bias, &b.apply("Mul", &[mean, &factors])]));
    filter.finish(b)
}

fn fold_channel_constant(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    root.binary(Mul).or(root.binary(Add))?.either_way().find_map(|(x, operand)| {
        let (own, shape) = (stored(operand)?.shape()?, x.shape()?);
        let mut filter = Filter::computing(x)?;
        let (skipped, channels) = (shape.len().checked_sub(own.len())?, shape.get(1)?.as_const()?);
        own.iter()
            .zip(skipped..)
            .all(|(size, axis)| *size == 1 || (axis == 1 && *size == channels))
            .then_some(())?;
        if !is_moderate(operand) {
            return root.decline("the constant is so large that it may be there to round or to mask");
        }
        let flat = b.apply("Reshape", &[operand.name(), &b.ints(&[-1])]);
        let vector = b.apply("Expand", &[&flat, &b.ints(&[channels])]);
        if root.binary(Mul).is_some() {
            filter.scale(b, &vector)
        } else {
            filter.shift(b, &vector)
        }
        filter.finish(b)
    })
}

fn absorb_padding(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (x, added) =
        zero_padded(root.op::<Conv>().filter(|conv| !conv.0.filter.transposed).and(root.input(0))?)?;
    let [[0, 0], [0, 0], spatial @ ..] = &added[..] else { return None };
    if root.node().attribute("auto_pad").is_some_and(|mode| *mode != "NOTSET".into()) {
        return root.decline("the convolution chooses its own padding");
    }
    let mut pads =
        Vec::from_iter([0, 1].iter().flat_map(|&end| spatial.iter().map(move |axis| axis[end] as i64)));
    if let Some(AttributeValue::Ints(own)) = root.node().attribute("pads") {
        pads.iter_mut().zip(own).for_each(|(pad, own)| *pad = pad.saturating_add(*own));
    }
    let mut inputs = inputs_of(root, 2);
    inputs[0] = x.name().clone();
    replace_with(b, &rebuilt(b, root, &inputs).attr("pads", pads).out())
}

fn fuse_gemm(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    f32_result(root.binary(Add)?)?;
    root.either_way().find_map(|(product, addend)| {
        let node = product.single_use()?.made_by_op::<MatMul>()?;
        let (left, right) = (node.input(0)?, node.input(1)?);
        ((left.rank()?, right.rank()?) == (2, 2) && root.opset()? >= 7).then_some(())?;
        root.same_shape(product.shape()?, root.output(0)?.shape()?).then_some(())?;
        replace_with(b, &b.apply("Gemm", &[left.name(), right.name(), addend.name()]))
    })
}

/// Whether `operand` has one value for each element of a row that starts at `axis`.
fn spans_row(root: NodeRef<'_>, operand: Val<'_>, axis: usize) -> Option<()> {
    let row: &[Dim] = root.output(0)?.shape()?.get(axis..)?;
    root.same_shape(operand.shape()?, row).then_some(())
}

fn fuse_norm(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    root.binary(Mul)?.either_way().find_map(|(normalised, scale)| {
        let norm = recognise(normalised.single_use()?.producer()?)?;
        spans_row(root, scale, norm.axis)?;
        // Sessions accept these operators in older opsets too, as files use them there, but checkers do not.
        let (operator, since) =
            if norm.is_centred { ("LayerNormalization", 17) } else { ("RMSNormalization", 23) };
        (root.opset()? >= since).then_some(())?;
        let fused = b.op(operator, &[norm.x.name(), scale.name()]);
        replace_with(b, &fused.attr("axis", norm.axis).attr("epsilon", norm.epsilon).out())
    })
}

fn fuse_norm_bias(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    root.binary(Add)?.either_way().find_map(|(normalised, bias)| {
        let (norm, parsed) = made_as::<LayerNormalization>(normalised.single_use()?)?;
        (!parsed.rms && norm.input(2).is_none() && norm.node().outputs.len() == 1).then_some(())?;
        let axis = parsed.axis.checked_rem_euclid(normalised.rank()? as i64)?;
        spans_row(root, bias, axis as usize)?;
        replace_with(
            b,
            &b.like(norm.node(), &[norm.input(0)?.name(), norm.input(1)?.name(), bias.name()]).out(),
        )
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::file_rule;

    #[test]
    fn a_batch_norm_joins_the_weights() {
        file_rule("folding a batch normalisation")
            .turns(
                "(float[1, 2, 4, 4] x, float[2, 2, 1, 1] W, float[2] Scale, float[2] Bias, float[2] Mean) => (y)
                 <float[2] variance = {0.5, 2}> {
                    c = Conv(x, W)  y = BatchNormalization(c, Scale, Bias, Mean, variance)
                }",
            )
            .into("Conv")
            .but_not_with("(y)", "(y, c)")
            .but_not_with("Mean", "mean");
    }

    #[test]
    fn a_moderate_constant_for_each_channel_joins_the_bias() {
        file_rule("folding a factor or bias into a convolution")
            .turns(
                "(float[1, 2, 2, 2] x, float[2, 2, 1, 1] W, float[2] B) => (y) <float[2, 1, 1] added = {1, 2}> {
                    c = Conv(x, W, B)  y = Add(c, added)
                }",
            )
            .into("Conv")
            .but_not_with("float[2, 1, 1] added", "float[2] added")
            .but_not_with("{1, 2}", "{1, 12582912}");
    }

    #[test]
    fn only_zeros_are_padded_inside_a_convolution() {
        file_rule("padding inside a convolution")
            .turns(
                "(float[1, 2, 6, 6] x, float[2, 2, 3, 3] W) => (y) <int64[8] pads = {0, 0, 1, 2, 0, 0, 2, 1}> {
                    p = Pad(x, pads)  y = Conv<pads = [1, 0, 0, 1]>(p, W)
                }",
            )
            .into("Conv")
            .but_not_with("Pad(", r#"Pad<mode = "edge">("#)
            .but_not_with("pads = [1, 0, 0, 1]", r#"auto_pad = "SAME_UPPER""#);
    }

    #[test]
    fn a_product_of_matrices_and_a_sum_are_a_gemm() {
        file_rule("fusing a product and a sum")
            .turns("(float[4, 8] x, float[8, 8] W, float[8] B) => (y) { p = MatMul(x, W)  y = Add(p, B) }")
            .into("Gemm")
            .but_not_with("[4, 8]", "[2, 4, 8]");
    }

    #[test]
    fn arithmetic_with_a_scale_is_a_layer_norm() {
        file_rule("fusing a normalisation")
            .turns(
                "(float[8, 8] x, float[8] Gain) => (y) <int64[1] last = {-1}, float two = {2}, float tiny = {1e-5}> {
                    mean = ReduceMean(x, last)  centred = Sub(x, mean)  square = Pow(centred, two)
                    variance = ReduceMean(square, last)  padded = Add(variance, tiny)  deviation = Sqrt(padded)
                    n = Div(centred, deviation)  y = Mul(n, Gain)
                }",
            )
            .into("LayerNormalization")
            .but_not_with("float[8] Gain", "float[8, 1] Gain");
    }

    #[test]
    fn a_bias_joins_a_norm_that_has_none() {
        file_rule("fusing a norm's bias")
            .turns(
                "(float[n, 8] x, float[8] Gain, float[8] Bias) => (y) {
                    n = LayerNormalization(x, Gain)  y = Add(n, Bias)
                }",
            )
            .into("LayerNormalization")
            .but_not_with("(x, Gain)", "(x, Gain, Gain)");
    }
}
