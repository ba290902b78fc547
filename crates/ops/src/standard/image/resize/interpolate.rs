//! Resizing by weighted sums.
//!
//! A row is the last resized axis with all that follows it. Each output row first blends whole input rows, which
//! covers every other axis in contiguous loops, and is then resampled along its own axis.

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_kernels::Temporary;
use smallvec::SmallVec;

use super::sampling::{Axis, Coordinates, Sampling, output_positions};
use crate::support::indexed::{position_grain, row_pieces};
use crate::support::prelude::*;

/// Positions of fewer elements than this do not fill a vector.
const NARROW: usize = 8;
/// The most elements that are held between two passes.
const MOST_STRETCHED: usize = 1 << 20;

/// The input positions that make one output position; none if it is cropped from outside.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Window {
    first: usize,
    len: usize,
    /// Where its weights start.
    weights: usize,
}

/// The windows of one axis after the other, and their weights.
#[derive(Clone, Copy)]
struct Table<'a> {
    windows: &'a [Window],
    weights: &'a [f64],
}

impl<'a> Table<'a> {
    /// Fills in zeroed memory, which must have room for the [most weights](Sampling::most_weights) of every window.
    fn new(sampling: &Sampling, axes: &[Axis], windows: &'a mut [Window], weights: &'a mut [f64]) -> Self {
        let mut used = 0;
        for (window, (axis, position)) in windows.iter_mut().zip(output_positions(axes)) {
            let read = sampling.weigh(axis, position, &mut weights[used..]);
            *window = Window { first: read.start, len: read.len(), weights: used };
            used += read.len();
        }
        Self { windows, weights: &weights[..used] }
    }

    /// Calls `each` with the input rows that make an output row of `axes`, and their weights. `windows` are
    /// those of `axes`.
    fn rows(&self, axes: &[Axis], windows: &[Window], row: usize, each: &mut dyn FnMut(usize, f64)) {
        let Some((axis, outer)) = axes.split_last() else { return each(0, 1.0) };
        let (outer_windows, own) = windows.split_at(windows.len() - axis.output);
        let window = own[row % axis.output];
        self.rows(outer, outer_windows, row / axis.output, &mut |source, weight| {
            for (position, factor) in (window.first..).zip(&self.weights[window.weights..][..window.len]) {
                each(source * axis.input + position, weight * factor);
            }
        });
    }
}

/// Resizes along `axes`, which are the first ones of `x`.
pub fn resize<T: Real + bytemuck::Pod>(
    executor: &Executor,
    sampling: &Sampling,
    axes: &[Axis],
    x: TensorView,
    y: TensorViewMut,
) -> Result<()> {
    let (inner, x, y) = (x.shape()[axes.len()..].iter().product(), x.as_slice::<T>()?, y.into_slice::<T>()?);
    // The axes within a plane, and the last of them.
    let (within, last) = (
        &axes[axes.iter().take_while(|axis| axis.is_unchanged()).count().min(axes.len() - 1)..],
        axes[axes.len() - 1],
    );
    let across = &within[..within.len() - 1];
    let rows = |of: fn(&Axis) -> usize| across.iter().map(of).product::<usize>();
    let (rows, new_rows, row) = (rows(|axis| axis.input), rows(|axis| axis.output), last.output * inner);
    let is_enlarged = rows > 0 && new_rows >= 2 * rows && sampling.coordinates != Coordinates::CropAndResize;
    if !is_enlarged || inner >= NARROW || rows * row > MOST_STRETCHED {
        in_one_pass(executor, sampling, axes, inner, x, y);
        return Ok(());
    }
    // Resampling along a narrow row is the slow part, so it is done first, while the rows are few.
    let (planes, plane_len) = ((MOST_STRETCHED / 4 / (rows * row)).max(1), rows * last.input * inner);
    let mut stretched = Temporary::<T>::zeros(planes.min(y.len() / (new_rows * row)) * rows * row);
    for (first, y) in (0..).step_by(planes).zip(y.chunks_mut(planes * new_rows * row)) {
        let (count, unchanged) = (y.len() / (new_rows * row), |size| Axis::new(size, size, None));
        let (x, stretched) =
            (&x[first * plane_len..][..count * plane_len], &mut stretched[..count * rows * row]);
        in_one_pass(executor, sampling, &[unchanged(count * rows), last], inner, x, stretched);
        let axes: SmallVec<[Axis; 6]> =
            [unchanged(count)].into_iter().chain(across.iter().copied()).collect();
        in_one_pass(executor, sampling, &axes, row, stretched, y);
    }
    Ok(())
}

/// Resizes along `axes`, each of whose last positions holds `inner` elements.
fn in_one_pass<T: Real + bytemuck::Pod>(
    executor: &Executor,
    sampling: &Sampling,
    axes: &[Axis],
    inner: usize,
    x: &[T],
    y: &mut [T],
) {
    let last = axes[axes.len() - 1];
    let (x_row, y_row) = (last.input * inner, last.output * inner);
    let room = axes.iter().map(|axis| axis.output.saturating_mul(sampling.most_weights(axis)));
    let mut windows = Temporary::zeros(axes.iter().map(|axis| axis.output).sum());
    let mut exact = Temporary::zeros(room.fold(0, usize::saturating_add));
    let table = Table::new(sampling, axes, &mut windows, &mut exact);
    let outside = T::from_f64(sampling.extrapolation.into());
    let (outer_windows, columns) = table.windows.split_at(table.windows.len() - last.output);
    let mut weights = Temporary::<T>::zeros(table.weights.len());
    weights.iter_mut().zip(table.weights).for_each(|(typed, &weight)| *typed = T::from_f64(weight));
    let weights = &*weights;

    let has_pairs = inner == 1 && columns.iter().all(|window| matches!(window.len, 1 | 2));
    let (mut places, mut factors) =
        (Temporary::<[usize; 2]>::zeros(columns.len()), Temporary::<[T; 2]>::zeros(columns.len()));
    for ((place, factor), window) in places.iter_mut().zip(&mut *factors).zip(columns).filter(|_| has_pairs) {
        // A lone position counts as two halves.
        let (last, share) = (window.len - 1, T::from_f64(window.len as f64 / 2.0));
        (*place, *factor) =
            ([window.first, window.first + last], [0, last].map(|tap| weights[window.weights + tap] * share));
    }
    let (places, factors) = (&*places, &*factors);

    let grain = position_grain(last.output, 2 * x_row.max(y_row));
    executor.parallel_chunks("resize", y, inner, grain, |first, y| {
        let mut memory = Temporary::<T>::zeros(0);
        for (row, positions, y) in row_pieces(first, y, [last.output, inner]) {
            let columns = &columns[positions.clone()];
            let read = if y.len() == y_row { 0..last.input } else { span(columns) };
            if memory.len() < read.len() * inner {
                drop(memory);
                memory = Temporary::zeros(read.len() * inner);
            }
            let (blended, mut is_first) = (&mut memory[..read.len() * inner], true);
            table.rows(&axes[..axes.len() - 1], outer_windows, row, &mut |source, weight| {
                let x = &x[source * x_row + read.start * inner..];
                accumulate(blended, x, T::from_f64(weight), std::mem::take(&mut is_first));
            });
            if is_first {
                y.fill(outside);
            } else if has_pairs {
                for ((y, &[i, j]), &[u, v]) in
                    y.iter_mut().zip(&places[positions.clone()]).zip(&factors[positions])
                {
                    *y = blended[i - read.start] * u + blended[j - read.start] * v;
                }
            } else {
                resample((blended, read.start), columns, weights, inner, outside, y);
            }
        }
    });
}

/// The input positions that `windows` read.
fn span(windows: &[Window]) -> Range<usize> {
    let read =
        windows.iter().filter(|window| window.len > 0).map(|window| window.first..window.first + window.len);
    read.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

#[inline]
fn accumulate<T: Real>(sums: &mut [T], x: &[T], weight: T, is_first: bool) {
    if is_first {
        sums.iter_mut().zip(x).for_each(|(sum, &x)| *sum = x * weight);
    } else {
        sums.iter_mut().zip(x).for_each(|(sum, &x)| *sum += x * weight);
    }
}

/// Resamples the part of a row that begins at position `start`. Its positions hold `inner` elements each.
fn resample<T: Real>(
    (x, start): (&[T], usize),
    windows: &[Window],
    weights: &[T],
    inner: usize,
    outside: T,
    y: &mut [T],
) {
    let from = |window: &Window| if window.len == 0 { &[] } else { &x[(window.first - start) * inner..] };
    if inner == 1 {
        for (y, window) in y.iter_mut().zip(windows) {
            *y = match (&from(window)[..window.len], &weights[window.weights..][..window.len]) {
                (&[a, b], &[u, v]) => a * u + b * v,
                (x, weights) => {
                    x.iter().zip(weights).map(|(&x, &weight)| x * weight).reduce(T::add).unwrap_or(outside)
                }
            };
        }
        return;
    }
    for (y, window) in y.chunks_exact_mut(inner).zip(windows) {
        let x = from(window);
        match weights[window.weights..][..window.len] {
            [] => y.fill(outside),
            // The colours of a pixel are too few for a loop.
            [u, v] if inner == 3 => (0..3).for_each(|i| y[i] = x[i] * u + x[3 + i] * v),
            [u, v] => {
                y.iter_mut().zip(x.iter().zip(&x[inner..])).for_each(|(y, (&a, &b))| *y = a * u + b * v)
            }
            ref weights => {
                (x.chunks_exact(inner).zip(weights).enumerate())
                    .for_each(|(tap, (x, &weight))| accumulate(y, x, weight, tap == 0));
            }
        }
    }
}
