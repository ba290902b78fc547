//! Computing a [`Reduce`](super::Reduce), a run of neighbouring axes at a time.

use sardonyx_cpu::Executor;
use sardonyx_kernels as kernels;

use super::Reduction::{self, *};
use crate::support::broadcast::GRAIN;
use crate::support::prelude::*;

pub(super) fn lower(reduction: Reduction, axes: &[usize], cx: &mut Lower) -> Result<Lowered> {
    let (dtype, shape) = (cx.dtype(0)?, cx.shape(0)?);
    if reduction != SumSquare && axes.iter().all(|&axis| shape[axis] == 1) {
        return Ok(Lowered::Alias(0));
    }
    let passes = passes(shape, axes);
    let last = passes.len() - 1;
    let count = cx.param(Dim::product(axes.iter().map(|&axis| &shape[axis])));
    let mut steps = Vec::new();
    for (index, [outer, len, inner]) in passes.iter().enumerate() {
        let target = (index < last)
            .then(|| cx.scratch(if dtype == DType::Bool { DType::U8 } else { dtype }, outer * inner));
        let reduction =
            if reduction == Mean || reduction == SumSquare && index > 0 { Sum } else { reduction };
        steps.push(Step { reduction, sizes: cx.params([outer, len, inner]), target });
    }
    let plan = Plan { steps, divisor: (reduction == Mean).then_some(count) };
    match dtype {
        DType::F32 if reduction != Prod => {
            let kernel = kernels::Reduce::select(cx.target());
            cx.uses(kernel.id());
            cx.kernel(move |io| {
                plan.run(io, &|executor, reduction, sizes, x, y| {
                    let reduction = match reduction {
                        SumSquare => kernels::Reduction::SumOfSquares,
                        Min => kernels::Reduction::Min,
                        Max => kernels::Reduction::Max,
                        _ => kernels::Reduction::Sum,
                    };
                    vectorised(kernel, executor, reduction, sizes, x, y);
                })
            })
        }
        DType::Bool => cx.kernel(move |io| {
            plan.run::<u8>(io, &|executor, reduction, sizes, x, y| {
                portable(executor, reduction, sizes, x, y);
                y.iter_mut().for_each(|y| *y &= 1);
            })
        }),
        _ => by_number!(dtype, T => cx.kernel(move |io| plan.run(io, &portable::<T>))),
    }
}

/// The steps of a reduction, innermost first. Each removes the middle axis of `[outer, len, inner]`.
fn passes(shape: &[Dim], axes: &[usize]) -> Vec<[Dim; 3]> {
    let (mut passes, mut inner, mut adjacent) = (Vec::<[Dim; 3]>::new(), Dim::ONE, false);
    for (axis, size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != 1) {
        let (outer, reduced) = (Dim::product(&shape[..axis]), axes.contains(&axis));
        match passes.last_mut() {
            _ if !reduced => inner = inner * size,
            Some([before, len, _]) if adjacent => (*before, *len) = (outer, &*len * size),
            _ => passes.push([outer, size.clone(), inner.clone()]),
        }
        adjacent = reduced;
    }
    if passes.is_empty() {
        passes.push([Dim::ONE, Dim::ONE, inner]);
    }
    passes
}

struct Step {
    reduction: Reduction,
    sizes: sardonyx_ir::Params,
    /// Where the result goes, unless it is the output.
    target: Option<sardonyx_ir::Scratch>,
}

struct Plan {
    steps: Vec<Step>,
    divisor: Option<sardonyx_ir::Param>,
}

/// Reduces the middle one of three axes.
type Pass<'a, T> = &'a dyn Fn(&Executor, Reduction, [usize; 3], &[T], &mut [T]);

impl Plan {
    fn run<T: Number>(&self, io: &mut Io, pass: Pass<T>) -> Result<()> {
        let mut x = io.input(0)?.items::<T>()?;
        for step in &self.steps {
            let y = match step.target {
                Some(scratch) => io.scratch(scratch)?,
                None => io.output(0)?.into_items()?,
            };
            pass(
                io.executor(),
                step.reduction,
                std::array::from_fn(|axis| io.params(step.sizes)[axis] as usize),
                x,
                y,
            );
            if let (None, Some(divisor)) = (step.target, self.divisor) {
                let count = T::from_f64(io.param(divisor).max(T::DTYPE.is_integer().into()) as f64);
                y.iter_mut().for_each(|y| *y /= count);
            }
            x = y;
        }
        Ok(())
    }
}

/// The kernel gives each thread outputs of its own. Where many elements make few outputs, they are therefore
/// first reduced in parts, whose number does not depend on the threads.
fn vectorised(
    kernel: kernels::Reduce,
    executor: &Executor,
    reduction: kernels::Reduction,
    [outer, len, inner]: [usize; 3],
    x: &[f32],
    y: &mut [f32],
) {
    const PARTS: usize = 16;
    const MOST_OUTPUTS: usize = 128;
    if inner > MOST_OUTPUTS || len * inner < 4 * GRAIN {
        return kernel.reduce(executor, reduction, [outer, len, inner], x, y);
    }
    let merging =
        if reduction == kernels::Reduction::SumOfSquares { kernels::Reduction::Sum } else { reduction };
    for (x, y) in x.chunks_exact(len * inner).zip(y.chunks_exact_mut(inner)) {
        let parts = &mut [0.0; PARTS * MOST_OUTPUTS][..PARTS * inner];
        executor.parallel_chunks("reduce", parts, inner, 1, |first, parts| {
            for (part, totals) in (first..).zip(parts.chunks_exact_mut(inner)) {
                let [start, end] = [part, part + 1].map(|part| part * len / PARTS);
                kernel.reduce(
                    executor,
                    reduction,
                    [1, end - start, inner],
                    &x[start * inner..end * inner],
                    totals,
                );
            }
        });
        kernel.reduce(executor, merging, [1, PARTS, inner], parts, y);
    }
}

fn portable<T: Number>(
    executor: &Executor,
    reduction: Reduction,
    [_, len, inner]: [usize; 3],
    x: &[T],
    y: &mut [T],
) {
    let block: fn(&[T], usize, &mut [T]) = match reduction {
        Sum | Mean => |x, inner, y| fold_in_lanes(x, inner, y, T::zero(), T::plus),
        Min => |x, inner, y| fold_in_lanes(x, inner, y, T::from_f64(f64::INFINITY), T::smaller),
        Max => |x, inner, y| fold_in_lanes(x, inner, y, T::from_f64(f64::NEG_INFINITY), T::larger),
        SumSquare => |x, inner, y| fold(x, inner, y, T::zero(), |total, x| total.plus(x.times(x))),
        // In another order, a product could overflow on the way.
        Prod => |x, inner, y| fold(x, inner, y, T::one(), T::times),
    };
    let grain = (GRAIN / len.max(1)).max(inner.min(128));
    executor.parallel_chunks("reduce", y, 1, grain, |mut first, mut rest| {
        while !rest.is_empty() {
            let (outer, column) = (first / inner, first % inner);
            let totals;
            (totals, rest) = rest.split_at_mut(rest.len().min(inner - column));
            first += totals.len();
            block(x[outer * len * inner..][..len * inner].get(column..).unwrap_or_default(), inner, totals);
        }
    });
}

/// Combines the starts of the rows of `x`, which are `inner` apart.
fn fold<T: Number>(x: &[T], inner: usize, totals: &mut [T], identity: T, step: impl Fn(T, T) -> T) {
    if inner == 1 {
        return totals.fill(x.iter().copied().fold(identity, step));
    }
    totals.fill(identity);
    for row in x.chunks(inner) {
        totals.iter_mut().zip(row).for_each(|(total, &x)| *total = step(*total, x));
    }
}

/// The same for a step whose order is free, so that a single total need not wait for each step in turn.
fn fold_in_lanes<T: Number>(x: &[T], inner: usize, totals: &mut [T], identity: T, step: impl Fn(T, T) -> T) {
    const LANES: usize = 16;
    if inner > 1 || x.len() < 2 * LANES {
        return fold(x, inner, totals, identity, step);
    }
    let (mut lanes, (rows, rest)) = ([identity; LANES], x.as_chunks::<LANES>());
    for row in rows {
        lanes.iter_mut().zip(row).for_each(|(lane, &x)| *lane = step(*lane, x));
    }
    totals.fill(lanes.iter().chain(rest).copied().fold(identity, step));
}
