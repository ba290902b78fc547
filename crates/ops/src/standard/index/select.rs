//! NonZero and Compress, whose sizes depend on the data.

use crate::support::indexed::{by_rows, gather};
use crate::support::prelude::*;

/// The positions of the elements that pass `test`.
fn positions<T>(elements: &[T], test: impl Fn(&T) -> bool) -> Result<Vec<usize>> {
    let mut found = try_with_capacity(elements.iter().filter(|element| test(element)).count())?;
    found.extend((0..elements.len()).filter(|&at| test(&elements[at])));
    Ok(found)
}

/// The flat positions of the elements that are not zero, of either sign.
fn nonzero(x: TensorView) -> Result<Vec<usize>> {
    match x.dtype() {
        DType::F16 | DType::BF16 => positions(x.items()?, |&bits: &u16| bits << 1 != 0),
        DType::F32 => positions(x.items()?, |&bits: &u32| bits << 1 != 0),
        DType::F64 => positions(x.items()?, |&bits: &u64| bits << 1 != 0),
        DType::C64 => positions(x.as_slice()?, |&parts: &[f32; 2]| parts != [0.0; 2]),
        DType::C128 => positions(x.as_slice()?, |&parts: &[f64; 2]| parts != [0.0; 2]),
        dtype => by_size!(dtype, T => positions(x.items()?, |item: &T| *item != T::default())),
    }
}

/// The coordinates of the elements that are not zero.
pub struct NonZero;

impl Op for NonZero {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.set(0, TensorDescriptor::unranked(DType::I64));
        cx.dtype_in(0, |dtype| !dtype.is_float() || dtype.bits() >= 16)?;
        let shape = cx.shape(0)?;
        let count = cx.fresh("NonZero_n", Some(Dim::product(shape)));
        cx.output(0, DType::I64, [shape.len().into(), count]);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            let x = io.input(0)?;
            let mut found = nonzero(x)?;
            let mut y = TensorBuf::zeros(DType::I64, &[x.rank(), found.len()])?;
            let rows = y.as_mut_slice::<i64>()?.chunks_exact_mut(found.len().max(1));
            for (axis, (row, &size)) in rows.zip(x.shape()).enumerate().rev() {
                let split = |rest: usize| {
                    if axis == 0 { (rest as i64, 0) } else { ((rest % size) as i64, rest / size) }
                };
                row.iter_mut().zip(&mut found).for_each(|(out, rest)| (*out, *rest) = split(*rest));
            }
            io.set(0, y)
        })
    }
}

/// Keeps the slices along an axis, or the elements, for which a condition holds. Its geometry is the axis.
pub struct Compress {
    axis: Option<i64>,
}

impl Compress {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axis: attrs.get("axis")? })
    }
}

impl Op for Compress {
    type Geometry = Option<usize>;

    fn infer(&self, cx: &mut Infer) -> Result<Option<usize>> {
        let dtype = cx.dtype(0)?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        cx.dtype_in(1, |dtype| dtype == DType::Bool)?;
        let (shape, [conditions]) = (cx.shape(0)?, cx.shape_of_rank(1)?);
        let axis = self.axis.map(|axis| resolve_axis(axis, shape.len())).transpose()?;
        let mut shape = if axis.is_some() { shape.to_vec() } else { vec![Dim::product(shape)] };
        let size = &mut shape[axis.unwrap_or(0)];
        *size = cx.fresh("Compress_n", Some(Dim::min(size, conditions)));
        cx.output(0, dtype, shape);
        Ok(axis)
    }

    fn lower(&self, &axis: &Option<usize>, cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(move |io| {
            let (x, conditions) = (io.input(0)?, io.read::<bool>(1)?);
            let mut shape =
                if axis.is_some() { Shape::from(x.shape()) } else { Shape::from_elem(x.len(), 1) };
            let (_, size, run) = around_axis(&shape, axis.unwrap_or(0));
            let kept = positions(&conditions[..size.min(conditions.len())], |&keep| keep)?;
            shape[axis.unwrap_or(0)] = kept.len();
            let mut y = io.buffer(x.dtype(), &shape)?;
            gather(io.executor(), x, y.view_mut(), run, &|first, places| {
                by_rows(first, places, kept.len(), |outer, range, places| {
                    kept[range].iter().zip(places).for_each(|(at, place)| *place = (outer * size + at) * run);
                });
            })?;
            io.set(0, y)
        })
    }
}
