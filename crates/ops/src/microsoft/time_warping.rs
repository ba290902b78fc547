//! DynamicTimeWarping, with which Whisper aligns words to audio.

use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("DynamicTimeWarping").widens(), |_| Ok(TimeWarping));
}

/// The cheapest path from corner to corner of a matrix of costs: its rows, and below them its columns.
struct TimeWarping;

impl Op for TimeWarping {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, |dtype| dtype == DType::F32 || dtype.is_half())?;
        let Some((batch, [rows, columns])) = cx.shape(0)?.split_last_chunk() else {
            bail!(InvalidModel, "the input must have a rank of at least 2")
        };
        cx.require_equal(Dim::product(batch), 1, "there must be one matrix of costs")?;
        let length = cx.fresh("DynamicTimeWarping_n", Some(rows + columns));
        cx.output(0, DType::I32, [2.into(), length]);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            let x = io.input(0)?;
            let path = if x.is_empty() {
                Vec::new()
            } else {
                cheapest_path(x.as_slice()?, x.shape()[x.rank() - 1])?
            };
            let coordinates =
                [0, 1].into_iter().flat_map(|axis| path.iter().rev().map(move |cell| cell[axis] as i32));
            io.set(0, Tensor::new(&[2, path.len()], try_collect(coordinates)?)?)
        })
    }
}

/// The row and column of each cell of the path, from its end back to its start.
fn cheapest_path(costs: &[f32], columns: usize) -> Result<Vec<[usize; 2]>> {
    // For each cell, how many rows and columns back the path to it comes from.
    let mut steps: Vec<[u8; 2]> = try_with_capacity(costs.len())?;
    let mut totals = try_filled(f32::INFINITY, columns)?;
    for (index, row) in costs.chunks_exact(columns).enumerate() {
        let (mut diagonal, mut left) = (if index == 0 { 0.0 } else { f32::INFINITY }, f32::INFINITY);
        for (total, cost) in totals.iter_mut().zip(row) {
            // Any tie goes left, as in Whisper itself, even a tie between the other two.
            let (before, step) = match *total {
                above if diagonal < above && diagonal < left => (diagonal, [1, 1]),
                above if above < diagonal && above < left => (above, [1, 0]),
                _ => (left, [0, 1]),
            };
            (diagonal, left) = (*total, before + cost);
            *total = left;
            steps.push(step);
        }
    }
    let back = |&[row, column]: &[usize; 2]| {
        let [up, left] = steps[row * columns + column].map(usize::from);
        Some([row.checked_sub(up)?, column.checked_sub(left)?])
    };
    Ok(try_collect(std::iter::successors(Some([costs.len() / columns - 1, columns - 1]), back))?)
}
