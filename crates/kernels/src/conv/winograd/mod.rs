//! Winograd's convolutions of stride 1, which need a half to a quarter of the multiplications.
//!
//! A patch of the input is read as a polynomial and sampled at a few points. For each point, one matrix
//! product multiplies all the patches by the sampled filters. Interpolating gives a patch of outputs.
//! An infinity or a NaN in the input therefore spoils its whole patch.

pub(super) mod integer;
mod line;
mod points;
mod square;

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::OutOfMemory;

use self::line::Line;
use self::points::{Points, Transforms};
use super::{Call, ConvShape};
use crate::gemm::operands::Format;
use crate::isa::Isa;
use crate::scratch::Scratch;
use crate::view::Grid;

/// The fewest pixels in an image that repay reading the larger weights.
pub(super) const MIN_PIXELS: usize = 128;
/// The fewest channels that repay the transforms.
const MIN_CHANNELS: usize = 16;

/// Whether images of this many output pixels repay the larger weights. If that is unknown, only small layers do.
fn pays(inputs: usize, outputs: usize, pixels: Option<usize>) -> bool {
    pixels.map_or(inputs.saturating_mul(outputs) <= 256 * 256, |pixels| pixels >= MIN_PIXELS)
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Square,
    Line(Line),
}

/// The sampled filters of a convolution in `f32`.
#[derive(Debug)]
pub(super) struct Winograd {
    form: Form,
    points: Points,
}

impl Winograd {
    /// Samples the filters, if the convolution has a form that may be faster.
    pub fn pack(
        executor: &Executor,
        isa: Isa,
        shape: &ConvShape,
        weights: &[f32],
    ) -> Result<Option<Self>, OutOfMemory> {
        let (inputs, outputs, channels) =
            (shape.input_channels, shape.output_channels, shape.input_channels.min(shape.output_channels));
        let (form, points, depth) = match (shape.kernel, shape.strides, shape.dilations) {
            ([3, 3], [1, 1], [1, 1]) if channels >= MIN_CHANNELS => (Form::Square, square::POINTS, inputs),
            (&[kernel], [1], _) if kernel >= 3 && channels >= 2 * MIN_CHANNELS => {
                let line = Line::new(kernel);
                (Form::Line(line), line::POINTS, line.pieces * inputs.next_multiple_of(isa.lanes()))
            }
            _ => return Ok(None),
        };
        if shape.groups != 1 || shape.transposed || !pays(inputs, outputs, shape.output_pixels) {
            return Ok(None);
        }
        let filter = weights.len() / outputs;
        let points = Points::build(executor, isa, Format::F32, [points, depth, outputs], &|columns, to| {
            let filters = &weights[columns.start * filter..columns.end * filter];
            // SAFETY: `build` gives this panel of each point.
            unsafe {
                match &form {
                    Form::Square => square::transform_filters(isa, filters, inputs, to),
                    Form::Line(line) => line.transform_filters(isa, filters, inputs, to),
                }
            }
        })?;
        Ok(Some(Self { form, points }))
    }

    pub fn bytes(&self) -> usize {
        self.points.bytes()
    }

    pub fn convolve(&self, call: &Call) {
        let zeros = Scratch::filled(call.weights.channels[0], 0f32);
        let patches = match self.form {
            Form::Square => square::patches(call.window),
            Form::Line(line) => line.patches(&call.window[0]),
        };
        let transforms = FloatCall { form: self.form, call, zeros: Grid::new(zeros.ptr(), 0) };
        // SAFETY: a `Call` is checked against its weights, which these are.
        unsafe { self.points.convolve(call.executor, call.images * patches, &transforms) }
    }
}

struct FloatCall<'a> {
    form: Form,
    call: &'a Call<'a>,
    /// A pixel of padding.
    zeros: Grid,
}

impl Transforms for FloatCall<'_> {
    unsafe fn sample(&self, patches: Range<usize>, samples: Grid) {
        let Self { call, zeros, .. } = *self;
        // SAFETY: the caller's contract.
        unsafe {
            match &self.form {
                Form::Square => square::sample_inputs(call, zeros, patches, samples),
                Form::Line(line) => {
                    line::sample_inputs(call.weights.isa, line, call, zeros, patches, samples)
                }
            }
        }
    }

    unsafe fn interpolate(&self, patch: usize, products: Grid) {
        let (call, isa) = (self.call, self.call.weights.isa);
        // SAFETY: the caller's contract.
        unsafe {
            match &self.form {
                Form::Square => square::transform_output(isa, call, patch, products),
                Form::Line(line) => line::transform_output(isa, line, call, patch, products),
            }
        }
    }
}
