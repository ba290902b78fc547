//! Eight lanes as a pair of NEON registers, so that the 6×16 tile fills 24 of the 32.

use std::arch::aarch64::*;
use std::arch::asm;

use super::Vector;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Neon<const DOT: bool = false>(float32x4_t, float32x4_t);

/// Evaluates an expression on each half of the named vectors, read as the given register type.
macro_rules! halves {
    ($type:ty: $($name:ident $(= $value:expr)?),* => $body:expr) => {{
        $($(let $name = $value;)?)*
        Self(halves!(@half 0 $type: $($name),* => $body), halves!(@half 1 $type: $($name),* => $body))
    }};
    (@half $half:tt $type:ty: $($name:ident),* => $body:expr) => {{
        $(let $name = reinterpret::<_, $type>($name.$half);)*
        reinterpret::<_, float32x4_t>($body)
    }};
}

/// Reads one register type as another.
///
/// # Safety
/// Both types must be 128-bit vectors, for which every bit pattern is valid.
#[inline(always)]
unsafe fn reinterpret<A: Copy, B: Copy>(register: A) -> B {
    const { assert!(size_of::<A>() == 16 && size_of::<B>() == 16) };
    // SAFETY: the sizes agree, and every bit pattern is a vector.
    unsafe { std::mem::transmute_copy(&register) }
}

/// Adds the dot products of four bytes to each lane.
///
/// # Safety
/// The processor must have the `dotprod` extension.
#[inline(always)]
unsafe fn sdot(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: it touches only these registers. Its intrinsic is not stable yet.
    unsafe {
        asm!(
            ".arch_extension dotprod",
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags)
        )
    };
    sum
}

/// Like [`sdot`], with the same four bytes for every lane. Repeating them first would take a turn of a vector unit.
///
/// # Safety
/// That of [`sdot`].
#[inline(always)]
unsafe fn sdot_word(mut sum: int32x4_t, a: int8x16_t, word: f32) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!(
            ".arch_extension dotprod",
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[0]",
            inout(vreg) sum, in(vreg) a, in(vreg) word,
            options(pure, nomem, nostack, preserves_flags)
        )
    };
    sum
}

impl<const DOT: bool> Neon<DOT> {
    intrinsics! {
        [fn] apply(self, b: Self, f: unsafe fn(float32x4_t, float32x4_t) -> float32x4_t) -> Self =
            halves!(float32x4_t: a = self, b => f(a, b));
        // Steps come from arithmetic, so a NaN among them is quiet, and gives way to the bound.
        [fn] eight_codes(self, zero: u8) -> uint8x8_t = {
            let whole = |steps: float32x4_t| vqmovn_s32(vcvtnq_s32_f32(vmaxnmq_f32(steps, vdupq_n_f32(-256.0))));
            vqmovun_s16(vqaddq_s16(vcombine_s16(whole(self.0), whole(self.1)), vdupq_n_s16(zero.into())))
        };
        [fn] apply_bits(self, b: Self, f: unsafe fn(uint32x4_t, uint32x4_t) -> uint32x4_t) -> Self =
            halves!(uint32x4_t: a = self, b => f(a, b));
    }
}

operators!(Neon<DOT> [const DOT: bool], |a, b| {
    Add::add => a.apply(b, vaddq_f32),
    Sub::sub => a.apply(b, vsubq_f32),
    Mul::mul => a.apply(b, vmulq_f32),
    Div::div => a.apply(b, vdivq_f32),
    BitAnd::bitand => a.apply_bits(b, vandq_u32),
    BitOr::bitor => a.apply_bits(b, vorrq_u32),
    BitXor::bitxor => a.apply_bits(b, veorq_u32),
});

impl<const DOT: bool> Vector for Neon<DOT> {
    const LANES: usize = 8;
    const HAS_BYTE_DOT: bool = DOT;
    const IS_NEON: bool = true;

    intrinsics! {
        [fn] splat(value: f32) -> Self = Self(vdupq_n_f32(value), vdupq_n_f32(value));
        [unsafe fn] load(from: *const f32) -> Self = Self(vld1q_f32(from), vld1q_f32(from.add(4)));
        [unsafe fn] store(self, to: *mut f32) = {
            vst1q_f32(to, self.0);
            vst1q_f32(to.add(4), self.1);
        };
        [unsafe fn] load_f16(from: *const u16) -> Self = {
            let (low, high);
            asm!(
                "fcvtl {0:v}.4s, {2:v}.4h", "fcvtl2 {1:v}.4s, {2:v}.8h",
                out(vreg) low, lateout(vreg) high, in(vreg) vld1q_u16(from),
                options(pure, nomem, nostack),
            );
            Self(low, high)
        };
        [unsafe fn] store_f16(self, to: *mut u16) = {
            let halves: uint16x8_t;
            asm!(
                "fcvtn {0:v}.4h, {1:v}.4s", "fcvtn2 {0:v}.8h, {2:v}.4s",
                out(vreg) halves, in(vreg) self.0, in(vreg) self.1,
                options(pure, nomem, nostack),
            );
            vst1q_u16(to, halves);
        };
        [unsafe fn] load_bf16(from: *const u16) -> Self = {
            let halves = vld1q_u16(from);
            Self(reinterpret(vshll_n_u16::<16>(vget_low_u16(halves))), reinterpret(vshll_high_n_u16::<16>(halves)))
        };

        [fn] mul_add(self, b: Self, c: Self) -> Self = halves!(float32x4_t: a = self, b, c => vfmaq_f32(c, a, b));
        [fn] mul_add_f64(self, factor: f64, c: Self) -> Self =
            halves!(float64x2_t: a = self, c => vfmaq_n_f64(c, a, factor));
        [fn] sqrt(self) -> Self = Self(vsqrtq_f32(self.0), vsqrtq_f32(self.1));
        [fn] at_least(self, bound: Self) -> Self = self.apply(bound, vmaxq_f32);
        [fn] at_most(self, bound: Self) -> Self = self.apply(bound, vminq_f32);
        [fn] maximum(self, other: Self) -> Self = self.at_least(other);
        [fn] minimum(self, other: Self) -> Self = self.at_most(other);
        [fn] less(self, b: Self) -> Self = halves!(float32x4_t: a = self, b => vcltq_f32(a, b));
        [fn] equal(self, b: Self) -> Self = halves!(float32x4_t: a = self, b => vceqq_f32(a, b));
        [fn] select(self, yes: Self, no: Self) -> Self =
            halves!(uint32x4_t: mask = self, yes, no => vbslq_u32(mask, yes, no));
        // Or-ing the halves invites the compiler to merge their comparisons with `fmaxnm`, which lets a
        // signalling NaN in one half hide a lane of the other.
        [fn] any(self) -> bool = vmaxvq_u16(vuzp1q_u16(reinterpret(self.0), reinterpret(self.1))) != 0;

        [fn] add_i32(self, other: Self) -> Self = self.apply_bits(other, vaddq_u32);
        [fn] sub_i32(self, other: Self) -> Self = self.apply_bits(other, vsubq_u32);
        [fn] mul_i32(self, other: Self) -> Self = self.apply_bits(other, vmulq_u32);
        [fn] shift_left(self, bits: i32) -> Self = halves!(uint32x4_t: a = self => vshlq_u32(a, vdupq_n_s32(bits)));
        [fn] shift_right(self, bits: i32) -> Self = self.shift_left(-bits);
        [fn] i32_to_f32(self) -> Self = halves!(int32x4_t: a = self => vcvtq_f32_s32(a));
        [unsafe fn] load_i8_pairs(from: *const i8) -> Self = {
            let bytes = vld1q_s8(from);
            Self(reinterpret(vmovl_s8(vget_low_s8(bytes))), reinterpret(vmovl_high_s8(bytes)))
        };
        [fn] add_dot_i16(self, a: Self, b: Self) -> Self = self.add_i32(halves!(int16x8_t: a, b => {
            vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))
        }));

        [fn] add_partial_dot(self, a: Self, b: Self) -> Self = halves!(int8x16_t: sum = self, a, b => if DOT {
            sdot(reinterpret(sum), a, b)
        } else {
            let pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
            vpadalq_s16(reinterpret(sum), pairs)
        });
        [fn] finish_dot(self) -> Self = self;
        [fn] add_dot_bytes(self, codes: Self, weights: Self) -> Self = self.add_partial_dot(codes, weights);
        [fn] add_dot_word(self, word: f32, weights: Self) -> Self = match DOT {
            true => halves!(int8x16_t: sum = self, weights => sdot_word(reinterpret(sum), weights, word)),
            false => self.add_dot_bytes(Self::splat(word), weights),
        };
        [unsafe fn] load_bytes(from: *const u8) -> Self = {
            let halves = vmovl_u8(vld1_u8(from));
            Self(reinterpret(vmovl_u16(vget_low_u16(halves))), reinterpret(vmovl_high_u16(halves)))
        };
        [unsafe fn] store_low_bytes(self, to: *mut u8) =
            vst1_u8(to, vmovn_u16(vuzp1q_u16(reinterpret(self.0), reinterpret(self.1))));
        [fn] to_codes(steps: [Self; 4], zero: u8) -> Self = Self(
            reinterpret(vcombine_u8(steps[0].eight_codes(zero), steps[1].eight_codes(zero))),
            reinterpret(vcombine_u8(steps[2].eight_codes(zero), steps[3].eight_codes(zero))),
        );
        [fn] interleave_bytes(self, b: Self) -> [Self; 2] =
            [halves!(uint8x16_t: a = self, b => vzip1q_u8(a, b)), halves!(uint8x16_t: a = self, b => vzip2q_u8(a, b))];
        [fn] exchange_lanes(self, distance: usize) -> Self = {
            let mut lanes = if distance & 4 == 0 { self } else { Self(self.1, self.0) };
            if distance & 2 != 0 {
                lanes = halves!(float32x4_t: a = lanes => vextq_f32::<2>(a, a));
            }
            if distance & 1 != 0 { halves!(float32x4_t: a = lanes => vrev64q_f32(a)) } else { lanes }
        };
        [fn] max_bytes(self, b: Self) -> Self = halves!(uint8x16_t: a = self, b => vmaxq_u8(a, b));

        [unsafe fn] transpose_8x8(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) = {
            for (i, j) in [(0, 0), (0, 4), (4, 0), (4, 4)] {
                let row = |k: isize| vld1q_f32(from.offset((i + k) * from_stride + j));
                let (even, odd) = (vzipq_f32(row(0), row(2)), vzipq_f32(row(1), row(3)));
                let (low, high) = (vzipq_f32(even.0, odd.0), vzipq_f32(even.1, odd.1));
                for (k, column) in (0..).zip([low.0, low.1, high.0, high.1]) {
                    vst1q_f32(to.offset((j + k) * to_stride + i), column);
                }
            }
        };
    }
}
