//! Resize and Upsample.

mod interpolate;
mod nearest;
pub(super) mod sampling;

use sampling::Axis;
pub use sampling::{Coordinates, Interpolation, Rounding, Sampling};
use sardonyx_ir::Error;
use sardonyx_ir::elements::to_floats;
use smallvec::SmallVec;

use super::interpolated_as;
use crate::support::prelude::*;

/// Resamples a tensor along any of its axes.
///
/// Its geometry is the scale of every axis, or `None` where that is the ratio of the sizes.
pub struct Resize {
    /// How an output position is computed from the input.
    pub sampling: Sampling,
    /// The axes that the scales, the sizes and the region refer to, unless that is all.
    pub axes: Option<Vec<i64>>,
    /// Chooses one scale for all axes from two, where the aspect ratio is kept.
    common_scale: Option<ChooseScale>,
    /// The scales, which are an attribute before opset 9.
    scales: Option<Vec<f32>>,
    scales_input: usize,
}

type ChooseScale = fn(f32, f32) -> f32;

const REGION: usize = 1;
const SIZES: usize = 3;

impl Resize {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let is_old = attrs.opset() < 11 || attrs.node().op_type == "Upsample";
        let policies: [(_, Option<ChooseScale>); 3] =
            [("stretch", None), ("not_larger", Some(f32::min)), ("not_smaller", Some(f32::max))];
        Ok(Self {
            sampling: Sampling::parse(attrs, is_old)?,
            axes: attrs.get("axes")?,
            common_scale: attrs.choice("keep_aspect_ratio_policy", &policies)?,
            scales: attrs.get("scales")?,
            scales_input: if is_old { 1 } else { 2 },
        })
    }

    fn axes(&self, rank: usize) -> Result<Vec<usize>> {
        self.axes.as_ref().map_or_else(|| Ok((0..rank).collect()), |axes| resolve_axes(axes, rank))
    }

    /// The new size and the scale of each of the axes that have `sizes` now.
    fn targets(&self, cx: &mut Infer, sizes: &[&Dim]) -> Result<Vec<(Dim, Option<f32>)>> {
        let count = sizes.len();
        if !cx.has(SIZES) || cx.shape(SIZES)?.contains(&Dim::ZERO) {
            let read = || {
                cx.floats(self.scales_input)
                    .map(|scales| scales.into_iter().map(|scale| scale as f32).collect())
            };
            let scales: Vec<f32> = self.scales.clone().map_or_else(read, Ok)?;
            ensure!(
                scales.len() == count,
                InvalidModel,
                "there are {} scales for {count} axes",
                scales.len()
            );
            return sizes
                .iter()
                .zip(scales)
                .map(|(size, scale)| Ok((scaled(size, scale)?, Some(scale))))
                .collect();
        }
        let targets = cx.dims(SIZES)?;
        ensure!(targets.len() == count, InvalidModel, "there are {} sizes for {count} axes", targets.len());
        for (size, target) in sizes.iter().zip(&targets) {
            cx.require(target.ge(0), "a size cannot be negative")?;
            cx.require(size.gt(0).or(target.equals(0)), "an empty axis cannot be enlarged")?;
        }
        let Some(choose) = self.common_scale else {
            return Ok(targets.into_iter().map(|size| (size, None)).collect());
        };
        let ratios = sizes.iter().zip(&targets).map(|(size, target)| Ok(number(target)? / number(size)?));
        let scale = ratios.collect::<Result<Vec<_>>>()?.into_iter().reduce(choose).unwrap_or(1.0);
        sizes
            .iter()
            .map(|size| Ok((Dim::from((number(size)? * scale).round() as i64), Some(scale))))
            .collect()
    }
}

fn number(size: &Dim) -> Result<f32> {
    size.as_const().map(|size| size as f32).ok_or_else(|| Error::deferred("how a scaled size rounds"))
}

/// `floor(size * scale)`, with the product rounded to `float32` as exporters expect: 10 times 0.7 is 7.
fn scaled(size: &Dim, scale: f32) -> Result<Dim> {
    const DENOMINATOR: i64 = 256;
    ensure!(scale > 0.0 && scale.is_finite(), InvalidModel, "a scale cannot be {scale}");
    // Such a scale has few bits, so its product with any real size needs no rounding.
    match scale * DENOMINATOR as f32 {
        numerator if numerator.fract() == 0.0 => Ok((size * numerator as i64).floor_div(DENOMINATOR)),
        _ => Ok(((number(size)? * scale) as i64).into()),
    }
}

impl Op for Resize {
    type Geometry = Vec<Option<f32>>;

    /// Types other than `float32` and `float64` are interpolated in one of those, and rounded back.
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let (dtype, wide) = (inputs.dtype(0)?, interpolated_as(inputs.dtype(0)?));
        if self.sampling.only_copies() || dtype == wide {
            return Ok(());
        }
        ensure!(dtype.is_float() || dtype.is_integer(), InvalidModel, "{dtype} cannot be interpolated");
        let x = builder.cast(&inputs.name(0), wide);
        let mut y = builder
            .like(inputs.node(), &Vec::from_iter([&x].into_iter().chain(&inputs.node().inputs[1..])))
            .out();
        if dtype.is_integer() {
            let range = 2f64.powi(dtype.bits() as i32);
            let low = if dtype.name().starts_with('u') { 0.0 } else { -range / 2.0 };
            let [low, high] =
                [low, (low + range).next_down().floor()].map(|bound| builder.scalar(bound, wide));
            y = builder.apply("Clip", &[&builder.apply("Round", &[&y]), &low, &high]);
        }
        builder.define(0, &builder.cast(&y, dtype));
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<Vec<Option<f32>>> {
        let dtype = cx.dtype(0)?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        let input = cx.shape(0)?;
        let (axes, mut shape, mut scales) =
            (self.axes(input.len())?, input.to_vec(), vec![Some(1.0); input.len()]);
        let sizes: Vec<&Dim> = axes.iter().map(|&axis| &input[axis]).collect();
        let targets = self.targets(cx, &sizes).inspect_err(|_| {
            let known = cx.floats(self.scales_input).ok().filter(|scales| scales.len() == axes.len());
            for (index, &axis) in axes.iter().enumerate() {
                let size = known.as_ref().and_then(|scales| scaled(&input[axis], scales[index] as f32).ok());
                shape[axis] = size.unwrap_or_else(|| cx.fresh("Resize_n", None));
            }
            cx.output(0, dtype, &shape);
        })?;
        axes.iter().zip(targets).for_each(|(&axis, target)| (shape[axis], scales[axis]) = target);
        if self.sampling.coordinates == Coordinates::CropAndResize && cx.has(REGION) {
            let count = Dim::product(cx.shape(REGION)?);
            cx.require(
                count.equals(2 * axes.len()).or(count.equals(0)),
                "the region needs a start and an end for each axis",
            )?;
        } else {
            cx.release(REGION);
        }
        cx.release(self.scales_input);
        cx.output(0, dtype, shape);
        Ok(scales)
    }

    fn lower(&self, scales: &Vec<Option<f32>>, cx: &mut Lower) -> Result<Lowered> {
        let (sampling, scales, named_axes) = (self.sampling, scales.clone(), self.axes(scales.len())?);
        type Run = fn(&sardonyx_cpu::Executor, &Sampling, &[Axis], TensorView, TensorViewMut) -> Result<()>;
        let run: Run = match cx.dtype(0)? {
            dtype if sampling.only_copies() => by_size!(dtype, T => nearest::resize::<T>),
            dtype => by_real!(dtype, T => interpolate::resize::<T>),
        };
        cx.kernel(move |io| {
            let (x, mut y) = (io.input(0)?, io.output(0)?);
            let sizes = x.shape().iter().zip(y.shape()).zip(&scales);
            let mut axes: SmallVec<[Axis; 6]> =
                sizes.map(|((&input, &output), &scale)| Axis::new(input, output, scale)).collect();
            if let Some(region) = io.optional(REGION).filter(|region| !region.is_empty()) {
                let (region, count) = (to_floats(region)?, named_axes.len());
                (0..count).for_each(|index| {
                    axes[named_axes[index]].region = [region[index], region[count + index]]
                });
            }
            match axes.iter().rposition(|axis| !axis.is_unchanged()) {
                Some(last) => run(io.executor(), &sampling, &axes[..=last], x, y),
                None => Ok(y.copy_from(x)?),
            }
        })
    }
}
