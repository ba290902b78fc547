//! Vectors as plain arrays, for any processor.

use sardonyx_tensor::f16;

use super::Vector;

#[derive(Clone, Copy)]
pub(crate) struct Array<const N: usize>([f32; N]);

impl<const N: usize> Array<N> {
    /// Inlines `work`, except at the width that only tests use, where that would take minutes to compile.
    #[inline(always)]
    fn outlined_if_wide<T>(work: impl FnOnce() -> T) -> T {
        #[inline(never)]
        fn call<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if const { N > 4 } { call(work) } else { work() }
    }

    #[inline(always)]
    fn build(lane: impl Fn(usize) -> f32) -> Self {
        Self::outlined_if_wide(
            #[inline(always)]
            || {
                let mut lanes = [0.0; N];
                unrolled!(long i in 0..N => lanes[i] = lane(i));
                Self(lanes)
            },
        )
    }

    #[inline(always)]
    fn build_bytes(byte: impl Fn(usize) -> u8) -> Self {
        Self::outlined_if_wide(
            #[inline(always)]
            || {
                let mut lanes = [0.0; N];
                let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut lanes[..]);
                (0..4 * N).for_each(|i| bytes[i] = byte(i));
                Self(lanes)
            },
        )
    }

    #[inline(always)]
    fn byte(&self, index: usize) -> u8 {
        bytemuck::cast_slice(&self.0[..])[index]
    }

    #[inline(always)]
    fn zip(self, other: Self, f: impl Fn(f32, f32) -> f32) -> Self {
        Self::build(|i| f(self.0[i], other.0[i]))
    }

    #[inline(always)]
    fn zip_bits(self, other: Self, f: impl Fn(u32, u32) -> u32) -> Self {
        Self::build(|i| f32::from_bits(f(self.0[i].to_bits(), other.0[i].to_bits())))
    }
}

#[inline(always)]
fn mask(set: bool) -> f32 {
    f32::from_bits(u32::from(set).wrapping_neg())
}

operators!(Array<N> [const N: usize], |a, b| {
    Add::add => a.zip(b, f32::add),
    Sub::sub => a.zip(b, f32::sub),
    Mul::mul => a.zip(b, f32::mul),
    Div::div => a.zip(b, f32::div),
    BitAnd::bitand => a.zip_bits(b, u32::bitand),
    BitOr::bitor => a.zip_bits(b, u32::bitor),
    BitXor::bitxor => a.zip_bits(b, u32::bitxor),
});

/// Defines inlined methods that each consist of one expression.
macro_rules! methods {
    ($($name:ident($($parameters:tt)*) -> $output:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $output {
            $body
        }
    )*};
}

impl<const N: usize> Vector for Array<N> {
    const LANES: usize = N;
    // At this width it stands in for AVX-512.
    const HAS_MASKS: bool = N == 16;

    methods! {
        splat(value: f32) -> Self = Self::build(|_| value);
        mul_add(self, factor: Self, addend: Self) -> Self = self * factor + addend;
        mul_add_f64(self, factor: f64, addend: Self) -> Self = {
            let mut sums = addend.0;
            for (sum, &term) in sums.as_chunks_mut::<2>().0.iter_mut().zip(self.0.as_chunks::<2>().0) {
                *sum = bytemuck::cast(bytemuck::cast::<_, f64>(term) * factor + bytemuck::cast::<_, f64>(*sum));
            }
            Self(sums)
        };
        sqrt(self) -> Self = Self::build(|i| self.0[i].sqrt());
        at_least(self, bound: Self) -> Self = self.zip(bound, |x, bound| if bound > x { bound } else { x });
        at_most(self, bound: Self) -> Self = self.zip(bound, |x, bound| if bound < x { bound } else { x });
        less(self, other: Self) -> Self = self.zip(other, |a, b| mask(a < b));
        equal(self, other: Self) -> Self = self.zip(other, |a, b| mask(a == b));
        select(self, yes: Self, no: Self) -> Self = no ^ (self & (yes ^ no));
        any(self) -> bool = self.0.iter().fold(0, |bits, lane| bits | lane.to_bits()) != 0;
        add_i32(self, other: Self) -> Self = self.zip_bits(other, u32::wrapping_add);
        sub_i32(self, other: Self) -> Self = self.zip_bits(other, u32::wrapping_sub);
        mul_i32(self, other: Self) -> Self = self.zip_bits(other, u32::wrapping_mul);
        shift_left(self, bits: i32) -> Self = self.zip_bits(self, |x, _| x << bits);
        shift_right(self, bits: i32) -> Self = self.zip_bits(self, |x, _| x >> bits);
        i32_to_f32(self) -> Self = Self::build(|i| self.0[i].to_bits() as i32 as f32);
        to_codes(steps: [Self; 4], zero: u8) -> Self = Self::build_bytes(|i| {
            let limited = steps[i / N].0[i % N].max(-f32::from(zero)).min(f32::from(255 - zero));
            ((limited + crate::math::ROUNDER).to_bits() as u8).wrapping_add(zero)
        });
        interleave_bytes(self, other: Self) -> [Self; 2] = [0, 8].map(#[inline(always)] |half| {
            Self::build_bytes(|i| [&self, &other][i % 2].byte(i / 16 * 16 + half + i % 16 / 2))
        });
        max_bytes(self, other: Self) -> Self = Self::build_bytes(|i| self.byte(i).max(other.byte(i)));
        finish_dot(self) -> Self = self;
        add_dot_bytes(self, codes: Self, weights: Self) -> Self = self.add_partial_dot(codes, weights);
        add_partial_dot(self, nibbles: Self, bytes: Self) -> Self = self.add_i32(nibbles.zip_bits(bytes, |a, b| {
            let product = |shift: u32| i32::from((a >> shift) as u8) * i32::from((b >> shift) as i8);
            (product(0) + product(8) + product(16) + product(24)) as u32
        }));
        add_dot_i16(self, a: Self, b: Self) -> Self = self.add_i32(a.zip_bits(b, |a, b| {
            let product = |shift: u32| i32::from((a >> shift) as i16) * i32::from((b >> shift) as i16);
            product(0).wrapping_add(product(16)) as u32
        }));
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for `N` elements.
        Self(unsafe { from.cast::<[f32; N]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for `N` elements.
        unsafe { to.cast::<[f32; N]>().write_unaligned(self.0) }
    }

    #[inline(always)]
    unsafe fn load_partial(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller vouches for `count` elements.
        Self::build(|i| if i < count { unsafe { from.add(i).read_unaligned() } } else { 0.0 })
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        // SAFETY: the caller vouches for `N` elements.
        let halves = unsafe { from.cast::<[u16; N]>().read() };
        // Multiplying by 2^112 corrects the exponent's bias, and normalises subnormals on the way.
        Self::build(|i| {
            let (sign, rest) = (u32::from(halves[i] & 0x8000), u32::from(halves[i] & 0x7fff));
            let finite = f32::from_bits(rest << 13) * f32::from_bits((127 + 112) << 23);
            let special = if rest >= 0x7c00 { 0x7f80_0000 } else { 0 };
            f32::from_bits(finite.to_bits() | special | sign << 16)
        })
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut u16) {
        // SAFETY: the caller vouches for `N` elements.
        unsafe { to.cast::<[u16; N]>().write(self.0.map(|x| f16::from_f32(x).to_bits())) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        // SAFETY: the caller vouches for `N` elements.
        let halves = unsafe { from.cast::<[u16; N]>().read() };
        Self::build(|i| f32::from_bits(u32::from(halves[i]) << 16))
    }

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8) -> Self {
        // SAFETY: the caller vouches for `N` elements.
        Self(unsafe { from.cast::<[u8; N]>().read() }.map(|byte| f32::from_bits(byte.into())))
    }

    #[inline(always)]
    unsafe fn store_low_bytes(self, to: *mut u8) {
        // SAFETY: the caller vouches for `N` elements.
        unsafe { to.cast::<[u8; N]>().write(self.0.map(|lane| lane.to_bits() as u8)) }
    }

    #[inline(always)]
    unsafe fn load_i8_pairs(from: *const i8) -> Self {
        // SAFETY: the caller vouches for `2 * N` elements.
        let pairs = unsafe { from.cast::<[[i8; 2]; N]>().read() };
        Self::build(|i| f32::from_bits(u32::from(pairs[i][0] as u16) | u32::from(pairs[i][1] as u16) << 16))
    }
}
