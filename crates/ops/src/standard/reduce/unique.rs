//! Unique.

use crate::support::number::is_number;
use crate::support::prelude::*;

/// The distinct elements, or the distinct slices along an axis, which is its geometry.
pub struct Unique {
    axis: Option<i64>,
    sorted: bool,
}

impl Unique {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axis: attrs.get("axis")?, sorted: attrs.or("sorted", true)? })
    }
}

impl Op for Unique {
    type Geometry = Option<usize>;

    fn infer(&self, cx: &mut Infer) -> Result<Option<usize>> {
        let dtype = cx.dtype_in(0, |dtype| is_number(dtype) || !dtype.is_float() && !dtype.is_integer())?;
        let shape = cx.shape(0)?;
        let axis = self.axis.map(|axis| resolve_axis(axis, shape.len())).transpose()?;
        let mut shape = if axis.is_some() { shape.to_vec() } else { vec![Dim::product(shape)] };
        let len = shape[axis.unwrap_or(0)].clone();
        let count = cx.fresh("Unique_n", Some(len.clone()));
        shape[axis.unwrap_or(0)] = count.clone();
        cx.output(0, dtype, shape);
        for (index, size) in [(1, &count), (2, &len), (3, &count)] {
            cx.output(index, DType::I64, [size]);
        }
        Ok(axis)
    }

    fn lower(&self, &axis: &Option<usize>, cx: &mut Lower) -> Result<Lowered> {
        let sorted = self.sorted;
        cx.kernel(move |io| unique(io, axis, sorted))
    }
}

/// Keys that sort as the elements do: two for a complex number, and otherwise one.
fn order_keys(x: TensorView) -> Result<Vec<u64>> {
    fn keys<T: Number>(x: TensorView) -> Result<Vec<u64>> {
        let elements = x.as_bytes().chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>);
        Ok(try_collect(elements.map(|element| element.order_key()))?)
    }
    match x.dtype() {
        DType::Bool => keys::<u8>(x),
        DType::C64 => keys::<f32>(x),
        DType::C128 => keys::<f64>(x),
        DType::String => {
            let texts = x.as_slice::<String>()?;
            let mut sorted = try_collect(texts)?;
            sorted.sort_unstable();
            Ok(try_collect(texts.iter().map(|text| sorted.partition_point(|other| *other < text) as u64))?)
        }
        dtype => by_number!(dtype, T => keys::<T>(x)),
    }
}

fn unique(io: &mut Io, axis: Option<usize>, sorted: bool) -> Result<()> {
    let x = io.input(0)?;
    let mut shape = if axis.is_some() { x.shape().to_vec() } else { vec![x.len()] };
    let axis = axis.unwrap_or(0);
    let ((outer, len, inner), keys) = (around_axis(&shape, axis), order_keys(x)?);
    let width = keys.len() / (outer * len).max(1);
    let slice = |index: i64| {
        let keys = &keys;
        (0..outer).map(move |block| &keys[(block * len + index as usize) * width..][..width])
    };

    let (mut order, mut inverse) = (try_collect(0..len as i64)?, TensorBuf::zeros(DType::I64, &[len])?);
    let numbers = inverse.as_mut_slice::<i64>()?;
    claim(size_of_val(&order[..]));
    order.sort_by(|&a, &b| slice(a).cmp(slice(b)));
    let mut groups = try_collect(order.chunk_by(|&a, &b| slice(a).eq(slice(b))))?;
    if !sorted {
        groups.sort_unstable_by_key(|group| group[0]);
    }
    for (group, number) in groups.iter().zip(0..) {
        group.iter().for_each(|&index| numbers[index as usize] = number);
    }
    let firsts = try_collect(groups.iter().map(|group| group[0]))?;

    shape[axis] = groups.len();
    let mut y = TensorBuf::zeros(x.dtype(), &shape)?;
    by_size!(x.dtype(), T => {
        let (x, y) = (x.items::<T>()?, y.view_mut().into_items::<T>()?);
        for (index, run) in y.chunks_mut(inner.max(1)).enumerate() {
            let source = index / firsts.len() * len + firsts[index % firsts.len()] as usize;
            run.clone_from_slice(&x[source * inner..][..inner]);
        }
    });
    io.set(0, y)?;
    io.set(1, Tensor::vector(firsts))?;
    io.set(3, Tensor::vector(try_collect(groups.iter().map(|group| group.len() as i64))?))?;
    io.set(2, inverse)
}
