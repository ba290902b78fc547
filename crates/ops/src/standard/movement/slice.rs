//! Slice.

use crate::support::prelude::*;
use crate::support::strided::{Mover, into_dense, strides};

/// No axis is this long, so a bound or a step beyond it means "all the way".
const FAR: i64 = 1 << 60;

/// Takes evenly spaced positions along some axes. Its geometry has a [`SliceAxis`] for every axis.
pub struct Slice {
    /// The starts, ends and axes, which are attributes before opset 10.
    attributes: Option<[Vec<i64>; 3]>,
}

/// The positions `start + i * step` for `i` in `0..length`.
#[derive(Clone, Debug, PartialEq)]
pub struct SliceAxis {
    /// The first position, which is within the axis unless the length is 0.
    pub start: Dim,
    /// The distance between positions; never 0.
    pub step: Dim,
    /// The number of positions.
    pub length: Dim,
}

impl Slice {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let read = || -> Result<_> {
            Ok([attrs.require("starts")?, attrs.require("ends")?, attrs.or("axes", Vec::new())?])
        };
        Ok(Self { attributes: (attrs.opset() < 10).then(read).transpose()? })
    }
}

/// A bound counted from the start of an axis, but not yet clamped to it.
fn from_start(cx: &Infer, bound: &Dim, size: &Dim) -> Dim {
    const LARGEST_INT32: i64 = i32::MAX as i64;
    const SMALLEST_INT32: i64 = i32::MIN as i64;
    match bound.as_const() {
        Some(LARGEST_INT32 | FAR..) => size.clone(),
        Some(SMALLEST_INT32) => Dim::from(-1),
        Some(bound) if bound <= -FAR => Dim::from(-1),
        _ => cx.simplify(&Dim::select(&bound.lt(0), bound + size, bound)),
    }
}

/// The distance to `end` from a `start` that may count from either side, with a short formula for each.
fn span_by_sign(start: &Dim, end: &Dim, size: &Dim) -> Dim {
    let (mut from_front, from_back) = (sardonyx_dim::Facts::default(), start.lt(0));
    from_front.learn(&start.ge(0));
    Dim::select(&from_back, end.min(end - size - start), from_front.simplify(&(end - start)))
}

fn slice_axis(cx: &mut Infer, size: &Dim, start: &Dim, end: &Dim, step: &Dim) -> Result<SliceAxis> {
    cx.require(step.differs(0), "a step cannot be 0")?;
    let step = step.as_const().map_or(step.clone(), |step| step.clamp(-FAR, FAR).into());
    let is_computed = end.as_const().is_none();
    let written_start = start;
    let (start, end) = (from_start(cx, start, size).max(0), from_start(cx, end, size));
    if is_computed {
        cx.assume(end.le(size));
    }
    // Clamping each bound on one side is enough, and keeps the formulas short.
    let (forwards, last) = (step.gt(0), start.min(size - 1));
    let ahead = match cx.prove(&written_start.lt(0)) {
        None => span_by_sign(written_start, &end.min(size), size),
        Some(_) => end.min(size) - &start,
    };
    let span = cx.simplify(&Dim::select(&forwards, ahead, &last - end.max(-1)));
    cx.assume(span.ge(0));
    let length = cx.simplify(&span.max(0).ceil_div(step.abs()));
    Ok(SliceAxis { start: cx.simplify(&Dim::select(&forwards, start, last)), step, length })
}

/// The first element of a slice, if all the others follow it.
fn contiguous_start(shape: &[usize], [starts, steps, lengths]: [&[i64]; 3]) -> Option<usize> {
    let (mut start, mut stride, mut taken) = (0, 1, 1);
    for axis in (0..shape.len()).rev() {
        let adjoins = lengths[axis] == 1 || (lengths[axis] > 1 && steps[axis] == 1 && taken == stride);
        adjoins.then_some(())?;
        start += starts[axis] as usize * stride;
        (stride, taken) = (stride * shape[axis], taken * lengths[axis] as usize);
    }
    Some(start)
}

impl Op for Slice {
    type Geometry = Vec<SliceAxis>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<SliceAxis>> {
        let dtype = cx.dtype(0)?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        let shape = cx.shape(0)?;
        let dims = |ints: &[i64]| ints.iter().map(|&x| Dim::from(x)).collect::<Vec<_>>();
        let (starts, ends, mut axes) = match &self.attributes {
            Some([starts, ends, axes]) => (dims(starts), dims(ends), axes.clone()),
            None => (cx.dims(1)?, cx.dims(2)?, if cx.has(3) { cx.ints(3)? } else { Vec::new() }),
        };
        cx.release(3);
        let count = starts.len();
        if axes.is_empty() {
            axes.extend(0..count as i64);
        }
        let steps = if cx.has(4) { cx.dims(4)? } else { vec![Dim::ONE; count] };
        ensure!(
            [ends.len(), axes.len(), steps.len()] == [count; 3],
            InvalidModel,
            "starts, ends, axes and steps differ in length"
        );

        let whole = |size: &Dim| SliceAxis { start: Dim::ZERO, step: Dim::ONE, length: size.clone() };
        let mut geometry: Vec<SliceAxis> = shape.iter().map(whole).collect();
        for (index, axis) in resolve_axes(&axes, shape.len())?.into_iter().enumerate() {
            geometry[axis] = slice_axis(cx, &shape[axis], &starts[index], &ends[index], &steps[index])?;
        }
        cx.output(0, dtype, geometry.iter().map(|axis| &axis.length));
        Ok(geometry)
    }

    fn lower(&self, geometry: &Vec<SliceAxis>, cx: &mut Lower) -> Result<Lowered> {
        let is_whole =
            |(axis, size): (&SliceAxis, &Dim)| cx.holds(&axis.length.equals(size).and(axis.step.gt(0)));
        if geometry.iter().zip(cx.shape(0)?).all(is_whole) {
            return Ok(Lowered::Alias(0));
        }
        let starts = cx.params(geometry.iter().map(|axis| &axis.start));
        let steps = cx.params(geometry.iter().map(|axis| &axis.step));
        let lengths = cx.params(geometry.iter().map(|axis| &axis.length));
        cx.may_view(move |x, _| contiguous_start(x.shape, [starts, steps, lengths].map(|own| x.params(own))));
        let mover = Mover::new(cx);
        cx.kernel(move |io| {
            let (x, y) = (io.input(0)?, io.output(0)?);
            if y.is_empty() {
                return Ok(());
            }
            let strides = strides(x.shape());
            let origin =
                strides.iter().zip(io.params(starts)).map(|(stride, &start)| stride * start as usize).sum();
            // A step can overflow only along an axis of one position, where it is not used.
            let steps = strides
                .iter()
                .zip(io.params(steps))
                .map(|(&stride, &step)| (stride as isize).wrapping_mul(step as isize));
            mover.copy(io.executor(), &into_dense(y.shape().iter().copied().zip(steps)), (x, origin), (y, 0))
        })
    }
}
