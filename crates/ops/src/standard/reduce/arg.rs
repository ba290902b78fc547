//! ArgMax, ArgMin and Hardmax. As in NumPy, NaN beats every number.

use super::reduced_shape;
use crate::standard::normalize::NormalizedAxes;
use crate::support::axes::around_axes;
use crate::support::broadcast::GRAIN;
use crate::support::indexed::row_pieces;
use crate::support::number::is_number;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    for (name, largest) in [("ArgMax", true), ("ArgMin", false)] {
        dialect.op(Schema::new(name).widens(), move |attrs| {
            let (axis, keep_dims) = (attrs.or("axis", 0)?, attrs.or("keepdims", true)?);
            Ok(ArgExtreme { largest, last: attrs.or("select_last_index", false)?, axis, keep_dims })
        });
    }
    dialect.op(Schema::new("Hardmax").widens(), |attrs| Ok(Hardmax(NormalizedAxes::parse(attrs)?)));
}

/// The position of the largest or smallest element along an axis, which is its geometry.
#[derive(Clone, Copy)]
pub struct ArgExtreme {
    /// Whether it is the largest.
    pub largest: bool,
    /// Whether the last of equal elements is chosen, rather than the first.
    pub last: bool,
    /// Whether the axis stays, with size 1.
    pub keep_dims: bool,
    axis: i64,
}

/// The position of the extreme among the elements of `line` that are `stride` apart, counting only those.
fn find<T: Number, const LARGEST: bool>(line: &[T], stride: usize, last: bool) -> usize {
    const LANES: usize = 16;
    let better = |a: T, b: T| if LARGEST { a.larger(b) } else { a.smaller(b) };
    let (mut best, mut rest) = (line[0], line);
    if stride == 1 && line.len() >= 4 * LANES {
        let (blocks, mut lanes);
        ((blocks, rest), lanes) = (line.as_chunks::<LANES>(), [best; LANES]);
        for block in blocks {
            lanes.iter_mut().zip(block).for_each(|(lane, &x)| *lane = better(*lane, x));
        }
        best = lanes.into_iter().fold(best, better);
    }
    let best = rest.iter().step_by(stride).copied().fold(best, better);
    let is_best = |&x: &T| (x == best) | x.is_unordered();
    if stride > 1 {
        let mut elements = line.iter().step_by(stride);
        return if last { elements.rposition(is_best) } else { elements.position(is_best) }
            .unwrap_or_default();
    }
    // A whole block is tested without a branch, which vectorises.
    let mut blocks = line
        .chunks(4 * LANES)
        .enumerate()
        .filter(|(_, block)| block.iter().fold(false, |any, x| any | is_best(x)));
    let (index, block) = if last { blocks.next_back() } else { blocks.next() }.unwrap_or_default();
    let within = if last { block.iter().rposition(is_best) } else { block.iter().position(is_best) };
    index * 4 * LANES + within.unwrap_or_default()
}

/// The most columns that are searched side by side.
const COLUMNS: usize = 256;

/// Like [`find`] for neighbouring columns of `rows`, which are `stride` apart, with no branch so that it vectorises.
fn find_in_columns<T: Number, const LARGEST: bool>(rows: &[T], stride: usize, last: bool, found: &mut [i64]) {
    let (mut best, mut positions) = ([T::zero(); COLUMNS], [0u32; COLUMNS]);
    best[..found.len()].copy_from_slice(&rows[..found.len()]);
    for (position, row) in (0..).zip(rows.chunks(stride)).skip(1) {
        for ((best, at), &x) in best.iter_mut().zip(&mut positions).zip(&row[..found.len()]) {
            let is_better = if LARGEST { x > *best } else { x < *best };
            let wins = is_better | (last & (x == *best)) | (x.is_unordered() & (last | !best.is_unordered()));
            (*best, *at) = (if wins { x } else { *best }, if wins { position } else { *at });
        }
    }
    found.iter_mut().zip(positions).for_each(|(found, position)| *found = position.into());
}

impl ArgExtreme {
    fn run<T: Number>(self, io: &mut Io, axis: usize) -> Result<()> {
        let ((_, len, inner), x) = (around_axis(io.input(0)?.shape(), axis), io.read::<T>(0)?);
        let find = if self.largest { find::<T, true> } else { find::<T, false> };
        let find_in_columns =
            if self.largest { find_in_columns::<T, true> } else { find_in_columns::<T, false> };
        io.executor().parallel_chunks("arg", io.write::<i64>(0)?, 1, GRAIN / len, |first, chunk| {
            if inner >= 8 && u32::try_from(len).is_ok() {
                for (outer, columns, y) in row_pieces(first, chunk, [inner, 1]) {
                    let block = &x[outer * len * inner..][..len * inner];
                    for (column, y) in columns.step_by(COLUMNS).zip(y.chunks_mut(COLUMNS)) {
                        find_in_columns(&block[column..], inner, self.last, y);
                    }
                }
                return;
            }
            for (index, y) in (first..).zip(chunk) {
                let block = &x[index / inner * len * inner..][..len * inner];
                *y = find(&block[index % inner..], inner, self.last) as i64;
            }
        });
        Ok(())
    }
}

impl Op for ArgExtreme {
    type Geometry = usize;

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        cx.set(0, TensorDescriptor::unranked(DType::I64));
        cx.dtype_in(0, is_number)?;
        let shape = cx.shape(0)?;
        let axis = resolve_axis(self.axis, shape.len())?;
        let output = reduced_shape(shape, &[axis], self.keep_dims);
        cx.require(shape[axis].gt(0).or(Dim::product(&output).equals(0)), "an empty axis has no extreme")?;
        cx.output(0, DType::I64, output);
        cx.work(Dim::product(shape));
        Ok(axis)
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        let op = *self;
        by_number!(cx.dtype(0)?, T => cx.kernel(move |io| op.run::<T>(io, axis)))
    }
}

/// 1 at the first largest element along some axes, and 0 elsewhere. Its geometry is those axes.
pub struct Hardmax(NormalizedAxes);

impl Op for Hardmax {
    type Geometry = std::ops::Range<usize>;

    fn infer(&self, cx: &mut Infer) -> Result<Self::Geometry> {
        self.0.infer(cx)
    }

    fn lower(&self, axes: &Self::Geometry, cx: &mut Lower) -> Result<Lowered> {
        let axes = axes.clone();
        by_real!(cx.dtype(0)?, T => cx.kernel(move |io| {
            let (_, len, inner) = around_axes(io.input(0)?.shape(), axes.clone());
            for (x, y) in io.read::<T>(0)?.chunks(len * inner).zip(io.write::<T>(0)?.chunks_mut(len * inner)) {
                y.fill(0.0);
                (0..inner).for_each(|column| y[find::<T, true>(&x[column..], inner, false) * inner + column] = 1.0);
            }
            Ok(())
        }))
    }
}
