//! The block formats of GGUF, each as a formula for element `i` of a block `b`.

use sardonyx_tensor::f16;

pub(super) struct Format {
    pub name: &'static str,
    /// The elements of a block, and the bytes that hold them.
    pub elements: usize,
    pub bytes: usize,
    pub decode: fn(&[u8], &mut [f32]),
}

/// The formats' codebooks, one after another, with two bits or four for each element of each entry.
/// `scripts/gguf_codebooks.py` writes the file.
static CODEBOOKS: &[u8] = include_bytes!("gguf_codebooks.bin");

/// A codebook: its first byte, the bits of an element, the elements of an entry, and what they stand for.
struct Codebook(usize, usize, usize, &'static [i8]);

const IQ2_XXS: Codebook = Codebook(0, 2, 8, &[8, 25, 43]);
const IQ2_XS: Codebook = Codebook(512, 2, 8, IQ2_XXS.3);
const IQ2_S: Codebook = Codebook(1536, 2, 8, IQ2_XXS.3);
const IQ3_XXS: Codebook = Codebook(3584, 4, 4, &[4, 12, 20, 28, 36, 44, 52, 62]);
const IQ3_S: Codebook = Codebook(4096, 4, 4, &[1, 3, 5, 7, 9, 11, 13, 15]);
const IQ1: Codebook = Codebook(5120, 2, 8, &[0, 1, -1]);
const IQ4: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the values of `float4_e2m1`.
const FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

impl Codebook {
    fn get(&self, entry: i32, i: usize) -> f32 {
        let Self(start, width, len, values) = *self;
        values[field(CODEBOOKS, start, width, entry as usize * len + i % len) as usize].into()
    }
}

/// `width` bits, at most 9, from bit `first` after byte `start`.
fn bits(b: &[u8], start: usize, first: usize, width: usize) -> i32 {
    let at = start + first / 8;
    let pair = i32::from(b[at]) | i32::from(b.get(at + 1).copied().unwrap_or(0)) << 8;
    pair >> (first % 8) & ((1 << width) - 1)
}

/// Field `i` of consecutive ones.
fn field(b: &[u8], start: usize, width: usize, i: usize) -> i32 {
    bits(b, start, i * width, width)
}

/// Field `i` where each run of `run` bytes gives its lowest fields first, then the next, and so on.
fn plane(b: &[u8], start: usize, width: usize, run: usize, i: usize) -> i32 {
    let per_byte = 8 / width;
    bits(b, start + i / (run * per_byte) * run + i % run, i / run % per_byte * width, width)
}

fn half(b: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([b[at], b[at + 1]]).to_f32()
}

fn signed(byte: u8) -> f32 {
    byte.cast_signed().into()
}

fn level(levels: &[i8; 16], code: i32) -> f32 {
    levels[code as usize].into()
}

fn sign(negative: i32) -> f32 {
    (1 - 2 * negative) as f32
}

/// The sign of element `i` from seven bits; the eighth makes the number of negatives even.
fn even_sign(seven: i32, i: usize) -> f32 {
    sign(if i % 8 == 7 { seven.count_ones() as i32 & 1 } else { seven >> (i % 8) & 1 })
}

/// The value of a code of `q4_k` or `q5_k`, whose groups have a 6-bit scale and a 6-bit minimum.
fn with_minimum(b: &[u8], code: i32, i: usize) -> f32 {
    let six = |which: usize| match i / 32 {
        group @ 0..4 => bits(b, 4 + 4 * which + group, 0, 6),
        group => bits(b, 8 + group, 4 * which, 4) | bits(b, 4 * which + group, 6, 2) << 4,
    };
    half(b, 0) * six(0) as f32 * code as f32 - half(b, 2) * six(1) as f32
}

/// A digit of `tq1_0`, which stores five or four of them as a fraction of a byte.
fn trit(b: &[u8], i: usize) -> i32 {
    let (start, run, i) = if i < 160 {
        (0, 32, i)
    } else if i < 240 {
        (32, 16, i - 160)
    } else {
        (48, 4, i - 240)
    };
    i32::from(b[start + i % run].wrapping_mul(3u8.pow((i / run) as u32))) * 3 / 256 - 1
}

/// Half the value of an unsigned `float8_e4m3`, with zero for its NaN.
fn half_of_e4m3(code: u8) -> f32 {
    let (exponent, mantissa) = (code >> 3 & 15, code & 7);
    let steps = if exponent == 0 { u32::from(mantissa) } else { u32::from(8 + mantissa) << (exponent - 1) };
    if code == 127 { 0.0 } else { steps as f32 / 1024.0 }
}

macro_rules! formats {
    (|$b:ident, $i:ident| $($name:literal, $elements:literal, $bytes:literal => $value:expr;)*) => {
        &[$(Format {
            name: $name,
            elements: $elements,
            bytes: $bytes,
            decode: |$b, values| values.iter_mut().enumerate().for_each(|($i, value)| *value = $value),
        }),*]
    };
}

pub(super) const FORMATS: &[Format] = formats! { |b, i|
    "q1_0", 128, 18 => half(b, 0) * -sign(field(b, 2, 1, i));
    "q2_0", 64, 18 => half(b, 0) * (field(b, 2, 2, i) - 1) as f32;
    "q4_0", 32, 18 => half(b, 0) * (plane(b, 2, 4, 16, i) - 8) as f32;
    "q4_1", 32, 20 => half(b, 0) * plane(b, 4, 4, 16, i) as f32 + half(b, 2);
    "q5_0", 32, 22 => half(b, 0) * (plane(b, 6, 4, 16, i) + 16 * field(b, 2, 1, i) - 16) as f32;
    "q5_1", 32, 24 => half(b, 0) * (plane(b, 8, 4, 16, i) + 16 * field(b, 4, 1, i)) as f32 + half(b, 2);
    "q8_0", 32, 34 => half(b, 0) * signed(b[2 + i]);
    "q8_1", 32, 36 => half(b, 0) * signed(b[4 + i]);
    "q2_k", 256, 84 => {
        let scale = half(b, 80) * bits(b, i / 16, 0, 4) as f32;
        scale * plane(b, 16, 2, 32, i) as f32 - half(b, 82) * bits(b, i / 16, 4, 4) as f32
    };
    "q3_k", 256, 110 => {
        let scale = plane(b, 96, 4, 8, i / 16) + 16 * plane(b, 104, 2, 4, i / 16) - 32;
        half(b, 108) * scale as f32 * (plane(b, 32, 2, 32, i) + 4 * plane(b, 0, 1, 32, i) - 4) as f32
    };
    "q4_k", 256, 144 => with_minimum(b, plane(b, 16, 4, 32, i), i);
    "q5_k", 256, 176 => with_minimum(b, plane(b, 48, 4, 32, i) + 16 * plane(b, 16, 1, 32, i), i);
    "q6_k", 256, 210 => {
        let code = plane(b, 0, 4, 64, i) + 16 * plane(b, 128, 2, 32, i) - 32;
        half(b, 208) * signed(b[192 + i / 16]) * code as f32
    };
    "q8_k", 256, 292 => f32::from_le_bytes([b[0], b[1], b[2], b[3]]) * signed(b[4 + i]);
    "tq1_0", 256, 54 => half(b, 52) * trit(b, i) as f32;
    "tq2_0", 256, 66 => half(b, 64) * (plane(b, 0, 2, 32, i) - 1) as f32;
    "mxfp4", 32, 17 => 2f64.powi(i32::from(b[0]) - 128) as f32 * level(&FP4, plane(b, 1, 4, 16, i));
    "nvfp4", 64, 36 => half_of_e4m3(b[i / 16]) * level(&FP4, plane(b, 4, 4, 8, i));
    "iq4_nl", 32, 18 => half(b, 0) * level(&IQ4, plane(b, 2, 4, 16, i));
    "iq4_xs", 256, 136 => {
        let scale = field(b, 4, 4, i / 32) + 16 * field(b, 2, 2, i / 32) - 32;
        half(b, 0) * scale as f32 * level(&IQ4, plane(b, 8, 4, 16, i))
    };
    "iq2_xxs", 256, 66 => {
        let (group, eight) = (2 + i / 32 * 8, i / 8 % 4);
        let scale = half(b, 0) * (0.5 + bits(b, group + 4, 28, 4) as f32) * 0.25;
        scale * IQ2_XXS.get(b[group + eight].into(), i) * even_sign(field(b, group + 4, 7, eight), i)
    };
    "iq2_xs", 256, 74 => {
        let (scale, word) = (half(b, 0) * (0.5 + field(b, 66, 4, i / 16) as f32) * 0.25, 2 + i / 8 * 2);
        scale * IQ2_XS.get(bits(b, word, 0, 9), i) * even_sign(bits(b, word, 9, 7), i)
    };
    "iq2_s", 256, 82 => {
        let scale = half(b, 0) * (0.5 + field(b, 74, 4, i / 16) as f32) * 0.25;
        scale * IQ2_S.get(field(b, 2, 8, i / 8) + 256 * field(b, 66, 2, i / 8), i) * sign(field(b, 34, 1, i))
    };
    "iq3_xxs", 256, 98 => {
        let word = 66 + i / 32 * 4;
        let scale = half(b, 0) * (0.5 + bits(b, word, 28, 4) as f32) * 0.5;
        scale * IQ3_XXS.get(b[2 + i / 4].into(), i) * even_sign(field(b, word, 7, i / 8 % 4), i)
    };
    "iq3_s", 256, 110 => {
        let scale = half(b, 0) * (1 + 2 * field(b, 106, 4, i / 32)) as f32;
        scale * IQ3_S.get(field(b, 2, 8, i / 4) + 256 * field(b, 66, 1, i / 4), i) * sign(field(b, 74, 1, i))
    };
    "iq1_s", 256, 50 => {
        let word = 34 + i / 32 * 2;
        let value = IQ1.get(field(b, 2, 8, i / 8) + 256 * field(b, word, 3, i / 8 % 4), i);
        half(b, 0) * (1 + 2 * bits(b, word, 12, 3)) as f32 * (value + sign(bits(b, word, 15, 1)) / 8.0)
    };
    "iq1_m", 256, 56 => {
        // The block's scale is spread over the top nibbles of its last four words.
        let overall = half(&[b[49] >> 4 | b[51] & 0xf0, b[53] >> 4 | b[55] & 0xf0], 0);
        let (scale, high) = (field(b, 48 + i / 64 * 2, 3, i / 16 % 4), field(b, 32, 4, i / 8));
        let value = IQ1.get(i32::from(b[i / 8]) + 256 * (high & 7), i);
        overall * (1 + 2 * scale) as f32 * (value + sign(high >> 3) / 8.0)
    };
};
