//! MaxpoolWithMask.

use sardonyx_kernels::WindowAxis;

use crate::support::broadcast::Spread;
use crate::support::prelude::*;
use crate::support::window::{Sliding, SlidingAxis, Tap, Window, WindowParams, for_each_tap, image_rank};

/// Padding lets a tiny model ask for any window, and one window cannot be interrupted.
const MAX_TAPS: i64 = 1 << 20;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("MaxpoolWithMask").inputs(2..=2).widens(), |attrs| {
        Window::parse(attrs).map(MaskedPool)
    });
}

/// MaxPool over padded sequences: each row of a window ends where the mask first has a zero.
struct MaskedPool(Window);

impl Op for MaskedPool {
    type Geometry = Vec<SlidingAxis>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<SlidingAxis>> {
        let dtype = cx.dtype_in(0, |dtype| dtype == DType::F32 || dtype.is_half())?;
        cx.dtype_in(1, |dtype| dtype == DType::I32)?;
        let (rank, x, mask) = (image_rank(cx, 0)?, cx.shape(0)?, cx.shape(1)?);
        ensure!(mask.len() == rank, InvalidModel, "the mask must have the input's rank");
        cx.broadcast_to(&mask[..2], &x[..2])?;
        for (a, b) in x.iter().zip(mask).skip(2) {
            cx.require_equal(a, b, "the mask must have the input's pixels")?;
        }
        let axes = self.0.resolve(cx, Sliding::Pooling, &x[2..], None)?;
        let taps = axes.iter().filter_map(|axis| axis.kernel.as_const()).fold(1, i64::saturating_mul);
        ensure!(taps <= MAX_TAPS, Limit, "the window has {taps} taps, above the limit of {MAX_TAPS}");
        cx.output(0, dtype, x[..2].iter().chain(axes.iter().map(|axis| &axis.output)));
        Ok(axes)
    }

    fn lower(&self, axes: &Vec<SlidingAxis>, cx: &mut Lower) -> Result<Lowered> {
        let window = WindowParams::new(cx, axes);
        cx.kernel(move |io| {
            let (window, x, mask) = (window.get(io), io.input(0)?, io.input(1)?);
            let count = |of: fn(&WindowAxis) -> usize| window.iter().map(of).product::<usize>();
            let (pixels, outputs) = (count(|axis| axis.input), count(|axis| axis.output));
            let mask_planes = Spread::new(&mask.shape()[..2], &x.shape()[..2]);
            let (x, mask, y) = (x.as_slice::<f32>()?, mask.as_slice::<i32>()?, io.write::<f32>(0)?);
            for (index, y) in CancelCheck::default().during(count(|axis| axis.kernel), y).enumerate() {
                let plane = index / outputs;
                *y = largest(
                    &window,
                    index % outputs,
                    &x[plane * pixels..],
                    &mask[mask_planes.offset(plane) * pixels..],
                );
            }
            Ok(())
        })
    }
}

/// The largest element that counts in the window of one output; the lowest float if none does.
fn largest(window: &[WindowAxis], output: usize, x: &[f32], mask: &[i32]) -> f32 {
    let (row_len, mut largest, mut has_ended) = (window[window.len() - 1].kernel, f32::MIN, false);
    for_each_tap(window, output, |tap, place| {
        has_ended &= tap % row_len != 0;
        if let Tap::Pixel(pixel) = place {
            // In ONNX Runtime, an image's very first pixel always counts.
            has_ended |= mask[pixel] == 0 && (pixel > 0 || window.len() == 1);
            largest = if has_ended { largest } else { largest.larger(x[pixel]) };
        }
    });
    largest
}
