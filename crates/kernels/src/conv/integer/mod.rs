//! Exact convolution of channels-last 8-bit images.

mod depthwise;
mod matrices;

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::OutOfMemory;
use smallvec::SmallVec;

use self::depthwise::Depthwise;
use self::matrices::Matrices;
use super::window::{Walk, WindowAxis, Windows};
use super::winograd::integer::IntegerWinograd;
use super::{ConvShape, check_steps, checked_pixels, probe_window};
use crate::cpu::Cpu;
use crate::epilogue::Epilogue;
use crate::family::{Members, kernel, probe_values};
use crate::gemm::microkernel::Sums;
use crate::quantized::integer::sink::{IntegerOutput, Sink};
use crate::quantized::{Codes, Quantization};
use crate::scratch::Scratch;
use crate::view::{Grid, Rows, RowsMut, volume};

kernel! {
    /// Exact convolutions of channels-last `u8` or `i8` images. Sums wrap at 32 bits.
    IntegerConv: "q8_conv", ["u8", "i8", "i32", "f32"], Members::Microkernels(Sums::I32), scratch: true
}

/// Weights of shape `[outputs, inputs/groups, kernel…]`.
#[derive(Clone, Copy, Debug)]
pub struct IntegerFilters<'a> {
    /// The weights.
    pub bytes: &'a [u8],
    /// Their zero points; a channel is an output, and scales play no part.
    pub quantization: Quantization<'a>,
}

/// Checked [`IntegerFilters`].
pub(super) struct Filters<'a> {
    bytes: &'a [u8],
    quantization: Quantization<'a>,
    /// The weights of one output.
    pub depth: usize,
}

impl Filters<'_> {
    /// Some weights of one output, less their zero point.
    #[inline(always)]
    pub fn steps(&self, output: usize, weights: Range<usize>) -> impl Iterator<Item = i16> {
        let (flip, zero) = (self.quantization.flip(), i16::from(self.quantization.zero(output)));
        self.bytes[output * self.depth..][weights].iter().map(move |&byte| i16::from(byte ^ flip) - zero)
    }
}

#[derive(Debug)]
enum Form {
    Winograd(IntegerWinograd),
    Depthwise(Depthwise),
    Matrices(Matrices),
}

sardonyx_tensor::stored!(
    enum Form {
        Winograd(form),
        Depthwise(form),
        Matrices(form),
    }
);

/// [`IntegerFilters`], laid out for one kernel.
#[derive(Debug)]
pub struct PackedFilters {
    cpu: Cpu,
    /// The kernel, stride and dilation of each axis.
    steps: Vec<[usize; 3]>,
    /// Of the input and of the output, over all groups.
    channels: [usize; 2],
    form: Form,
}

sardonyx_tensor::stored!(struct PackedFilters { cpu, steps, channels, form });

impl PackedFilters {
    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        match &self.form {
            Form::Winograd(form) => form.bytes(),
            Form::Depthwise(form) => form.bytes(),
            Form::Matrices(form) => form.bytes(),
        }
    }

    #[cfg(test)]
    pub(crate) fn is_winograd(&self) -> bool {
        matches!(self.form, Form::Winograd(_))
    }
}

/// The operands of an integer convolution.
#[derive(Clone, Copy, Debug)]
pub struct IntegerImages<'a> {
    /// The number of images.
    pub images: usize,
    /// With the steps that the filters were packed for. Padding stands for zero.
    pub window: &'a [WindowAxis],
    /// The dense pixels.
    pub pixels: &'a [u8],
    /// Their quantisation.
    pub codes: Codes,
    /// The weights.
    pub filters: &'a PackedFilters,
    /// Their scales: one for each output, one for all, or none.
    pub scales: &'a [f32],
    /// Added to the sums of each output channel, before any scale.
    pub bias: Option<&'a [i32]>,
}

/// A checked convolution, which has outputs.
pub(super) struct Call<'a> {
    pub cpu: Cpu,
    pub images: usize,
    pub window: &'a [WindowAxis],
    /// Over all channels, with a filler as long as a row of taps.
    pub windows: Windows<'a, u8>,
    /// Of the input and of the output.
    pixels: [usize; 2],
    /// Of the input and of the output, over all groups.
    pub channels: [usize; 2],
    pub codes: Codes,
    pub sink: &'a Sink<'a>,
}

impl IntegerConv {
    /// Packs the weights of a convolution that is not transposed.
    pub fn pack(
        self,
        executor: &Executor,
        shape: &ConvShape,
        filters: &IntegerFilters,
    ) -> Result<PackedFilters, OutOfMemory> {
        let (&IntegerFilters { bytes, quantization }, cpu) = (filters, self.cpu);
        let (steps, channels) =
            (shape.checked_steps(bytes.len()), [shape.input_channels, shape.output_channels]);
        assert!(!shape.transposed, "integer convolutions cannot be transposed");
        quantization.check(channels[1]);
        let filters = &Filters { bytes, quantization, depth: bytes.len() / channels[1].max(1) };
        let form = if shape.groups > 1 && channels == [shape.groups; 2] {
            Form::Depthwise(Depthwise::pack(cpu, filters, shape.groups)?)
        } else if let Some(winograd) = IntegerWinograd::pack(executor, cpu, shape, filters)? {
            Form::Winograd(winograd)
        } else {
            Form::Matrices(Matrices::pack(executor, cpu, shape, filters)?)
        };
        Ok(PackedFilters { cpu, steps, channels, form })
    }

    /// Convolves some images. The rows of the output, and of all that is added to it, are pixels.
    pub fn convolve(self, executor: &Executor, operands: &IntegerImages, output: IntegerOutput) {
        let (&IntegerImages { images, window, codes, filters, scales, .. }, cpu) = (operands, self.cpu);
        assert!(filters.cpu == cpu, "the weights were packed by another kernel");
        check_steps(window, &filters.steps);
        let ((inputs, outputs), channels) = (checked_pixels(images, window), filters.channels);
        let quantizations = [codes.as_lists(), Quantization { scales, ..Quantization::default() }];
        let sink = &Sink::new(cpu, output, [outputs, channels[1]], quantizations, operands.bias);
        let input = Rows::new(operands.pixels, channels[0]).checked(inputs, channels[0]);
        if outputs == 0 || channels[1] == 0 {
            return;
        }
        let axes: SmallVec<[Walk; 4]> = window.iter().map(WindowAxis::walk).collect();
        let filler =
            Scratch::filled(volume([channels[0], window[window.len() - 1].kernel]), codes.zero_point);
        let windows = Windows::new(&axes, input, channels[0], Grid::new(filler.ptr(), 0));
        let call = &Call { cpu, images, window, windows, pixels: [inputs, outputs], channels, codes, sink };
        // SAFETY: the operands were just checked against these filters.
        unsafe {
            match &filters.form {
                Form::Winograd(form) => form.convolve(executor, call),
                Form::Depthwise(form) => form.convolve(executor, call),
                Form::Matrices(form) => form.convolve(executor, call),
            }
        }
    }

    fn probe(self) -> Vec<f32> {
        let bytes: Vec<u8> = probe_values(9 * 34 * 34).iter().map(|value| value.to_bits() as u8).collect();
        let (codes, mut output) = (Codes { signed: true, zero_point: 3, scale: 1e-4 }, vec![0.0; 2 * 9 * 34]);
        for (groups, output) in [1, 34].into_iter().zip(output.chunks_mut(9 * 34)) {
            let shape = ConvShape {
                input_channels: 34,
                output_channels: 34,
                groups,
                kernel: &[3, 3],
                strides: &[1, 1],
                dilations: &[1, 1],
                transposed: false,
                output_pixels: None,
            };
            let quantization = Quantization { signed: true, ..Quantization::default() };
            let filters = IntegerFilters { bytes: &bytes[..bytes.len() / groups], quantization };
            if let Ok(filters) = &self.pack(Executor::serial(), &shape, &filters) {
                let window = &[probe_window(3); 2];
                let images = IntegerImages {
                    images: 1,
                    window,
                    pixels: &bytes,
                    codes,
                    filters,
                    scales: &[],
                    bias: None,
                };
                let epilogue = &Epilogue::default();
                self.convolve(
                    Executor::serial(),
                    &images,
                    IntegerOutput::Float(RowsMut::new(output, 34), epilogue),
                );
            }
        }
        output
    }
}
