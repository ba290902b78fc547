//! Kernels for 8-bit tensors and block-quantised weights.

pub(crate) mod block;
mod block_rounding;
mod block_tile;
pub(crate) mod convert;
pub(crate) mod integer;

/// How the bytes of a quantised tensor stand for numbers: `(byte − zero_point)·scale`.
///
/// Each list has one entry for the whole tensor or one for each channel, and may be empty for a zero
/// point of 0 or a scale of 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantization<'a> {
    /// Whether the bytes, and the zero points, are `i8` rather than `u8`.
    pub signed: bool,
    /// The bytes that stand for zero.
    pub zero_points: &'a [u8],
    /// The value of one step.
    pub scales: &'a [f32],
}

/// The quantisation of a tensor that has one scale and one zero point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Codes {
    /// Whether the bytes, and the zero point, are `i8` rather than `u8`.
    pub signed: bool,
    /// The byte that stands for zero.
    pub zero_point: u8,
    /// The value of one step.
    pub scale: f32,
}

impl Codes {
    /// The same as lists.
    pub fn as_lists(&self) -> Quantization<'_> {
        use std::slice::from_ref;
        Quantization {
            signed: self.signed,
            zero_points: from_ref(&self.zero_point),
            scales: from_ref(&self.scale),
        }
    }

    /// See [`Quantization::flip`].
    #[inline(always)]
    pub(crate) fn flip(&self) -> u8 {
        self.as_lists().flip()
    }

    /// The zero point, flipped.
    #[inline(always)]
    pub(crate) fn zero(&self) -> u8 {
        self.zero_point ^ self.flip()
    }
}

impl Quantization<'_> {
    fn of_channel(&self, channel: usize) -> Codes {
        Codes {
            signed: self.signed,
            zero_point: entry(self.zero_points, channel, 0),
            scale: self.scale(channel),
        }
    }

    #[track_caller]
    pub(crate) fn check(&self, channels: usize) {
        let fits = |len: usize| len <= 1 || len == channels;
        assert!(
            fits(self.zero_points.len()) && fits(self.scales.len()),
            "quantisation differs in length from its axis"
        );
    }

    /// What to exclusive-or a byte with to make it a `u8` of the same order.
    #[inline(always)]
    pub(crate) fn flip(&self) -> u8 {
        if self.signed { 0x80 } else { 0 }
    }

    /// A channel's zero point, flipped.
    #[inline(always)]
    pub(crate) fn zero(&self, channel: usize) -> u8 {
        entry(self.zero_points, channel, 0) ^ self.flip()
    }

    #[inline(always)]
    pub(crate) fn scale(&self, channel: usize) -> f32 {
        entry(self.scales, channel, 1.0)
    }
}

#[inline(always)]
fn entry<T: Copy>(list: &[T], channel: usize, default: T) -> T {
    match *list {
        [] => default,
        [only] => only,
        _ => list[channel],
    }
}
