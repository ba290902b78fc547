//! SparseAttention: causal attention in which each block of queries sees only some blocks of keys.

use super::grouped_query::{Groups, before_last};
use super::slice;
use crate::standard::attention::Attend;
use crate::support::emit::{counting, input_as, integer};
use crate::support::prelude::*;

const PAST_KEY: usize = 3;
const ROW_STARTS: usize = 5;
const COLUMNS: usize = 6;
const TOTAL_LENGTH: usize = 7;
const KEY_LENGTHS: usize = 8;
const COSINES: usize = 9;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("SparseAttention").inputs(9..=11).outputs(1..=3), |attrs| {
        let block: usize = attrs.require("sparse_block_size")?;
        ensure!(block > 0, InvalidModel, "sparse_block_size must be positive");
        Ok(Sparse { groups: Groups::parse(attrs)?, block: block.into() })
    });
}

struct Sparse {
    groups: Groups,
    block: Dim,
}

/// For each head, whether each block of queries sees each block of keys. The inputs hold a few such layouts as
/// compressed sparse rows, and the heads take them in turn.
fn layouts(inputs: &Operands, b: &Builder, heads: &Dim) -> Result<Name> {
    let ([count, bounds], [_, entries]) = (inputs.shape_of_rank(ROW_STARTS)?, inputs.shape_of_rank(COLUMNS)?);
    let blocks = bounds - 1;
    // A row of `len` counts for each layout: how often each place occurs in `places`.
    let tally = |places: &Name, len: Dim| {
        let zeros = b.apply("Expand", &[&b.ints(&[0]), &b.dims(&[count.clone(), len])]);
        let ones = b.apply("Expand", &[&b.ints(&[1]), &b.apply("Shape", &[places])]);
        b.op("ScatterElements", &[&zeros, places, &ones]).attr("axis", 1).attr("reduction", "add").out()
    };
    // An entry's row is the number of rows that end at or before it, so padding lands in a row past the last.
    let ends =
        slice(b, &input_as(inputs, b, ROW_STARTS, DType::I64)?, 1, &b.ints(&[1]), &b.ints(&[i64::MAX]));
    let rows = b.apply("CumSum", &[&tally(&ends, entries + 1), &integer(b, &Dim::ONE)]);
    let rows = b.apply("Mul", &[&slice(b, &rows, 1, &b.ints(&[0]), &b.ints(&[-1])), &integer(b, &blocks)]);
    let columns = b.apply("Max", &[&input_as(inputs, b, COLUMNS, DType::I64)?, &b.ints(&[0])]);
    let seen = b.cast(&tally(&b.apply("Add", &[&rows, &columns]), bounds * &blocks), DType::Bool);
    let own = b.apply("Mod", &[&counting(b, heads), &integer(b, &count.max(1))]);
    Ok(b.apply("Gather", &[&b.reshape(&seen, &[count.clone(), bounds.clone(), blocks]), &own]))
}

impl Composite for Sparse {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let mut heads = self.groups.operands(inputs, b)?;
        let [batch, query_heads, tokens, _] = heads[0].sizes.clone();
        let total = b.reshape(&input_as(inputs, b, KEY_LENGTHS, DType::I64)?, &[batch.clone(), Dim::ONE]);
        let earlier = before_last(b, &total, &tokens);
        let positions = b.apply("Add", &[&earlier, &counting(b, &tokens)]);
        if let Some(rotation) = &self.groups.rotation {
            for operand in &mut heads[..2] {
                *operand = rotation.apply(inputs, b, operand.clone(), COSINES, &positions)?;
            }
        }
        let starts = b.reshape(&earlier, &[batch]);
        let longest = b.reshape(&input_as(inputs, b, TOTAL_LENGTH, DType::I64)?, &[Dim::ONE]);
        for (side, operand) in heads[1..].iter_mut().enumerate() {
            *operand = operand.heads_first(b);
            let present = b.apply("TensorScatter", &[&inputs.name(PAST_KEY + side), &operand.name, &starts]);
            b.define(1 + side, &present);
            operand.name = slice(b, &present, 2, &b.ints(&[0]), &longest);
        }

        let mut attend = Attend::new(inputs.dtype(0)?, self.groups.scaling, heads);
        let by_block = |layouts: &Name, places: &Name, axis: usize| {
            b.op("Gather", &[layouts, &b.apply("Div", &[places, &integer(b, &self.block)])])
                .attr("axis", axis)
                .out()
        };
        let rows = b.transpose(&by_block(&layouts(inputs, b, &query_heads)?, &positions, 1), &[1, 0, 2, 3]);
        (attend.mask, attend.mask_is_boolean) = (by_block(&rows, &attend.key.places(b), 3), true);
        (attend.key_lengths, attend.look_ahead, attend.right_padded) = (total, Some(0), true);
        b.define(0, &attend.output(b));
        Ok(())
    }
}
