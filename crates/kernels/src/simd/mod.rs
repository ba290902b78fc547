//! The vector abstraction that every kernel is written against.
//!
//! It is a small trait of our own rather than a portable-SIMD crate because the matrix tiles need
//! what those lack (masked loads, `pmaddwd`, half-precision loads, transposition), and one
//! abstraction that covers everything compiles faster than two.
//!
//! A vector type is named only by [`vectorized!`], behind a match on a [`Cpu`](crate::cpu::Cpu), which exists only
//! for instruction sets that the processor has. That is why arithmetic on vectors is safe.

pub(crate) use sardonyx_cpu::prefetch;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

/// Implements the operator traits from a list of expressions.
macro_rules! operators {
    ($vector:ty $([const $n:ident: $kind:ty])?, |$a:ident, $b:ident| {}) => {};
    ($vector:ty $([const $n:ident: $kind:ty])?, |$a:ident, $b:ident| {
        $trait:ident::$method:ident => $body:expr, $($rest:tt)*
    }) => {
        impl$(<const $n: $kind>)? std::ops::$trait for $vector {
            type Output = Self;
            #[inline(always)]
            fn $method(self, $b: Self) -> Self {
                let $a = self;
                $body
            }
        }
        operators!($vector $([const $n: $kind])?, |$a, $b| { $($rest)* });
    };
}

/// Defines inlined methods that each wrap an expression of intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($([$($qualifier:tt)*] $name:ident($($parameters:tt)*) $(-> $output:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        $($qualifier)* $name($($parameters)*) $(-> $output)? {
            // SAFETY: the processor has this vector type's instructions (see `simd`), and the
            // callers of unsafe methods vouch for their pointers.
            #[allow(unused_unsafe)]
            unsafe { $body }
        }
    )*};
}

/// Expands `$body` for each index below a constant of at most 8, or of at most 20 with `long`. What it indexes
/// stays in registers, and it compiles much faster than nested loops that the optimiser must unroll.
macro_rules! unrolled {
    ($index:ident in 0..4 => $body:expr) => {
        unrolled!(@ $index, 4, $body, 4, [0 1 2 3])
    };
    ($index:ident in 0..$len:expr => $body:expr) => {
        unrolled!(@ $index, $len, $body, 8, [0 1 2 3 4 5 6 7])
    };
    (long $index:ident in 0..$len:expr => $body:expr) => {
        unrolled!(@ $index, $len, $body, 20, [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19])
    };
    (@ $index:ident, $len:expr, $body:expr, $most:literal, [$($value:literal)*]) => {{
        const { assert!($len <= $most) };
        $(if const { $value < $len } {
            let $index: usize = $value;
            $body;
        })*
    }};
}
pub(crate) use unrolled;

pub(crate) mod array;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
mod dispatch;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;

pub(crate) use self::dispatch::vectorized;

/// The most lanes that any vector has.
pub(crate) const MAX_LANES: usize = 16;

/// A vector of 32-bit lanes, read as floats unless a method says otherwise.
///
/// A mask is a vector whose lanes are all ones or all zeros.
///
/// # Safety
/// Unless it says otherwise, a load or a store needs a pointer that is valid for `LANES` elements, or twice as many for
/// [`Self::load_i8_pairs`]. Pointers to `f32` need not be aligned.
pub(crate) trait Vector:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    const LANES: usize;
    /// See [`Cpu::has_byte_dot`](crate::cpu::Cpu::has_byte_dot).
    const HAS_BYTE_DOT: bool = false;
    /// Whether loading or storing part of a vector is as quick as a whole one.
    const HAS_MASKS: bool = false;
    #[cfg(target_arch = "aarch64")]
    const IS_NEON: bool = false;

    fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn store_f16(self, to: *mut u16);
    unsafe fn load_bf16(from: *const u16) -> Self;

    /// `self * factor + addend`, fused where the hardware can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The same for the `f64` that each two lanes hold, and one `factor` for all.
    fn mul_add_f64(self, factor: f64, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    /// The larger of the two. A NaN in `self` is kept; `bound` must hold none.
    fn at_least(self, bound: Self) -> Self;
    /// The smaller of the two. A NaN in `self` is kept; `bound` must hold none.
    fn at_most(self, bound: Self) -> Self;
    fn less(self, other: Self) -> Self;
    fn equal(self, other: Self) -> Self;
    /// Takes `yes` where the mask `self` is set and `no` elsewhere.
    fn select(self, yes: Self, no: Self) -> Self;
    /// Whether any lane of the mask is set.
    fn any(self) -> bool;

    fn add_i32(self, other: Self) -> Self;
    fn sub_i32(self, other: Self) -> Self;
    fn mul_i32(self, other: Self) -> Self;
    fn shift_left(self, bits: i32) -> Self;
    /// Shifts zeros in.
    fn shift_right(self, bits: i32) -> Self;
    fn i32_to_f32(self) -> Self;

    /// Loads two `i8` into each lane, widened to a pair of `i16`.
    unsafe fn load_i8_pairs(from: *const i8) -> Self;
    /// Adds to each `i32` lane the dot product of the `i16` pairs in `a` and `b`.
    fn add_dot_i16(self, a: Self, b: Self) -> Self;
    /// Adds to each lane the dot product of four nibbles, one in each byte, with four `i8` above −128.
    /// The sum is in a form of the vector's own, which holds eight such steps and starts as zero.
    fn add_partial_dot(self, nibbles: Self, bytes: Self) -> Self;
    /// Turns the sums of [`Self::add_partial_dot`] into `i32`.
    fn finish_dot(self) -> Self;
    /// Adds to each `i32` lane the dot product of four bytes of `codes` with four `i8`. The codes are `i8` on
    /// NEON and `u8` elsewhere. Without a dot-product extension, each pair of products must fit in an `i16`.
    fn add_dot_bytes(self, codes: Self, weights: Self) -> Self;
    /// Loads a byte into each lane, as an unsigned integer.
    unsafe fn load_bytes(from: *const u8) -> Self;
    /// Stores the lowest byte of each lane.
    unsafe fn store_low_bytes(self, to: *mut u8);
    /// The lanes of four vectors as consecutive bytes: rounded to even, plus `zero`, and limited to `u8`. NaN
    /// counts as the least.
    fn to_codes(steps: [Self; 4], zero: u8) -> Self;
    /// Within each run of 16 bytes, takes bytes from the two in turn: the first halves, and the second halves.
    fn interleave_bytes(self, other: Self) -> [Self; 2];
    /// The larger of each two `u8`.
    fn max_bytes(self, other: Self) -> Self;

    /// Gives lane `i` the value of lane `i ^ distance`, where `distance` is below `LANES`.
    #[inline(always)]
    fn exchange_lanes(self, distance: usize) -> Self {
        let lanes = self.lanes();
        Self::from_lanes(&std::array::from_fn(|lane| lanes[(lane ^ distance) % MAX_LANES]))
    }

    /// [`Self::add_dot_bytes`] with the same four codes, the bytes of `word`, in every lane.
    #[inline(always)]
    fn add_dot_word(self, word: f32, weights: Self) -> Self {
        self.add_dot_bytes(Self::splat(word), weights)
    }

    /// [`Self::add_dot_bytes`] twice, where even the sum of two matching pairs must fit in an `i16`.
    #[inline(always)]
    fn add_two_dots(self, codes: [Self; 2], weights: [Self; 2]) -> Self {
        self.add_dot_bytes(codes[0], weights[0]).add_dot_bytes(codes[1], weights[1])
    }

    /// `self / scale`, correctly rounded where its magnitude is from ¼ to 512. Elsewhere it is only on the same
    /// side of those bounds, or on them. NaN is kept.
    #[inline(always)]
    fn steps_of(self, scale: f32) -> Self {
        self / Self::splat(scale)
    }

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    fn splat_bits(bits: u32) -> Self {
        Self::splat(f32::from_bits(bits))
    }

    #[inline(always)]
    fn splat_byte(byte: u8) -> Self {
        Self::splat_bits(u32::from(byte) * 0x0101_0101)
    }

    /// Loads `count <= LANES` elements; the other lanes are zero.
    ///
    /// # Safety
    /// `count` must be at most `LANES`, and `from` readable for that many elements.
    #[inline(always)]
    unsafe fn load_partial(from: *const f32, count: usize) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for `count` elements, and `lanes` holds a whole vector.
        unsafe {
            from.cast::<u8>().copy_to_nonoverlapping(lanes.as_mut_ptr().cast(), 4 * count);
            Self::load(lanes.as_ptr())
        }
    }

    /// Stores the first `count <= LANES` lanes.
    ///
    /// # Safety
    /// `count` must be at most `LANES`, and `to` writable for that many elements.
    #[inline(always)]
    unsafe fn store_partial(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `count` elements.
        unsafe { to.cast::<u8>().copy_from_nonoverlapping(self.lanes().as_ptr().cast(), 4 * count) }
    }

    /// Loads `count <= LANES` elements, taking the fast way when that is all of them.
    ///
    /// # Safety
    /// That of [`Self::load_partial`].
    #[inline(always)]
    unsafe fn load_some(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller vouches for `count` elements.
        unsafe { if count == Self::LANES { Self::load(from) } else { Self::load_partial(from, count) } }
    }

    /// Stores `count <= LANES` lanes, taking the fast way when that is all of them.
    ///
    /// # Safety
    /// That of [`Self::store_partial`].
    #[inline(always)]
    unsafe fn store_some(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `count` elements.
        unsafe { if count == Self::LANES { self.store(to) } else { self.store_partial(to, count) } }
    }

    /// Loads `count <= 4·LANES` consecutive bytes; the others are zero.
    ///
    /// # Safety
    /// `count` must be at most `4 * LANES`, and `from` readable for that many bytes.
    #[inline(always)]
    unsafe fn load_some_bytes(from: *const u8, count: usize) -> Self {
        // SAFETY: the caller vouches for `count` bytes, and `lanes` holds a whole vector.
        unsafe {
            if count.is_multiple_of(4) {
                return Self::load_some(from.cast(), count / 4);
            }
            let mut lanes = [0.0; MAX_LANES];
            from.copy_to_nonoverlapping(lanes.as_mut_ptr().cast(), count);
            Self::from_lanes(&lanes)
        }
    }

    /// Stores the first `count <= 4·LANES` bytes.
    ///
    /// # Safety
    /// `count` must be at most `4 * LANES`, and `to` writable for that many bytes.
    #[inline(always)]
    unsafe fn store_some_bytes(self, to: *mut u8, count: usize) {
        // SAFETY: the caller vouches for `count` bytes.
        unsafe {
            match count % 4 {
                0 => self.store_some(to.cast(), count / 4),
                _ => to.copy_from_nonoverlapping(self.lanes().as_ptr().cast(), count),
            }
        }
    }

    /// Transposes an 8×8 block of 32-bit elements between rows `*_stride` elements apart.
    ///
    /// # Safety
    /// `from` must be readable and `to` writable for eight rows of eight elements, and the blocks must not overlap.
    #[inline(always)]
    unsafe fn transpose_8x8(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
        for i in 0..8 {
            for j in 0..8 {
                // SAFETY: the caller vouches for both blocks.
                unsafe {
                    to.offset(i * to_stride + j)
                        .write_unaligned(from.offset(j * from_stride + i).read_unaligned())
                }
            }
        }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn lanes(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: `lanes` holds a whole vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    #[inline(always)]
    fn from_lanes(lanes: &[f32; MAX_LANES]) -> Self {
        // SAFETY: `lanes` holds a whole vector.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    /// Keeps the first `count <= LANES` lanes and takes the others from `filler`.
    #[inline(always)]
    fn first(self, count: usize, filler: Self) -> Self {
        const INDICES: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        if count == Self::LANES {
            return self;
        }
        Self::from_lanes(&INDICES).less(Self::splat(count as i32 as f32)).select(self, filler)
    }

    /// Combines the lanes pairwise, in a fixed order.
    #[inline(always)]
    fn fold(self, combine: impl Fn(f32, f32) -> f32) -> f32 {
        let mut lanes = self.lanes();
        for width in [8, 4, 2, 1] {
            if width < Self::LANES {
                for i in 0..width {
                    lanes[i] = combine(lanes[i], lanes[i + width]);
                }
            }
        }
        lanes[0]
    }

    /// Combines the lanes of each of the first `LANES` vectors, into the lane of its index.
    #[inline(always)]
    fn fold_each(mut vectors: [Self; MAX_LANES], combine: impl Fn(Self, Self) -> Self) -> Self {
        unrolled!(level in 0..4 => if Self::LANES >> level > 1 {
            // Of two vectors, the even one goes on in the lanes that lack this bit, and the odd one in the others.
            let has_bit = std::array::from_fn(|lane| f32::from_bits(0u32.wrapping_sub((lane >> level & 1) as u32)));
            let is_odd = Self::from_lanes(&has_bit);
            for index in 0..Self::LANES >> (level + 1) {
                let (even, odd) = (vectors[2 * index], vectors[2 * index + 1]);
                vectors[index] = combine(is_odd.select(odd, even), is_odd.select(even, odd).exchange_lanes(1 << level));
            }
        });
        vectors[0]
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.fold(|a, b| a + b)
    }

    /// The largest lane, or any of them if one is NaN.
    #[inline(always)]
    fn largest(self) -> f32 {
        self.fold(|a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self & Self::splat_bits(0x7fff_ffff)
    }

    /// The sign bit alone.
    #[inline(always)]
    fn sign(self) -> Self {
        self & Self::splat(-0.0)
    }

    #[inline(always)]
    fn negate(self) -> Self {
        self ^ Self::splat(-0.0)
    }

    #[inline(always)]
    fn clamp(self, low: f32, high: f32) -> Self {
        self.at_least(Self::splat(low)).at_most(Self::splat(high))
    }

    /// The larger of the two, or NaN if either is one.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        other.equal(other).select(self.at_least(other), other)
    }

    /// The smaller of the two, or NaN if either is one.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        other.equal(other).select(self.at_most(other), other)
    }
}

/// The live lanes of one of `W` vectors that hold `len` elements. All but the last two must be whole.
#[inline(always)]
pub(crate) fn live_lanes<V: Vector, const W: usize>(len: usize, vector: usize) -> usize {
    match W {
        1 => len,
        _ if vector + 2 < W => V::LANES,
        _ => len.saturating_sub(vector * V::LANES).min(V::LANES),
    }
}

/// Runs `$body` for each vector of `$len` elements, with its offset and its number of live lanes.
/// The body is expanded twice, so that in the main loop the count is a constant. With `bytes:`, the vectors
/// are full of bytes.
macro_rules! each_vector {
    ($vector:ty, bytes: $len:expr, |$at:ident, $count:ident| $body:expr) => {
        each_vector!(@ 4 * <$vector>::LANES, $len, |$at, $count| $body)
    };
    ($vector:ty, $len:expr, |$at:ident, $count:ident| $body:expr) => {
        each_vector!(@ <$vector>::LANES, $len, |$at, $count| $body)
    };
    (@ $lanes:expr, $len:expr, |$at:ident, $count:ident| $body:expr) => {{
        let (len, lanes): (usize, usize) = ($len, $lanes);
        let mut $at = 0;
        while $at + lanes <= len {
            let $count = lanes;
            $body;
            $at += lanes;
        }
        if $at < len {
            let $count = len - $at;
            $body;
        }
    }};
}
pub(crate) use each_vector;
