//! Plain Rust, for any processor.

use crate::gemm::microkernel::microkernel;

microkernel! {
    /// Widening 16-bit weights without vectors would cost more than it saves.
    mod floats: F32 on Portable {
        vector: crate::simd::array::Array<4>,
        compile: #[inline(never)],
        panel_vectors: 2,
        formats: [F32],
        tiles: {6: [2], 5: [2], 4: [2], 3: [2], 2: [2], 1: [2, 4]},
    }
}

microkernel! {
    /// Bytes are widened to 16 bits.
    mod integers: I32 on Portable {
        vector: crate::simd::array::Array<4>,
        compile: #[inline(never)],
        panel_vectors: 2,
        formats: [I8Pairs, I16Pairs],
        tiles: {6: [2], 5: [2], 4: [2], 3: [2], 2: [2], 1: [2, 4]},
    }
}
