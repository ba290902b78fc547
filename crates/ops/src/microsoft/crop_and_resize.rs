//! CropAndResize, TensorFlow's way of cutting boxes out of images.

use smallvec::SmallVec;

use crate::standard::image::check_image;
use crate::support::indexed::copy_grain;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("CropAndResize").inputs(4..=4).widens(), |attrs| {
        let is_nearest = attrs.choice("mode", &[("bilinear", false), ("nearest", true)])?;
        Ok(CropAndResize { is_nearest, outside: attrs.or("extrapolation_value", 0.0)? })
    });
}

/// Samples each box, given as `[top, left, bottom, right]` from 0 to 1, on a grid that includes its corners.
#[derive(Clone, Copy)]
struct CropAndResize {
    is_nearest: bool,
    /// The value of a sample that lies outside the image.
    outside: f32,
}

/// The pixels on either side of a sample along one axis, and how far it is from the first to the second.
type Sample = ([usize; 2], f32);

impl CropAndResize {
    /// Sample `index` of `count` from `start` to `end`, on an axis of `size` pixels; `None` if it is outside.
    fn sample(self, [start, end]: [f32; 2], index: usize, count: usize, size: usize) -> Option<Sample> {
        let last = size.checked_sub(1)?;
        let extent = last as f32;
        let x = match index {
            _ if count == 1 => 0.5 * (start + end) * extent,
            // Stepping there could round a box that ends on the image's edge to just beyond it.
            _ if index == count - 1 => end * extent,
            _ => start * extent + index as f32 * ((end - start) * extent / (count - 1) as f32),
        };
        let x = Some(x).filter(|x| (0.0..=extent).contains(x))?;
        let x = if self.is_nearest { x.round() } else { x };
        Some(([x.floor(), x.ceil()].map(|pixel| (pixel as usize).min(last)), x.fract()))
    }

    fn read(self, plane: &[f32], width: usize, (rows, down): Sample, (columns, across): Sample) -> f32 {
        let between =
            |[a, b]: [f32; 2], fraction: f32| if self.is_nearest { a } else { a + (b - a) * fraction };
        between(rows.map(|row| between(columns.map(|column| plane[row * width + column]), across)), down)
    }

    fn run(self, io: &mut Io) -> Result<()> {
        let (x, boxes, images, y) = (io.input(0)?, io.read::<f32>(1)?, io.read::<i32>(2)?, io.output(0)?);
        let ([channels, height, width], [rows, columns]) =
            ([1, 2, 3].map(|axis| x.shape()[axis]), [2, 3].map(|axis| y.shape()[axis]));
        images.iter().try_for_each(|&image| check_image(image.into(), x.shape()[0]))?;
        let (x, unit) = (x.as_slice::<f32>()?, rows * columns);
        io.executor().parallel_chunks(
            "crop and resize",
            y.into_slice()?,
            unit,
            copy_grain(8 * unit),
            |first, y| {
                // All channels of a box have the same samples.
                let (mut downs, mut acrosses) = (SmallVec::<[_; 32]>::new(), SmallVec::<[_; 32]>::new());
                claim_table::<Option<Sample>>(rows + columns);
                for (index, crop) in (first..).zip(y.chunks_exact_mut(unit)) {
                    let (region, channel) = (index / channels, index % channels);
                    if index == first || channel == 0 {
                        let [top, left, bottom, right] = boxes.as_chunks().0[region];
                        downs = (0..rows).map(|row| self.sample([top, bottom], row, rows, height)).collect();
                        acrosses =
                            (0..columns).map(|at| self.sample([left, right], at, columns, width)).collect();
                    }
                    let plane = &x[(images[region] as usize * channels + channel) * height * width..];
                    for (down, y) in downs.iter().zip(crop.chunks_exact_mut(columns)) {
                        for (across, y) in acrosses.iter().zip(y) {
                            let sample = down.zip(*across);
                            *y = sample
                                .map_or(self.outside, |(down, across)| self.read(plane, width, down, across));
                        }
                    }
                }
            },
        );
        Ok(())
    }
}

impl Op for CropAndResize {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, |dtype| dtype == DType::F32 || dtype.is_half())?;
        cx.dtype_in(2, |dtype| dtype == DType::I32)?;
        let (dtype, [_, channels, _, _]) = (cx.same_dtype(0, [1])?, cx.shape_of_rank(0)?);
        let ([boxes, coordinates], [images]) = (cx.shape_of_rank(1)?, cx.shape_of_rank(2)?);
        cx.require_equal(coordinates, 4, "a box has the wrong number of coordinates")?;
        let boxes = cx.require_equal(boxes, images, "each box needs the index of its image")?;
        let size = cx.dims(3)?;
        ensure!(size.len() == 2, InvalidModel, "the crop size has {} values, not 2", size.len());
        size.iter().try_for_each(|own| cx.require(own.gt(0), "the crop size must be positive"))?;
        cx.output(0, dtype, [boxes, channels.clone()].into_iter().chain(size));
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let this = *self;
        cx.kernel(move |io| this.run(io))
    }
}
