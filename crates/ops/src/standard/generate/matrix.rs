//! EyeLike and Trilu.

use crate::standard::cast::Conversion;
use crate::support::broadcast::GRAIN;
use crate::support::number::is_number;
use crate::support::prelude::*;

/// A matrix of the input's shape with ones on one diagonal.
pub struct EyeLike {
    dtype: Option<DType>,
    diagonal: i64,
}

impl EyeLike {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { dtype: attrs.get("dtype")?, diagonal: attrs.or("k", 0)? })
    }
}

impl Op for EyeLike {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let dtype = self.dtype.map_or_else(|| cx.dtype(0), Ok)?;
        ensure!(is_number(dtype) || dtype == DType::Bool, InvalidModel, "the output cannot be {dtype}");
        cx.output(0, dtype, cx.shape_of_rank::<2>(0)?);
        cx.release(0);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let diagonal = self.diagonal;
        cx.kernel(move |io| {
            let (y, mut word) = (io.output(0)?, [0u64]);
            let one = &mut bytemuck::bytes_of_mut(&mut word)[..y.dtype().size()];
            Conversion::new(DType::F64, y.dtype()).apply(bytemuck::bytes_of(&1f64), one);
            let (columns, y) = (y.shape()[1], y.into_bytes());
            y.fill(0);
            for (row, line) in y.chunks_exact_mut((columns * one.len()).max(1)).enumerate() {
                if let Some(column) = row.checked_add_signed(diagonal as isize).filter(|&own| own < columns) {
                    line[column * one.len()..][..one.len()].copy_from_slice(one);
                }
            }
            Ok(())
        })
    }
}

/// Zeroes all but a triangle of each matrix. Its geometry is the diagonal that bounds the triangle.
pub struct Trilu {
    /// Whether the part above that diagonal is kept, rather than the part below.
    pub upper: bool,
}

impl Trilu {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { upper: attrs.or("upper", true)? })
    }
}

impl Op for Trilu {
    type Geometry = Dim;

    fn infer(&self, cx: &mut Infer) -> Result<Dim> {
        cx.set(0, cx.tensor(0)?.without_content());
        cx.dtype(0)?;
        ensure!(cx.rank(0)? >= 2, InvalidModel, "the input must have at least two axes");
        if cx.has(1) { cx.dim(1) } else { Ok(Dim::ZERO) }
    }

    fn lower(&self, diagonal: &Dim, cx: &mut Lower) -> Result<Lowered> {
        let (upper, diagonal) = (self.upper, cx.param(diagonal));
        by_size!(cx.dtype(0)?, T => cx.kernel(move |io| triangle::<T>(io, upper, io.param(diagonal))))
    }
}

fn triangle<T: Item>(io: &mut Io, upper: bool, diagonal: i64) -> Result<()> {
    let (x, y) = (io.input(0)?, io.output(0)?.into_items::<T>()?);
    let ((_, rows, columns), x) = (around_axis(x.shape(), x.rank() - 2), x.items::<T>()?);
    io.executor().parallel_chunks("trilu", y, columns, GRAIN / columns, |first, chunk| {
        for (row, y) in (first..).zip(chunk.chunks_mut(columns)) {
            let edge = diagonal
                .saturating_add((row % rows) as i64 + i64::from(!upper))
                .clamp(0, columns as i64) as usize;
            let (kept, zeroed) = if upper { (edge..columns, 0..edge) } else { (0..edge, edge..columns) };
            y[kept.clone()].clone_from_slice(&x[row * columns..][kept]);
            y[zeroed].fill(T::default());
        }
    });
    Ok(())
}
