//! Runs a recurrent layer: the inputs of all steps are projected in one product, then each direction steps.
//!
//! Where the state weights stay in cache, a few samples at a time go through all the steps, so that threads need not
//! meet at each one.

use sardonyx_cpu::Cancel;
use sardonyx_ir::Scratch;
use sardonyx_kernels::{Elementwise, Gemm, Matrix, Rows, RowsMut};

use super::arithmetic::{Arithmetic, Kernels};
use super::cell::{Stepper, Weights};
use super::{BIAS, INITIAL_STATES, INPUT_WEIGHTS, LENGTHS, PEEPHOLES, Recurrent, STATE_WEIGHTS, X};
use crate::support::indexed::copy_grain;
use crate::support::prelude::*;

/// From this many multiply-adds in all the steps of a group, a thread of its own is worth starting.
const GROUP_GRAIN: usize = 1 << 17;

/// From this many in one step, all threads are better used on each step's product.
const STEP_GRAIN: usize = 1 << 21;

/// The most samples in a group, which are the rows of one tile.
const GROUP: usize = 6;

/// With more state weights than this, the whole batch is one group, which reads them once for each step.
const CACHED_WEIGHTS: usize = 1 << 17;

/// More state weights than this crowd the second-level cache of one core, so each thread takes a part of every step.
const PRIVATE_WEIGHTS: usize = 1 << 18;

pub fn lower<T: Arithmetic>(layer: Recurrent, cx: &mut Lower) -> Result<Lowered> {
    let kernels = Kernels { gemm: Gemm::select(cx.target()), elementwise: Elementwise::select(cx.target()) };
    if T::DTYPE == DType::F32 {
        cx.uses(kernels.gemm.id());
    }
    let ([first, second, _], [directions, width, hidden]) =
        (cx.shape_of_rank(X)?, cx.shape_of_rank(STATE_WEIGHTS)?);
    let [steps, batch] = layer.ordered(first, second);
    let padded_batch = (batch + GROUP as i64).min(batch * 2);
    let lens = [batch * steps * width, padded_batch * ((steps + 2) * hidden + width)];
    let scratch = lens.map(|len| cx.scratch(T::DTYPE, directions * len));
    let packed = cx.pack(&[INPUT_WEIGHTS, STATE_WEIGHTS, BIAS, PEEPHOLES], (), |packing| {
        let (matrices, extras) = (
            [packing.input(INPUT_WEIGHTS)?, packing.input(STATE_WEIGHTS)?],
            [packing.optional(BIAS)?, packing.optional(PEEPHOLES)?],
        );
        let extras = extras.each_ref().map(|extra| extra.as_ref().map(Tensor::view));
        Weights::<T>::pack(&layer, kernels, packing.executor(), matrices.each_ref().map(Tensor::view), extras)
    })?;
    cx.kernel(move |io| match &packed {
        Some(weights) => run(&layer, kernels, weights, scratch, io),
        None => {
            let (matrices, extras) = (
                [io.input(INPUT_WEIGHTS)?, io.input(STATE_WEIGHTS)?],
                [io.optional(BIAS), io.optional(PEEPHOLES)],
            );
            run(
                &layer,
                kernels,
                &Weights::<T>::pack(&layer, kernels, io.executor(), matrices, extras)?,
                scratch,
                io,
            )
        }
    })
}

/// A group's share of the working memory holds its two states, the gates of a step, and the results of all steps.
fn run<T: Arithmetic>(
    layer: &Recurrent,
    kernels: Kernels,
    weights: &[Weights<T>],
    [projected, working]: [Scratch; 2],
    io: &mut Io,
) -> Result<()> {
    let (x, executor, projected) = (io.input(X)?, io.executor(), io.scratch::<T>(projected)?);
    let ([steps, batch], features) = (layer.ordered(x.shape()[0], x.shape()[1]), x.shape()[2]);
    let (directions, width) = (weights.len(), weights[0].bias.len());
    let (hidden, projections) = (width / layer.cell.gates(), steps * batch * width);
    let groups = if width * hidden <= CACHED_WEIGHTS { batch.div_ceil(GROUP) } else { 1 };
    let rows = batch.div_ceil(groups);
    let (state_len, results_start) = (rows * hidden, rows * (2 * hidden + width));
    let share = results_start + steps * state_len;
    let working = &mut io.scratch::<T>(working)?[..directions * groups * share];
    let lengths = io.read_optional::<i32>(LENGTHS)?;
    for &length in lengths.unwrap_or_default() {
        ensure!(
            (0..=steps as i64).contains(&length.into()),
            InvalidInput,
            "length {length} is outside 0..={steps}"
        );
    }
    let length = |sample: usize| lengths.map_or(steps, |lengths| lengths[sample] as usize);
    // Where a sample's row is among `count` others, in tensors of the layer's layout.
    let row = |other: usize, count: usize, sample: usize| {
        if layer.batch_first { sample * count + other } else { other * batch + sample }
    };
    // Where the working memory has a sample's row of the part that starts at `start` in each share.
    let place = |direction: usize, sample: usize, start: usize| {
        let first = (direction * groups + sample / rows) * share + start + sample % rows * hidden;
        first..first + hidden
    };
    let each_sample =
        || (0..directions).flat_map(|direction| (0..batch).map(move |sample| (direction, sample)));

    for (direction, weights) in weights.iter().enumerate() {
        let (inputs, bias) =
            (Matrix::new(x.as_slice()?, steps * batch, features), Rows::new(&weights.bias, 0));
        let own = RowsMut::new(&mut projected[direction * projections..][..projections], width);
        T::multiply(kernels, executor, inputs, &weights.input, bias, own);
    }
    for (which, input) in INITIAL_STATES.into_iter().enumerate() {
        let initial = io.read_optional::<T>(input)?;
        for (direction, sample) in each_sample() {
            let state = &mut working[place(direction, sample, which * state_len)];
            // A sample with no steps ends in zeros.
            match initial.filter(|_| length(sample) > 0) {
                Some(initial) => {
                    state.copy_from_slice(&initial[row(direction, directions, sample) * hidden..][..hidden])
                }
                None => state.fill(T::zero()),
            }
        }
    }

    let advance = |(index, memory): (usize, &mut [T])| {
        let (direction, first) = (index / groups, index % groups * rows);
        let (count, weights) = (rows.min(batch - first), &weights[direction]);
        let (own, results) = memory.split_at_mut(results_start);
        let (states, gates) = own.split_at_mut(2 * state_len);
        let states = <[_; 2]>::from(states.split_at_mut(state_len)).map(|state| &mut state[..count * hidden]);
        let activations = &layer.activations[direction * layer.activations.len() / directions..];
        let gates = &mut gates[..count * width];
        let mut stepper = Stepper { layer, kernels, executor, weights, activations, hidden, states, gates };
        for done in (0..steps).take_while(|done| done % 16 != 15 || !Cancel::requested()) {
            let step = if layer.backwards[direction] { steps - 1 - done } else { done };
            let inputs = &projected[direction * projections + row(step, steps, first) * width..];
            let is_active = |sample| step < length(first + sample);
            stepper.step(Rows::new(inputs, row(0, steps, 1) * width), &is_active);
            let results = results[step * state_len..].chunks_exact_mut(hidden);
            for (sample, (state, result)) in stepper.states[0].chunks_exact(hidden).zip(results).enumerate() {
                if is_active(sample) { result.copy_from_slice(state) } else { result.fill(T::zero()) }
            }
        }
    };
    let (step_work, all) = (rows * width * hidden, directions * groups);
    let splits = width * hidden <= PRIVATE_WEIGHTS && (step_work < STEP_GRAIN || executor.threads() <= all);
    let grain = if splits { GROUP_GRAIN.div_ceil(step_work.saturating_mul(steps).max(1)) } else { all };
    executor.parallel_chunks("recurrence", working, share, grain, |first, memory| {
        (first..).zip(memory.chunks_exact_mut(share)).for_each(advance)
    });

    let y = io.write_optional::<T>(0)?.unwrap_or_default();
    executor.parallel_chunks("sequence", y, hidden, copy_grain(hidden), |first, y| {
        for (index, y) in (first..).zip(y.chunks_exact_mut(hidden)) {
            let (step, direction, sample) = match layer.batch_first {
                true => (index / directions % steps, index % directions, index / directions / steps),
                false => (index / batch / directions, index / batch % directions, index % batch),
            };
            y.copy_from_slice(&working[place(direction, sample, results_start + step * state_len)]);
        }
    });
    for which in 0..INITIAL_STATES.len() {
        let Some(last) = io.write_optional::<T>(1 + which)? else { continue };
        for (direction, sample) in each_sample() {
            let state = &working[place(direction, sample, which * state_len)];
            last[row(direction, directions, sample) * hidden..][..hidden].copy_from_slice(state);
        }
    }
    Ok(())
}
