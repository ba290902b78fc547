//! GridSample.

use bytemuck::Pod;
use sardonyx_ir::Scratch;

use super::interpolated_as;
use super::resize::sampling::cubic_weight;
use crate::support::indexed::copy_grain;
use crate::support::neighbours::{NOWHERE, Neighbour, interpolate};
use crate::support::prelude::*;

/// Reads an image at the points of a grid, whose coordinates run from -1 to 1.
#[derive(Clone, Copy)]
pub struct GridSample {
    /// The neighbours that are read along each axis: 1, 2 or 4.
    neighbours: usize,
    outside: Outside,
    align_corners: bool,
}

#[derive(Clone, Copy)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

impl GridSample {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let paddings =
            [("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", Outside::Reflection)];
        Ok(Self {
            neighbours: attrs.choice(
                "mode",
                &[("linear", 2), ("bilinear", 2), ("nearest", 1), ("cubic", 4), ("bicubic", 4)],
            )?,
            outside: attrs.choice("padding_mode", &paddings)?,
            align_corners: attrs.or("align_corners", false)?,
        })
    }

    /// The positions and weights of the neighbours of a coordinate along an axis.
    fn neighbours<T: Real>(&self, coordinate: T, size: usize) -> [(u64, T); 4] {
        const FAR: f64 = (1u64 << 52) as f64;
        let [one, half, extent] = [1.0, 0.5, size as f64].map(T::from_f64);
        let x = if self.align_corners {
            (coordinate + one) * half * (extent - one)
        } else {
            ((coordinate + one) * extent - one) * half
        };
        let x = x.as_f64().clamp(-FAR, FAR);
        let first = if self.neighbours == 1 {
            x.round_ties_even()
        } else {
            // Without SSE4.1, `floor` would be a call.
            let whole = x as i64 as f64;
            whole - f64::from(u8::from(whole > x)) - (self.neighbours / 2 - 1) as f64
        };
        let mut neighbours = [(NOWHERE, T::zero()); 4];
        for (index, neighbour) in neighbours[..self.neighbours].iter_mut().enumerate() {
            let distance = first + index as f64 - x;
            let weight = match self.neighbours {
                1 => 1.0,
                2 => 1.0 - distance.abs(),
                _ => cubic_weight(-0.75, distance),
            };
            *neighbour = (self.inside(first as i64 + index as i64, size as i64), T::from_f64(weight));
        }
        neighbours
    }

    fn inside(&self, position: i64, size: i64) -> u64 {
        match self.outside {
            _ if (0..size).contains(&position) => position as u64,
            _ if size == 0 => NOWHERE,
            Outside::Zeros => NOWHERE,
            Outside::Border => position.clamp(0, size - 1) as u64,
            Outside::Reflection => {
                // The mirror stands on the last position, or just beyond it.
                let gap = i64::from(!self.align_corners);
                let period = (2 * (size - 1 + gap)).max(1);
                position.rem_euclid(period).min((-position - gap).rem_euclid(period)) as u64
            }
        }
    }

    /// Writes each neighbour of a point.
    fn locate<T: Real + Pod>(&self, point: &[T], sizes: &[usize], found: &mut [Neighbour]) {
        found[0] = Neighbour::new(0, T::one());
        let (mut known, mut stride) = (1, 1);
        for (&coordinate, &size) in point.iter().zip(sizes.iter().rev()) {
            for (index, &(position, weight)) in
                self.neighbours(coordinate, size)[..self.neighbours].iter().enumerate().rev()
            {
                for old in 0..known {
                    let place = found[old].place.saturating_add(position.saturating_mul(stride));
                    found[index * known + old] = Neighbour::new(place, found[old].weight::<T>() * weight);
                }
            }
            (known, stride) = (known * self.neighbours, stride * size.max(1) as u64);
        }
    }

    /// Locates the points of each image once, and then reads every channel at them.
    fn run<T: Real + Pod>(&self, io: &mut Io, taps: usize, scratch: Scratch) -> Result<()> {
        let (shape, x, grid, y) =
            (io.input(0)?.shape(), io.read::<T>(0)?, io.read::<T>(1)?, io.write::<T>(0)?);
        let neighbours: &mut [Neighbour] = bytemuck::cast_slice_mut(io.scratch::<u64>(scratch)?);
        let (sizes, channels, points) = (&shape[2..], shape[1], neighbours.len() / taps);
        let plane: usize = sizes.iter().product();
        for (image, (grid, y)) in
            grid.chunks_exact(points * sizes.len()).zip(y.chunks_exact_mut(points * channels)).enumerate()
        {
            io.executor().parallel_chunks(
                "grid sample",
                neighbours,
                taps,
                copy_grain(16 * taps),
                |first, neighbours| {
                    let points = grid[first * sizes.len()..].chunks_exact(sizes.len());
                    points
                        .zip(neighbours.chunks_exact_mut(taps))
                        .for_each(|(point, own)| self.locate(point, sizes, own));
                },
            );
            interpolate(
                io.executor(),
                &x[image * channels * plane..][..channels * plane],
                neighbours,
                taps,
                y,
            );
        }
        Ok(())
    }
}

impl Op for GridSample {
    /// The number of neighbours of a point.
    type Geometry = usize;

    /// The image and the grid are brought to one type, `float32` or `float64`.
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let types = [inputs.dtype(0)?, inputs.dtype_in(1, DType::is_float)?];
        ensure!(
            !matches!(types[0], DType::String | DType::C64 | DType::C128),
            Unsupported,
            "{} cannot be sampled",
            types[0]
        );
        let wide =
            types.map(interpolated_as).into_iter().max_by_key(|dtype| dtype.bits()).unwrap_or(DType::F32);
        if types != [wide; 2] {
            let [x, grid] = [0, 1].map(|index| builder.cast(&inputs.name(index), wide));
            builder.define(0, &builder.cast(&builder.like(inputs.node(), &[&x, &grid]).out(), types[0]));
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        let (x, grid) = (cx.shape(0)?, cx.shape(1)?);
        ensure!(
            x.len() >= 3 && grid.len() == x.len(),
            InvalidModel,
            "the image and the grid must have one rank, of at least 3"
        );
        let axes = x.len() - 2;
        let images = cx.require_equal(&x[0], &grid[0], "each image must have a grid")?;
        cx.require_equal(&grid[axes + 1], axes, "a point must have a coordinate for each axis")?;
        cx.output(0, cx.dtype(0)?, [&images, &x[1]].into_iter().chain(&grid[1..=axes]));
        let taps = self.neighbours.checked_pow(axes as u32).filter(|&taps| taps <= 1 << 16);
        taps.ok_or_else(|| error!(Limit, "a point has more neighbours than the limit of 65536"))
    }

    fn lower(&self, &taps: &usize, cx: &mut Lower) -> Result<Lowered> {
        let (this, dtype, grid) = (*self, cx.dtype(0)?, cx.shape(1)?);
        let len = Dim::product(&grid[1..grid.len() - 1]) * taps as i64;
        let scratch = cx.scratch(DType::U64, len * 2);
        by_real!(dtype, T => cx.kernel(move |io| this.run::<T>(io, taps, scratch)))
    }
}
