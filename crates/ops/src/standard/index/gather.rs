//! Gather, GatherElements and GatherND.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sardonyx_kernels::Temporary;

use super::addressing::{Addressing, require_in_range};
use crate::support::broadcast::GRAIN;
use crate::support::indexed::{Indices, by_rows, copy_grain, gather, is_index, row_pieces};
use crate::support::prelude::*;

/// Takes whole slices at positions along an axis. Its geometry is that axis.
pub struct Gather {
    axis: i64,
}

impl Gather {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axis: attrs.or("axis", 0)? })
    }
}

impl Op for Gather {
    type Geometry = usize;

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        let dtype = cx.dtype(0)?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        cx.dtype_in(1, is_index)?;
        let (data, indices) = (cx.shape(0)?, cx.shape(1)?);
        let axis = resolve_axis(self.axis, data.len())?;
        require_in_range(cx, &data[axis])?;
        cx.output(0, dtype, data[..axis].iter().chain(indices).chain(&data[axis + 1..]));
        Ok(axis)
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        if let Some([index]) = cx.values(1).as_deref() {
            if (*index == 0 || *index == -1) && cx.shape(0)?[axis] == 1 {
                return Ok(Lowered::Alias(0));
            }
            let index = cx.params([index]);
            cx.may_view(move |x, _| {
                let ((outer, size, run), index) = (around_axis(x.shape, axis), x.params(index)[0]);
                let position = usize::try_from(if index < 0 { index + size as i64 } else { index }).ok()?;
                (outer == 1 && position < size).then(|| position * run)
            });
        }
        cx.kernel(move |io| {
            let (data, count, indices) = (io.input(0)?, io.input(1)?.len(), Indices::new(io.input(1)?)?);
            let (_, size, run) = around_axis(data.shape(), axis);
            indices.check(&[size])?;
            if run == 1 && count <= FEW_COLUMNS {
                return by_size!(data.dtype(), T => gather_columns::<T>(io, indices, [size, count]));
            }
            gather(io.executor(), data, io.output(0)?, run, &|first, places| {
                by_rows(first, places, count, |outer, range, places| {
                    range
                        .zip(places)
                        .for_each(|(at, place)| *place = (outer * size + indices.position(at, size)) * run);
                });
            })
        })
    }
}

const FEW_COLUMNS: usize = 256;

/// Takes the same `count` elements from each row of `size`, at checked indices.
fn gather_columns<T: Item>(io: &mut Io, indices: Indices, [size, count]: [usize; 2]) -> Result<()> {
    let (x, y) = (io.input(0)?.items::<T>()?, io.output(0)?.into_items::<T>()?);
    let mut columns = Temporary::<usize>::zeros(count);
    indices.place(0, size, [0, 0, 1], &mut columns);
    let columns = &*columns;
    io.executor().parallel_chunks("gather", y, count, copy_grain(count), |first, y| {
        for (y, x) in y.chunks_exact_mut(count).zip(x[first * size..].chunks_exact(size)) {
            y.iter_mut().zip(columns).for_each(|(y, &column)| y.clone_from(&x[column]));
        }
    });
    Ok(())
}

/// Takes single elements at positions along an axis. Its geometry is that axis.
pub struct GatherElements {
    axis: i64,
}

impl GatherElements {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axis: attrs.or("axis", 0)? })
    }
}

impl Op for GatherElements {
    type Geometry = usize;

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        cx.set(0, TensorDescriptor::unranked(cx.dtype(0)?));
        let axis = resolve_axis(self.axis, cx.rank(0)?)?;
        infer(Addressing::Elements { axis }, cx).map(|()| axis)
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        let (data, indices) = (cx.shape(0)?, cx.shape(1)?);
        if axis + 1 < data.len() || data[..axis] != indices[..axis] || cx.dtype(1)? != DType::I64 {
            return lower(Addressing::Elements { axis }, cx);
        }
        by_size!(cx.dtype(0)?, T => cx.kernel(gather_within_rows::<T>))
    }
}

/// The usual GatherElements, in which each row of indices picks from its own row of the data, in one pass.
fn gather_within_rows<T: Item>(io: &mut Io) -> Result<()> {
    let (data, given, has_stray) = (io.input(0)?, io.input(1)?, AtomicBool::new(false));
    let [size, width] = [data, given].map(|tensor| tensor.shape()[tensor.rank() - 1]);
    let (x, indices) = (data.items::<T>()?, given.as_slice::<i64>()?);
    io.executor().parallel_chunks("gather", io.output(0)?.into_items::<T>()?, 1, GRAIN / 2, |first, y| {
        for (row, columns, y) in row_pieces(first, y, [width, 1]) {
            let x = &x[row * size..][..size];
            for (to, &index) in y.iter_mut().zip(&indices[row * width + columns.start..]) {
                match x.get(index as usize).or_else(|| x.get(index.wrapping_add(size as i64) as usize)) {
                    Some(element) => to.clone_from(element),
                    None => has_stray.store(true, Relaxed),
                }
            }
        }
    });
    if has_stray.into_inner() { Indices::Wide(indices).check(&[size]) } else { Ok(()) }
}

/// Takes slices at tuples of coordinates.
pub struct GatherND {
    /// The number of leading axes that the data and the indices share.
    pub batch_axes: usize,
}

impl GatherND {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { batch_axes: attrs.or("batch_dims", 0)? })
    }
}

impl Op for GatherND {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.set(0, TensorDescriptor::unranked(cx.dtype(0)?));
        infer(Addressing::Tuples { batch_axes: self.batch_axes }, cx)
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        lower(Addressing::Tuples { batch_axes: self.batch_axes }, cx)
    }
}

fn infer(addressing: Addressing, cx: &mut Infer) -> Result<()> {
    let shape = addressing.infer(cx)?;
    cx.output(0, cx.dtype(0)?, shape);
    Ok(())
}

fn lower(addressing: Addressing, cx: &mut Lower) -> Result<Lowered> {
    cx.kernel(move |io| {
        let (data, mut y) = (io.input(0)?, io.output(0)?);
        addressing.resolve(data.shape(), io.input(1)?, &mut |run, places| {
            gather(io.executor(), data, y.reborrow(), run, places)
        })
    })
}
