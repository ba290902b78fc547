//! Eight lanes on AVX2 with FMA and F16C, and optionally AVX-VNNI.

use std::arch::asm;
use std::arch::x86_64::*;

use super::Vector;

#[derive(Clone, Copy)]
pub(crate) struct Avx2<const VNNI: bool = false>(__m256);

impl<const VNNI: bool> Avx2<VNNI> {
    intrinsics! {
        [fn] bits(self) -> __m256i = _mm256_castps_si256(self.0);
        [fn] from_bits(bits: __m256i) -> Self = Self(_mm256_castsi256_ps(bits));
        [fn] pair_sums(self, weights: Self) -> Self = Self::from_bits(_mm256_maddubs_epi16(self.bits(), weights.bits()));
        // NaN and what is too low for an `i32` become the least one.
        [fn] whole_steps(self) -> __m256i = _mm256_cvtps_epi32(self.at_most(Self::splat(255.0)).0);
        [fn] apply(self, other: Self, f: unsafe fn(__m256, __m256) -> __m256) -> Self = Self(f(self.0, other.0));
    }
}

operators!(Avx2<VNNI> [const VNNI: bool], |a, b| {
    Add::add => a.apply(b, _mm256_add_ps),
    Sub::sub => a.apply(b, _mm256_sub_ps),
    Mul::mul => a.apply(b, _mm256_mul_ps),
    Div::div => a.apply(b, _mm256_div_ps),
    BitAnd::bitand => a.apply(b, _mm256_and_ps),
    BitOr::bitor => a.apply(b, _mm256_or_ps),
    BitXor::bitxor => a.apply(b, _mm256_xor_ps),
});

/// Defines additions that the compiler cannot reassociate. Left to itself, it regroups the integer sums
/// of an unrolled tile and runs out of registers.
macro_rules! accumulators {
    ($($name:ident: $instruction:literal),*) => {$(
        #[inline]
        #[target_feature(enable = "avx2")]
        fn $name(mut sum: __m256i, term: __m256i) -> __m256i {
            // SAFETY: one AVX2 instruction on registers.
            unsafe {
                asm!($instruction, inout(ymm_reg) sum, in(ymm_reg) term, options(pure, nomem, nostack, preserves_flags));
            }
            sum
        }
    )*};
}
accumulators!(accumulate_i32: "vpaddd {0}, {0}, {1}", accumulate_i16: "vpaddw {0}, {0}, {1}");

/// Adds neighbouring `i16` to `i32` sums. The ones stay in memory, since a tile has no register to spare.
#[inline]
#[target_feature(enable = "avx2")]
fn accumulate_pairs(sum: __m256i, mut pairs: __m256i) -> __m256i {
    #[repr(align(32))]
    struct Ones([i16; 16]);
    static ONES: Ones = Ones([1; 16]);
    // SAFETY: one AVX2 instruction, which reads the 32 bytes of `ONES`.
    unsafe {
        asm!("vpmaddwd {0}, {0}, [{1}]", inout(ymm_reg) pairs, in(reg) ONES.0.as_ptr(), options(pure, readonly, nostack, preserves_flags));
    }
    accumulate_i32(sum, pairs)
}

/// Defines the dot products of AVX-VNNI. As assembly they need no feature of their callers, so the compiler emits these
/// instructions nowhere else, and tests can take the stand-in on a processor that lacks them.
macro_rules! dot_products {
    ($($name:ident: $instruction:literal or $stand_in:expr;)*) => {$(
        /// # Safety
        /// The processor must have AVX-VNNI.
        #[inline]
        #[target_feature(enable = "avx2")]
        unsafe fn $name(mut sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
            #[cfg(test)]
            if !is_x86_feature_detected!("avxvnni") {
                return accumulate_i32(sum, $stand_in(a, b));
            }
            // SAFETY: one instruction on registers, which the caller vouches for.
            unsafe {
                asm!($instruction, inout(ymm_reg) sum, in(ymm_reg) a, in(ymm_reg) b, options(pure, nomem, nostack, preserves_flags));
            }
            sum
        }
    )*};
}
// Without the prefix, the assembler would choose the encoding of AVX-512.
dot_products! {
    dot_words: "{{vex}} vpdpwssd {0}, {1}, {2}" or _mm256_madd_epi16;
    dot_bytes: "{{vex}} vpdpbusd {0}, {1}, {2}" or widened_dot_bytes;
}

#[cfg(test)]
#[target_feature(enable = "avx2")]
fn widened_dot_bytes(unsigned: __m256i, signed: __m256i) -> __m256i {
    let high = |a, b| _mm256_madd_epi16(_mm256_srli_epi16::<8>(a), _mm256_srai_epi16::<8>(b));
    _mm256_add_epi32(
        high(unsigned, signed),
        high(_mm256_slli_epi16::<8>(unsigned), _mm256_slli_epi16::<8>(signed)),
    )
}

impl<const VNNI: bool> Vector for Avx2<VNNI> {
    const LANES: usize = 8;
    const HAS_BYTE_DOT: bool = VNNI;

    intrinsics! {
        [fn] splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        [unsafe fn] load(from: *const f32) -> Self = Self(_mm256_loadu_ps(from));
        [unsafe fn] store(self, to: *mut f32) = _mm256_storeu_ps(to, self.0);
        [unsafe fn] load_f16(from: *const u16) -> Self = Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        [unsafe fn] store_f16(self, to: *mut u16) =
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        [unsafe fn] load_bf16(from: *const u16) -> Self =
            Self::from_bits(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))).shift_left(16);
        [unsafe fn] load_partial(from: *const f32, count: usize) -> Self = {
            let indices = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            Self(_mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), indices)))
        };
        // A masked store takes dozens of cycles on AMD processors.
        [unsafe fn] store_partial(self, to: *mut f32, count: usize) = {
            let (mut to, mut rest) = (to, _mm256_castps256_ps128(self.0));
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(self.0));
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                to.write_unaligned(_mm_cvtss_f32(rest));
            }
        };

        [fn] mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        [fn] mul_add_f64(self, factor: f64, addend: Self) -> Self = {
            let (terms, sums) = (_mm256_castps_pd(self.0), _mm256_castps_pd(addend.0));
            Self(_mm256_castpd_ps(_mm256_fmadd_pd(terms, _mm256_set1_pd(factor), sums)))
        };
        [fn] sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        [fn] at_least(self, bound: Self) -> Self = Self(_mm256_max_ps(bound.0, self.0));
        [fn] at_most(self, bound: Self) -> Self = Self(_mm256_min_ps(bound.0, self.0));
        [fn] less(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0));
        [fn] equal(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0));
        [fn] select(self, yes: Self, no: Self) -> Self = Self(_mm256_blendv_ps(no.0, yes.0, self.0));
        [fn] exchange_lanes(self, distance: usize) -> Self = {
            let sources = _mm256_xor_si256(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(distance as i32));
            Self(_mm256_permutevar8x32_ps(self.0, sources))
        };
        [fn] any(self) -> bool = _mm256_movemask_ps(self.0) != 0;

        [fn] add_i32(self, other: Self) -> Self = Self::from_bits(_mm256_add_epi32(self.bits(), other.bits()));
        [fn] sub_i32(self, other: Self) -> Self = Self::from_bits(_mm256_sub_epi32(self.bits(), other.bits()));
        [fn] mul_i32(self, other: Self) -> Self = Self::from_bits(_mm256_mullo_epi32(self.bits(), other.bits()));
        [fn] shift_left(self, bits: i32) -> Self =
            Self::from_bits(_mm256_sll_epi32(self.bits(), _mm_cvtsi32_si128(bits)));
        [fn] shift_right(self, bits: i32) -> Self =
            Self::from_bits(_mm256_srl_epi32(self.bits(), _mm_cvtsi32_si128(bits)));
        [fn] i32_to_f32(self) -> Self = Self(_mm256_cvtepi32_ps(self.bits()));
        [unsafe fn] load_i8_pairs(from: *const i8) -> Self =
            Self::from_bits(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())));
        [fn] add_dot_i16(self, a: Self, b: Self) -> Self = Self::from_bits(match VNNI {
            true => dot_words(self.bits(), a.bits(), b.bits()),
            false => accumulate_i32(self.bits(), _mm256_madd_epi16(a.bits(), b.bits())),
        });

        [fn] add_partial_dot(self, nibbles: Self, bytes: Self) -> Self = Self::from_bits(match VNNI {
            true => dot_bytes(self.bits(), nibbles.bits(), bytes.bits()),
            false => accumulate_i16(self.bits(), nibbles.pair_sums(bytes).bits()),
        });
        [fn] finish_dot(self) -> Self = match VNNI {
            true => self,
            false => Self::from_bits(_mm256_madd_epi16(self.bits(), _mm256_set1_epi16(1))),
        };
        [fn] add_dot_bytes(self, codes: Self, weights: Self) -> Self = match VNNI {
            true => self.add_partial_dot(codes, weights),
            false => Self::from_bits(accumulate_pairs(self.bits(), codes.pair_sums(weights).bits())),
        };
        [fn] add_two_dots(self, codes: [Self; 2], weights: [Self; 2]) -> Self = {
            let both = accumulate_i16(codes[0].pair_sums(weights[0]).bits(), codes[1].pair_sums(weights[1]).bits());
            Self::from_bits(accumulate_pairs(self.bits(), both))
        };
        [unsafe fn] load_bytes(from: *const u8) -> Self =
            Self::from_bits(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
        [unsafe fn] store_low_bytes(self, to: *mut u8) = {
            let halves = _mm256_shuffle_epi8(self.bits(), _mm256_set1_epi32(0x0c08_0400));
            let both = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            _mm_storeu_si64(to, both)
        };

        [fn] to_codes(steps: [Self; 4], zero: u8) -> Self = {
            let zero = _mm256_set1_epi16(zero.into());
            let low = _mm256_adds_epi16(_mm256_packs_epi32(steps[0].whole_steps(), steps[1].whole_steps()), zero);
            let high = _mm256_adds_epi16(_mm256_packs_epi32(steps[2].whole_steps(), steps[3].whole_steps()), zero);
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            Self::from_bits(_mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), order))
        };
        [fn] interleave_bytes(self, other: Self) -> [Self; 2] = [
            Self::from_bits(_mm256_unpacklo_epi8(self.bits(), other.bits())),
            Self::from_bits(_mm256_unpackhi_epi8(self.bits(), other.bits())),
        ];
        [fn] max_bytes(self, other: Self) -> Self = Self::from_bits(_mm256_max_epu8(self.bits(), other.bits()));

        // Loading half rows into both halves of a register saves the shuffles that cross them.
        [unsafe fn] transpose_8x8(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) = {
            for half in [0, 4] {
                let mut rows = [_mm256_setzero_ps(); 4];
                for (i, row) in rows.iter_mut().enumerate() {
                    let low = from.offset(i as isize * from_stride + half);
                    *row = _mm256_loadu2_m128(low.offset(4 * from_stride), low);
                }
                let [a, b, c, d] = rows;
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                let to = to.offset(half * to_stride);
                _mm256_storeu_ps(to, _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
                _mm256_storeu_ps(to.offset(to_stride), _mm256_shuffle_ps::<0xee>(ab_low, cd_low));
                _mm256_storeu_ps(to.offset(2 * to_stride), _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
                _mm256_storeu_ps(to.offset(3 * to_stride), _mm256_shuffle_ps::<0xee>(ab_high, cd_high));
            }
        };
    }
}
