//! AffineGrid.

use crate::support::broadcast::GRAIN;
use crate::support::prelude::*;

/// The grid of an image's pixels, from -1 to 1, under an affine map for each image.
pub struct AffineGrid {
    align_corners: bool,
}

impl AffineGrid {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { align_corners: attrs.or("align_corners", false)? })
    }
}

impl Op for AffineGrid {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let (dtype, [images, rows, columns], size) =
            (cx.dtype_in(0, DType::is_float)?, cx.shape_of_rank(0)?, cx.dims(1)?);
        ensure!(
            matches!(size.len(), 4 | 5),
            InvalidModel,
            "the size must have 4 or 5 entries, not {}",
            size.len()
        );
        let axes = size.len() - 2;
        cx.require_equal(rows, axes, "the matrix must have a row for each axis")?;
        cx.require_equal(columns, axes + 1, "the matrix must have a column for each axis and one more")?;
        let images = cx.require_equal(images, &size[0], "each image must have a matrix")?;
        size[2..].iter().try_for_each(|size| cx.require(size.ge(0), "a size cannot be negative"))?;
        cx.output(0, dtype, [&[images], &size[2..], &[axes.into()]].concat());
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let align_corners = self.align_corners;
        by_real!(cx.dtype(0)?, T => cx.kernel(move |io| fill::<T>(io, align_corners)))
    }
}

fn fill<T: Real>(io: &mut Io, align_corners: bool) -> Result<()> {
    let (matrices, y) = (io.read::<T>(0)?, io.output(0)?);
    let axes = y.shape().len() - 2;
    let sizes = &y.shape()[1..=axes];
    let coordinate = |at: usize, size: usize| {
        let (at, extent) = (at as f64, size as f64);
        (if align_corners { 2.0 * at / (extent - 1.0).max(1.0) } else { (2.0 * at + 1.0) / extent }) - 1.0
    };
    let width = sizes[axes - 1];
    let (start, step) = (coordinate(0, width), coordinate(1, width) - coordinate(0, width));
    let line_len = width * axes;
    io.executor().parallel_chunks(
        "affine grid",
        y.into_slice::<T>()?,
        line_len,
        GRAIN / line_len,
        |first, lines| {
            for (mut rest, line) in (first..).zip(lines.chunks_exact_mut(line_len)) {
                let mut point = [start, 1.0, 1.0, 1.0];
                for (own, &size) in point[1..].iter_mut().zip(sizes[..axes - 1].iter().rev()) {
                    (*own, rest) = (coordinate(rest % size, size), rest / size);
                }
                let matrix = matrices[rest * axes * (axes + 1)..].chunks_exact(axes + 1).take(axes);
                for (axis, row) in matrix.enumerate() {
                    let origin: f64 = row.iter().zip(point).map(|(factor, own)| factor.as_f64() * own).sum();
                    let slope = row[0].as_f64() * step;
                    for (at, y) in (0i64..).zip(line.chunks_exact_mut(axes)) {
                        y[axis] = T::from_f64(origin + slope * at as f64);
                    }
                }
            }
        },
    );
    Ok(())
}
