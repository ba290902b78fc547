//! Copies between strides, for every element type.

use std::ops::Range;

use sardonyx_cpu::Executor;
pub use sardonyx_kernels::CopyAxis;
use smallvec::SmallVec;

use super::prelude::*;

/// The axes of a copy; on the stack for the usual ranks.
pub type CopyAxes = SmallVec<[CopyAxis; 12]>;

/// The strides of a dense tensor, in elements.
pub fn strides(shape: &[usize]) -> Shape {
    let mut strides = Shape::from_elem(1, shape.len());
    (1..shape.len()).rev().for_each(|axis| strides[axis - 1] = strides[axis] * shape[axis]);
    strides
}

/// The axes of a copy into a dense tensor, from each one's size and stride in the source.
pub fn into_dense(axes: impl IntoIterator<Item = (usize, isize)>) -> CopyAxes {
    let mut axes: CopyAxes = axes.into_iter().map(|(size, from)| CopyAxis { size, from, to: 0 }).collect();
    axes.iter_mut().rev().fold(1, |stride, axis| {
        axis.to = stride;
        stride * axis.size
    });
    axes
}

/// Says that the first output has the same elements as the first input, each at least once unless it is empty.
pub fn keep_extremes(cx: &mut Infer) {
    if let Some((min, max)) = cx.extremes(0) {
        cx.set_extremes(0, min, max);
    }
}

/// Moves elements of any type, with the vector kernel for all but strings.
#[derive(Clone, Copy)]
pub struct Mover(pub(super) sardonyx_kernels::Transpose);

impl Mover {
    /// A mover for a node whose main work is something else.
    pub fn auxiliary(cx: &Lower) -> Self {
        Self(sardonyx_kernels::Transpose::select(cx.target()))
    }

    /// The mover that does the work of the node being lowered.
    pub fn new(cx: &mut Lower) -> Self {
        let mover = Self::auxiliary(cx);
        cx.uses(mover.0.id());
        mover
    }

    /// Copies an array whose first element is at the given index of each tensor.
    pub fn copy(
        self,
        executor: &Executor,
        axes: &[CopyAxis],
        (from, origin): (TensorView, usize),
        (to, start): (TensorViewMut, usize),
    ) -> Result<()> {
        match from.dtype().size() {
            _ if axes.iter().any(|axis| axis.size == 0) => {}
            0 => copy_strings(axes, from.as_slice()?, origin, &mut to.into_slice()?[start..]),
            size => self.0.copy(
                executor,
                size,
                axes,
                from.as_bytes(),
                origin,
                &mut to.into_bytes()[start * size..],
            ),
        }
        Ok(())
    }

    /// Writes `from`, taken to have `shape`, with its axes in the order `perm`.
    pub fn permute(
        self,
        executor: &Executor,
        shape: &[usize],
        perm: &[usize],
        from: TensorView,
        to: TensorViewMut,
    ) -> Result<()> {
        let strides = strides(shape);
        let axes = into_dense(perm.iter().map(|&axis| (shape[axis], strides[axis] as isize)));
        self.copy(executor, &axes, (from, 0), (to, 0))
    }

    /// Writes the part of `from` that lies at `range` along `axis`.
    pub fn take(
        self,
        executor: &Executor,
        from: TensorView,
        axis: usize,
        range: Range<usize>,
        to: TensorViewMut,
    ) -> Result<()> {
        let (outer, size, inner) = around_axis(from.shape(), axis);
        let axes = into_dense([(outer, (size * inner) as isize), (range.len() * inner, 1)]);
        self.copy(executor, &axes, (from, range.start * inner), (to, 0))
    }

    /// The part of `from` that lies at `range` along `axis`, which is dropped unless `keep_axis`.
    pub fn part(
        self,
        executor: &Executor,
        from: TensorView,
        axis: usize,
        range: Range<usize>,
        keep_axis: bool,
    ) -> Result<Tensor> {
        let mut shape = Shape::from(from.shape());
        shape[axis] = range.len();
        if !keep_axis {
            shape.remove(axis);
        }
        let mut part = TensorBuf::zeros(from.dtype(), &shape)?;
        self.take(executor, from, axis, range, part.view_mut())?;
        Ok(part.into())
    }
}

fn copy_strings(axes: &[CopyAxis], from: &[String], origin: usize, to: &mut [String]) {
    let Some((axis, inner)) = axes.split_first() else { return to[0] = copy_text(&from[origin]) };
    for index in 0..axis.size {
        copy_strings(
            inner,
            from,
            origin.wrapping_add_signed(index as isize * axis.from),
            &mut to[index * axis.to..],
        );
    }
}
