//! Microkernels for tests alone: AVX-512's shapes in plain Rust, and shapes that show that the driver assumes none.

use crate::gemm::microkernel::microkernel;

microkernel! {
    /// Like AVX-512's.
    mod floats: F32 on Emulated16 {
        vector: crate::simd::array::Array<16>,
        compile: #[inline(never)],
        panel_vectors: 2,
        formats: [F32],
        tiles: {6: [4, 3, 2, 1], 5: [4, 3, 2, 1], 4: [4, 2], 3: [4, 2], 2: [4, 2], 1: [8, 4, 2]},
        formats: [F16, Bf16],
        tiles: {6: [4, 2], 5: [4, 2], 4: [4, 2], 3: [4, 2], 2: [4, 2], 1: [4, 2]},
    }
}

microkernel! {
    /// Like AVX-512's.
    mod integers: I32 on Emulated16 {
        vector: crate::simd::array::Array<16>,
        compile: #[inline(never)],
        panel_vectors: 2,
        formats: [I8Pairs, I8Quads, I16Pairs],
        tiles: {6: [4, 2], 5: [4, 2], 4: [4, 2], 3: [4, 2], 2: [4, 2], 1: [4, 2]},
        formats: [I8Octets],
        tiles: {6: [2, 1], 5: [2, 1], 4: [2], 3: [2], 2: [2], 1: [2]},
    }
}

microkernel! {
    /// Tall and narrow. No target prefers it.
    mod narrow: F32 on Portable {
        vector: crate::simd::array::Array<4>,
        compile: #[inline(never)],
        panel_vectors: 1,
        prefer: |processors| processors.min_threads(usize::MAX),
        formats: [F32],
        tiles: {7: [1], 6: [1], 5: [1], 4: [1], 3: [1], 2: [1], 1: [1, 3]},
    }
}

microkernel! {
    /// Short, with panels whose width is no power of two. No target prefers it.
    mod wide: F32 on Portable {
        vector: crate::simd::array::Array<4>,
        compile: #[inline(never)],
        panel_vectors: 3,
        prefer: |processors| processors.min_threads(usize::MAX),
        formats: [F32],
        tiles: {2: [3, 1], 1: [3, 6]},
    }
}
