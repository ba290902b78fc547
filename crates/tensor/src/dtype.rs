//! The element types of ONNX.

use std::fmt;

macro_rules! dtypes {
    ($($variant:ident = $code:literal, $name:literal, $onnx_name:literal, $bits:literal;)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant = $code,)*
        }

        impl DType {
            /// Every element type, in the order of their codes.
            pub const ALL: &[DType] = &[$(Self::$variant),*];

            /// The name that NumPy or `ml_dtypes` uses, such as `float32`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The name in ONNX's type strings, such as the `float` of `tensor(float)`.
            pub const fn onnx_name(self) -> &'static str {
                match self { $(Self::$variant => $onnx_name,)* }
            }

            /// The bits that one element takes in a file; 0 for strings.
            pub const fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)* }
            }
        }
    };
}

dtypes! {
    F32 = 1, "float32", "float", 32;
    U8 = 2, "uint8", "uint8", 8;
    I8 = 3, "int8", "int8", 8;
    U16 = 4, "uint16", "uint16", 16;
    I16 = 5, "int16", "int16", 16;
    I32 = 6, "int32", "int32", 32;
    I64 = 7, "int64", "int64", 64;
    String = 8, "string", "string", 0;
    Bool = 9, "bool", "bool", 8;
    F16 = 10, "float16", "float16", 16;
    F64 = 11, "float64", "double", 64;
    U32 = 12, "uint32", "uint32", 32;
    U64 = 13, "uint64", "uint64", 64;
    C64 = 14, "complex64", "complex64", 64;
    C128 = 15, "complex128", "complex128", 128;
    BF16 = 16, "bfloat16", "bfloat16", 16;
    F8E4M3FN = 17, "float8_e4m3fn", "float8e4m3fn", 8;
    F8E4M3FNUZ = 18, "float8_e4m3fnuz", "float8e4m3fnuz", 8;
    F8E5M2 = 19, "float8_e5m2", "float8e5m2", 8;
    F8E5M2FNUZ = 20, "float8_e5m2fnuz", "float8e5m2fnuz", 8;
    U4 = 21, "uint4", "uint4", 4;
    I4 = 22, "int4", "int4", 4;
    F4E2M1 = 23, "float4_e2m1fn", "float4e2m1", 4;
    F8E8M0 = 24, "float8_e8m0fnu", "float8e8m0", 8;
    U2 = 25, "uint2", "uint2", 2;
    I2 = 26, "int2", "int2", 2;
    F6E2M3 = 27, "float6_e2m3fn", "float6e2m3", 6;
    F6E3M2 = 28, "float6_e3m2fn", "float6e3m2", 6;
}

impl DType {
    /// The type with this `TensorProto.DataType` code.
    pub fn from_code(code: i64) -> Option<Self> {
        Self::ALL.get(usize::try_from(code).ok()?.checked_sub(1)?).copied()
    }

    /// The type whose [`name`](Self::name) or [`onnx_name`](Self::onnx_name) this is.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name || dtype.onnx_name() == name)
    }

    /// The `TensorProto.DataType` code.
    pub const fn code(self) -> i64 {
        self as i64
    }

    /// The bytes that one element takes in memory; 0 for strings, which live on the heap.
    #[inline]
    pub const fn size(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether this is a signed or unsigned integer of any width.
    pub const fn is_integer(self) -> bool {
        use DType::*;
        matches!(self, U2 | U4 | U8 | U16 | U32 | U64 | I2 | I4 | I8 | I16 | I32 | I64)
    }

    /// Whether this is a real floating-point type of any width.
    pub const fn is_float(self) -> bool {
        !self.is_integer() && !matches!(self, Self::String | Self::Bool | Self::C64 | Self::C128)
    }

    /// Whether this is `float16` or `bfloat16`.
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_and_names_parse_back() {
        for &dtype in DType::ALL {
            assert_eq!(DType::from_code(dtype.code()), Some(dtype));
            assert_eq!(DType::from_name(dtype.name()), Some(dtype));
            assert_eq!(DType::from_name(dtype.onnx_name()), Some(dtype));
        }
        for code in [-1, 0, 29] {
            assert_eq!(DType::from_code(code), None);
        }
    }
}
