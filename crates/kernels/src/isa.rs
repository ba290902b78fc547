//! The instruction sets that kernels are compiled for.

use sardonyx_cpu::{Architecture, Feature, Processor, Selector};

/// An instruction set that kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// Plain Rust, for any processor.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// Arm's Advanced SIMD.
    Neon,
    /// AVX-512 with VNNI, for integer products.
    Avx512Vnni,
    /// NEON with the dot-product extension, for integer products.
    NeonDot,
    /// Plain Rust at the width of AVX-512, which tests that source on any processor.
    #[cfg(test)]
    Emulated16,
}

impl InstructionSet {
    /// The sets for which every kernel is compiled in this build, the portable one first.
    pub(crate) const COMPILED: &[Self] = &[
        Self::Portable,
        #[cfg(test)]
        Self::Emulated16,
        #[cfg(target_arch = "x86_64")]
        Self::Avx2,
        #[cfg(target_arch = "x86_64")]
        Self::Avx512,
        #[cfg(target_arch = "aarch64")]
        Self::Neon,
    ];

    /// The lower-case name, which ends the names of its kernels.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
            Self::Avx512Vnni => "avx512vnni",
            Self::NeonDot => "neondot",
            #[cfg(test)]
            Self::Emulated16 => "emulated16",
        }
    }

    /// The set that this one extends, or itself.
    #[inline(always)]
    pub(crate) fn base(self) -> Self {
        match self {
            Self::Avx512Vnni => Self::Avx512,
            Self::NeonDot => Self::Neon,
            other => other,
        }
    }

    /// The number of 32-bit lanes in a vector.
    pub(crate) fn lanes(self) -> usize {
        match self.base() {
            Self::Portable => 4,
            Self::Avx2 | Self::Neon => 8,
            _ => 16,
        }
    }

    /// The vectors in a row of the matrix tile. Only AVX-512 has the registers for two panels.
    pub(crate) fn tile_vectors(self) -> usize {
        if self.lanes() > 8 { 4 } else { 2 }
    }

    /// Matches the processors that have this set.
    pub(crate) fn selector(self) -> Selector {
        use Feature::*;
        let avx2 = Selector::any().architecture(Architecture::X86_64).require(&[Avx2, Fma, F16c]);
        match self {
            Self::Avx2 => avx2,
            Self::Avx512 => avx2.require(&[Avx512F, Avx512Bw, Avx512Dq, Avx512Vl]),
            Self::Neon => Selector::any().architecture(Architecture::Aarch64).require(&[Neon]),
            Self::Avx512Vnni => Self::Avx512.selector().require(&[Avx512Vnni]),
            Self::NeonDot => Self::Neon.selector().require(&[DotProduct]),
            _ => Selector::any(),
        }
    }
}

/// An instruction set, with the proof that this processor has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Isa(InstructionSet);

impl Isa {
    pub fn detect(set: InstructionSet) -> Option<Self> {
        set.selector().matches(Processor::usable(), None).then_some(Self(set))
    }

    #[inline(always)]
    pub fn set(self) -> InstructionSet {
        self.0
    }

    pub fn lanes(self) -> usize {
        self.0.lanes()
    }

    /// Whether an instruction multiplies bytes into exact sums of 32 bits.
    pub fn has_byte_dot(self) -> bool {
        matches!(self.0, InstructionSet::Avx512Vnni | InstructionSet::NeonDot)
    }

    /// What turns a `u8` into the kind of byte that [`add_dot_bytes`](crate::simd::Vector::add_dot_bytes) takes.
    pub fn dot_flip(self) -> u8 {
        if self.0 == InstructionSet::NeonDot { 0x80 } else { 0 }
    }

    /// The number of columns in a panel of a packed matrix: two vectors.
    pub fn panel_width(self) -> usize {
        2 * self.lanes()
    }

    /// The number of columns in a full matrix tile: whole panels.
    pub fn tile_width(self) -> usize {
        self.0.tile_vectors() * self.lanes()
    }
}
