//! Transposed convolution as ordinary ones.
//!
//! The outputs whose padded position leaves one remainder by the stride form a phase. They all use the
//! same evenly spaced taps, and so are a convolution with stride 1 that never meets an inserted zero.

use super::window::{Walk, WindowAxis};

/// The taps of one axis that a phase uses. An ordinary convolution has one phase, with them all.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Taps {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

sardonyx_tensor::stored!(struct Taps { first, step, count });

impl Taps {
    pub fn all(kernel: usize) -> Self {
        Self { first: 0, step: 1, count: kernel }
    }

    /// The phases of an axis that have any taps.
    pub fn phases(kernel: usize, stride: usize, dilation: usize) -> impl Iterator<Item = Self> {
        let (mut divisor, mut rest) = (stride, dilation);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        let step = stride / divisor;
        (0..step.min(kernel)).map(move |first| Self { first, step, count: (kernel - first).div_ceil(step) })
    }

    /// The phase's first output on a transposed axis, and how its outputs read the input.
    pub fn walk(&self, axis: &WindowAxis) -> (usize, Walk) {
        let (stride, reach) = (axis.stride as isize, (self.first * axis.dilation) as isize - axis.pad_begin);
        let first_output = reach.rem_euclid(stride) as usize;
        let walk = Walk {
            input: axis.input,
            outputs: axis.output.saturating_sub(first_output).div_ceil(axis.stride),
            taps: self.count,
            origin: -reach.div_euclid(stride),
            stride: 1,
            tap_step: -((axis.dilation / (axis.stride / self.step)) as isize),
        };
        (first_output, walk)
    }
}
