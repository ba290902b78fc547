//! `sardonyx.Pool`: pooling over windows, with the channels last.

use sardonyx_kernels::{self as kernels, Pooling, Rows, RowsMut, WindowAxis};

use crate::support::number::by_type;
use crate::support::prelude::*;
use crate::support::window::{Sliding, SlidingAxis, Tap, Window, WindowParams, for_each_tap, image_rank};

/// Padding lets a tiny model ask for any window, and one window cannot be interrupted.
const MAX_TAPS: i64 = 1 << 24;

/// Pools `[batch, pixels…, channels]`. A maximum's position, the second output, is that in the
/// channels-first tensor.
#[derive(Clone, Debug)]
pub struct Pool {
    pub window: Window,
    pub pooling: Pooling,
    /// Whether positions count the spatial axes in reverse order.
    pub column_major: bool,
}

impl Internal for Pool {
    type Inputs = Name;

    fn schema() -> Schema {
        Schema::new("Pool").widens()
    }
}

impl Op for Pool {
    type Geometry = Vec<SlidingAxis>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<SlidingAxis>> {
        let is_max = self.pooling == Pooling::Max;
        let dtype =
            cx.dtype_in(0, |dtype| dtype.is_float() || (is_max && matches!(dtype, DType::I8 | DType::U8)))?;
        ensure!(is_max || !cx.wants(1), InvalidModel, "only a maximum has a position");
        let (rank, x) = (image_rank(cx, 0)?, cx.shape(0)?);
        let axes = self.window.resolve(cx, Sliding::Pooling, &x[1..rank - 1], None)?;
        let taps = axes.iter().filter_map(|axis| axis.kernel.as_const()).fold(1, i64::saturating_mul);
        ensure!(taps <= MAX_TAPS, Limit, "the window has {taps} taps, above the limit of {MAX_TAPS}");
        let shape: Vec<&Dim> =
            [&x[0]].into_iter().chain(axes.iter().map(|axis| &axis.output)).chain([&x[rank - 1]]).collect();
        cx.work(Dim::product(shape.iter().copied().chain(axes.iter().map(|axis| &axis.kernel))));
        cx.output(0, dtype, shape.iter().copied());
        cx.output(1, DType::I64, shape);
        Ok(axes)
    }

    fn lower(&self, axes: &Vec<SlidingAxis>, cx: &mut Lower) -> Result<Lowered> {
        let (pooling, column_major, window) = (self.pooling, self.column_major, WindowParams::new(cx, axes));
        let dtype = cx.dtype(0)?;
        if dtype == DType::F64 || cx.wants(1) {
            return by_type!(dtype, T in [F32: f32, F64: f64, I8: i8, U8: u8] => {
                cx.kernel(move |io| pool_plainly::<T>(io, pooling, column_major, &window.get(io)))
            });
        }
        let kernel = kernels::Pool::select(cx.target());
        cx.uses(kernel.id());
        cx.kernel(move |io| {
            let x = io.input(0)?;
            let (images, channels) = (x.shape()[0], x.shape()[x.rank() - 1]);
            if dtype != DType::F32 {
                let (signed, sizes, y) = (dtype == DType::I8, [images, channels], io.output(0)?.into_bytes());
                kernel.max_of_bytes(io.executor(), signed, sizes, &window.get(io), x.as_bytes(), y);
                return Ok(());
            }
            let (input, output) = (Rows::new(x.as_slice()?, channels), RowsMut::new(io.write(0)?, channels));
            kernel.pool(io.executor(), pooling, [images, channels], &window.get(io), input, output);
            Ok(())
        })
    }
}

/// Pooling in `float64`, and with the positions of the maxima.
fn pool_plainly<T: Number>(
    io: &mut Io,
    pooling: Pooling,
    column_major: bool,
    window: &[WindowAxis],
) -> Result<()> {
    let (x, y, mut positions) = (io.input(0)?, io.write::<T>(0)?, io.write_optional::<i64>(1)?);
    let (channels, x) = (x.shape()[x.rank() - 1], x.as_slice::<T>()?);
    let input_pixels: usize = window.iter().map(|axis| axis.input).product();
    let output_pixels: usize = window.iter().map(|axis| axis.output).product();
    let reversed = |pixel: usize| {
        window
            .iter()
            .rev()
            .fold((0, pixel), |(index, rest), axis| {
                (index * axis.input + rest % axis.input, rest / axis.input)
            })
            .0
    };
    let cost = window.iter().fold(channels, |cost, axis| cost.saturating_mul(axis.kernel));
    for (index, results) in CancelCheck::default().during(cost, y.chunks_exact_mut(channels)).enumerate() {
        let image = index / output_pixels;
        let mut positions = positions.as_mut().map(|all| &mut all[index * channels..][..channels]);
        positions.iter_mut().for_each(|positions| positions.fill(-1));
        results.fill(T::from_f64(if pooling == Pooling::Max { f64::NEG_INFINITY } else { 0.0 }));
        let mut counted = 0;
        for_each_tap(window, index % output_pixels, |_, tap| {
            let Tap::Pixel(pixel) = tap else {
                counted +=
                    usize::from(tap == Tap::Padding && pooling == Pooling::Average { count_padding: true });
                return;
            };
            for (channel, (result, &value)) in
                results.iter_mut().zip(&x[(image * input_pixels + pixel) * channels..]).enumerate()
            {
                if pooling != Pooling::Max {
                    *result += value;
                } else if counted == 0 || value > *result || (value.is_unordered() && !result.is_unordered())
                {
                    *result = value;
                    if let Some(positions) = &mut positions {
                        let pixel = if column_major { reversed(pixel) } else { pixel };
                        positions[channel] = ((image * channels + channel) * input_pixels + pixel) as i64;
                    }
                }
            }
            counted += 1;
        });
        if matches!(pooling, Pooling::Average { .. }) {
            results.iter_mut().for_each(|result| *result /= T::from_f64(counted as f64));
        }
    }
    Ok(())
}
