//! MatMulNBits and GatherBlockQuantized: weights with a scale for each block.

use super::{formula, plus_input, slice_last};
use crate::fused::{BlockFormat, BlockInputs, BlockMatMul, ProductInputs};
use crate::support::emit::{input_as, integer, repeat_blocks};
use crate::support::number::convert;
use crate::support::prelude::*;
use crate::support::quantized::unpack;

const SCALES: usize = 2;
const ZERO_POINTS: usize = 3;

pub(super) fn register(dialect: &mut Dialect) {
    formula(dialect, "MatMulNBits", 3..=6, |attrs| {
        ensure!(
            !attrs.or("weight_prepacked", false)?,
            Unsupported,
            "the weights are packed for another device"
        );
        let format = BlockFormat::parse(attrs)?;
        Ok(move |inputs: &Operands, b: &Builder| Ok(plus_input(inputs, b, multiply(inputs, b, format)?, 5)))
    });
    formula(dialect, "GatherBlockQuantized", 3..=4, |attrs| {
        let axes = [attrs.or("gather_axis", 0)?, attrs.or("quantize_axis", 1)?];
        let gather = Gather { axes, bits: attrs.or("bits", 4)?, block: attrs.or("block_size", 128)? };
        ensure!(
            matches!(gather.bits, 2 | 4 | 8),
            Unsupported,
            "codes of {} bits are not supported",
            gather.bits
        );
        Ok(move |inputs: &Operands, b: &Builder| gather.emit(inputs, b))
    });
}

/// `(codes − zeros)·scales` in `float32`, where no name for the zeros means `middle`.
fn dequantize(b: &Builder, codes: &Name, zeros: Option<Name>, middle: usize, scales: &Name) -> Name {
    let zeros = zeros.map_or_else(|| b.scalar(middle as f64, DType::F32), |zeros| b.cast(&zeros, DType::F32));
    let steps = b.apply("Sub", &[&b.cast(codes, DType::F32), &zeros]);
    b.apply("Mul", &[&steps, &b.cast(scales, DType::F32)])
}

fn multiply(inputs: &Operands, b: &Builder, format: BlockFormat) -> Result<Name> {
    const BLOCK_OF_ROW: usize = 4;
    let [a, codes, scales, zeros] = [0, 1, SCALES, ZERO_POINTS].map(|index| inputs.name(index));
    if format.bits != 2 && !inputs.has(BLOCK_OF_ROW) {
        let factors = BlockInputs { product: ProductInputs::new(&a, &codes), scales, zero_points: zeros };
        return Ok(b.emit(BlockMatMul::for_node(inputs.node(), format)?, factors).out());
    }
    let (depth, blocks) = (Dim::from(format.depth), format.blocks());
    let by_column = |value: &Name, len: &Dim| b.reshape(value, &[format.columns.into(), len.clone()]);
    let unpacked =
        |value: &Name, len: &Dim| unpack(b, &by_column(value, &format.bytes(len)), format.bits, len);
    let for_each_row = |value: Name| match inputs.has(BLOCK_OF_ROW) {
        true => b
            .op("Gather", &[&value, &slice_last(b, &inputs.name(BLOCK_OF_ROW), &Dim::ZERO, &depth)])
            .attr("axis", 1)
            .out(),
        false => repeat_blocks(b, &value, 1, &format.block.into(), &depth),
    };
    let zeros = match inputs.has(ZERO_POINTS) {
        true if inputs.dtype(ZERO_POINTS)? == DType::U8 => Some(unpacked(&zeros, &blocks)),
        given => given.then(|| by_column(&zeros, &blocks)),
    };
    let codes = slice_last(b, &unpacked(&codes, &(&blocks * Dim::from(format.block))), &Dim::ZERO, &depth);
    let weights = dequantize(
        b,
        &codes,
        zeros.map(for_each_row),
        1 << (format.bits - 1),
        &for_each_row(by_column(&scales, &blocks)),
    );
    Ok(b.apply("MatMul", &[&a, &b.transpose(&convert(b, &weights, DType::F32, inputs.dtype(0)?), &[1, 0])]))
}

/// Gathers first, so that only the chosen rows are dequantised.
struct Gather {
    /// The axis to gather on, and the axis of the blocks.
    axes: [i64; 2],
    bits: usize,
    /// Zero makes the whole axis one block.
    block: usize,
}

impl Gather {
    fn emit(&self, inputs: &Operands, b: &Builder) -> Result<Name> {
        let (mut shape, scales, is_bytes) =
            (inputs.shape(0)?.to_vec(), inputs.shape(SCALES)?, inputs.dtype(0)? == DType::U8);
        let (rank, index_rank) = (shape.len(), inputs.rank(1)?);
        let (gathered, blocked) = (resolve_axis(self.axes[0], rank)?, resolve_axis(self.axes[1], rank)?);
        ensure!(scales.len() == rank, InvalidModel, "the scales must have the data's rank");
        let is_packed = is_bytes && self.bits < 8;
        if is_packed {
            ensure!(gathered < rank - 1, InvalidModel, "the axis that is packed cannot be gathered");
            shape[rank - 1] = &shape[rank - 1] * Dim::from(8 / self.bits);
        }
        let block = if self.block == 0 { shape[blocked].max(1) } else { self.block.into() };

        // An index that is out of range gives zeros.
        let (len, given, zero) =
            (integer(b, &shape[gathered]), input_as(inputs, b, 1, DType::I64)?, integer(b, &Dim::ZERO));
        let wrapped =
            b.apply("Where", &[&b.apply("Less", &[&given, &zero]), &b.apply("Add", &[&given, &len]), &given]);
        let indices = b.apply("Clip", &[&wrapped, &zero, &integer(b, &(&shape[gathered] - 1))]);
        let trailing: Vec<i64> = (1..(rank - gathered) as i64).map(|from_end| -from_end).collect();
        let is_inside = b.apply("Unsqueeze", &[&b.apply("Equal", &[&indices, &wrapped]), &b.ints(&trailing)]);

        let take = |index: usize, indices: &Name, last: &Dim, is_packed: bool| {
            let rows = b.op("Gather", &[&inputs.name(index), indices]).attr("axis", gathered).out();
            if is_packed { unpack(b, &rows, self.bits, last) } else { rows }
        };
        let parameter = |index: usize, is_packed: bool| {
            if gathered == blocked {
                return take(
                    index,
                    &b.apply("Div", &[&indices, &integer(b, &block)]),
                    &scales[rank - 1],
                    is_packed,
                );
            }
            // A size of 1 broadcasts.
            let indices = b.apply("Min", &[&indices, &integer(b, &(&scales[gathered] - 1))]);
            let axis = if blocked < gathered { blocked } else { blocked + index_rank - 1 };
            repeat_blocks(
                b,
                &take(index, &indices, &scales[rank - 1], is_packed),
                axis,
                &block,
                &shape[blocked],
            )
        };
        let (codes, zeros) = (
            take(0, &indices, &shape[rank - 1], is_packed),
            inputs.has(ZERO_POINTS).then(|| parameter(ZERO_POINTS, is_packed)),
        );
        let values =
            dequantize(b, &codes, zeros, usize::from(is_bytes) << (self.bits - 1), &parameter(SCALES, false));
        Ok(convert(
            b,
            &b.apply("Where", &[&is_inside, &values, &b.scalar(0.0, DType::F32)]),
            DType::F32,
            inputs.dtype(SCALES)?,
        ))
    }
}
