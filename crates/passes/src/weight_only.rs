//! Quantised weights that a model dequantises just to multiply floats by them. They stay packed.

use sardonyx_dim::Dim;
use sardonyx_ir::elements::MAX_VALUES;
use sardonyx_ir::model::AttributeValue;
use sardonyx_ir::{Builder, Name, NodeRef, Rule, ShapedGraph, Val};
use sardonyx_ops::fused::{BlockFormat, BlockInputs, BlockMatMul, Epilogue, ProductInputs};
use sardonyx_ops::standard::linear::{Gemm, MatMul};
use sardonyx_ops::standard::quantize::DequantizeLinear;
use sardonyx_ops::support::axes::resolve_axis;
use sardonyx_tensor::DType;

use crate::matching::{replace_with, reshaped, transposed};
use crate::operators::{MatchValue, is_op};

/// For operators as the model writes them, since DequantizeLinear in blocks expands beyond recognition.
pub const RULE: Rule = Rule("keeping weights quantised", keep_quantized);

/// The codes that share a copy of a scale that holds for a whole column.
const BLOCK: usize = 128;

/// Whether a graph dequantises a large matrix at all.
pub fn may_apply(graph: &ShapedGraph) -> bool {
    let is_matrix = |name| {
        graph
            .shapes
            .describe(name)
            .constant()
            .is_some_and(|own| own.shape().len() == 2 && own.len() > MAX_VALUES)
    };
    graph.nodes.iter().any(|node| is_op!(node, DequantizeLinear) && node.results().any(is_matrix))
}

/// Whether `value` is dequantised, and so is better multiplied as integers.
fn is_dequantized(value: Val<'_>) -> bool {
    let mut sources = std::iter::successors(Some(value), |value| reshaped(*value));
    sources.any(|source| source.made_by_op::<DequantizeLinear>().is_some())
}

fn keep_quantized(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    is_op!(root, MatMul | Gemm).then_some(())?;
    let is =
        |name: &str, default: AttributeValue| root.node().attribute(name).is_none_or(|own| *own == default);
    (is("transA", 0.into()) && is("alpha", 1f32.into()) && is("beta", 1f32.into())).then_some(())?;
    let (left, right) = (root.input(0).filter(|left| !is_dequantized(*left))?, root.input(1)?);
    let (matrix, is_swapped) =
        transposed(right).map_or((right, false), |(source, perm)| (source, perm == [1, 0]));
    let (node, depth_axis) = (matrix.producer()?, usize::from(is_swapped == is("transB", 0.into())));
    let (granularity, codes, scales) =
        (node.op::<DequantizeLinear>()?.granularity, node.input(0)?, node.input(1)?);
    let (&[_, _], dtype) = (matrix.constant()?.shape(), codes.dtype()?) else { return None };
    let [depth, columns] =
        [depth_axis, 1 - depth_axis].map(|axis| matrix.constant().map_or(0, |own| own.shape()[axis]));
    let is_known = matches!(dtype, DType::I4 | DType::U4 | DType::I8 | DType::U8);
    (is_known && [scales.dtype()?, matrix.dtype()?] == [DType::F32; 2] && depth >= BLOCK / 2).then_some(())?;

    let axis =
        resolve_axis(granularity.axis, 2).ok().filter(|_| scales.constant().is_some_and(|own| own.len() > 1));
    let is_blocked = granularity.block > 0 && axis.is_some();
    if axis.is_some_and(|axis| (axis == depth_axis) != is_blocked) {
        return root.decline("the scales are not of columns, nor of blocks along the sums");
    }
    let block = if is_blocked { granularity.block } else { BLOCK.min(1 << depth.trailing_zeros()).max(32) };
    let format = BlockFormat { depth, columns, bits: dtype.bits(), block }.validated().ok()?;
    let by_column = |value: &Name| if depth_axis == 0 { b.transpose(value, &[1, 0]) } else { value.clone() };
    let per_block = |value: Val<'_>| {
        let floats = b.cast(value.name(), DType::F32);
        let own = match value.constant()?.len() {
            1 => b.reshape(&floats, &[]),
            _ if is_blocked => by_column(&floats),
            _ => b.reshape(&floats, &[columns.into(), Dim::ONE]),
        };
        Some(b.apply("Expand", &[&own, &b.dims(&[columns.into(), format.blocks()])]))
    };

    // The kernel's codes are unsigned, so signed ones are moved up by half their range.
    let offset = if matches!(dtype, DType::I4 | DType::I8) { f64::from(1 << (format.bits - 1)) } else { 0.0 };
    let unsigned = b.apply("Add", &[&b.cast(codes.name(), DType::I16), &b.scalar(offset, DType::I16)]);
    let spare = b.ints(&[0, 0, 0, (depth.next_multiple_of(block) - depth) as i64]);
    let mut packed = b.apply("Pad", &[&by_column(&b.cast(&unsigned, DType::U8)), &spare]);
    if format.bits == 4 {
        packed = b.op("Pack", &[&packed]).attr("bits", 4).out();
    }
    let zero_points = match node.input(2) {
        Some(given) => b.apply("Add", &[&per_block(given)?, &b.scalar(offset, DType::F32)]),
        None if offset > 0.0 => Name::default(),
        None => b.apply("Expand", &[&b.scalar(0.0, DType::F32), &b.dims(&[columns.into(), format.blocks()])]),
    };
    let inputs = BlockInputs {
        product: ProductInputs::new(left.name(), &packed),
        scales: per_block(scales)?,
        zero_points,
    };
    let product = b.emit(BlockMatMul { format, rounds: false, epilogue: Epilogue::NOTHING }, inputs).out();
    replace_with(b, &root.input(2).map_or(product.clone(), |bias| b.apply("Add", &[&product, bias.name()])))
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn bytes_with_a_scale_for_each_column_stay_bytes() {
        rule("keeping weights quantised")
            .turns(
                "(float[n, 72] x, uint8[72, 72] W, float[72] Raw, uint8[72] Zeros, float[72] B) => (y) <float small = {0.001}> {
                    scales = Mul(Raw, small)  w = DequantizeLinear<axis = 0>(W, scales, Zeros)  y = Gemm<transB = 1>(x, w, B)
                }",
            )
            .into("BlockMatMul")
            .but_not_with("axis = 0", "axis = 1")
            .but_not_with("transB = 1", "transB = 1, alpha = 2.0");
    }

    #[test]
    fn nibbles_in_blocks_stay_nibbles() {
        rule("keeping weights quantised")
            .turns(
                "(float[2, n, 80] x, float[80, 40] W, float[3, 40] Scales) => (y) <float range = {7}> {
                    wide = Mul(W, range)  codes = Cast<to = 22>(wide)
                    w = DequantizeLinear<axis = 0, block_size = 32>(codes, Scales)  y = MatMul(x, w)
                }",
            )
            .into("BlockMatMul")
            .but_not_with("block_size = 32", "block_size = 30");
    }
}
