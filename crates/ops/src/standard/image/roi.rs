//! RoiAlign and MaxRoiPool, which pool each region of interest to a fixed number of bins.

use std::ops::Range;

use crate::support::indexed::copy_grain;
use crate::support::prelude::*;

/// The most samples along one axis of a region.
const MAX_SAMPLES: usize = 1 << 16;

/// The channels that RoiAlign pools at a time.
const TOGETHER: usize = 4;

/// Checks the images and regions, which have `columns` numbers each, and describes the output.
fn infer_pooled(cx: &mut Infer, columns: usize, bins: [usize; 2]) -> Result<()> {
    cx.dtype_in(0, DType::is_float)?;
    let (dtype, [_, channels, _, _], [regions, given]) =
        (cx.same_dtype(0, [1])?, cx.shape_of_rank(0)?, cx.shape_of_rank(1)?);
    ensure!(!bins.contains(&0), InvalidModel, "the output size cannot be {bins:?}");
    cx.require_equal(given, columns, "a region has the wrong number of coordinates")?;
    cx.output(0, dtype, [regions.clone(), channels.clone(), bins[0].into(), bins[1].into()]);
    Ok(())
}

/// Fails unless the index of a region's image is within the batch.
pub(crate) fn check_image(image: i64, images: usize) -> Result<()> {
    ensure!((0..images as i64).contains(&image), InvalidInput, "a region is in image {image} of {images}");
    Ok(())
}

/// Pools bilinear samples of each region.
#[derive(Clone, Copy)]
pub struct RoiAlign {
    bins: [usize; 2],
    /// The samples along each axis of a bin; 0 takes about one for each pixel.
    samples: usize,
    scale: f32,
    half_pixel: bool,
    takes_max: bool,
}

/// The two neighbours of a sample along one axis, and their weights.
type Sample<T> = [(usize, T); 2];

impl RoiAlign {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let modes = [("half_pixel", true), ("output_half_pixel", false)];
        Ok(Self {
            bins: [attrs.or("output_height", 1)?, attrs.or("output_width", 1)?],
            samples: attrs.or("sampling_ratio", 0)?,
            scale: attrs.or("spatial_scale", 1.0)?,
            half_pixel: attrs.opset() >= 16 && attrs.choice("coordinate_transformation_mode", &modes)?,
            takes_max: attrs.choice("mode", &[("avg", false), ("max", true)])?,
        })
    }

    /// A region's start along an axis (0 is down, 1 is across), the length of a bin, and its samples.
    fn divide<T: Real>(&self, region: &[T], axis: usize) -> (T, T, usize) {
        let (scale, shift) =
            (T::from_f64(self.scale.into()), T::from_f64(if self.half_pixel { 0.5 } else { 0.0 }));
        let (start, end) = (region[1 - axis] * scale - shift, region[3 - axis] * scale - shift);
        let bin = if self.half_pixel { end - start } else { (end - start).max(T::one()) }
            / T::from_f64(self.bins[axis] as f64);
        (start, bin, if self.samples > 0 { self.samples } else { bin.as_f64().ceil() as usize })
    }

    /// Lists the samples of all bins along an axis of `size`, and gives their number per bin.
    fn sample<T: Real>(&self, region: &[T], axis: usize, size: usize, samples: &mut Vec<Sample<T>>) -> usize {
        let ((start, bin, count), number) = (self.divide(region, axis), |n: usize| T::from_f64(n as f64));
        samples.clear();
        try_reserve(samples, self.bins[axis] * count).unwrap_or_else(refuse);
        samples.extend((0..self.bins[axis] * count).map(|index| {
            let x = start
                + number(index / count) * bin
                + (number(index % count) + T::from_f64(0.5)) * bin / number(count);
            if !(-T::one()..=number(size)).contains(&x) {
                return [(0, T::zero()); 2];
            }
            let x = x.max(T::zero()).min(number(size - 1));
            let (low, fraction) = ((x.as_f64() as usize).min(size - 1), x.fract());
            [(low, T::one() - fraction), ((low + 1).min(size - 1), fraction)]
        }));
        count
    }

    /// One bin of each of some planes, which share the work of placing each sample.
    fn pool<T: Real>(
        &self,
        planes: [&[T]; TOGETHER],
        width: usize,
        [down, across]: [&[Sample<T>]; 2],
        cancel_check: &mut CancelCheck,
    ) -> [T; TOGETHER] {
        let mut totals = [if self.takes_max { T::neg_infinity() } else { T::zero() }; TOGETHER];
        // One bin can have billions of samples.
        for &[(top, above), (bottom, below)] in cancel_check.during(8 * TOGETHER * across.len(), down) {
            for &[(left, before), (right, after)] in across {
                let terms = |row: usize, column: usize, weight: T| {
                    planes.map(|plane| plane[row * width + column] * weight)
                };
                let [a, b] = [terms(top, left, above * before), terms(top, right, above * after)];
                let [c, d] = [terms(bottom, left, below * before), terms(bottom, right, below * after)];
                totals = std::array::from_fn(|i| match self.takes_max {
                    true => totals[i].larger(a[i].larger(b[i]).larger(c[i].larger(d[i]))),
                    false => totals[i] + (a[i] + b[i] + c[i] + d[i]),
                });
            }
        }
        match down.len() * across.len() {
            0 => [T::zero(); TOGETHER],
            _ if self.takes_max => totals,
            count => totals.map(|sum| sum / T::from_f64(count as f64)),
        }
    }

    fn run<T: Real>(&self, io: &mut Io) -> Result<()> {
        let (shape, x, regions, images) =
            (io.input(0)?.shape(), io.read::<T>(0)?, io.read::<T>(1)?, io.read::<i64>(2)?);
        let (plane, bins) = (shape[2] * shape[3], self.bins[0] * self.bins[1]);
        ensure!(plane > 0, InvalidInput, "regions cannot be taken from an empty image");
        for (region, &image) in regions.chunks_exact(4).zip(images) {
            check_image(image, shape[0])?;
            let fits = |axis| self.divide(region, axis).2.saturating_mul(self.bins[axis]) <= MAX_SAMPLES;
            ensure!(
                fits(0) && fits(1),
                Limit,
                "a region needs more than the limit of {MAX_SAMPLES} samples along an axis"
            );
        }
        let unit = shape[1] * bins;
        io.executor().parallel_chunks(
            "roi align",
            io.write::<T>(0)?,
            unit,
            copy_grain(16 * unit),
            |first, y| {
                let (mut down, mut across, mut cancel_check) =
                    (Vec::new(), Vec::new(), CancelCheck::default());
                for (index, y) in (first..).zip(y.chunks_exact_mut(unit)) {
                    let region = &regions[4 * index..];
                    let (tall, wide) = (
                        self.sample(region, 0, shape[2], &mut down),
                        self.sample(region, 1, shape[3], &mut across),
                    );
                    let image = &x[images[index] as usize * shape[1] * plane..];
                    for (channel, y) in (0..).step_by(TOGETHER).zip(y.chunks_mut(TOGETHER * bins)) {
                        // The last plane stands in for those that a short group lacks.
                        let planes = std::array::from_fn(|i| {
                            &image[(channel + i).min(shape[1] - 1) * plane..][..plane]
                        });
                        for row in 0..self.bins[0] {
                            for column in 0..self.bins[1] {
                                let samples = [&down[row * tall..][..tall], &across[column * wide..][..wide]];
                                let pooled = self.pool(planes, shape[3], samples, &mut cancel_check);
                                let places = y[row * self.bins[1] + column..].iter_mut().step_by(bins);
                                places.zip(pooled).for_each(|(y, pooled)| *y = pooled);
                            }
                        }
                    }
                }
            },
        );
        Ok(())
    }
}

impl Op for RoiAlign {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        infer_pooled(cx, 4, self.bins)?;
        cx.dtype_in(2, |dtype| dtype == DType::I64)?;
        cx.require_equal(&cx.shape_of_rank::<1>(2)?[0], &cx.shape(1)?[0], "each region must name its image")
            .map(drop)
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let this = *self;
        by_real!(cx.dtype(0)?, T => cx.kernel(move |io| this.run::<T>(io)))
    }
}

/// Takes the largest pixel in each bin of each region.
#[derive(Clone, Copy)]
pub struct MaxRoiPool {
    bins: [usize; 2],
    scale: f32,
}

impl MaxRoiPool {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let bins = attrs.require::<Vec<usize>>("pooled_shape")?.try_into();
        let bins = bins.map_err(|_| error!(InvalidModel, "pooled_shape must have two entries"))?;
        Ok(Self { bins, scale: attrs.or("spatial_scale", 1.0)? })
    }

    /// The pixels of a bin along an axis (0 is down, 1 is across) of `size`.
    fn pixels<T: Real>(&self, region: &[T], axis: usize, bin: usize, size: usize) -> Range<usize> {
        let [start, end] = [2 - axis, 4 - axis].map(|at| (region[at].as_f64() as f32 * self.scale).round());
        let length = (end - start + 1.0).max(1.0) / self.bins[axis] as f32;
        let [low, high] = [(bin as f32 * length).floor(), ((bin + 1) as f32 * length).ceil()];
        ((start + low) as usize).min(size)..((start + high) as usize).min(size)
    }

    fn run<T: Real>(&self, io: &mut Io) -> Result<()> {
        let (shape, x, regions) = (io.input(0)?.shape(), io.read::<T>(0)?, io.read::<T>(1)?);
        regions.chunks_exact(5).try_for_each(|region| check_image(region[0].as_f64() as i64, shape[0]))?;
        let (plane, bins) = (shape[2] * shape[3], self.bins[0] * self.bins[1]);
        io.executor().parallel_chunks(
            "roi pool",
            io.write::<T>(0)?,
            bins,
            copy_grain(16 * bins),
            |first, y| {
                for (index, y) in
                    CancelCheck::default().during(plane + bins, (first..).zip(y.chunks_exact_mut(bins)))
                {
                    let region = &regions[index / shape[1] * 5..];
                    let x = &x[(region[0].as_f64() as usize * shape[1] + index % shape[1]) * plane..];
                    for (bin, y) in y.iter_mut().enumerate() {
                        let columns = self.pixels(region, 1, bin % self.bins[1], shape[3]);
                        let pixels = self.pixels(region, 0, bin / self.bins[1], shape[2]);
                        let pixels = pixels
                            .flat_map(|row| columns.clone().map(move |column| x[row * shape[3] + column]));
                        *y = pixels.reduce(T::larger).unwrap_or_default();
                    }
                }
            },
        );
        Ok(())
    }
}

impl Op for MaxRoiPool {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        infer_pooled(cx, 5, self.bins)
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let this = *self;
        by_real!(cx.dtype(0)?, T => cx.kernel(move |io| this.run::<T>(io)))
    }
}
