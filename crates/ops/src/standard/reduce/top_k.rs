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

/// Up to this count, candidates are kept in order as they come. More are collected, and pruned now and then.
const FEW: usize = 8;
/// The longest line that is searched anew for each result, as the scores of a mixture's experts are.
const SHORT: usize = 32;
/// How many neighbouring elements are tested at once.
const BLOCK: usize = 16;

/// The best `count` of the elements offered so far, and perhaps others.
struct Selection {
    candidates: Vec<Candidate>,
    count: usize,
    /// How many candidates there may be before they are pruned.
    room: usize,
    /// A candidate that is no better than `count` others, once there is one.
    to_beat: Option<Candidate>,
}

impl Selection {
    /// Positions must come in rising order.
    #[inline]
    fn offer(&mut self, new: Candidate) {
        if self.to_beat.is_some_and(|to_beat| new.0 >= to_beat.0) {
            return;
        }
        let (candidates, count) = (&mut self.candidates, self.count);
        if count <= FEW {
            candidates.truncate(count - 1);
            candidates.push(new);
            let mut at = candidates.len() - 1;
            while at > 0 && new.0 < candidates[at - 1].0 {
                (candidates[at], at) = (candidates[at - 1], at - 1);
            }
            candidates[at] = new;
            self.to_beat = candidates.get(count - 1).copied();
        } else {
            candidates.push(new);
            if candidates.len() == self.room {
                self.to_beat = Some(*candidates.select_nth_unstable(count - 1).1);
                candidates.truncate(count);
            }
        }
    }

    /// Offers the elements of `line` that are `stride` apart.
    fn offer_all<T: Number>(&mut self, line: &[T], stride: usize, flip: u64) {
        let blocks = if stride == 1 { line.as_chunks::<BLOCK>().0 } else { &[] };
        for (first, block) in (0..).step_by(BLOCK).zip(blocks) {
            // A NaN on either side fails the comparison, and so has the block looked at.
            let all_lose = |(_, position): Candidate| match (line[position], flip) {
                (worst, 0) => block.iter().fold(true, |all, &x| all & (x >= worst)),
                (worst, _) => block.iter().fold(true, |all, &x| all & (x <= worst)),
            };
            if !self.to_beat.is_some_and(all_lose) {
                (first..).zip(block).for_each(|(position, x)| self.offer((x.order_key() ^ flip, position)));
            }
        }
        let done = blocks.len() * BLOCK;
        (done..)
            .zip(line[done..].iter().step_by(stride))
            .for_each(|(position, x)| self.offer((x.order_key() ^ flip, position)));
    }
}

/// The positions of up to [`SHORT`] keys, from the best on. In so few, a branch on each would mostly be mispredicted.
fn best_of_few(keys: &[u64]) -> impl Iterator<Item = usize> {
    let mut taken = 0u64;
    (0..keys.len()).map(move |_| {
        let first = taken.trailing_ones() as usize;
        let mut best = (keys[first], first);
        for (position, &key) in keys.iter().enumerate() {
            best = std::hint::select_unpredictable(
                (key < best.0) & (taken >> position & 1 == 0),
                (key, position),
                best,
            );
        }
        taken |= 1 << best.1;
        best.1
    })
}

fn top_k<T: Number>(io: &mut Io, axis: usize, count: usize, flip: u64, positions: &mut [i64]) -> Result<()> {
    let ((_, len, inner), x) = (around_axis(io.input(0)?.shape(), axis), io.read::<T>(0)?);
    let (block, room) = (count * inner, len.min(2 * count + 32));
    io.executor().parallel_chunks("top_k", positions, block, GRAIN / 4 / (len * inner), |first, chunk| {
        let candidates = try_with_capacity(room).unwrap_or_else(refuse);
        let mut selection = Selection { candidates, count, room, to_beat: None };
        for (x, positions) in x[first * len * inner..].chunks(len * inner).zip(chunk.chunks_mut(block)) {
            for column in 0..inner {
                if len <= SHORT && count <= FEW / 2 {
                    let (line, to) =
                        (x[column..].iter().step_by(inner), positions[column..].iter_mut().step_by(inner));
                    let mut keys = [0; SHORT];
                    keys.iter_mut().zip(line).for_each(|(key, x)| *key = x.order_key() ^ flip);
                    to.zip(best_of_few(&keys[..len])).for_each(|(to, position)| *to = position as i64);
                    continue;
                }
                selection.to_beat = None;
                selection.offer_all(&x[column..], inner, flip);
                selection.candidates.sort_unstable();
                for (to, (_, position)) in
                    positions[column..].iter_mut().step_by(inner).zip(selection.candidates.drain(..))
                {
                    *to = position as i64;
                }
            }
        }
    });
    // A cancelled search leaves positions unwritten.
    sardonyx_ir::check_cancelled()?;
    let values = io.write_optional::<T>(0)?.into_iter().flat_map(|values| values.chunks_mut(block));
    for ((y, positions), x) in values.zip(positions.chunks(block)).zip(x.chunks(len * inner)) {
        for ((y, &position), column) in y.iter_mut().zip(positions).zip((0..inner).cycle()) {
            *y = x[position as usize * inner + column];
        }
    }
    io.write_optional(1)?.into_iter().for_each(|indices| indices.copy_from_slice(positions));
    Ok(())
}
