//! Recognising small pieces of arithmetic, in whichever operators they are written.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Name, NodeRef, PendingNode, ShapedNode, Val};
use sardonyx_kernels::{Codes, Unary as Function};
use sardonyx_ops::fused::{Conv, Epilogue, MatMul};
use sardonyx_ops::standard::elementwise::BinaryFunction::{Add, Div, Mul, Sub};
use sardonyx_ops::standard::elementwise::{Clip, Pow, Unary};
use sardonyx_ops::standard::movement::{Pad, PadMode, Transpose};
use sardonyx_ops::standard::quantize::{DequantizeLinear, QuantizeLinear};
use sardonyx_ops::standard::reduce::Reduce;
use sardonyx_ops::standard::shape::{Flatten, Reshape, Squeeze, Unsqueeze};
use sardonyx_ops::support::quantized::is_byte;
use sardonyx_tensor::{DType, bf16, f16};

use crate::operators::{MatchNode, MatchValue, is_op};

/// Whether a constant from a model is `exact`, as precisely as one of the float types can say it.
pub fn is_rounding_of(constant: f64, exact: f64) -> bool {
    (constant - exact).abs() <= 1e-6 * exact.abs()
        || [f16::from_f64(exact).to_f64(), bf16::from_f64(exact).to_f64()].contains(&constant)
}

/// Makes `value` the root's first output, and ends a rule.
pub fn replace_with(b: &Builder<'_>, value: &Name) -> Option<()> {
    b.define(0, value);
    Some(())
}

/// The root's first output, if it is `float32`.
pub fn f32_result(root: NodeRef<'_>) -> Option<Val<'_>> {
    root.output(0).filter(|output| output.dtype() == Some(DType::F32))
}

/// Whether a node gives its first input's elements, in order, under another shape.
pub fn is_reshape(node: NodeRef<'_>) -> bool {
    reshapes(node.shaped())
}

/// [`is_reshape`] outside a rule.
pub fn reshapes(node: &ShapedNode) -> bool {
    is_op!(node, Reshape | Flatten | Squeeze | Unsqueeze)
}

/// The node that computes `value` and its operator, if that is a `T`.
pub fn made_as<T: 'static>(value: Val<'_>) -> Option<(NodeRef<'_>, &T)> {
    let node = value.producer()?;
    Some((node, node.op()?))
}

/// What `value` is a reshape of.
pub fn reshaped(value: Val<'_>) -> Option<Val<'_>> {
    value.producer().filter(|node| is_reshape(*node))?.input(0)
}

/// What `value` is a transpose of, and the permutation.
pub fn transposed(value: Val<'_>) -> Option<(Val<'_>, &[usize])> {
    let node = value.producer()?;
    Some((node.input(0)?, node.geometry::<Transpose>()?))
}

/// The permutation that undoes `perm`.
pub fn inverse(perm: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; perm.len()];
    perm.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    inverse
}

/// The operand and the constant of a binary node whose other operand is one number that adds no axis.
fn with_scalar<'g>(node: NodeRef<'g>, commutes: bool) -> Option<(Val<'g>, f64)> {
    let mut orders = node.either_way().take(if commutes { 2 } else { 1 });
    orders.find_map(|(x, constant)| Some((x, constant.scalar().filter(|_| constant.rank() <= x.rank())?)))
}

/// Whether multiplying or dividing by `factor` only changes exponents.
pub fn is_power_of_two(factor: f64) -> bool {
    factor.is_normal() && factor.to_bits() << 12 == 0
}

/// `x` and `c`, if `value` is exactly the float `x·c`.
///
/// A division counts only by a power of two. Any other reciprocal is rounded, so that `41·(1/41)` is under 1.
pub fn scaled(value: Val<'_>) -> Option<(Val<'_>, f64)> {
    roughly_scaled(value)
        .filter(|&(_, factor)| value.made_by_binary(Mul).is_some() || is_power_of_two(factor))
}

/// Like [`scaled`], but with any division. It is for values whose readers round anyway, as a softmax does.
pub fn roughly_scaled(value: Val<'_>) -> Option<(Val<'_>, f64)> {
    let node = value.producer().filter(|_| value.dtype().is_some_and(DType::is_float))?;
    let product = node.binary(Mul).and_then(|node| with_scalar(node, true));
    let quotient = || with_scalar(node.binary(Div)?, false).map(|(x, divisor)| (x, 1.0 / divisor));
    // Moving or merging a factor that is zero or near the ends of the range would change which results overflow.
    product.or_else(quotient).filter(|(_, factor)| (1e-12..1e12).contains(&factor.abs()))
}

/// Whether `value` is a `float32` constant of ordinary size throughout. Merging any other with a neighbour could
/// undo what it is there for: a mask's infinity, or the large number that is added and subtracted to round.
pub fn is_moderate(value: Val<'_>) -> bool {
    const LARGEST: f32 = 1e6;
    let values = value.constant().and_then(|constant| constant.load().ok());
    values.is_some_and(|values| {
        values.as_slice::<f32>().is_ok_and(|all| all.iter().all(|x| x.abs() <= LARGEST))
    })
}

/// `x` and `c`, if `value` is `x + c`.
pub fn shifted(value: Val<'_>) -> Option<(Val<'_>, f64)> {
    let node = value.producer()?;
    let sum = node.binary(Add).and_then(|node| with_scalar(node, true));
    sum.or_else(|| with_scalar(node.binary(Sub)?, false).map(|(x, subtrahend)| (x, -subtrahend)))
}

/// A float value as [roughly](roughly_scaled) a constant times a product of others, with small whole powers written out.
pub fn factors(value: Val<'_>) -> (f64, Vec<Val<'_>>) {
    const MOST_STEPS: usize = 8;
    let (mut coefficient, mut found, mut pending) = (1.0, Vec::new(), vec![value]);
    for _ in 0..MOST_STEPS {
        let Some(next) = pending.pop() else { break };
        // A product that others read is computed anyway, and may be the variable that a rule looks for.
        let own = Some(next).filter(|next| *next == value || next.single_use().is_some());
        if let Some((x, factor)) = own.and_then(roughly_scaled) {
            coefficient *= factor;
            pending.push(x);
        } else if let Some(product) = own.and_then(|own| own.made_by_binary(Mul)) {
            pending.extend((0..2).filter_map(|index| product.input(index)));
        } else if let Some((x, exponent @ (2.0 | 3.0))) = own.and_then(power) {
            found.extend(std::iter::repeat_n(x, exponent as usize));
        } else {
            found.push(next);
        }
    }
    found.extend(pending);
    (coefficient, found)
}

/// `x` and `p`, if `value` is `x` to the constant power `p`.
pub fn power(value: Val<'_>) -> Option<(Val<'_>, f64)> {
    let node = value.producer()?;
    let x = node.input(0).filter(|x| x.rank() == value.rank())?;
    match function(node) {
        Some(Function::Sqrt) => Some((x, 0.5)),
        Some(Function::Reciprocal) => Some((x, -1.0)),
        _ if node.binary(Mul).is_some() && node.input(1) == Some(x) => Some((x, 2.0)),
        _ => Some((x, (*node.geometry::<Pow>()?)?)),
    }
}

/// The function that a node applies to each element of its first input, if a vector kernel has it.
pub fn function(node: NodeRef<'_>) -> Option<Function> {
    let clip = || {
        node.geometry::<Clip>()?
            .filter(|(low, high)| low <= high)
            .map(|(low, high)| Function::Clip { low, high })
    };
    node.op::<Unary>().and_then(Unary::function).or_else(clip)
}

/// The function and its argument, if `value` is one of a single value.
pub fn applied(value: Val<'_>) -> Option<(Function, Val<'_>)> {
    let node = value.producer()?;
    Some((function(node)?, node.input(0)?))
}

/// The axes of a Reduce node, ascending, and whether it keeps them.
pub fn reduced_axes(node: NodeRef<'_>) -> Option<(Vec<usize>, bool)> {
    let reduce = node.op::<Reduce>()?;
    Some((node.geometry::<Reduce>()?.clone(), reduce.keep_dims))
}

/// The two factors of a product that does nothing else, and which of them it reads transposed.
pub fn plain_product(node: NodeRef<'_>) -> Option<(Val<'_>, Val<'_>, [bool; 2])> {
    let product = node.op::<MatMul>().filter(|product| product.epilogue == Epilogue::NOTHING)?;
    (2..node.node().inputs.len()).all(|index| node.input(index).is_none()).then_some(())?;
    Some((node.input(0)?, node.input(1)?, product.transposed))
}

/// Whether a node is a convolution in which each output pixel reads just the input pixel at its place.
pub fn is_pointwise(node: NodeRef<'_>) -> bool {
    has_one_tap(node.shaped())
}

/// [`is_pointwise`] outside a rule.
pub fn has_one_tap(node: &ShapedNode) -> bool {
    node.geometry::<Conv>().is_some_and(|axes| {
        axes.iter()
            .all(|axis| axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0)
    })
}

/// What `value` is padded from, and by how much at each end of each axis, if that only adds zeros and `value` is
/// read once.
pub fn zero_padded(value: Val<'_>) -> Option<(Val<'_>, Vec<[usize; 2]>)> {
    let node = value.single_use()?.producer()?;
    let pad = node.op::<Pad>()?;
    let (changes, fill) = match &pad.attributes {
        Some((pads, fill)) => {
            let (begins, ends) = pads.split_at(pads.len() / 2);
            (
                begins.iter().zip(ends).map(|(&begin, &end)| [begin, end].map(Dim::from)).collect(),
                f64::from(*fill),
            )
        }
        None => (node.geometry::<Pad>()?.clone(), node.input(2).map_or(Some(0.0), Val::scalar)?),
    };
    (pad.mode == PadMode::Constant && fill == 0.0).then_some(())?;
    let added = |change: &Dim| usize::try_from(change.as_const()?).ok();
    Some((
        node.input(0)?,
        changes.iter().map(|[begin, end]| Some([added(begin)?, added(end)?])).collect::<Option<_>>()?,
    ))
}

/// The constant scale and zero point of a node that converts between `floats` and the bytes `codes`.
fn conversion(node: NodeRef<'_>, floats: Val<'_>, codes: Val<'_>) -> Option<Codes> {
    (floats.dtype()? == DType::F32 && is_byte(codes.dtype()?)).then_some(())?;
    let zero_point = node.input(2).map_or(Some(0.0), Val::scalar)? as i16 as u8;
    Some(Codes { signed: codes.dtype()? == DType::I8, zero_point, scale: node.input(1)?.scalar()? as f32 })
}

/// What `value` is quantised from, if that is with one constant scale and zero point.
pub fn quantized(value: Val<'_>) -> Option<(Val<'_>, Codes)> {
    let node = value.made_by_op::<QuantizeLinear>()?;
    Some((node.input(0)?, conversion(node, node.input(0)?, value)?))
}

/// What `value` is dequantised from, if that is with one constant scale and zero point.
pub fn dequantized(value: Val<'_>) -> Option<(Val<'_>, Codes)> {
    let node = value.made_by_op::<DequantizeLinear>()?;
    Some((node.input(0)?, conversion(node, value, node.input(0)?)?))
}

/// `value·factor` in `float32`.
pub fn times(b: &Builder<'_>, value: &Name, factor: f64) -> Name {
    if factor == 1.0 { value.clone() } else { b.apply("Mul", &[value, &b.scalar(factor, DType::F32)]) }
}

/// A node's inputs, padded with empty names to at least `count`.
pub fn inputs_of(node: NodeRef<'_>, count: usize) -> Vec<Name> {
    let mut inputs = node.node().inputs.clone();
    inputs.resize(inputs.len().max(count), Name::default());
    inputs
}

/// Starts a node like `original` on other inputs.
pub fn rebuilt<'b>(b: &'b Builder<'_>, original: NodeRef<'_>, inputs: &[Name]) -> PendingNode<'b> {
    b.like(original.node(), &Vec::from_iter(inputs))
}

/// `shape` with units in front, up to `rank` axes.
pub fn with_rank(shape: &[Dim], rank: usize) -> Vec<Dim> {
    std::iter::repeat_n(Dim::ONE, rank - shape.len()).chain(shape.iter().cloned()).collect()
}
