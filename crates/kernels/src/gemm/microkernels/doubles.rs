//! The `f64` tiles of every instruction set.

use crate::gemm::microkernel::microkernel;

microkernel! {
    mod portable: F64 on Portable {
        vector: crate::simd::array::Array<4>,
        compile: #[inline(never)],
        panel_vectors: 2,
        formats: [F64],
        tiles: {6: [2], 5: [2], 4: [2], 3: [2], 2: [2], 1: [2, 4]},
    }
}

#[cfg(target_arch = "x86_64")]
microkernel! {
    mod avx2: F64 on Avx2 {
        vector: crate::simd::avx2::Avx2,
        compile: #[target_feature(enable = "avx2,fma,f16c")],
        panel_vectors: 2,
        formats: [F64],
        tiles: {6: [2], 5: [2], 4: [2], 3: [2], 2: [2], 1: [2, 8]},
    }
}

#[cfg(target_arch = "x86_64")]
microkernel! {
    mod avx512: F64 on Avx512 {
        vector: crate::simd::avx512::Avx512,
        compile: #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")],
        panel_vectors: 2,
        formats: [F64],
        tiles: {6: [4, 2], 5: [4, 2], 4: [4, 2], 3: [4, 2], 2: [4, 2], 1: [8, 4, 2]},
    }
}

#[cfg(target_arch = "aarch64")]
microkernel! {
    mod neon: F64 on Neon {
        vector: crate::simd::neon::Neon,
        compile: #[inline(never)],
        panel_vectors: 2,
        formats: [F64],
        tiles: {6: [2], 5: [2], 4: [2], 3: [2], 2: [2], 1: [2, 4]},
    }
}
