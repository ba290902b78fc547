//! `sardonyx.Patches`: the windows of an 8-bit convolution, laid out as the rows of a product.

use sardonyx_kernels::WindowAxis;

use crate::support::prelude::*;
use crate::support::quantized::is_byte;
use crate::support::window::{Sliding, SlidingAxis, Tap, Window, WindowParams, for_each_tap, image_rank};

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("Patches").inputs(2..=3), |attrs| {
        let groups = attrs.or("group", 1)?;
        ensure!(groups > 0, InvalidModel, "attribute `group` must be positive");
        Ok(Patches { window: Window::parse(attrs)?, groups })
    });
}

/// Takes a channels-last image, the weights (for their shape alone) and optionally the value of padding.
/// Gives `[groups, batch, outputs…, taps·channels]`, without the first axis if there is one group.
pub struct Patches {
    window: Window,
    groups: usize,
}

impl Op for Patches {
    type Geometry = Vec<SlidingAxis>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<SlidingAxis>> {
        cx.dtype_in(0, is_byte)?;
        let (dtype, rank, x, weights) =
            (cx.same_dtype(0, [2])?, image_rank(cx, 0)?, cx.shape(0)?, cx.shape(1)?);
        ensure!(weights.len() == rank, InvalidModel, "the weights must have the input's rank");
        cx.require_equal(
            &x[rank - 1],
            &weights[1] * Dim::from(self.groups),
            "the channels must match the weights",
        )?;
        if cx.has(2) {
            cx.require_equal(Dim::product(cx.shape(2)?), 1, "the input must have one zero point")?;
        }
        let axes = self.window.resolve(cx, Sliding::Convolution, &x[1..rank - 1], Some(&weights[2..]))?;
        let outer = (self.groups > 1).then(|| self.groups.into()).into_iter().chain([x[0].clone()]);
        cx.output(
            0,
            dtype,
            outer.chain(axes.iter().map(|axis| axis.output.clone())).chain([Dim::product(&weights[1..])]),
        );
        cx.release(1);
        Ok(axes)
    }

    fn lower(&self, axes: &Vec<SlidingAxis>, cx: &mut Lower) -> Result<Lowered> {
        let is_identity = |axis: &SlidingAxis| {
            axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0
        };
        if self.groups == 1 && axes.iter().all(is_identity) {
            return Ok(Lowered::Alias(0));
        }
        let (groups, window) = (self.groups, WindowParams::new(cx, axes));
        cx.kernel(move |io| {
            let (x, window, padding) =
                (io.input(0)?, window.get(io), io.optional(2).map_or(0, |zero| zero.as_bytes()[0]));
            let (images, channels, output) = (x.shape()[0], x.shape()[x.rank() - 1], io.output(0)?);
            let Some((last, outer)) = window.split_last() else { bail!(Internal, "a window has no axis") };
            let (width, len) = (channels / groups, output.shape()[output.shape().len() - 1]);
            let (lines, size) = (outer.iter().map(|axis| axis.output).product::<usize>(), last.output * len);
            io.executor().parallel_chunks(
                "patches",
                output.into_bytes(),
                size,
                32_768 / size,
                |first, chunk| {
                    for (index, patches) in (first..).zip(chunk.chunks_exact_mut(size)) {
                        let (group, image) = (index / lines / images, index / lines % images);
                        let start = image * (x.len() / images) + group * width;
                        for_each_tap(outer, index % lines, |tap_row, place| {
                            let line = match place {
                                Tap::Pixel(line) => x.as_bytes().get(start + line * last.input * channels..),
                                _ => None,
                            };
                            for (pixel, patch) in patches.chunks_exact_mut(len).enumerate() {
                                let taps = &mut patch[tap_row * last.kernel * width..][..last.kernel * width];
                                gather_taps(last, pixel, line, channels, padding, taps);
                            }
                        });
                    }
                },
            );
            Ok(())
        })
    }
}

/// Fills one row of an output pixel's taps from a line of pixels `pitch` apart, or without one with padding.
fn gather_taps(
    axis: &WindowAxis,
    pixel: usize,
    line: Option<&[u8]>,
    pitch: usize,
    padding: u8,
    taps: &mut [u8],
) {
    let Some(line) = line else { return taps.fill(padding) };
    let (first, width) = ((pixel * axis.stride) as isize - axis.pad_begin, taps.len() / axis.kernel);
    if axis.dilation == 1 && width == pitch && first >= 0 && first as usize + axis.kernel <= axis.input {
        return taps.copy_from_slice(&line[first as usize * pitch..][..taps.len()]);
    }
    for (tap, to) in taps.chunks_exact_mut(width).enumerate() {
        match (first + (tap * axis.dilation) as isize) as usize {
            position if position < axis.input => to.copy_from_slice(&line[position * pitch..][..width]),
            _ => to.fill(padding),
        }
    }
}
