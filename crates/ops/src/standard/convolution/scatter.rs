//! The operators that put windows back into an image: Col2Im and MaxUnpool.

use sardonyx_kernels::WindowAxis;

use crate::support::broadcast::GRAIN;
use crate::support::prelude::*;
use crate::support::window::{Sliding, SlidingAxis, Tap, Window, WindowParams, for_each_tap, image_rank};

/// Sums blocks, given as columns, into the image that they were taken from.
pub(super) struct Col2Im(pub Window);

impl Op for Col2Im {
    type Geometry = Vec<SlidingAxis>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<SlidingAxis>> {
        let (dtype, [batch, rows, blocks]) = (cx.dtype(0)?, cx.shape_of_rank(0)?);
        let (image, block) = (cx.dims(1)?, cx.dims(2)?);
        ensure!(image.len() == block.len(), InvalidModel, "the image and the block must have one rank");
        image.iter().try_for_each(|size| cx.require(size.ge(0), "the image's sizes must not be negative"))?;
        let axes = self.0.resolve(cx, Sliding::Convolution, &image, Some(&block))?;
        let taps = Dim::product(&block);
        cx.require(rows.modulo(&taps).equals(0), "the rows must be whole blocks")?;
        cx.require_equal(
            blocks,
            Dim::product(axes.iter().map(|axis| &axis.output)),
            "each window needs a column",
        )?;
        cx.output(0, dtype, [batch.clone(), rows.floor_div(taps)].into_iter().chain(image));
        Ok(axes)
    }

    fn lower(&self, axes: &Vec<SlidingAxis>, cx: &mut Lower) -> Result<Lowered> {
        let window = WindowParams::new(cx, axes);
        by_number!(cx.dtype(0)?, T => cx.kernel(move |io| add_blocks::<T>(io, &window.get(io))))
    }
}

/// Goes a tap at a time along the last axis, where neighbouring blocks add to evenly spaced pixels.
fn add_blocks<T: Number>(io: &mut Io, window: &[WindowAxis]) -> Result<()> {
    let (blocks, x, y) = (io.input(0)?.shape()[2], io.read::<T>(0)?, io.write::<T>(0)?);
    let Some((last, outer)) = window.split_last() else {
        y.copy_from_slice(x);
        return Ok(());
    };
    let (pixels, taps) =
        window.iter().fold((1, 1), |(pixels, taps), axis| (pixels * axis.input, taps * axis.kernel));
    io.executor().parallel_chunks("col2im", y, pixels, GRAIN / (taps * blocks).max(1), |first, planes| {
        planes.fill(T::default());
        for (index, plane) in (first..).zip(planes.chunks_exact_mut(pixels)) {
            let columns = &x[index * taps * blocks..];
            for line in 0..blocks.checked_div(last.output).unwrap_or(0) {
                for_each_tap(outer, line, |outer_tap, place| {
                    let Tap::Pixel(row) = place else { return };
                    let row = &mut plane[row * last.input..][..last.input];
                    for tap in 0..last.kernel {
                        let terms = &columns[(outer_tap * last.kernel + tap) * blocks + line * last.output..];
                        add_spaced(
                            row,
                            (tap * last.dilation) as isize - last.pad_begin,
                            last.stride,
                            &terms[..last.output],
                        );
                    }
                });
            }
        }
    });
    Ok(())
}

/// Adds `terms` to the elements of `row` that are `stride` apart from `start` on, where the row has them.
fn add_spaced<T: Number>(row: &mut [T], start: isize, stride: usize, terms: &[T]) {
    let skipped = start.min(0).unsigned_abs().div_ceil(stride);
    let first = (start + (skipped * stride) as isize) as usize;
    let (Some(sums), Some(terms)) = (row.get_mut(first..), terms.get(skipped..)) else { return };
    let add = |(sum, &term): (&mut T, &T)| *sum = sum.plus(term);
    match stride {
        1 => sums.iter_mut().zip(terms).for_each(add),
        _ => sums.iter_mut().step_by(stride).zip(terms).for_each(add),
    }
}

/// Puts each maximum back at its position, among zeros.
pub(super) struct MaxUnpool(pub Window);

impl Op for MaxUnpool {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let (dtype, rank, x) = (cx.dtype_in(0, DType::is_float)?, image_rank(cx, 0)?, cx.shape(0)?);
        cx.dtype_in(1, |dtype| dtype == DType::I64)?;
        cx.require_equal(Dim::product(x), Dim::product(cx.shape(1)?), "each element needs a position")?;
        let shape = if cx.has(2) {
            cx.dims(2)?
        } else {
            let axes = self.0.resolve(cx, Sliding::Transposed, &x[2..], None)?;
            x[..2].iter().cloned().chain(axes.into_iter().map(|axis| axis.output)).collect()
        };
        ensure!(shape.len() == rank, InvalidModel, "output_shape must have the input's rank");
        shape
            .iter()
            .try_for_each(|size| cx.require(size.ge(0), "the output's sizes must not be negative"))?;
        cx.output(0, dtype, shape);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        by_size!(cx.dtype(0)?, T => cx.kernel(unpool::<T>))
    }
}

fn unpool<T: Item>(io: &mut Io) -> Result<()> {
    let y = io.output(0)?.into_items::<T>()?;
    y.fill(T::default());
    for (value, &position) in io.input(0)?.items::<T>()?.iter().zip(io.read::<i64>(1)?) {
        let Some(place) = y.get_mut(position as usize) else {
            bail!(InvalidInput, "position {position} is outside the output")
        };
        place.clone_from(value);
    }
    Ok(())
}
