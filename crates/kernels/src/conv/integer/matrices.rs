//! An 8-bit convolution as products of its windows with a matrix for each group.

use sardonyx_cpu::Executor;
use sardonyx_tensor::{Buffer, OutOfMemory};

use super::{Call, Filters};
use crate::conv::ConvShape;
use crate::conv::window::{Walk, Windows};
use crate::cpu::Cpu;
use crate::quantized::Quantization;
use crate::quantized::integer::left::{Left, Source};
use crate::quantized::integer::pack::{PackedIntegers, Unpacked};
use crate::quantized::integer::products::{Products, Rights};
use crate::view::{Matrix, volume};

#[derive(Debug)]
pub(super) struct Matrices {
    groups: Vec<PackedIntegers>,
    /// The rows of each: the channels of one tap, then those of the next.
    depth: usize,
    signed: bool,
    zero_points: Vec<u8>,
}

sardonyx_tensor::stored!(struct Matrices { groups, depth, signed, zero_points });

impl Matrices {
    pub fn pack(
        executor: &Executor,
        cpu: Cpu,
        shape: &ConvShape,
        filters: &Filters,
    ) -> Result<Self, OutOfMemory> {
        let (&Filters { bytes, quantization, .. }, taps) = (filters, shape.taps());
        let groups = if bytes.is_empty() { 1 } else { shape.groups };
        // Groups too narrow to fill a vector are joined, with zeros between them.
        let most = cpu.lanes() / (shape.output_channels / groups).max(1);
        let joined = (2..=most).rev().find(|joined| groups.is_multiple_of(*joined)).unwrap_or(1);
        let (depth, columns) = (filters.depth * joined, shape.output_channels / groups * joined);

        let is_in_order = depth == 0 || (taps == 1 && joined == 1);
        let mut reordered = Buffer::zeroed(if is_in_order { 0 } else { volume([bytes.len(), joined]) })?;
        if !is_in_order {
            let (inputs, outputs) = (filters.depth / taps, columns / joined);
            executor.parallel_chunks(
                "pack",
                reordered.as_mut_bytes(),
                depth,
                cpu.element_grain(depth),
                |first, chunk| {
                    for (output, column) in (first..).zip(chunk.chunks_exact_mut(depth)) {
                        column.fill(quantization.zero(output) ^ quantization.flip());
                        for (tap, row) in column.chunks_exact_mut(inputs * joined).enumerate() {
                            let weights = bytes[output * filters.depth + tap..].iter().step_by(taps);
                            let own = &mut row[output / outputs % joined * inputs..][..inputs];
                            own.iter_mut().zip(weights).for_each(|(to, weight)| *to = *weight);
                        }
                    }
                },
            );
        }
        let (bytes, signed) = (if is_in_order { bytes } else { reordered.as_bytes() }, quantization.signed);
        let pack = |group: usize| {
            let matrix = Matrix::new(&bytes[group * columns * depth..], columns, depth).transposed();
            PackedIntegers::build(executor, cpu, &Unpacked::new(cpu, matrix, signed))
        };
        let groups = (0..groups / joined).map(pack).collect::<Result<_, _>>()?;
        Ok(Self { groups, depth, signed, zero_points: quantization.zero_points.to_vec() })
    }

    pub fn bytes(&self) -> usize {
        self.groups.iter().map(PackedIntegers::bytes).sum()
    }

    /// Computes the output of a call.
    ///
    /// # Safety
    /// The call must have been checked against these filters, and they must have been packed for its `Cpu`.
    pub unsafe fn convolve(&self, executor: &Executor, call: &Call) {
        let (&Call { cpu, windows, sink, .. }, groups) = (call, self.groups.len());
        let [channels, columns] = call.channels.map(|all| all / groups);
        let source = if self.depth == 0 || windows.axes.iter().all(Walk::is_identity) {
            Source::Matrix { rows: windows.input, step: 1 }
        } else {
            let merged =
                groups == 1 && windows.axes.last().is_some_and(|axis| axis.taps > 1 && axis.tap_step == 1);
            Source::Windows {
                windows: Windows { channels, merged, ..windows },
                len: call.pixels[0] * call.channels[0],
            }
        };
        let left =
            Left { source, rows: call.pixels[1], depth: self.depth, quantization: call.codes.as_lists() };
        let quantization = Quantization { signed: self.signed, zero_points: &self.zero_points, scales: &[] };
        let products =
            Products { cpu, left, rights: Rights::Packed(&self.groups), columns, quantization, sink };
        // SAFETY: the caller's contract.
        unsafe { products.run(executor) }
    }
}
