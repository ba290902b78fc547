//! Moving the element-wise nodes after a product or a convolution into its epilogue.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Inputs, Name, NodeRef, Rule, Val};
use sardonyx_kernels::Unary;
use sardonyx_ops::fused::epilogue::BIAS;
use sardonyx_ops::fused::{Conv, Epilogue, MatMul, ProductInputs, epilogue_of, with_epilogue};
use sardonyx_ops::standard::elementwise::BinaryFunction::{Add, Div, Mul};
use sardonyx_tensor::Tensor;

use crate::matching::{
    f32_result, function, is_moderate, replace_with, reshaped, roughly_scaled, scaled, times,
};
use crate::operators::MatchNode;

pub const RULES: &[Rule] = &[
    Rule("fusing an activation into a product", fuse_activation),
    Rule("fusing a factor into a product", fuse_factor),
    Rule("fusing a sum or gate into a product", fuse_operand),
];

/// For when epilogues are complete.
pub const FLUSH: &[Rule] = &[Rule("zeroing subnormal biases", flush_bias)];

/// A product whose result only the root reads, being given a longer epilogue.
struct Product<'g> {
    node: NodeRef<'g>,
    shape: &'g [Dim],
    inputs: ProductInputs,
    epilogue: Epilogue,
}

impl<'g> Product<'g> {
    fn computing(value: Val<'g>) -> Option<Self> {
        let node = value.single_use()?.producer()?;
        let epilogue = epilogue_of(node.shaped())?;
        f32_result(node)?;
        Some(Self { node, shape: value.shape()?, inputs: Inputs::of(node.node()), epilogue })
    }

    /// Whether the epilogue ends before its activation, with at most a factor and a bias.
    fn is_affine(&self) -> bool {
        self.epilogue.activation == Unary::Identity && !self.inputs.has_matrices()
    }

    /// Whether the epilogue ends with its activation or before.
    fn ends_by_activation(&self) -> bool {
        self.inputs.gate.is_empty() && self.inputs.addend.is_empty()
    }

    /// `operand` as a vector with a value for each column, if broadcasting makes it one.
    fn per_column(&self, operand: Val<'_>, b: &Builder<'_>) -> Option<Name> {
        let (shape, columns) = (operand.shape()?, std::slice::from_ref(self.shape.last()?));
        (shape.len() <= self.shape.len() && shape.iter().rev().skip(1).all(|size| *size == 1))
            .then_some(())?;
        match shape.last() {
            Some(length) if *length == columns[0] => Some(b.reshape(operand.name(), columns)),
            _ => operand
                .scalar()
                .map(|_| b.apply("Expand", &[&b.reshape(operand.name(), &[]), &b.dims(columns)])),
        }
    }

    fn update_bias(&mut self, change: impl FnOnce(&Name) -> Name) {
        if !self.inputs.bias.is_empty() {
            self.inputs.bias = change(&self.inputs.bias);
        }
    }

    /// The axis of constant weights that runs over the output's columns.
    fn weight_axis(&self) -> Option<usize> {
        let rank = self.node.input(1)?.constant()?.shape().len();
        match (self.node.op::<MatMul>(), self.node.op::<Conv>()) {
            (Some(product), _) => Some(rank - 1 - usize::from(product.transposed[1])),
            (_, Some(conv)) if !conv.filter.transposed => Some(0),
            (_, Some(conv)) if conv.filter.groups == 1 => Some(1),
            _ => None,
        }
    }

    fn finish(self, b: &Builder<'_>) -> Option<()> {
        replace_with(b, &with_epilogue(b, self.node.shaped(), self.epilogue, self.inputs)?.out())
    }
}

fn fuse_activation(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let activation = function(root)?;
    let x = root.input(0)?;
    let unshaped = x.single_use().and_then(reshaped);
    let mut product = Product::computing(unshaped.unwrap_or(x))?;
    (product.epilogue.activation == Unary::Identity && product.ends_by_activation()).then_some(())?;
    product.epilogue.activation = activation;
    if unshaped.is_none() {
        return product.finish(b);
    }
    let result = with_epilogue(b, product.node.shaped(), product.epilogue, product.inputs)?.out();
    replace_with(b, &b.reshape(&result, x.shape()?))
}

/// One number joins `alpha`. A constant for each column, as batch normalisation leaves, joins the weights.
fn fuse_factor(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    if let Some((x, factor)) = scaled(root.output(0)?) {
        let mut product = Product::computing(x).filter(Product::is_affine)?;
        product.epilogue.alpha *= factor as f32;
        product.update_bias(|bias| times(b, bias, factor));
        return product.finish(b);
    }
    if root.binary(Div).is_some()
        && roughly_scaled(root.output(0)?).is_some_and(|(x, _)| Product::computing(x).is_some())
    {
        return root.decline("the divisor's reciprocal is not exact");
    }
    root.binary(Mul)?.either_way().find_map(|(x, factors)| {
        let mut product = Product::computing(x).filter(Product::is_affine)?;
        let (axis, rank) = (product.weight_axis()?, product.node.input(1)?.rank()?);
        let vector = product.per_column(factors, b).filter(|_| is_moderate(factors))?;
        let mut shape = vec![Dim::ONE; rank];
        shape[axis] = product.shape.last()?.clone();
        product.inputs.right = b.apply("Mul", &[&product.inputs.right, &b.reshape(&vector, &shape)]);
        product.update_bias(|bias| b.apply("Mul", &[bias, &vector]));
        product.finish(b)
    })
}

fn fuse_operand(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let adds = root.binary(Add).or(root.binary(Mul))?.binary(Add).is_some();
    root.either_way().find_map(|(x, operand)| {
        let mut product = Product::computing(x)?;
        root.same_shape(product.shape, root.output(0)?.shape()?).then_some(())?;
        let can_be_bias = adds && product.is_affine();
        let vector = can_be_bias.then(|| product.per_column(operand, b)).flatten();
        if let Some(vector) = vector.filter(|_| product.inputs.bias.is_empty() || is_moderate(operand)) {
            product.update_bias(|bias| b.apply("Add", &[bias, &vector]));
            if product.inputs.bias.is_empty() {
                product.inputs.bias = vector;
            }
            return product.finish(b);
        }
        root.same_shape(product.shape, operand.shape()?).then_some(())?;
        let place = match adds {
            true if product.is_affine() => &mut product.inputs.residual,
            true if product.inputs.addend.is_empty() => &mut product.inputs.addend,
            false if product.ends_by_activation() => &mut product.inputs.gate,
            _ => return root.decline("the epilogue has no step left for it"),
        };
        *place = operand.name().clone();
        product.finish(b)
    })
}

/// Packing zeroes subnormal weights, which are slow to multiply by. A dead channel's bias would still hand such
/// numbers to the next layer.
fn flush_bias(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let epilogue = epilogue_of(root.shaped())?;
    let bias = root.input(BIAS)?.constant()?.load().ok()?;
    let values =
        bias.as_slice::<f32>().ok().filter(|values| values.iter().any(|value| value.is_subnormal()))?;
    let flushed: Vec<f32> =
        values.iter().map(|&value| if value.is_subnormal() { 0.0 } else { value }).collect();
    let bias = b.constant(Tensor::new(bias.shape(), flushed).ok()?);
    replace_with(
        b,
        &with_epilogue(b, root.shaped(), epilogue, ProductInputs { bias, ..Inputs::of(root.node()) })?.out(),
    )
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn an_activation_joins_a_product_that_only_it_reads() {
        rule("fusing an activation into a product")
            .turns("(float[n, 8] x, float[8, 8] W) => (y) { p = MatMul(x, W)  y = Relu(p) }")
            .into("MatMul")
            .but_not_with("(y)", "(y, p)")
            .but_not_with("p = MatMul(x, W)", "m = MatMul(x, W)  p = Mul(m, x)");
        rule("fusing an activation into a product")
            .turns("(float[n, 8] x, float[8, 8] W) => (y) { p = MatMul(x, W)  f = Flatten<axis = 0>(p)  y = Relu(f) }")
            .into("MatMul")
            .but_not_with("(y)", "(y, f)")
            .but_not_with("(y)", "(y, p)");
    }

    #[test]
    fn a_divisor_joins_a_product_only_if_its_reciprocal_is_exact() {
        rule("fusing a factor into a product")
            .turns(
                "(float[n, 8] x, float[8, 8] W, float[8] B) => (y) <float divisor = {4}> {
                    p = Gemm(x, W, B)  y = Div(p, divisor)
                }",
            )
            .into("MatMul")
            .but_not_with("{4}", "{41}")
            .but_not_with("p = Gemm(x, W, B)", "m = Gemm(x, W, B)  p = Sigmoid(m)");
    }

    #[test]
    fn a_factor_for_each_column_joins_the_weights() {
        rule("fusing a factor into a product")
            .turns(
                "(float[8, 8] x, float[8, 8] W, float[8] Factors) => (y) {
                    p = MatMul(x, W)  y = Mul(p, Factors)
                }",
            )
            .into("MatMul")
            .but_not_with("float[8] Factors", "float[8, 1] Factors");
    }

    #[test]
    fn a_residual_must_have_the_shape_of_the_product() {
        rule("fusing a sum or gate into a product")
            .turns("(float[4, 8] x, float[8, 8] W, float[4, 8] r) => (y) { p = MatMul(x, W)  y = Add(p, r) }")
            .into("MatMul")
            .but_not_with("float[4, 8] r", "float[4, 1] r")
            .but_not_with("Add", "Sub");
    }

    #[test]
    fn a_subnormal_bias_is_zero() {
        rule("zeroing subnormal biases")
            .turns(
                "(float[n, 8] x, float[8, 2] W) => (y) <float[2] bias = {1, 1e-40}> { y = Gemm(x, W, bias) }",
            )
            .into("MatMul")
            .but_not_with("1e-40", "1e-37");
    }
}
