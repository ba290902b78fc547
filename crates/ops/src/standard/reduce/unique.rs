//! Unique.

use foldhash::HashMap;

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

/// Some equal slices.
struct Group {
    first: usize,
    count: i64,
}

/// Groups slices of `width` keys, in their order or else as they first appear. `numbers` gets each one's group.
fn group(keys: &[u64], width: usize, sorted: bool, numbers: &mut [i64]) -> Result<Vec<Group>> {
    let slice = |index: usize| &keys[index * width..][..width];
    let (mut known, mut groups) = (HashMap::default(), Vec::new());
    claim_table::<(&[u64], usize)>(numbers.len());
    for (index, number) in numbers.iter_mut().enumerate() {
        let own = *known.entry(slice(index)).or_insert(groups.len());
        if own == groups.len() {
            try_push(&mut groups, Group { first: index, count: 0 })?;
        }
        (*number, groups[own].count) = (own as i64, groups[own].count + 1);
    }
    if sorted {
        groups.sort_unstable_by_key(|group| slice(group.first));
        let mut ranks = try_filled(0, groups.len())?;
        groups.iter().zip(0..).for_each(|(group, rank)| ranks[numbers[group.first] as usize] = rank);
        numbers.iter_mut().for_each(|number| *number = ranks[*number as usize]);
    }
    Ok(groups)
}

fn unique(io: &mut Io, axis: Option<usize>, sorted: bool) -> Result<()> {
    let x = io.input(0)?;
    let mut shape = if axis.is_some() { x.shape().to_vec() } else { vec![x.len()] };
    let axis = axis.unwrap_or(0);
    let ((outer, len, inner), keys) = (around_axis(&shape, axis), order_keys(x)?);
    let width = keys.len() / (outer * len).max(1);
    let keys = match outer {
        1 => keys,
        _ => {
            let runs = (0..len * outer).map(|at| &keys[(at % outer * len + at / outer) * width..][..width]);
            try_collect(runs.flatten().copied())?
        }
    };
    let mut inverse = TensorBuf::zeros(DType::I64, &[len])?;
    let groups = group(&keys, outer * width, sorted, inverse.as_mut_slice()?)?;
    let firsts = try_collect(groups.iter().map(|group| group.first as i64))?;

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
    io.set(3, Tensor::vector(try_collect(groups.iter().map(|group| group.count))?))?;
    io.set(2, inverse)
}
