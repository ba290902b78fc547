//! The weights of one direction, and one step in time for a group of samples.

use sardonyx_cpu::Executor;
use sardonyx_kernels::{Matrix, Rows, RowsMut};

use super::activation::Activation;
use super::arithmetic::{Arithmetic, Kernels};
use super::{Cell, Recurrent};
use crate::support::prelude::*;

/// The weights of one direction.
pub struct Weights<T: Arithmetic> {
    pub input: T::Packed,
    /// Both biases together, wherever both are added to the same sum.
    pub bias: Vec<T>,
    state: T::Packed,
    /// A GRU's state weights for its candidate, apart from those of its gates, and their bias.
    candidate: Option<(T::Packed, Vec<T>)>,
    /// For the input, output and forget gates; empty if there are none.
    peepholes: Vec<T>,
}

sardonyx_tensor::stored!(impl[T: Arithmetic] struct Weights<T> { input, bias, state, candidate, peepholes });

impl<T: Arithmetic> sardonyx_ir::Packed for Weights<T> {
    fn codec() -> Option<sardonyx_tensor::Codec<Self>> {
        sardonyx_tensor::Codec::STORED
    }
}

impl<T: Arithmetic> Weights<T> {
    /// Packs each direction of the input weights, the state weights, the bias and the peepholes.
    pub fn pack(
        layer: &Recurrent,
        kernels: Kernels,
        executor: &Executor,
        [input, state]: [TensorView; 2],
        extras: [Option<TensorView>; 2],
    ) -> Result<Vec<Self>> {
        let (width, features, hidden) = (input.shape()[1], input.shape()[2], state.shape()[2]);
        let pack = |data, rows, columns| T::pack(kernels, executor, Matrix::new(data, rows, columns));
        let direction = |index| {
            let part = |tensor| own_part::<T>(tensor, index);
            let [biases, peepholes] = extras.map(|tensor| tensor.map_or(Ok(&[][..]), part));
            let (biases, state) = (biases?, part(state)?);
            let bias_at = |at: usize| biases.get(at).copied().unwrap_or_default();
            let gated = if layer.cell == Cell::Gru { 2 * hidden } else { width };
            let merged = if layer.resets_late { gated } else { width };
            let state_bias = |at: usize, wanted: bool| if wanted { bias_at(width + at) } else { T::zero() };
            let candidate = (gated < width).then(|| -> Result<_> {
                Ok((
                    pack(&state[gated * hidden..], hidden, hidden)?,
                    try_collect((gated..width).map(|at| state_bias(at, at >= merged)))?,
                ))
            });
            Ok(Self {
                input: pack(part(input)?, width, features)?,
                bias: try_collect((0..width).map(|at| bias_at(at) + state_bias(at, at < merged)))?,
                state: pack(state, gated, hidden)?,
                candidate: candidate.transpose()?,
                peepholes: peepholes?.to_vec(),
            })
        };
        (0..layer.backwards.len()).map(direction).collect()
    }
}

fn own_part<'a, T: Element>(tensor: TensorView<'a>, direction: usize) -> Result<&'a [T]> {
    let len = tensor.len() / tensor.shape()[0];
    Ok(&tensor.as_slice()?[direction * len..][..len])
}

/// What a step works with. Each buffer has a row for each sample.
pub struct Stepper<'a, T: Arithmetic> {
    pub layer: &'a Recurrent,
    pub kernels: Kernels,
    pub executor: &'a Executor,
    pub weights: &'a Weights<T>,
    pub activations: &'a [Activation],
    pub hidden: usize,
    /// The hidden state, and an LSTM's cell state.
    pub states: [&'a mut [T]; 2],
    /// Room for the gates.
    pub gates: &'a mut [T],
}

fn update<T: Copy>(values: &mut [T], a: &[T], b: &[T], formula: impl Fn(T, T, T) -> T) {
    values.iter_mut().zip(a.iter().zip(b)).for_each(|(value, (&a, &b))| *value = formula(*value, a, b));
}

impl<T: Arithmetic> Stepper<'_, T> {
    /// Advances the samples that are `active`, given the projections of their inputs.
    pub fn step(&mut self, projected: Rows<T>, active: &dyn Fn(usize) -> bool) {
        let Self { layer, kernels, executor, weights, activations, hidden, .. } = *self;
        let ([state, second], gates) = (&mut self.states, &mut *self.gates);
        let (width, batch) = (hidden * layer.cell.gates(), state.len() / hidden);
        let multiply = |a: &[T], b, addend, c: &mut [T]| {
            T::multiply(kernels, executor, Matrix::new(a, batch, hidden), b, addend, RowsMut::new(c, width));
        };
        let activate = |which: usize, values: &mut [T]| {
            layer.clip.into_iter().for_each(|limit| T::activate(kernels, Activation::Clip(limit), values));
            T::activate(kernels, activations[which], values);
        };
        multiply(state, &weights.state, projected, gates);

        if let Some((candidate, bias)) = &weights.candidate {
            gates.chunks_exact_mut(width).for_each(|gates| activate(0, &mut gates[..2 * hidden]));
            if !layer.resets_late {
                let rows = second
                    .chunks_exact_mut(hidden)
                    .zip(state.chunks_exact(hidden))
                    .zip(gates.chunks_exact(width));
                rows.for_each(|((reset, state), gates)| {
                    update(reset, state, &gates[hidden..], |_, state, gate| state * gate)
                });
            }
            multiply(
                if layer.resets_late { state } else { second },
                candidate,
                Rows::new(bias, 0),
                &mut gates[2 * hidden..],
            );
        }

        let rows = gates
            .chunks_exact_mut(width)
            .zip(state.chunks_exact_mut(hidden).zip(second.chunks_exact_mut(hidden)));
        for (sample, (gates, (state, memory))) in rows.enumerate().filter(|&(sample, _)| active(sample)) {
            match layer.cell {
                Cell::Simple => {
                    activate(0, gates);
                    state.copy_from_slice(gates);
                }
                Cell::Gru => {
                    let (gates, candidate) = gates.split_at_mut(2 * hidden);
                    let input = &projected.data[sample * projected.stride + 2 * hidden..];
                    match layer.resets_late {
                        true => update(candidate, input, &gates[hidden..], |own, input, reset| {
                            input + reset * own
                        }),
                        false => update(candidate, input, input, |own, input, _| input + own),
                    }
                    activate(1, candidate);
                    update(state, gates, candidate, |old, keep, new| (T::one() - keep) * new + keep * old);
                }
                Cell::Lstm => {
                    lstm_memory(layer, &weights.peepholes, gates, memory, &activate);
                    state.copy_from_slice(memory);
                    T::activate(kernels, activations[2], state);
                    update(state, &gates[hidden..], memory, |squashed, output, _| squashed * output);
                }
            }
        }
    }
}

/// Updates one sample's cell state from its input, output, forget and candidate sums, and activates the output gate.
fn lstm_memory<T: Real>(
    layer: &Recurrent,
    peepholes: &[T],
    gates: &mut [T],
    memory: &mut [T],
    activate: &dyn Fn(usize, &mut [T]),
) {
    let hidden = memory.len();
    let (gates, candidate) = gates.split_at_mut(3 * hidden);
    let peep = |gate: usize, gates: &mut [T], memory: &[T]| {
        let sums = &mut gates[gate * hidden..][..hidden];
        update(sums, &peepholes[gate * hidden..], memory, |sum, weight, memory| sum + weight * memory);
        activate(0, sums);
    };
    if peepholes.is_empty() {
        activate(0, gates);
    } else {
        [0, 2].into_iter().for_each(|gate| peep(gate, gates, memory));
    }
    activate(1, candidate);
    match layer.couples_gates {
        true => update(memory, gates, candidate, |old, input, new| (T::one() - input) * old + input * new),
        false => {
            update(candidate, gates, gates, |new, input, _| input * new);
            update(memory, &gates[2 * hidden..], candidate, |old, forget, new| forget * old + new);
        }
    }
    if !peepholes.is_empty() {
        peep(1, gates, memory);
    }
}
