//! Cropping and padding, for every element type.

use sardonyx_cpu::Executor;
use sardonyx_kernels::shared_grain;
use smallvec::SmallVec;

use super::PadMode;
use crate::support::indexed::{position_grain, row_pieces};
use crate::support::prelude::*;

/// One axis of a run. Cropping comes first, and padding extends what is kept.
#[derive(Clone, Copy)]
struct Axis {
    input: usize,
    output: usize,
    skipped: usize,
    kept: usize,
    before: usize,
}

impl Axis {
    fn new(input: usize, output: usize, begin: i64, end: i64) -> Self {
        let removed = |pad: i64| pad.min(0).unsigned_abs() as usize;
        let skipped = removed(begin).min(input);
        let kept = (input - skipped).saturating_sub(removed(end));
        Self { input, output, skipped, kept, before: (begin.max(0) as usize).min(output) }
    }

    /// The input position for an output position, unless that holds the constant.
    fn source(&self, mode: PadMode, position: usize) -> Option<usize> {
        let (at, kept) = (position as isize - self.before as isize, self.kept as isize);
        let at = match mode {
            _ if (0..kept).contains(&at) => at,
            PadMode::Constant => return None,
            PadMode::Edge => at.clamp(0, kept - 1),
            PadMode::Wrap => at.rem_euclid(kept),
            PadMode::Reflect if at > -kept && at < 2 * kept - 1 => at.abs().min(2 * kept - 2 - at),
            PadMode::Reflect => {
                let period = (2 * kept - 2).max(1);
                at.rem_euclid(period).min((-at).rem_euclid(period))
            }
        };
        Some(self.skipped + at as usize)
    }
}

pub(super) fn lower_pad(mode: PadMode, pads: &[[Dim; 2]], cx: &mut Lower) -> Result<Lowered> {
    let is_padded = |pads: &[Dim; 2]| !pads.iter().all(|pad| cx.holds(&pad.equals(0)));
    let Some(last) = pads.iter().rposition(is_padded) else { return Ok(Lowered::Alias(0)) };
    let pads = cx.params(pads[..=last].iter().flatten());
    cx.kernel(move |io| {
        let (x, y) = (io.input(0)?, io.output(0)?);
        let sizes = x.shape().iter().zip(y.shape()).zip(io.params(pads).chunks(2));
        let mut axes: SmallVec<[Axis; 6]> = sizes.map(|((&x, &y), pads)| Axis::new(x, y, pads[0], pads[1])).collect();
        // Trailing axes that are unchanged move as one, also when only the run tells that they are.
        while axes.len() > 1 && axes.last().is_some_and(|axis| axis.kept == axis.input && axis.kept == axis.output) {
            axes.pop();
        }
        let has_source = mode == PadMode::Constant || y.is_empty() || axes.iter().all(|axis| axis.kept > 0);
        ensure!(has_source, InvalidInput, "an empty axis can be padded only with a constant");
        let inner = y.shape()[axes.len()..].iter().product();
        by_size!(x.dtype(), T => {
            let value = io.optional(2).map(|value| value.items::<T>()).transpose()?.and_then(<[T]>::first);
            pad::<T>(io.executor(), mode, &axes, inner, x.items()?, &value.cloned().unwrap_or_default(), y.into_items()?);
        });
        Ok(())
    })
}

/// The input row for an output row, unless that holds only the constant.
fn source_row(mode: PadMode, outer: &[Axis], mut row: usize) -> Option<usize> {
    let (mut source, mut stride) = (0, 1);
    for axis in outer.iter().rev() {
        source += stride * axis.source(mode, row % axis.output)?;
        (row, stride) = (row / axis.output, stride * axis.input);
    }
    Some(source)
}

/// Pads `axes`, each of whose last positions holds `inner` elements.
fn pad<T: Item>(
    executor: &Executor,
    mode: PadMode,
    axes: &[Axis],
    inner: usize,
    x: &[T],
    value: &T,
    y: &mut [T],
) {
    let Some((axis, outer)) = axes.split_last() else { return };
    let (x_row, y_row) = (axis.input * inner, axis.output * inner);
    let grain = shared_grain(executor, y.len() / inner.max(1), position_grain(axis.output, y_row));
    executor.parallel_chunks("pad", y, inner, grain, |first, y| {
        for (row, positions, y) in row_pieces(first, y, [axis.output, inner]) {
            let Some(source) = source_row(mode, outer, row) else {
                y.fill(value.clone());
                continue;
            };
            let x = &x[source * x_row..][..x_row];
            let [middle, after] =
                [axis.before, axis.before + axis.kept].map(|at| at.clamp(positions.start, positions.end));
            let place = |position: usize| (position - positions.start) * inner;
            if middle < after {
                let kept = &x[(axis.skipped + middle - axis.before) * inner..][..(after - middle) * inner];
                y[place(middle)..place(after)].clone_from_slice(kept);
            }
            if mode == PadMode::Constant {
                y[..place(middle)].fill(value.clone());
                y[place(after)..].fill(value.clone());
                continue;
            }
            for position in (positions.start..middle).chain(after..positions.end) {
                let source = axis.source(mode, position).unwrap_or_default();
                match inner {
                    1 => y[place(position)].clone_from(&x[source]),
                    _ => y[place(position)..][..inner].clone_from_slice(&x[source * inner..][..inner]),
                }
            }
        }
    });
}
