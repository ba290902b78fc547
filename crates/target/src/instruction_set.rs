//! The instruction sets that kernels are compiled for.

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
    #[doc(hidden)]
    Emulated16,
    /// AVX2 with AVX-VNNI, for integer products.
    AvxVnni,
    /// NEON with the dot-product and 8-bit matrix extensions, for integer products.
    NeonI8mm,
    /// AVX-512 VNNI with the 8-bit tiles of AMX, for integer products.
    Amx,
}

impl InstructionSet {
    /// The lower-case name, which ends the names of its kernels.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
            Self::Avx512Vnni => "avx512vnni",
            Self::NeonDot => "neondot",
            Self::Emulated16 => "emulated16",
            Self::AvxVnni => "avxvnni",
            Self::NeonI8mm => "neoni8mm",
            Self::Amx => "amx",
        }
    }
}
