//! Runs a recurrent layer: the inputs of all steps are projected in one product, then each direction steps.

use sardonyx_cpu::Cancel;
use sardonyx_ir::Scratch;
use sardonyx_kernels::{Elementwise, Gemm, Matrix, Rows, RowsMut};

use super::arithmetic::{Arithmetic, Kernels};
use super::cell::{Stepper, Weights};
use super::{BIAS, INITIAL_STATES, INPUT_WEIGHTS, LENGTHS, PEEPHOLES, Recurrent, STATE_WEIGHTS, X};
use crate::support::prelude::*;

/// From this many multiply-adds in a direction, a thread of its own is worth starting.
const DIRECTION_GRAIN: usize = 1 << 17;

/// From this many in one step, all threads are better used on each step's product.
const STEP_GRAIN: usize = 1 << 21;

pub fn lower<T: Arithmetic>(layer: Recurrent, cx: &mut Lower) -> Result<Lowered> {
    let kernels = Kernels { gemm: Gemm::select(), elementwise: Elementwise::select() };
    if T::DTYPE == DType::F32 {
        cx.uses(kernels.gemm.id());
    }
    let ([first, second, _], [directions, width, hidden]) =
        (cx.shape_of_rank(X)?, cx.shape_of_rank(STATE_WEIGHTS)?);
    let [steps, batch] = layer.ordered(first, second);
    let scratch = cx.scratch(T::DTYPE, directions * batch * ((steps + 1) * width + hidden * 2));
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

/// Each direction's share of the scratch holds its projections, two states, and the gates of a step. Once a
/// step has used its projections, they are replaced by its result.
fn run<T: Arithmetic>(
    layer: &Recurrent,
    kernels: Kernels,
    weights: &[Weights<T>],
    scratch: Scratch,
    io: &mut Io,
) -> Result<()> {
    let (x, executor, memory) = (io.input(X)?, io.executor(), io.scratch::<T>(scratch)?);
    let ([steps, batch], features) = (layer.ordered(x.shape()[0], x.shape()[1]), x.shape()[2]);
    let (directions, width) = (weights.len(), weights[0].bias.len());
    let (hidden, share, projections) =
        (width / layer.cell.gates(), memory.len() / directions, steps * batch * width);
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

    for (direction, (memory, weights)) in memory.chunks_exact_mut(share).zip(weights).enumerate() {
        let (projected, states) = memory.split_at_mut(projections);
        let inputs = Matrix::new(x.as_slice()?, steps * batch, features);
        T::multiply(
            kernels,
            executor,
            inputs,
            &weights.input,
            Rows::new(&weights.bias, 0),
            RowsMut::new(projected, width),
        );
        for (input, state) in INITIAL_STATES.into_iter().zip(states.chunks_exact_mut(batch * hidden)) {
            let initial = io.read_optional::<T>(input)?;
            for (sample, state) in state.chunks_exact_mut(hidden).enumerate() {
                // A sample with no steps ends in zeros.
                match initial.filter(|_| length(sample) > 0) {
                    Some(initial) => state
                        .copy_from_slice(&initial[row(direction, directions, sample) * hidden..][..hidden]),
                    None => state.fill(T::zero()),
                }
            }
        }
    }

    let step_work = batch * width * hidden;
    let splits = step_work.saturating_mul(steps) >= DIRECTION_GRAIN
        && (step_work < STEP_GRAIN || executor.threads() <= directions);
    executor.parallel_chunks(
        "recurrence",
        memory,
        share,
        if splits { 1 } else { directions },
        |first, memory| {
            for (direction, memory) in (first..).zip(memory.chunks_exact_mut(share)) {
                let (projected, rest) = memory.split_at_mut(projections);
                let (states, gates) = rest.split_at_mut(2 * batch * hidden);
                let activations = &layer.activations[direction * layer.activations.len() / directions..];
                let (states, weights) = (states.split_at_mut(batch * hidden).into(), &weights[direction]);
                let mut stepper =
                    Stepper { layer, kernels, executor, weights, activations, hidden, states, gates };
                for done in (0..steps).take_while(|done| done % 16 != 15 || !Cancel::requested()) {
                    let step = if layer.backwards[direction] { steps - 1 - done } else { done };
                    let inputs =
                        Rows::new(&projected[row(step, steps, 0) * width..], row(0, steps, 1) * width);
                    stepper.step(inputs, &|sample| step < length(sample));
                    for (sample, state) in stepper.states[0].chunks_exact(hidden).enumerate() {
                        let result = &mut projected[row(step, steps, sample) * width..][..hidden];
                        if step < length(sample) {
                            result.copy_from_slice(state)
                        } else {
                            result.fill(T::zero())
                        }
                    }
                }
            }
        },
    );

    for (index, y) in io.write_optional::<T>(0)?.unwrap_or_default().chunks_exact_mut(hidden).enumerate() {
        let (direction, source) = match layer.batch_first {
            true => (index % directions, index / directions),
            false => (index / batch % directions, index / batch / directions * batch + index % batch),
        };
        y.copy_from_slice(&memory[direction * share + source * width..][..hidden]);
    }
    for which in 0..INITIAL_STATES.len() {
        let Some(last) = io.write_optional::<T>(1 + which)? else { continue };
        for (direction, sample) in
            (0..directions).flat_map(|direction| (0..batch).map(move |sample| (direction, sample)))
        {
            let state =
                &memory[direction * share + projections + (which * batch + sample) * hidden..][..hidden];
            last[row(direction, directions, sample) * hidden..][..hidden].copy_from_slice(state);
        }
    }
    Ok(())
}
