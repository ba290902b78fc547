//! NEON. A vector here is a pair of registers.

use crate::gemm::microkernel::microkernel;

microkernel! {
    /// Twenty-four registers hold sums.
    mod floats: F32 on Neon {
        vector: crate::simd::neon::Neon,
        compile: #[inline(never)],
        panel_vectors: 2,
        formats: [F32, F16, Bf16],
        tiles: {6: [2, 1], 5: [2, 1], 4: [2], 3: [2], 2: [2, 4], 1: [2, 4, 8]},
    }
}

microkernel! {
    /// Bytes are widened to 16 bits.
    mod integers: I32 on Neon {
        vector: crate::simd::neon::Neon,
        compile: #[inline(never)],
        panel_vectors: 2,
        formats: [I8Pairs],
        tiles: {6: [2, 1], 5: [2, 1], 4: [2], 3: [2], 2: [2, 4], 1: [2, 4, 8]},
        formats: [I16Pairs],
        tiles: {6: [2, 1], 5: [2, 1], 4: [2], 3: [2], 2: [2], 1: [2]},
    }
}

microkernel! {
    /// Bytes are multiplied exactly.
    mod dot: I32 on NeonDot {
        vector: crate::simd::neon::Neon<true>,
        compile: #[inline(never)],
        panel_vectors: 2,
        formats: [I8Quads],
        tiles: {6: [2, 1], 5: [2, 1], 4: [2], 3: [2], 2: [2, 4], 1: [2, 4, 8]},
    }
}

microkernel! {
    /// One instruction multiplies two rows by two columns. An odd row is doubled, which costs what `sdot` would.
    mod matrices: I32 on NeonI8mm {
        vector: crate::simd::neon::Neon<true>,
        compile: #[inline(never)],
        panel_vectors: 2,
        formats: [I8Eights],
        tiles: {6: [2, 1], 5: [2, 1], 4: [2], 3: [2], 2: [2, 4], 1: [2, 4]},
        formats: [I8Pairs],
        tiles: {6: [2], 5: [2], 4: [2], 3: [2], 2: [2], 1: [2]},
    }
}
