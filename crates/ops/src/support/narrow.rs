//! Conversions to and from the types that Rust lacks. A type narrower than a byte has its code in the low bits.

use sardonyx_tensor::DType;

/// Which codes of a float format are not finite numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Specials {
    /// The highest exponent holds infinity and NaN.
    Ieee,
    /// The highest code is NaN.
    TopNan,
    /// The code of negative zero is NaN.
    UnsignedZero,
    None,
}

/// A signed floating-point format of at most 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatFormat {
    sign: u16,
    mantissa_bits: u32,
    bias: i32,
    specials: Specials,
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The exponent in an `f64`'s bits.
fn exponent_of(value: f64) -> i32 {
    (value.to_bits() >> 52 & 0x7ff) as i32 - 1023
}

impl FloatFormat {
    /// The format of a float type of at most 16 bits, other than `float8_e8m0fnu`.
    pub const fn of(dtype: DType) -> Option<Self> {
        let (mantissa_bits, bias, specials) = match dtype {
            DType::F16 => (10, 15, Specials::Ieee),
            DType::BF16 => (7, 127, Specials::Ieee),
            DType::F8E4M3FN => (3, 7, Specials::TopNan),
            DType::F8E4M3FNUZ => (3, 8, Specials::UnsignedZero),
            DType::F8E5M2 => (2, 15, Specials::Ieee),
            DType::F8E5M2FNUZ => (2, 16, Specials::UnsignedZero),
            DType::F6E2M3 => (3, 1, Specials::None),
            DType::F6E3M2 => (2, 3, Specials::None),
            DType::F4E2M1 => (1, 1, Specials::None),
            _ => return None,
        };
        Some(Self { sign: 1 << (dtype.bits() - 1), mantissa_bits, bias, specials })
    }

    /// The code of the largest finite value.
    fn largest(self) -> u16 {
        match self.specials {
            Specials::Ieee => self.sign - (1 << self.mantissa_bits) - 1,
            Specials::TopNan => self.sign - 2,
            Specials::UnsignedZero | Specials::None => self.sign - 1,
        }
    }

    /// The value of a code.
    pub fn decode(self, code: u16) -> f32 {
        let (negative, code) = (code & self.sign != 0, code & (self.sign - 1));
        let magnitude = match self.specials {
            Specials::UnsignedZero if negative && code == 0 => return f32::NAN,
            Specials::Ieee if code == self.largest() + 1 => f32::INFINITY,
            _ if code > self.largest() => f32::NAN,
            _ => {
                let exponent = (code >> self.mantissa_bits).max(1);
                let steps = code - ((exponent - 1) << self.mantissa_bits);
                let step = power_of_two(i32::from(exponent) - self.bias - self.mantissa_bits as i32);
                (f64::from(steps) * step) as f32
            }
        };
        if negative { -magnitude } else { magnitude }
    }

    /// The code nearest to `value`, ties to even. What is out of range becomes the largest finite value if
    /// `saturate` is set or the format has nothing else, and otherwise infinity or NaN.
    pub fn encode(self, value: f64, saturate: bool) -> u16 {
        let sign = if value.is_sign_negative() { self.sign } else { 0 };
        if value.is_nan() {
            return match self.specials {
                Specials::Ieee => sign | (self.largest() + 1) | 1 << (self.mantissa_bits - 1),
                Specials::TopNan => sign | (self.sign - 1),
                Specials::UnsignedZero => self.sign,
                // As `ml_dtypes` has it: the zero of the other sign.
                Specials::None => sign ^ self.sign,
            };
        }
        let exponent = exponent_of(value).clamp(1 - self.bias, 256);
        let steps = (value.abs() * power_of_two(self.mantissa_bits as i32 - exponent)).round_ties_even();
        let code = (((exponent + self.bias - 1) as u32) << self.mantissa_bits).saturating_add(steps as u32);
        match self.specials {
            Specials::UnsignedZero if code == 0 => 0,
            _ if code <= self.largest().into() => sign | code as u16,
            _ if saturate || self.specials == Specials::None => sign | self.largest(),
            _ => sign | (self.largest() + 1),
        }
    }
}

/// How a value is rounded to a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerRounding {
    /// Away from zero.
    Up,
    /// Towards zero.
    Down,
    /// To the nearest, ties up.
    Nearest,
}

/// The `float8_e8m0fnu` code for the magnitude of `value`.
pub fn encode_power(value: f64, rounding: PowerRounding, saturate: bool) -> u8 {
    let fraction = value.to_bits() << 12;
    let carry = match rounding {
        PowerRounding::Up => fraction != 0,
        PowerRounding::Down => false,
        PowerRounding::Nearest => fraction >> 63 != 0,
    };
    let code = exponent_of(value) + i32::from(carry) + 127;
    code.clamp(0, if saturate && !value.is_nan() { 254 } else { 255 }) as u8
}

/// The value of a one-byte integer type's code.
pub fn decode_integer(dtype: DType, code: u8) -> i16 {
    let spare = 8 - dtype.bits();
    match dtype {
        DType::I2 | DType::I4 | DType::I8 => ((code << spare).cast_signed() >> spare).into(),
        _ => (code << spare >> spare).into(),
    }
}

/// The code of `value` in a one-byte integer type: its low bits.
pub fn encode_integer(dtype: DType, value: i64) -> u8 {
    value as u8 & u8::MAX >> (8 - dtype.bits())
}

/// The lowest and the highest value of an integer type of at most 32 bits.
pub fn integer_range(dtype: DType) -> (i64, i64) {
    let count = 1 << dtype.bits().min(32);
    match dtype {
        DType::I2 | DType::I4 | DType::I8 | DType::I16 | DType::I32 => (-count / 2, count / 2 - 1),
        _ => (0, count - 1),
    }
}

/// The value of each code of a one-byte type.
pub fn decoding_table(dtype: DType) -> [f32; 256] {
    std::array::from_fn(|code| match FloatFormat::of(dtype) {
        Some(format) => format.decode(code as u16),
        None if dtype != DType::F8E8M0 => decode_integer(dtype, code as u8).into(),
        None if code == 255 => f32::NAN,
        None => power_of_two(code as i32 - 127) as f32,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_comes_back_and_ties_go_to_even() {
        for format in DType::ALL.iter().copied().filter_map(FloatFormat::of) {
            for code in 0..format.largest() {
                let (low, high) = (f64::from(format.decode(code)), f64::from(format.decode(code + 1)));
                let middle = low.midpoint(high);
                let encoded =
                    [low, middle.next_down(), middle, middle.next_up()].map(|x| format.encode(x, false));
                assert_eq!(encoded, [code, code, code + code % 2, code + 1], "{format:?}");
            }
            assert_eq!(format.encode(f64::NEG_INFINITY, true), format.sign | format.largest());
        }
    }
}
