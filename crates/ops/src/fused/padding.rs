//! `sardonyx.SkipPadding` and `sardonyx.RestorePadding`: between a padded batch, and one item made of its real tokens.

use sardonyx_kernels::TokenSpan;

use crate::support::indexed::{by_rows, copy_grain, gather};
use crate::support::prelude::*;

inputs! {
    /// Says which tokens of a batch are real.
    pub struct Tokens {
        /// Those that [`RealTokens`](super::RealTokens) gives: rising, counted over all items, and consecutive within each.
        positions: Name = 0,
        /// The number of items, and of tokens in each with its padding.
        sizes: Name = 1,
    }
}

inputs! {
    /// What [`SkipPadding`] and [`RestorePadding`] read.
    pub struct PaddingInputs {
        x: Name = 0,
        tokens: Tokens = 1,
    }
}

impl Tokens {
    /// The number of items, of tokens in each, and of real tokens in all, given the position of these inputs.
    pub(super) fn infer(cx: &mut Infer, first: usize) -> Result<[Dim; 3]> {
        let ([count], sizes) = (cx.shape_of_rank(first)?, cx.dims(first + 1)?);
        Ok([sizes[0].clone(), sizes[1].clone(), count.clone()])
    }

    /// The real tokens of one item.
    pub(super) fn span(positions: &[i64], length: usize, item: usize) -> TokenSpan {
        let [row, end] =
            [item, item + 1].map(|item| positions.partition_point(|&at| (at as usize) < item * length));
        TokenSpan {
            start: if row < end { positions[row] as usize - item * length } else { 0 },
            row,
            len: end - row,
        }
    }
}

/// Takes the real tokens of a tensor whose first axis is the batch. Both that and the axis of tokens may broadcast.
#[derive(Debug)]
pub struct SkipPadding {
    /// The axis of the tokens.
    pub axis: usize,
}

impl Internal for SkipPadding {
    type Inputs = PaddingInputs;

    fn schema() -> Schema {
        Schema::new("SkipPadding").stands_for("taking the real tokens out of a padded batch")
    }
}

impl Op for SkipPadding {
    /// The tokens of a padded item.
    type Geometry = Dim;

    fn infer(&self, cx: &mut Infer) -> Result<Dim> {
        let ([batch, length, count], mut shape) = (Tokens::infer(cx, 1)?, cx.shape(0)?.to_vec());
        cx.broadcast_to(&[shape[0].clone(), shape[self.axis].clone()], &[batch, length.clone()])?;
        (shape[0], shape[self.axis]) = (Dim::ONE, count);
        cx.output(0, cx.dtype(0)?, shape);
        Ok(length)
    }

    fn lower(&self, length: &Dim, cx: &mut Lower) -> Result<Lowered> {
        let (axis, length) = (self.axis, cx.param(length));
        cx.kernel(move |io| {
            let (x, positions, length) = (io.input(0)?, io.read::<i64>(1)?, io.param(length) as usize);
            let (items, (between, tokens, run)) = (x.shape()[0], around_axis(&x.shape()[1..], axis - 1));
            gather(io.executor(), x, io.output(0)?, run, &|first, places| {
                by_rows(first, places, positions.len(), |middle, own, places| {
                    for (place, &position) in places.iter_mut().zip(&positions[own]) {
                        let (item, token) =
                            (position as usize / length % items, position as usize % length % tokens);
                        *place = ((item * between + middle) * tokens + token) * run;
                    }
                })
            })
        })
    }
}

/// Puts the real tokens back in their places, with zeros between them.
#[derive(Debug)]
pub struct RestorePadding {
    /// The axis of the tokens.
    pub axis: usize,
}

impl Internal for RestorePadding {
    type Inputs = PaddingInputs;

    fn schema() -> Schema {
        Schema::new("RestorePadding").stands_for("putting the real tokens back in a padded batch")
    }
}

impl Op for RestorePadding {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let ([batch, length, count], mut shape) = (Tokens::infer(cx, 1)?, cx.shape(0)?.to_vec());
        cx.require_equal(&shape[0], 1, "the real tokens make one item")?;
        cx.require_equal(&shape[self.axis], count, "each real token needs a row")?;
        (shape[0], shape[self.axis]) = (batch, length);
        cx.output(0, cx.dtype_in(0, |dtype| dtype != DType::String)?, shape);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let axis = self.axis;
        cx.kernel(move |io| {
            let (x, positions, y) = (io.input(0)?, io.read::<i64>(1)?, io.output(0)?);
            let (between, length, run) = around_axis(&y.shape()[1..], axis - 1);
            let (grain, bytes) = (copy_grain(length * run), run * x.dtype().size());
            io.executor().parallel_chunks(
                "restore padding",
                y.into_bytes(),
                length * bytes,
                grain,
                |first, lines| {
                    for (index, line) in (first..).zip(lines.chunks_exact_mut(length * bytes)) {
                        let TokenSpan { start, row, len } = Tokens::span(positions, length, index / between);
                        let (before, rest) = line.split_at_mut(start * bytes);
                        let (real, after) = rest.split_at_mut(len * bytes);
                        real.copy_from_slice(
                            &x.as_bytes()[(index % between * positions.len() + row) * bytes..][..real.len()],
                        );
                        before.fill(0);
                        after.fill(0);
                    }
                },
            );
            Ok(())
        })
    }
}
