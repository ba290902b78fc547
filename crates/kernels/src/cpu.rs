//! The processor, as one kernel uses it.

use sardonyx_cpu::{Architecture, Executor, Feature, Processor, Selector};
use sardonyx_target::{InstructionSet, Tuning};

use crate::blocking::shared_grain;
use crate::gemm::microkernel::Microkernel;

/// The sets for which every kernel is compiled in this build, the portable one first.
pub(crate) const COMPILED: &[InstructionSet] = &[
    InstructionSet::Portable,
    #[cfg(test)]
    InstructionSet::Emulated16,
    #[cfg(target_arch = "x86_64")]
    InstructionSet::Avx2,
    #[cfg(target_arch = "x86_64")]
    InstructionSet::Avx512,
    #[cfg(target_arch = "aarch64")]
    InstructionSet::Neon,
];

/// The sets that add a dot product of bytes to another.
pub(crate) const BYTE_DOTS: &[InstructionSet] =
    &[InstructionSet::AvxVnni, InstructionSet::Avx512Vnni, InstructionSet::NeonDot];

/// The set that one extends, or itself.
#[inline(always)]
pub(crate) const fn base(set: InstructionSet) -> InstructionSet {
    match set {
        InstructionSet::Avx512Vnni | InstructionSet::Amx => InstructionSet::Avx512,
        InstructionSet::AvxVnni => InstructionSet::Avx2,
        InstructionSet::NeonDot | InstructionSet::NeonI8mm => InstructionSet::Neon,
        other => other,
    }
}

/// Matches the processors that have a set.
pub(crate) fn selector(set: InstructionSet) -> Selector {
    use Feature::*;
    let avx2 = Selector::any().architecture(Architecture::X86_64).require(&[Avx2, Fma, F16c]);
    match set {
        InstructionSet::Avx2 => avx2,
        InstructionSet::Avx512 => avx2.require(&[Avx512F, Avx512Bw, Avx512Dq, Avx512Vl]),
        InstructionSet::Neon => Selector::any().architecture(Architecture::Aarch64).require(&[Neon]),
        InstructionSet::Avx512Vnni => selector(base(set)).require(&[Avx512Vnni]),
        InstructionSet::Amx => selector(InstructionSet::Avx512Vnni).require(&[AmxInt8]),
        InstructionSet::NeonDot => selector(base(set)).require(&[DotProduct]),
        InstructionSet::AvxVnni => avx2.require(&[AvxVnni]),
        InstructionSet::NeonI8mm => selector(InstructionSet::NeonDot).require(&[I8mm]),
        _ => Selector::any(),
    }
}

/// An instruction set that this processor is proved to have, a microkernel that it can run, and a tuning.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpu {
    set: InstructionSet,
    microkernel: &'static Microkernel,
    pub tuning: Tuning,
}

/// Two are equal if they lay out weights alike and give the same bits, which tuning never changes.
impl PartialEq for Cpu {
    fn eq(&self, other: &Self) -> bool {
        self.set == other.set && std::ptr::eq(self.microkernel, other.microkernel)
    }
}

impl Cpu {
    /// `None` unless the processor has `set`, and that includes the instructions of `microkernel`.
    pub fn detect(set: InstructionSet, microkernel: &'static Microkernel) -> Option<Self> {
        // Tests run the AVX-VNNI kernels on any AVX2, with stand-ins for the two instructions.
        let needed = if cfg!(test) && set == InstructionSet::AvxVnni { base(set) } else { set };
        let runs = [set, base(set)].contains(&microkernel.set)
            && selector(needed).matches(Processor::usable(), None)
            && (set != InstructionSet::Amx || sardonyx_cpu::enable_amx());
        runs.then(|| Self { set, microkernel, tuning: Tuning::for_processor(Processor::current()) })
    }

    #[inline(always)]
    pub fn set(self) -> InstructionSet {
        self.set
    }

    /// What multiplies matrices.
    #[inline(always)]
    pub fn microkernel(self) -> &'static Microkernel {
        self.microkernel
    }

    /// The number of 32-bit lanes in a vector.
    #[inline(always)]
    pub fn lanes(self) -> usize {
        self.microkernel.lanes
    }

    /// Whether an instruction multiplies bytes into exact sums of 32 bits.
    pub fn has_byte_dot(self) -> bool {
        self.set != base(self.set)
    }

    /// What turns a `u8` into the kind of byte that [`add_dot_bytes`](crate::simd::Vector::add_dot_bytes) takes.
    pub fn dot_flip(self) -> u8 {
        if matches!(self.set, InstructionSet::NeonDot | InstructionSet::NeonI8mm) { 0x80 } else { 0 }
    }

    /// The number of columns in a panel of a packed matrix.
    #[inline]
    pub fn panel_width(self) -> usize {
        self.microkernel.panel_width()
    }

    /// The number of rows in the microkernel's full tile.
    #[inline]
    pub fn tile_rows(self) -> usize {
        self.microkernel.tile().0
    }

    /// The number of columns in it: whole panels.
    #[inline]
    pub fn tile_width(self) -> usize {
        self.microkernel.tile().1
    }

    /// The grain of a memory-bound loop whose iterations each touch `elements` elements.
    pub fn element_grain(self, elements: usize) -> usize {
        self.tuning.parallel_elements.div_ceil(elements.max(1))
    }

    /// The same for a loop over single elements of some cost, in whole cache lines.
    pub fn flat_grain(self, cost: usize) -> usize {
        self.element_grain(cost).next_multiple_of(64)
    }

    /// The same for `len` elements, made finer where the threads would have too few pieces.
    #[inline]
    pub fn shared_flat_grain(self, executor: &Executor, len: usize, cost: usize) -> usize {
        shared_grain(executor, len, self.element_grain(cost)).next_multiple_of(64)
    }

    /// The grain of a loop whose iterations each do `products` multiply-adds.
    pub fn product_grain(self, products: usize) -> usize {
        self.tuning.parallel_products.div_ceil(products.max(1))
    }
}
