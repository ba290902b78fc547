//! Sixteen lanes on AVX-512 (F, BW, DQ and VL).

use std::arch::x86_64::*;

use super::Vector;
use super::avx2::Avx2;

#[derive(Clone, Copy)]
pub(crate) struct Avx512<const VNNI: bool = false>(__m512);

impl<const VNNI: bool> Avx512<VNNI> {
    intrinsics! {
        [fn] bits(self) -> __m512i = _mm512_castps_si512(self.0);
        [fn] from_bits(bits: __m512i) -> Self = Self(_mm512_castsi512_ps(bits));
        [fn] mask(self) -> __mmask16 = _mm512_movepi32_mask(self.bits());
        [fn] from_mask(mask: __mmask16) -> Self = Self::from_bits(_mm512_movm_epi32(mask));
        // NaN and what is too low for an `i32` become the least one.
        [fn] whole_steps(self) -> __m512i = _mm512_cvtps_epi32(self.at_most(Self::splat(255.0)).0);
        [fn] apply(self, other: Self, f: unsafe fn(__m512, __m512) -> __m512) -> Self = Self(f(self.0, other.0));
    }
}

/// A mask of `count <= 64` bytes.
#[inline(always)]
fn first_bits(count: usize) -> u64 {
    if count < 64 { (1 << count) - 1 } else { u64::MAX }
}

operators!(Avx512<VNNI> [const VNNI: bool], |a, b| {
    Add::add => a.apply(b, _mm512_add_ps),
    Sub::sub => a.apply(b, _mm512_sub_ps),
    Mul::mul => a.apply(b, _mm512_mul_ps),
    Div::div => a.apply(b, _mm512_div_ps),
    BitAnd::bitand => a.apply(b, _mm512_and_ps),
    BitOr::bitor => a.apply(b, _mm512_or_ps),
    BitXor::bitxor => a.apply(b, _mm512_xor_ps),
});

impl<const VNNI: bool> Vector for Avx512<VNNI> {
    const LANES: usize = 16;
    const HAS_BYTE_DOT: bool = VNNI;
    const HAS_MASKS: bool = true;

    /// Dividing sixteen lanes takes as long as 22 multiplications. Instead, one correction brings the product
    /// with the reciprocal within an ulp, and by Markstein's theorem a second one then rounds correctly.
    #[inline(always)]
    fn steps_of(self, scale: f32) -> Self {
        if !(1e-18..1e18).contains(&scale) {
            return self / Self::splat(scale);
        }
        let (x, inverse) = (self.clamp(-512.0 * scale, 512.0 * scale), Self::splat(1.0 / scale));
        let mut steps = x * inverse;
        for _ in 0..2 {
            steps = steps.mul_add(Self::splat(-scale), x).mul_add(inverse, steps);
        }
        steps
    }

    intrinsics! {
        [fn] splat(value: f32) -> Self = Self(_mm512_set1_ps(value));
        [unsafe fn] load(from: *const f32) -> Self = Self(_mm512_loadu_ps(from));
        [unsafe fn] store(self, to: *mut f32) = _mm512_storeu_ps(to, self.0);
        [unsafe fn] load_f16(from: *const u16) -> Self = Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
        [unsafe fn] store_f16(self, to: *mut u16) =
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        [unsafe fn] load_bf16(from: *const u16) -> Self =
            Self::from_bits(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))).shift_left(16);
        [unsafe fn] load_partial(from: *const f32, count: usize) -> Self =
            Self(_mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, from));
        [unsafe fn] store_partial(self, to: *mut f32, count: usize) =
            _mm512_mask_storeu_ps(to, ((1u32 << count) - 1) as u16, self.0);
        [unsafe fn] load_some(from: *const f32, count: usize) -> Self = Self::load_partial(from, count);
        [unsafe fn] store_some(self, to: *mut f32, count: usize) = self.store_partial(to, count);

        [fn] mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        [fn] mul_add_f64(self, factor: f64, addend: Self) -> Self = {
            let (terms, sums) = (_mm512_castps_pd(self.0), _mm512_castps_pd(addend.0));
            Self(_mm512_castpd_ps(_mm512_fmadd_pd(terms, _mm512_set1_pd(factor), sums)))
        };
        [fn] sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        [fn] at_least(self, bound: Self) -> Self = Self(_mm512_max_ps(bound.0, self.0));
        [fn] at_most(self, bound: Self) -> Self = Self(_mm512_min_ps(bound.0, self.0));
        [fn] less(self, other: Self) -> Self = Self::from_mask(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0));
        [fn] equal(self, other: Self) -> Self = Self::from_mask(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0));
        [fn] select(self, yes: Self, no: Self) -> Self = Self(_mm512_mask_blend_ps(self.mask(), no.0, yes.0));
        [fn] exchange_lanes(self, distance: usize) -> Self = {
            let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            Self(_mm512_permutexvar_ps(_mm512_xor_si512(lanes, _mm512_set1_epi32(distance as i32)), self.0))
        };
        [fn] any(self) -> bool = self.mask() != 0;
        [fn] sum(self) -> f32 = _mm512_reduce_add_ps(self.0);
        [fn] largest(self) -> f32 = _mm512_reduce_max_ps(self.0);

        [fn] add_i32(self, other: Self) -> Self = Self::from_bits(_mm512_add_epi32(self.bits(), other.bits()));
        [fn] sub_i32(self, other: Self) -> Self = Self::from_bits(_mm512_sub_epi32(self.bits(), other.bits()));
        [fn] mul_i32(self, other: Self) -> Self = Self::from_bits(_mm512_mullo_epi32(self.bits(), other.bits()));
        [fn] shift_left(self, bits: i32) -> Self =
            Self::from_bits(_mm512_sll_epi32(self.bits(), _mm_cvtsi32_si128(bits)));
        [fn] shift_right(self, bits: i32) -> Self =
            Self::from_bits(_mm512_srl_epi32(self.bits(), _mm_cvtsi32_si128(bits)));
        [fn] i32_to_f32(self) -> Self = Self(_mm512_cvtepi32_ps(self.bits()));
        [unsafe fn] load_i8_pairs(from: *const i8) -> Self =
            Self::from_bits(_mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast())));
        [fn] add_dot_i16(self, a: Self, b: Self) -> Self = match VNNI {
            true => Self::from_bits(_mm512_dpwssd_epi32(self.bits(), a.bits(), b.bits())),
            false => self.add_i32(Self::from_bits(_mm512_madd_epi16(a.bits(), b.bits()))),
        };

        [fn] add_partial_dot(self, nibbles: Self, bytes: Self) -> Self = Self::from_bits(match VNNI {
            true => _mm512_dpbusd_epi32(self.bits(), nibbles.bits(), bytes.bits()),
            false => _mm512_add_epi16(self.bits(), _mm512_maddubs_epi16(nibbles.bits(), bytes.bits())),
        });
        [fn] finish_dot(self) -> Self = match VNNI {
            true => self,
            false => Self::from_bits(_mm512_madd_epi16(self.bits(), _mm512_set1_epi16(1))),
        };
        [fn] add_dot_bytes(self, codes: Self, weights: Self) -> Self = match VNNI {
            true => self.add_partial_dot(codes, weights),
            false => self.add_i32(Self::zero().add_partial_dot(codes, weights).finish_dot()),
        };
        [fn] add_two_dots(self, codes: [Self; 2], weights: [Self; 2]) -> Self =
            self.add_i32(Self::zero().add_partial_dot(codes[0], weights[0]).add_partial_dot(codes[1], weights[1]).finish_dot());
        [unsafe fn] load_bytes(from: *const u8) -> Self =
            Self::from_bits(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())));
        [unsafe fn] store_low_bytes(self, to: *mut u8) = _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(self.bits()));
        [unsafe fn] load_some_bytes(from: *const u8, count: usize) -> Self =
            Self::from_bits(_mm512_maskz_loadu_epi8(first_bits(count), from.cast()));
        [unsafe fn] store_some_bytes(self, to: *mut u8, count: usize) =
            _mm512_mask_storeu_epi8(to.cast(), first_bits(count), self.bits());
        [fn] to_codes(steps: [Self; 4], zero: u8) -> Self = {
            let zero = _mm512_set1_epi16(zero.into());
            let low = _mm512_adds_epi16(_mm512_packs_epi32(steps[0].whole_steps(), steps[1].whole_steps()), zero);
            let high = _mm512_adds_epi16(_mm512_packs_epi32(steps[2].whole_steps(), steps[3].whole_steps()), zero);
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            Self::from_bits(_mm512_permutexvar_epi32(order, _mm512_packus_epi16(low, high)))
        };
        [fn] interleave_bytes(self, other: Self) -> [Self; 2] = [
            Self::from_bits(_mm512_unpacklo_epi8(self.bits(), other.bits())),
            Self::from_bits(_mm512_unpackhi_epi8(self.bits(), other.bits())),
        ];
        [fn] max_bytes(self, other: Self) -> Self = Self::from_bits(_mm512_max_epu8(self.bits(), other.bits()));

        [unsafe fn] transpose_8x8(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) =
            <Avx2>::transpose_8x8(from, from_stride, to, to_stride);
    }
}
