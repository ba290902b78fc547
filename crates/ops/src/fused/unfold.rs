//! `sardonyx.Unfold`: the windows of an image as the columns of a matrix.

use crate::support::indexed::copy_grain;
use crate::support::prelude::*;
use crate::support::window::{Sliding, SlidingAxis, Tap, Window, WindowParams, for_each_tap};

/// Turns `float32` of `[batch, channels, pixels…]` into `[batch, channels·taps + 1, windows]`, with zeros for padding.
/// The last row is ones, by which a product adds a bias.
#[derive(Debug)]
pub struct Unfold {
    pub window: Window,
    /// The taps on each axis.
    pub kernel: Vec<Dim>,
}

impl Internal for Unfold {
    type Inputs = Name;

    fn schema() -> Schema {
        Schema::new("Unfold")
            .stands_for("the windows of a convolution with few channels, laid out for a product")
    }
}

impl Op for Unfold {
    type Geometry = Vec<SlidingAxis>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<SlidingAxis>> {
        let (dtype, x) = (cx.dtype_in(0, |dtype| dtype == DType::F32)?, cx.shape(0)?);
        let axes = self.window.resolve(cx, Sliding::Convolution, &x[2..], Some(&self.kernel))?;
        let windows = Dim::product(axes.iter().map(|axis| &axis.output));
        cx.output(0, dtype, [x[0].clone(), &x[1] * Dim::product(&self.kernel) + 1, windows]);
        Ok(axes)
    }

    fn lower(&self, axes: &Vec<SlidingAxis>, cx: &mut Lower) -> Result<Lowered> {
        let window = WindowParams::new(cx, axes);
        cx.kernel(move |io| {
            let (window, x, y) = (window.get(io), io.read::<f32>(0)?, io.output(0)?);
            let (Some((last, outer)), &[_, rows, windows]) = (window.split_last(), y.shape()) else {
                bail!(Internal, "an image has no spatial axis")
            };
            let (pixels, taps) =
                window.iter().fold((1, 1), |(pixels, taps), axis| (pixels * axis.input, taps * axis.kernel));
            io.executor().parallel_chunks(
                "unfold",
                y.into_slice::<f32>()?,
                windows,
                copy_grain(2 * windows),
                |first, y| {
                    for (index, y) in (first..).zip(y.chunks_exact_mut(windows)) {
                        let (image, row) = (index / rows, index % rows);
                        y.fill(if row + 1 == rows { 1.0 } else { 0.0 });
                        let start = (row % last.kernel * last.dilation) as isize - last.pad_begin;
                        let skipped = start.min(0).unsigned_abs().div_ceil(last.stride);
                        for (line, y) in
                            y.chunks_exact_mut(last.output).enumerate().filter(|_| row + 1 < rows)
                        {
                            for_each_tap(outer, line, |tap, place| {
                                let (Tap::Pixel(source), true) = (place, tap == row % taps / last.kernel)
                                else {
                                    return;
                                };
                                let plane = (image * ((rows - 1) / taps) + row / taps) * pixels;
                                let from = x[plane + source * last.input..][..last.input].iter();
                                let from = from
                                    .skip((start + (skipped * last.stride) as isize) as usize)
                                    .step_by(last.stride);
                                y.iter_mut().skip(skipped).zip(from).for_each(|(to, from)| *to = *from);
                            });
                        }
                    }
                },
            );
            Ok(())
        })
    }
}
