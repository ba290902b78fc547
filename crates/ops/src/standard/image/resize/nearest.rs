//! Resizing by copying the nearest element.

use sardonyx_cpu::Executor;
use sardonyx_kernels::Temporary;

use super::sampling::{Axis, Sampling, output_positions};
use crate::support::indexed::{position_grain, row_pieces};
use crate::support::prelude::*;

/// Resizes along `axes`, which are the first ones of `x`. A row is the last of them with all that follows it.
pub fn resize<T: Item>(
    executor: &Executor,
    sampling: &Sampling,
    axes: &[Axis],
    x: TensorView,
    y: TensorViewMut,
) -> Result<()> {
    let (inner, last) = (x.shape()[axes.len()..].iter().product::<usize>(), axes[axes.len() - 1]);
    let (x, y, x_row, y_row) =
        (x.items::<T>()?, y.into_items::<T>()?, last.input * inner, last.output * inner);
    let sources = sources(sampling, axes);
    let (outer_sources, columns) = sources.split_at(sources.len() - last.output);
    let doubles =
        inner == 1 && y_row == 2 * x_row && columns.iter().enumerate().all(|(to, &from)| from == to / 2);
    executor.parallel_chunks("resize", y, inner, position_grain(last.output, y_row), |first, y| {
        let mut previous: Option<(usize, &[T])> = None;
        for (row, positions, y) in row_pieces(first, y, [last.output, inner]) {
            let source = source_row(&axes[..axes.len() - 1], outer_sources, row);
            let (x, columns, is_whole) =
                (&x[source * x_row..][..x_row], &columns[positions], y.len() == y_row);
            match previous {
                Some((same, done)) if same == source => y.clone_from_slice(&done[..y.len()]),
                _ if doubles && is_whole => {
                    y.as_chunks_mut().0.iter_mut().zip(x).for_each(|(pair, x)| *pair = [x.clone(), x.clone()])
                }
                _ if inner == 1 => y.iter_mut().zip(columns).for_each(|(y, &at)| y.clone_from(&x[at])),
                _ => y
                    .chunks_exact_mut(inner)
                    .zip(columns)
                    .for_each(|(y, &at)| y.clone_from_slice(&x[at * inner..][..inner])),
            }
            previous = is_whole.then_some((source, y));
        }
    });
    Ok(())
}

/// The input position of each output position, for one axis after the other.
fn sources(sampling: &Sampling, axes: &[Axis]) -> Temporary<usize> {
    let mut sources = Temporary::zeros(axes.iter().map(|axis| axis.output).sum());
    for (source, (axis, position)) in sources.iter_mut().zip(output_positions(axes)) {
        *source = sampling.nearest(axis, position);
    }
    sources
}

fn source_row(axes: &[Axis], sources: &[usize], mut row: usize) -> usize {
    let (mut source, mut stride, mut start) = (0, 1, sources.len());
    for axis in axes.iter().rev() {
        start -= axis.output;
        source += stride * sources[start + row % axis.output];
        (row, stride) = (row / axis.output, stride * axis.input);
    }
    source
}
