//! Element-wise functions and conversions of slices.

use sardonyx_cpu::Executor;
use sardonyx_tensor::{bf16, f16};

use crate::binary::{Binary, Broadcast, Operand};
use crate::cpu::Cpu;
use crate::family::{Members, kernel, probe_values};
use crate::simd::{MAX_LANES, each_vector, vectorized};
use crate::unary::{Unary, map_rows};
use crate::view::Grid;

kernel! {
    /// Element-wise functions of `f32`. The `_serial` methods stay on the calling thread and cost
    /// little to start, so that a caller can chain them over a block that fits in cache.
    Elementwise: "f32_elementwise", ["f32", "f16", "bf16"], Members::PLAIN, scratch: false
}

/// Calls `body` in parallel on matching pieces of two slices of one length.
#[track_caller]
fn map_chunks<A: Sync, B: Send>(
    cpu: Cpu,
    executor: &Executor,
    label: &'static str,
    input: &[A],
    output: &mut [B],
    body: impl Fn(&[A], &mut [B]) + Sync,
) {
    assert_eq!(input.len(), output.len(), "the input and the output differ in length");
    executor.parallel_chunks(label, output, 1, cpu.flat_grain(1), |first, to| {
        body(&input[first..][..to.len()], to)
    });
}

impl Elementwise {
    /// Applies `function` to `input`, or without one to `output` in place.
    pub fn unary(self, executor: &Executor, function: Unary, input: Option<&[f32]>, output: &mut [f32]) {
        assert!(
            input.is_none_or(|input| input.len() == output.len()),
            "the input and the output differ in length"
        );
        let grain = self.cpu.shared_flat_grain(executor, output.len(), function.cost());
        executor.parallel_chunks("unary", output, 1, grain, |first, to| {
            self.unary_serial(function, input.map(|input| &input[first..][..to.len()]), to)
        });
    }

    /// Like [`Self::unary`], on the calling thread.
    pub fn unary_serial(self, function: Unary, input: Option<&[f32]>, output: &mut [f32]) {
        let to = Grid::new(output.as_mut_ptr(), 0);
        let from = input.map_or(to, |input| Grid::optional_row(Some(input), output.len()));
        // SAFETY: both are one row of this length.
        unsafe { map_rows(self.cpu, function, from, to, 1, output.len()) }
    }

    /// Computes `function(a, b)` for each element of `output`.
    pub fn binary(self, executor: &Executor, function: Binary, a: Operand, b: Operand, output: &mut [f32]) {
        let len = output.len();
        Broadcast::with(function, [a, b], output, |call| {
            // SAFETY: the ranges are disjoint and within the output.
            executor.parallel_for(
                "binary",
                len,
                self.cpu.shared_flat_grain(executor, len, 1),
                |range| unsafe { call.compute(self.cpu, range) },
            )
        });
    }

    /// Like [`Self::binary`], on the calling thread.
    pub fn binary_serial(self, function: Binary, a: Operand, b: Operand, output: &mut [f32]) {
        let len = output.len();
        // SAFETY: the range is the output.
        Broadcast::with(function, [a, b], output, |call| unsafe { call.compute(self.cpu, 0..len) });
    }

    /// Widens `f16` to `f32`.
    pub fn widen_f16(self, executor: &Executor, input: &[f16], output: &mut [f32]) {
        // SAFETY: the pieces have one length, and an `f16` is its bits.
        map_chunks(self.cpu, executor, "widen", input, output, |from, to| unsafe {
            widen(self.cpu, false, from.as_ptr().cast(), to)
        });
    }

    /// Widens `bf16` to `f32`.
    pub fn widen_bf16(self, executor: &Executor, input: &[bf16], output: &mut [f32]) {
        // SAFETY: the pieces have one length, and a `bf16` is its bits.
        map_chunks(self.cpu, executor, "widen", input, output, |from, to| unsafe {
            widen(self.cpu, true, from.as_ptr().cast(), to)
        });
    }

    /// Rounds `f32` to the nearest `f16`, ties to even.
    pub fn narrow_f16(self, executor: &Executor, input: &[f32], output: &mut [f16]) {
        // SAFETY: the pieces have one length, and an `f16` is its bits.
        map_chunks(self.cpu, executor, "narrow", input, output, |from, to| unsafe {
            narrow(self.cpu, false, from, to.as_mut_ptr().cast())
        });
    }

    /// Rounds `f32` to the nearest `bf16`, ties to even.
    pub fn narrow_bf16(self, executor: &Executor, input: &[f32], output: &mut [bf16]) {
        // SAFETY: the pieces have one length, and a `bf16` is its bits.
        map_chunks(self.cpu, executor, "narrow", input, output, |from, to| unsafe {
            narrow(self.cpu, true, from, to.as_mut_ptr().cast())
        });
    }

    fn probe(self) -> Vec<f32> {
        let input = probe_values(53);
        let (mut output, mut halves) = (input.clone(), [f16::ZERO; 53]);
        self.narrow_f16(Executor::serial(), &input, &mut halves);
        self.widen_f16(Executor::serial(), &halves, &mut output);
        for function in [Unary::Gelu, Unary::Exp, Unary::Sqrt, Unary::Log, Unary::Sin, Unary::Tanh] {
            self.unary_serial(function, None, &mut output);
        }
        self.binary_serial(Binary::Max, Operand::Output, Operand::Slice(&input), &mut output);
        output
    }
}

vectorized! {
    /// Fills `to` from as many `f16`, or with `brain` as many `bf16`.
    ///
    /// # Safety
    /// `from` must be aligned and readable for `to.len()` elements.
    pub(crate) unsafe fn widen<V>(brain: bool, from: *const u16, to: &mut [f32]) {
        let mut tail = [0; MAX_LANES];
        // SAFETY: the caller vouches for `from`; a partial vector is read through `tail`.
        each_vector!(V, to.len(), |at, count| unsafe {
            let mut from = from.add(at);
            if count < V::LANES {
                from.copy_to_nonoverlapping(tail.as_mut_ptr(), count);
                from = tail.as_ptr();
            }
            let wide = if brain { V::load_bf16(from) } else { V::load_f16(from) };
            wide.store_some(to.as_mut_ptr().add(at), count)
        });
    }
}

vectorized! {
    /// Writes `from` as so many `f16`, or with `brain` as `bf16`.
    ///
    /// # Safety
    /// `to` must be aligned and writable for `from.len()` elements.
    pub(crate) unsafe fn narrow<V>(brain: bool, from: &[f32], to: *mut u16) {
        if brain {
            for (i, value) in from.iter().enumerate() {
                let bits = value.to_bits();
                let rounded = if value.is_nan() { bits | 0x40_0000 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
                // SAFETY: the caller vouches for `to`.
                unsafe { to.add(i).write((rounded >> 16) as u16) };
            }
            return;
        }
        let mut halves = [0; MAX_LANES];
        // SAFETY: the caller vouches for `to`, which gets only the live lanes.
        each_vector!(V, from.len(), |at, count| unsafe {
            V::load_some(from.as_ptr().add(at), count).store_f16(halves.as_mut_ptr());
            to.add(at).copy_from_nonoverlapping(halves.as_ptr(), count)
        });
    }
}
