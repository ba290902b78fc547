//! AVX-512, which has 32 registers, and so room for two panels.

use crate::gemm::microkernel::microkernel;

microkernel! {
    /// Twenty-four registers hold sums.
    mod floats: F32 on Avx512 {
        vector: crate::simd::avx512::Avx512,
        compile: #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")],
        panel_vectors: 2,
        formats: [F32, F16, Bf16],
        tiles: {6: [4, 3, 2, 1], 5: [4, 3, 2, 1], 4: [4, 2], 3: [4, 2], 2: [4, 2], 1: [8, 4, 2]},
    }
}

microkernel! {
    /// Octets take two steps at a time, which leaves room for only one panel.
    mod integers: I32 on Avx512 {
        vector: crate::simd::avx512::Avx512,
        compile: #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")],
        panel_vectors: 2,
        formats: [I8Pairs, I8Quads],
        tiles: {6: [4, 3, 2, 1], 5: [4, 3, 2, 1], 4: [4, 2], 3: [4, 2], 2: [4, 2], 1: [8, 4, 2]},
        formats: [I8Octets],
        tiles: {6: [2, 1], 5: [2, 1], 4: [2], 3: [2], 2: [2, 4], 1: [2, 4, 8]},
        formats: [I16Pairs],
        tiles: {6: [4, 2], 5: [4, 2], 4: [4, 2], 3: [4, 2], 2: [4, 2], 1: [4, 2]},
    }
}

microkernel! {
    /// Bytes are multiplied exactly.
    mod vnni: I32 on Avx512Vnni {
        vector: crate::simd::avx512::Avx512<true>,
        compile: #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")],
        panel_vectors: 2,
        formats: [I8Quads],
        tiles: {6: [4, 3, 2, 1], 5: [4, 3, 2, 1], 4: [4, 2], 3: [4, 2], 2: [4, 2], 1: [8, 4, 2]},
    }
}
