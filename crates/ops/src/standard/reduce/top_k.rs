//! TopK.

use crate::support::broadcast::GRAIN;
use crate::support::number::is_number;
use crate::support::prelude::*;

/// The largest or smallest elements along an axis, which is its geometry. They are always sorted, with equal
/// ones in the order of their positions, and NaN counts as the largest.
pub struct TopK {
    axis: i64,
    largest: bool,
    /// Before opset 10, the count was an attribute.
    count: Option<i64>,
}

impl TopK {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axis: attrs.or("axis", -1)?, largest: attrs.or("largest", true)?, count: attrs.get("k")? })
    }
}

impl Op for TopK {
    type Geometry = usize;

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        let dtype = cx.dtype_in(0, is_number)?;
        cx.set(0, TensorDescriptor::unranked(dtype));
        cx.set(1, TensorDescriptor::unranked(DType::I64));
        let mut shape = cx.shape(0)?.to_vec();
        let axis = resolve_axis(self.axis, shape.len())?;
        let counts = match self.count {
            Some(count) => vec![count.into()],
            None => cx.dims_named(1, "TopK_k")?,
        };
        let [count] = &counts[..] else { bail!(InvalidModel, "K must be one number") };
        cx.require(count.ge(0), "K must not be negative")?;
        cx.require(
            count.le(&shape[axis]),
            format_args!("K is {count}, but the axis has {} elements", shape[axis]),
        )?;
        cx.work(Dim::product(&shape));
        shape[axis] = count.clone();
        cx.output(0, dtype, &shape);
        cx.output(1, DType::I64, &shape);
        Ok(axis)
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        let shape = cx.output(0).shape().unwrap_or_default();
        let (count, positions) = (cx.param(&shape[axis]), cx.scratch(DType::I64, Dim::product(shape)));
        let flip = if self.largest { u64::MAX } else { 0 };
        by_number!(cx.dtype(0)?, T => cx.kernel(move |io| {
            let (count, positions) = (io.param(count) as usize, io.scratch(positions)?);
            top_k::<T>(io, axis, count, flip, positions)
        }))
    }
}

/// An element's key, the lowest being the best, and its position.
type Candidate = (u64, usize);

/// Keeps the best `count` candidates, and gives the key of the worst of them.
fn prune(candidates: &mut Vec<Candidate>, count: usize) -> u64 {
    let worst = candidates.select_nth_unstable(count - 1).1.0;
    candidates.truncate(count);
    worst
}

fn top_k<T: Number>(io: &mut Io, axis: usize, count: usize, flip: u64, positions: &mut [i64]) -> Result<()> {
    let ((_, len, inner), x) = (around_axis(io.input(0)?.shape(), axis), io.read::<T>(0)?);
    let (block, room) = (count * inner, len.min(2 * count + 32));
    io.executor().parallel_chunks("top_k", positions, block, GRAIN / 4 / (len * inner), |first, chunk| {
        let mut candidates = try_with_capacity(room).unwrap_or_else(refuse);
        for (x, positions) in x[first * len * inner..].chunks(len * inner).zip(chunk.chunks_mut(block)) {
            for column in 0..inner {
                let mut to_beat = None;
                for (position, x) in x[column..].iter().step_by(inner).enumerate() {
                    let key = x.order_key() ^ flip;
                    if to_beat.is_none_or(|to_beat| key < to_beat) {
                        candidates.push((key, position));
                        if candidates.len() == room {
                            to_beat = Some(prune(&mut candidates, count));
                        }
                    }
                }
                candidates.sort_unstable();
                for (to, (_, position)) in
                    positions[column..].iter_mut().step_by(inner).zip(candidates.drain(..))
                {
                    *to = position as i64;
                }
            }
        }
    });
    // A cancelled search leaves positions unwritten.
    sardonyx_ir::check_cancelled()?;
    for (index, (y, &position)) in
        io.write_optional::<T>(0)?.into_iter().flatten().zip(&*positions).enumerate()
    {
        *y = x[(index / block * len + position as usize) * inner + index % inner];
    }
    io.write_optional(1)?.into_iter().for_each(|indices| indices.copy_from_slice(positions));
    Ok(())
}
