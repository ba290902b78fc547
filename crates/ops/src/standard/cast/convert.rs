//! Converting between any two real number types, by way of `f64` or 64-bit integers.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use sardonyx_tensor::{DType, TensorViewMut, bf16, f16};

use crate::support::broadcast::{PieceFn, Pieces, map};
use crate::support::narrow::{
    FloatFormat, PowerRounding, decode_integer, decoding_table, encode_integer, encode_power, integer_range,
};

const BLOCK: usize = 256;

/// A conversion between two types, neither of which is complex or a string.
pub struct Conversion {
    from: DType,
    to: DType,
    saturate: bool,
    rounding: PowerRounding,
    direct: Option<PieceFn>,
    /// The values of a one-byte float's codes.
    table: Option<Box<[f32; 256]>>,
}

/// The conversions that are common enough for a loop of their own.
fn direct(from: DType, to: DType) -> Option<PieceFn> {
    use DType::*;
    Some(match (from, to) {
        (U8 | Bool, F32) => |x, y| map(x, y, |x: u8| f32::from(x)),
        (I8, F32) => |x, y| map(x, y, |x: i8| f32::from(x)),
        (I32, F32) => |x, y| map(x, y, |x: i32| x as f32),
        (I64, F32) => |x, y| map(x, y, |x: i64| x as f32),
        (U64, F32) => |x, y| map(x, y, |x: u64| x as f32),
        (F64, F32) => |x, y| map(x, y, |x: f64| x as f32),
        (I64, F64) => |x, y| map(x, y, |x: i64| x as f64),
        (U64, F64) => |x, y| map(x, y, |x: u64| x as f64),
        (F32, F64) => |x, y| map(x, y, |x: f32| f64::from(x)),
        (F32, I64) => |x, y| truncate(x, y, |whole| whole),
        (F32, I32) => |x, y| truncate(x, y, |whole| whole as i32),
        (F32, U8 | I8) => |x, y| truncate(x, y, |whole| whole as u8),
        (F32, Bool) => |x, y| map(x, y, |x: f32| u8::from(x != 0.0)),
        (I64, I32) => |x, y| map(x, y, |x: i64| x as i32),
        _ => return None,
    })
}

/// Stores each number's whole part. Rust's own cast saturates, which keeps it from being vectorised.
fn truncate<T: Pod>(x: Pieces, y: &mut [u8], narrow: impl Fn(i64) -> T) {
    /// Adding this to a smaller number leaves the nearest integer in the low bits.
    const ROUNDER: f32 = (1 << 23) as f32;
    if !cast_slice::<u8, f32>(x[0]).iter().fold(true, |all, x| all & (x.abs() < ROUNDER)) {
        return map(x, y, |x: f32| narrow(x as i64));
    }
    map(x, y, |x: f32| {
        let nearest = x.abs() + ROUNDER;
        let whole =
            (nearest.to_bits() - ROUNDER.to_bits() - u32::from(nearest - ROUNDER > x.abs())).cast_signed();
        narrow(if x < 0.0 { -whole } else { whole }.into())
    })
}

/// An `f64` that rounds to a narrower float as the integer itself would.
fn round_to_odd(magnitude: u64) -> f64 {
    const LOST: u64 = (1 << 11) - 1;
    if magnitude >> 53 == 0 {
        magnitude as f64
    } else {
        ((magnitude | ((magnitude & LOST) + LOST)) & !LOST) as f64
    }
}

impl Conversion {
    /// The conversion that `Cast` makes by default.
    pub fn new(from: DType, to: DType) -> Self {
        Self::with_rounding(from, to, true, PowerRounding::Up)
    }

    pub(super) fn with_rounding(from: DType, to: DType, saturate: bool, rounding: PowerRounding) -> Self {
        let table = (from.is_float() && from.size() == 1).then(|| Box::new(decoding_table(from)));
        Self { from, to, saturate, rounding, direct: direct(from, to), table }
    }

    /// Converts the elements in `input` to as many in `output`. Both are aligned to their elements.
    pub fn apply(&self, input: &[u8], output: &mut [u8]) {
        if let Some(direct) = self.direct {
            return direct([input, &[], &[]], output);
        }
        let mut block = [0u64; BLOCK];
        for (x, y) in input.chunks(BLOCK * self.from.size()).zip(output.chunks_mut(BLOCK * self.to.size())) {
            let wide = &mut block[..x.len() / self.from.size()];
            self.widen(x, cast_slice_mut(wide));
            match (self.from.is_float(), self.to.is_float()) {
                (false, true) => self.integers_to_floats(wide),
                (true, false) => self.floats_to_integers(wide),
                _ => {}
            }
            self.narrow(cast_slice(wide), y);
        }
    }

    /// Fills `output` with numbers that are computed one by one.
    pub fn fill(output: TensorViewMut, mut next: impl FnMut() -> f64) {
        let (conversion, size) = (Self::new(DType::F64, output.dtype()), output.dtype().size());
        for y in output.into_bytes().chunks_mut(BLOCK * size) {
            let block = &mut [0.0; BLOCK][..y.len() / size];
            block.fill_with(&mut next);
            conversion.apply(cast_slice(block), y);
        }
    }

    /// Writes floats as `f64` and the rest as 64-bit integers.
    fn widen(&self, x: &[u8], y: &mut [u8]) {
        let x = [x, &[], &[]];
        match (self.from, &self.table) {
            (_, Some(table)) => map(x, y, |x: u8| f64::from(table[usize::from(x)])),
            (DType::F64 | DType::I64 | DType::U64, _) => y.copy_from_slice(x[0]),
            (DType::F32, _) => map(x, y, |x: f32| f64::from(x)),
            (DType::F16, _) => map(x, y, f16::to_f64),
            (DType::BF16, _) => map(x, y, bf16::to_f64),
            (DType::I32, _) => map(x, y, |x: i32| i64::from(x)),
            (DType::U32, _) => map(x, y, |x: u32| i64::from(x)),
            (DType::I16, _) => map(x, y, |x: i16| i64::from(x)),
            (DType::U16, _) => map(x, y, |x: u16| i64::from(x)),
            (DType::U8 | DType::Bool, _) => map(x, y, |x: u8| i64::from(x)),
            (from, _) => map(x, y, |x: u8| i64::from(decode_integer(from, x))),
        }
    }

    fn integers_to_floats(&self, wide: &mut [u64]) {
        for bits in wide {
            let negative = self.from != DType::U64 && bits.cast_signed() < 0;
            *bits = if negative { -round_to_odd(bits.wrapping_neg()) } else { round_to_odd(*bits) }.to_bits();
        }
    }

    /// The standard leaves what is out of range undefined. Below 8 bits it is 0, as in `ml_dtypes`.
    fn floats_to_integers(&self, wide: &mut [u64]) {
        let (low, high) = if self.to.bits() < 8 { integer_range(self.to) } else { (i64::MIN, i64::MAX) };
        for bits in wide {
            *bits = match (self.to, f64::from_bits(*bits)) {
                (DType::Bool, value) => (value != 0.0).into(),
                (DType::U64, value) if value > 0.0 => value as u64,
                (_, value) if (low..=high).contains(&(value as i64)) => (value as i64).cast_unsigned(),
                _ => 0,
            };
        }
    }

    fn narrow(&self, x: &[u8], y: &mut [u8]) {
        let (x, Self { to, saturate, rounding, .. }) = ([x, &[], &[]], self);
        match (*to, FloatFormat::of(*to)) {
            (DType::F16 | DType::BF16, Some(format)) => map(x, y, |x| format.encode(x, false)),
            (_, Some(format)) => map(x, y, |x| format.encode(x, *saturate) as u8),
            (DType::F8E8M0, _) => map(x, y, |x| encode_power(x, *rounding, *saturate)),
            (DType::F64 | DType::I64 | DType::U64, _) => y.copy_from_slice(x[0]),
            (DType::F32, _) => map(x, y, |x: f64| x as f32),
            (DType::I32 | DType::U32, _) => map(x, y, |x: u64| x as u32),
            (DType::I16 | DType::U16, _) => map(x, y, |x: u64| x as u16),
            (DType::Bool, _) => map(x, y, |x: u64| u8::from(x != 0)),
            (to, _) => map(x, y, |x| encode_integer(to, x)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_cut_towards_zero() {
        let small = [0.0, 0.49, 0.5, 0.999_999_94, 1.0, 1.5, 2.5, 255.9, 256.0, 4_194_303.8, 8_388_607.5];
        for extra in [0.0, 8_388_608.0, 3e9, f32::INFINITY, f32::NAN] {
            let x = Vec::from_iter(small.into_iter().chain([extra]).flat_map(|x| [x, -x]));
            let (mut wide, mut bytes) = (vec![0i64; x.len()], vec![0u8; x.len()]);
            Conversion::new(DType::F32, DType::I64).apply(cast_slice(&x), cast_slice_mut(&mut wide));
            Conversion::new(DType::F32, DType::U8).apply(cast_slice(&x), &mut bytes);
            assert!(wide.iter().copied().eq(x.iter().map(|&x| x as i64)), "{wide:?}");
            assert!(bytes.iter().copied().eq(wide.iter().map(|&whole| whole as u8)), "{bytes:?}");
        }
    }
}
