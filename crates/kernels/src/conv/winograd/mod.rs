//! Winograd's convolutions of stride 1, which need a half to a quarter of the multiplications.
//!
//! A patch of the input is read as a polynomial and sampled at a few points. For each point, one matrix
//! product multiplies all the patches by the sampled filters. Interpolating gives a patch of outputs.
//! Patches whose rounding would show are computed again by the direct method; see [`leaks`].

pub(super) mod integer;
mod leaks;
mod line;
mod points;
mod square;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sardonyx_cpu::{Cancel, Executor};
use sardonyx_tensor::OutOfMemory;

use self::line::Line;
use self::points::{Points, Transforms};
use super::window::WindowAxis;
use super::{Call, Conv, ConvShape, ConvWeights};
use crate::epilogue::Epilogue;
use crate::gemm::operands::Format;
use crate::scratch::Scratch;
use crate::view::{Grid, Rows, RowsMut, volume};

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

sardonyx_tensor::stored!(
    enum Form {
        Square,
        Line(line),
    }
);

impl Form {
    /// The patches of one image.
    fn patches(self, window: &[WindowAxis]) -> usize {
        match self {
            Self::Square => square::patches(window),
            Self::Line(line) => line.patches(&window[0]),
        }
    }

    /// The patch that gives an output pixel. Both are counted over all images.
    fn patch_of(self, window: &[WindowAxis], pixel: usize) -> usize {
        match self {
            Self::Square => square::patch_of(window, pixel),
            Self::Line(line) => line.patch_of(&window[0], pixel),
        }
    }
}

/// The sampled filters of a convolution in `f32`.
#[derive(Debug)]
pub struct WinogradWeights {
    /// The layer's sizes, without packed weights.
    layer: ConvWeights,
    form: Form,
    points: Points,
}

sardonyx_tensor::stored!(struct WinogradWeights { layer, form, points });

impl WinogradWeights {
    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.points.bytes()
    }

    /// The channels of the output.
    pub fn output_channels(&self) -> usize {
        self.layer.output_channels()
    }
}

impl Conv {
    /// Samples weights like those of [`Self::pack`], if Winograd's method suits them and may be faster.
    pub fn pack_winograd(
        self,
        executor: &Executor,
        shape: &ConvShape,
        weights: &[f32],
    ) -> Result<Option<WinogradWeights>, OutOfMemory> {
        let (cpu, layer) = (self.cpu, ConvWeights::unpacked(self.cpu, shape, weights.len()));
        let (inputs, outputs, channels) =
            (shape.input_channels, shape.output_channels, shape.input_channels.min(shape.output_channels));
        let (form, points, depth) = match (shape.kernel, shape.strides, shape.dilations) {
            ([3, 3], [1, 1], [1, 1]) if channels >= MIN_CHANNELS => (Form::Square, square::POINTS, inputs),
            (&[kernel], [1], _) if kernel >= 3 && channels >= 2 * MIN_CHANNELS => {
                let line = Line::new(kernel);
                (Form::Line(line), line::POINTS, line.pieces * inputs.next_multiple_of(cpu.lanes()))
            }
            _ => return Ok(None),
        };
        if shape.groups != 1 || shape.transposed || !pays(inputs, outputs, shape.output_pixels) {
            return Ok(None);
        }
        let filter = weights.len() / outputs;
        let is_finite = weights.iter().fold(true, |all, weight| all & weight.is_finite());
        if !is_finite || weights.chunks_exact(filter).any(|filter| leaks::is_designed(filter, shape.taps())) {
            return Ok(None);
        }
        let points = Points::build(executor, cpu, Format::F32, [points, depth, outputs], &|columns, to| {
            let filters = &weights[columns.start * filter..columns.end * filter];
            // SAFETY: `build` gives this panel of each point.
            unsafe {
                match &form {
                    Form::Square => square::transform_filters(cpu, filters, inputs, cpu.panel_width(), to),
                    Form::Line(line) => line.transform_filters(cpu, filters, inputs, to),
                }
            }
        })?;
        Ok(Some(WinogradWeights { layer, form, points }))
    }

    /// Like [`Self::convolve`], by Winograd's method wherever that is faster and its rounding does not show.
    ///
    /// `direct` gives the same weights as [`Self::pack`] packs them. It is called only for small images, and
    /// for inputs whose neighbouring values differ enormously.
    #[allow(clippy::too_many_arguments)]
    pub fn convolve_winograd<'w, E>(
        self,
        executor: &Executor,
        weights: &WinogradWeights,
        direct: impl FnOnce() -> Result<&'w ConvWeights, E>,
        images: usize,
        window: &[WindowAxis],
        input: Rows,
        output: RowsMut,
        epilogue: &Epilogue,
    ) -> Result<(), E> {
        if volume(window.iter().map(|axis| axis.output)) < MIN_PIXELS {
            self.convolve(executor, direct()?, images, window, input, output, epilogue);
            return Ok(());
        }
        let call =
            &Call::checked(self.cpu, executor, &weights.layer, images, window, input, output, epilogue);
        let (form, zeros) = (weights.form, Scratch::filled(weights.layer.channels[0], 0f32));
        let patches = images * form.patches(window);
        let flags = Scratch::filled(patches, false);
        let stages = FloatCall {
            form,
            call,
            zeros: Grid::new(zeros.ptr(), 0),
            leaks: Grid::new(flags.ptr(), 1),
            has_leak: AtomicBool::new(false),
        };
        // SAFETY: the call was checked against these weights' layer.
        unsafe { weights.points.convolve(executor, self.cpu, patches, &stages) };
        if stages.has_leak.into_inner() && !Cancel::requested() {
            // SAFETY: there is a flag for each patch, and no thread writes them any more.
            let leaks = unsafe { std::slice::from_raw_parts(flags.ptr(), patches) };
            call.recompute(direct()?, &|pixel| leaks[form.patch_of(window, pixel)]);
        }
        Ok(())
    }
}

struct FloatCall<'a> {
    form: Form,
    call: &'a Call<'a>,
    /// A pixel of padding.
    zeros: Grid,
    /// For each patch, whether its rounding would show.
    leaks: Grid<bool>,
    has_leak: AtomicBool,
}

impl Transforms for FloatCall<'_> {
    unsafe fn sample(&self, patches: Range<usize>, samples: Grid) {
        let Self { call, zeros, .. } = *self;
        let on_leak = &|patch: usize| {
            // SAFETY: each patch has a flag, and is sampled by one thread.
            unsafe { self.leaks.at(patch, 0).write(true) };
            self.has_leak.store(true, Relaxed);
        };
        // SAFETY: the caller's contract.
        unsafe {
            match &self.form {
                Form::Square => square::sample_inputs(call, zeros, patches, samples, on_leak),
                Form::Line(line) => {
                    line::sample_inputs(call.cpu, line, call, zeros, patches, samples, on_leak)
                }
            }
        }
    }

    unsafe fn interpolate(&self, patch: usize, products: Grid) {
        let (call, cpu) = (self.call, self.call.cpu);
        // SAFETY: the caller's contract.
        unsafe {
            match &self.form {
                Form::Square => square::transform_output(cpu, call, patch, products),
                Form::Line(line) => line::transform_output(cpu, line, call, patch, products),
            }
        }
    }
}
