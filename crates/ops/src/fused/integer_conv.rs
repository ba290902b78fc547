//! `sardonyx.IntegerConv`: every exact convolution of 8-bit images, with the channels last.

use sardonyx_cpu::Executor;
use sardonyx_kernels::{self as kernels, Codes, IntegerFilters, IntegerImages, Quantization};

use super::conv::{Filter, Steps};
use super::integer::{INTEGER_BIAS, IntegerInputs, IntegerResult, SCALES, ZERO_POINTS, quantization};
use crate::support::prelude::*;
use crate::support::quantized::is_byte;
use crate::support::window::{SlidingAxis, Window, WindowParams};

/// Like [`Conv`](super::conv::Conv), of two factors less their zero points. The image has one zero point and
/// scale, and the weights one or one for each output channel.
#[derive(Clone, Debug)]
pub struct IntegerConv {
    pub window: Window,
    pub filter: Filter,
    pub result: IntegerResult,
}

impl Internal for IntegerConv {
    type Inputs = IntegerInputs;

    fn schema() -> Schema {
        Schema::new("IntegerConv").channels_last()
    }
}

impl Op for IntegerConv {
    type Geometry = Vec<SlidingAxis>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<SlidingAxis>> {
        ensure!(!self.filter.transposed, Unsupported, "it cannot be transposed");
        let (axes, shape) = self.filter.infer(cx, &self.window)?;
        let channels = &shape[shape.len() - 1];
        let parameters = [
            (ZERO_POINTS, cx.dtype_in(0, is_byte)?, &Dim::ONE, "the input must have one zero point"),
            (SCALES, DType::F32, &Dim::ONE, "the input must have one scale"),
            (ZERO_POINTS + 1, cx.dtype_in(1, is_byte)?, channels, "the zero points must match the channels"),
            (SCALES + 1, DType::F32, channels, "the scales must match the channels"),
            (INTEGER_BIAS, DType::I32, channels, "each channel needs a bias"),
        ];
        for (index, dtype, most, reason) in parameters {
            if cx.has(index) {
                cx.dtype_in(index, |own| own == dtype)?;
                let len = Dim::product(cx.shape(index)?);
                cx.require(len.equals(most).or(len.equals(1).and(index != INTEGER_BIAS)), reason)?;
            }
        }
        self.result.infer(cx, &shape)?;
        Ok(axes)
    }

    fn lower(&self, axes: &Vec<SlidingAxis>, cx: &mut Lower) -> Result<Lowered> {
        let (kernel, window, steps) =
            (kernels::IntegerConv::select(cx.target()), WindowParams::new(cx, axes), Steps::of(axes));
        cx.uses(kernel.id());
        let (filter, result, key) = (self.filter, self.result, steps.output_pixels);
        let pack = move |executor: &Executor, weights: TensorView, zero_points: Option<TensorView>| {
            let (signed, zero_points) =
                (weights.dtype() == DType::I8, zero_points.map_or(&[][..], |x| x.as_bytes()));
            let filters = IntegerFilters {
                bytes: weights.as_bytes(),
                quantization: Quantization { signed, zero_points, scales: &[] },
            };
            Ok(kernel.pack(executor, &filter.shape(weights.shape(), &steps), &filters)?)
        };
        let packed = cx.pack(&[1, ZERO_POINTS + 1], key, |packing| {
            let zero_points = packing.optional(ZERO_POINTS + 1)?;
            pack(packing.executor(), packing.input(1)?.view(), zero_points.as_ref().map(Tensor::view))
        })?;
        cx.kernel(move |io| {
            let packed_now;
            let filters = match &packed {
                Some(filters) => &**filters,
                None => {
                    packed_now = pack(io.executor(), io.input(1)?, io.optional(ZERO_POINTS + 1))?;
                    &packed_now
                }
            };
            let (x, y) = (io.input(0)?, io.output(0)?);
            let Quantization { signed, zero_points, scales } = quantization(io, 0, x.dtype() == DType::I8)?;
            let (zero_point, scale) = (*zero_points.first().unwrap_or(&0), *scales.first().unwrap_or(&1.0));
            let images = IntegerImages {
                images: x.shape()[0],
                window: &window.get(io),
                pixels: x.as_bytes(),
                codes: Codes { signed, zero_point, scale },
                filters,
                scales: io.read_optional(SCALES + 1)?.unwrap_or_default(),
                bias: io.read_optional(INTEGER_BIAS)?,
            };
            let result = result.bind(io, y.dtype(), y.shape()[y.shape().len() - 1])?;
            kernel.convolve(io.executor(), &images, result.output(y.into_bytes()));
            Ok(())
        })
    }
}
