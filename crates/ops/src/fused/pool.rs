//! `sardonyx.Pool`: pooling over windows, with the channels last.

use sardonyx_cpu::Executor;
use sardonyx_kernels::{self as kernels, Pooling, Rows, RowsMut, WindowAxis};

use crate::support::indexed::copy_grain;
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
        Schema::new("Pool").channels_last().widens()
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
        let kernel = kernels::Pool::select(cx.target());
        if dtype != DType::F64 {
            cx.uses(kernel.id());
        }
        cx.kernel(move |io| {
            let (x, mut y, window, executor) = (io.input(0)?, io.output(0)?, &window.get(io), io.executor());
            let sizes @ [_, channels] = [x.shape()[0], x.shape()[x.rank() - 1]];
            match dtype {
                DType::F64 => {
                    pool_doubles(pooling, window, channels, x.as_slice()?, y.reborrow().into_slice()?)
                }
                DType::F32 => {
                    let output = RowsMut::new(y.reborrow().into_slice()?, channels);
                    kernel.pool(executor, pooling, sizes, window, Rows::new(x.as_slice()?, channels), output)
                }
                _ => kernel.max_of_bytes(
                    executor,
                    dtype == DType::I8,
                    sizes,
                    window,
                    x.as_bytes(),
                    y.reborrow().into_bytes(),
                ),
            }
            let Some(positions) = io.write_optional(1)? else { return Ok(()) };
            let search = Search { window, channels, column_major };
            by_type!(dtype, T in [F32: f32, F64: f64, I8: i8, U8: u8] => {
                search.locate::<T>(executor, x.as_slice()?, y.into_slice()?, positions);
                Ok(())
            })
        })
    }
}

fn pool_doubles(pooling: Pooling, window: &[WindowAxis], channels: usize, x: &[f64], y: &mut [f64]) {
    let [inputs, outputs, taps] = volumes(window);
    for (index, results) in
        CancelCheck::default().during(channels.saturating_mul(taps), y.chunks_exact_mut(channels)).enumerate()
    {
        results.fill(if pooling == Pooling::Max { f64::NEG_INFINITY } else { 0.0 });
        let mut counted = 0;
        for_each_tap(window, index % outputs, |_, tap| {
            let Tap::Pixel(pixel) = tap else {
                counted +=
                    usize::from(tap == Tap::Padding && pooling == Pooling::Average { count_padding: true });
                return;
            };
            for (result, &value) in
                results.iter_mut().zip(&x[(index / outputs * inputs + pixel) * channels..])
            {
                *result = if pooling == Pooling::Max { result.larger(value) } else { *result + value };
            }
            counted += 1;
        });
        if matches!(pooling, Pooling::Average { .. }) {
            results.iter_mut().for_each(|result| *result /= counted as f64);
        }
    }
}

/// The pixels of an input and of an output, and the taps of a window.
fn volumes(window: &[WindowAxis]) -> [usize; 3] {
    window.iter().fold([1; 3], |[inputs, outputs, taps], axis| {
        [inputs * axis.input, outputs * axis.output, taps * axis.kernel]
    })
}

/// Finds where each maximum came from.
struct Search<'a> {
    window: &'a [WindowAxis],
    channels: usize,
    column_major: bool,
}

impl Search<'_> {
    /// Writes the position of the first tap that equals each maximum, or −1 for a window of nothing but padding.
    fn locate<T: Number>(&self, executor: &Executor, x: &[T], maxima: &[T], positions: &mut [i64]) {
        let (&Self { window, channels, column_major }, [inputs, outputs, taps]) =
            (self, volumes(self.window));
        let reversed = |pixel: usize| {
            let step = |(index, rest), axis: &WindowAxis| {
                (index * axis.input + rest % axis.input, rest / axis.input)
            };
            window.iter().rev().fold((0, pixel), step).0
        };
        let cost = taps.saturating_mul(channels + 16);
        executor.parallel_chunks("pool", positions, channels, copy_grain(cost), |first, positions| {
            for (index, found) in
                CancelCheck::default().during(cost, (first..).zip(positions.chunks_exact_mut(channels)))
            {
                let (image, maxima) = (index / outputs, &maxima[index * channels..]);
                found.fill(-1);
                for_each_tap(window, index % outputs, |_, tap| {
                    let Tap::Pixel(pixel) = tap else { return };
                    let number = if column_major { reversed(pixel) } else { pixel } as i64;
                    let pairs = x[(image * inputs + pixel) * channels..].iter().zip(maxima);
                    // Without branches, since which tap wins cannot be predicted. Adding to −1 gives the number.
                    for (found, (value, maximum)) in found.iter_mut().zip(pairs) {
                        let matches = -i64::from((value == maximum) | value.is_unordered());
                        *found += (number + 1) & matches & (*found >> 63);
                    }
                });
                for (plane, found) in (image * channels..).zip(found) {
                    *found += (plane * inputs) as i64 & !(*found >> 63);
                }
            }
        });
    }
}
