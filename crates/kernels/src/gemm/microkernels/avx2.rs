//! AVX2, which has sixteen registers.

use crate::gemm::microkernel::microkernel;

microkernel! {
    /// Twelve registers hold sums.
    mod floats: F32 on Avx2 {
        vector: crate::simd::avx2::Avx2,
        compile: #[target_feature(enable = "avx2,fma,f16c")],
        panel_vectors: 2,
        formats: [F32, F16, Bf16],
        tiles: {6: [2, 1], 5: [2, 1], 4: [2], 3: [2], 2: [2, 4], 1: [2, 4, 8]},
    }
}

microkernel! {
    /// Octets take two steps at a time, which leaves room for only four rows.
    mod integers: I32 on Avx2 {
        vector: crate::simd::avx2::Avx2,
        compile: #[target_feature(enable = "avx2,fma,f16c")],
        panel_vectors: 2,
        formats: [I8Pairs, I8Quads],
        tiles: {6: [2, 1], 5: [2, 1], 4: [2], 3: [2], 2: [2, 4], 1: [2, 4, 8]},
        formats: [I8Octets],
        tiles: {4: [2], 3: [2], 2: [2, 4], 1: [2, 4, 8]},
        formats: [I16Pairs],
        tiles: {6: [2, 1], 5: [2, 1], 4: [2], 3: [2], 2: [2], 1: [2]},
    }
}

microkernel! {
    /// Bytes are multiplied exactly.
    mod vnni: I32 on AvxVnni {
        vector: crate::simd::avx2::Avx2<true>,
        compile: #[target_feature(enable = "avx2,fma,f16c")],
        panel_vectors: 2,
        formats: [I8Quads],
        tiles: {6: [2, 1], 5: [2, 1], 4: [2], 3: [2], 2: [2, 4], 1: [2, 4, 8]},
    }
}
