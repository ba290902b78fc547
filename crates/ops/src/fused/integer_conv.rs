//! `sardonyx.IntegerConv`: a 3×3 convolution of 8-bit images that needs no patches.

use sardonyx_kernels::{self as kernels, Codes, IntegerFilters, IntegerImages, IntegerPixels, Quantization};

use super::attributes::{optional_codes, stored_type};
use super::epilogue::Epilogue;
use super::integer_matmul::{INTEGER_BIAS, SCALES, ZERO_POINTS};
use crate::support::prelude::*;
use crate::support::quantized::is_byte;
use crate::support::window::{Sliding, SlidingAxis, Window, WindowParams};

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("IntegerConv").inputs(2..=INTEGER_BIAS + 1), |attrs| {
        let (window, epilogue) = (Window::parse(attrs)?, Epilogue::parse(attrs)?);
        Ok(IntegerConv { window, epilogue, codes: optional_codes(attrs, "output_codes")? })
    });
}

/// Has the inputs of [`IntegerMatMul`](super::IntegerMatMul), except that the first is a channels-last image
/// and the second is constant weights in ONNX's order, which must be [usable](usable_filters).
struct IntegerConv {
    window: Window,
    epilogue: Epilogue,
    codes: Option<Codes>,
}

/// The weights with their zero points, if the kernel convolves them exactly.
pub fn usable_filters<'a>(
    weights: &'a Tensor,
    zero_points: Option<&'a Tensor>,
) -> Option<IntegerFilters<'a>> {
    let &[outputs, _, 3, 3] = weights.shape() else { return None };
    let zero_points = zero_points.map_or(&[][..], Tensor::as_bytes);
    let quantization = Quantization { signed: weights.dtype() == DType::I8, zero_points, scales: &[] };
    let filters = IntegerFilters { bytes: weights.as_bytes(), outputs, quantization };
    ([0, 1, outputs].contains(&zero_points.len()) && filters.are_usable()).then_some(filters)
}

impl Op for IntegerConv {
    type Geometry = Vec<SlidingAxis>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<SlidingAxis>> {
        let ([batch, image @ .., inputs], weights) = (cx.shape_of_rank::<4>(0)?, cx.shape_of_rank::<4>(1)?);
        cx.require_equal(inputs, &weights[1], "the channels must match the weights")?;
        let parameters = [
            (ZERO_POINTS, cx.dtype_in(0, is_byte)?, Dim::ONE),
            (SCALES, DType::F32, Dim::ONE),
            (ZERO_POINTS + 1, cx.dtype_in(1, is_byte)?, weights[0].clone()),
            (SCALES + 1, DType::F32, weights[0].clone()),
            (INTEGER_BIAS, DType::I32, weights[0].clone()),
        ];
        for (index, dtype, most) in parameters {
            if cx.has(index) {
                cx.dtype_in(index, |own| own == dtype)?;
                let len = Dim::product(cx.shape(index)?);
                let fits = len.equals(most).or(len.equals(1).and(index != INTEGER_BIAS));
                cx.require(fits, "the scales, zero points and bias must match the channels")?;
            }
        }
        let axes = self.window.resolve(cx, Sliding::Convolution, image, Some(&weights[2..]))?;
        ensure!(
            axes.iter().all(|axis| axis.stride == 1 && axis.dilation == 1),
            Unsupported,
            "steps must be 1"
        );
        let shape = [batch, &axes[0].output, &axes[1].output, &weights[0]].map(Dim::clone);
        cx.work(Dim::product(&shape[..3]) * Dim::product(weights) * 2);
        self.epilogue.infer(cx, DType::F32, &shape)?;
        cx.output(0, stored_type(self.codes), shape);
        Ok(axes)
    }

    fn lower(&self, axes: &Vec<SlidingAxis>, cx: &mut Lower) -> Result<Lowered> {
        let (kernel, window) = (kernels::IntegerConv::select(), WindowParams::new(cx, axes));
        cx.uses(kernel.id());
        let unusable = || error!(Unsupported, "the weights cannot be convolved exactly");
        let filters = cx.pack(&[1, ZERO_POINTS + 1], (), |packing| {
            let (weights, zero_points) = (packing.input(1)?, packing.optional(ZERO_POINTS + 1)?);
            let filters = usable_filters(&weights, zero_points.as_ref()).ok_or_else(unusable)?;
            Ok(kernel.pack(packing.executor(), &filters)?)
        })?;
        let (filters, epilogue, output_codes) = (filters.ok_or_else(unusable)?, self.epilogue, self.codes);
        cx.kernel(move |io| {
            let (x, y, window) = (io.input(0)?, io.output(0)?, window.get(io));
            let codes = Codes {
                signed: x.dtype() == DType::I8,
                zero_point: io.optional(ZERO_POINTS).map_or(0, |zero| zero.as_bytes()[0]),
                scale: io.read_optional(SCALES)?.map_or(1.0, |scale| scale[0]),
            };
            let images = IntegerImages {
                images: x.shape()[0],
                window: [window[0], window[1]],
                pixels: x.as_bytes(),
                codes,
                filters: &filters,
                scales: io.read_optional(SCALES + 1)?.unwrap_or_default(),
                bias: io.read_optional(INTEGER_BIAS)?,
            };
            let epilogue = epilogue.bind(io, y.shape()[3])?;
            let output = match output_codes {
                Some(codes) => IntegerPixels::Codes(y.into_bytes(), codes),
                None => IntegerPixels::Floats(y.into_slice()?),
            };
            kernel.convolve(io.executor(), &images, output, &epilogue);
            Ok(())
        })
    }
}
