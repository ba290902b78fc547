//! The one calculation of sliding windows, for every convolution and pooling operator.

use sardonyx_ir::Params;
use sardonyx_kernels::WindowAxis;
use smallvec::SmallVec;

use super::prelude::*;

/// The attributes that [`Window::parse`] reads.
pub const WINDOW_ATTRIBUTES: &[&str] = &[
    "auto_pad",
    "ceil_mode",
    "dilations",
    "kernel_shape",
    "output_padding",
    "output_shape",
    "pads",
    "strides",
];

/// No kernel size, stride, dilation or pad may be larger, which keeps every position far from overflow.
const MAX_STEP: usize = 1 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum AutoPad {
    #[default]
    Explicit,
    Valid,
    SameUpper,
    SameLower,
}

/// A window as attributes give it. An empty list stands for the default on every axis.
#[derive(Clone, Debug, Default)]
pub struct Window {
    kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    pads: Vec<usize>,
    auto_pad: AutoPad,
    ceil_mode: bool,
    output_padding: Vec<usize>,
    output_shape: Vec<usize>,
}

/// One spatial axis of a window, with its sizes as formulas.
#[derive(Clone, Debug)]
pub struct SlidingAxis {
    pub input: Dim,
    pub output: Dim,
    pub kernel: Dim,
    pub stride: usize,
    pub dilation: usize,
    pub pad_begin: Dim,
    pub pad_end: Dim,
}

/// How a window relates its input to its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sliding {
    /// Each output reads a window of the input, and there must be one.
    Convolution,
    /// The same, but the output may be empty.
    Pooling,
    /// Each input adds to a window of the output.
    Transposed,
}

impl Window {
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        let list = |name: &str, least: usize| {
            let values: Vec<usize> = attrs.or(name, Vec::new())?;
            let is_valid = values.iter().all(|value| (least..=MAX_STEP).contains(value));
            ensure!(
                is_valid,
                InvalidModel,
                "attribute `{name}` is {values:?}; each must be from {least} to {MAX_STEP}"
            );
            Ok(values)
        };
        use AutoPad::*;
        let choices = [
            ("NOTSET", Explicit),
            ("VALID", Valid),
            ("SAME_UPPER", SameUpper),
            ("SAME_LOWER", SameLower),
            ("", Explicit),
        ];
        Ok(Self {
            kernel: list("kernel_shape", 1)?,
            strides: list("strides", 1)?,
            dilations: list("dilations", 1)?,
            pads: list("pads", 0)?,
            auto_pad: attrs.choice("auto_pad", &choices)?,
            ceil_mode: attrs.or("ceil_mode", false)?,
            output_padding: list("output_padding", 0)?,
            output_shape: list("output_shape", 0)?,
        })
    }

    /// A window that has the weights' size, and keeps the image's.
    pub fn centred() -> Self {
        Self { auto_pad: AutoPad::SameUpper, ..Self::default() }
    }

    /// This window with other padding: before each axis, and then after each. `None` if any is too large.
    pub fn with_pads(&self, pads: Vec<usize>) -> Option<Self> {
        pads.iter().all(|&pad| pad <= MAX_STEP).then(|| Self {
            pads,
            auto_pad: AutoPad::Explicit,
            ..self.clone()
        })
    }

    /// The window along some of its `rank` axes. It must not be of a transposed convolution.
    pub fn of_axes(&self, axes: std::ops::Range<usize>, rank: usize) -> Self {
        let own = |list: &[usize]| list.chunks(rank).flat_map(|side| &side[axes.clone()]).copied().collect();
        let [kernel, strides, dilations, pads] =
            [&self.kernel, &self.strides, &self.dilations, &self.pads].map(|list| own(list));
        Self {
            kernel,
            strides,
            dilations,
            pads,
            auto_pad: self.auto_pad,
            ceil_mode: self.ceil_mode,
            ..Self::default()
        }
    }

    /// Works out each axis for the spatial sizes `input`. `kernel` is what the weights say, if there are any.
    pub fn resolve(
        &self,
        cx: &mut Infer,
        sliding: Sliding,
        input: &[Dim],
        kernel: Option<&[Dim]>,
    ) -> Result<Vec<SlidingAxis>> {
        let rank = input.len();
        ensure!(
            kernel.is_some() || !self.kernel.is_empty(),
            InvalidModel,
            "attribute `kernel_shape` is missing"
        );
        for (name, values, wanted) in [
            ("kernel_shape", &self.kernel, rank),
            ("strides", &self.strides, rank),
            ("dilations", &self.dilations, rank),
            ("pads", &self.pads, 2 * rank),
            ("output_padding", &self.output_padding, rank),
            // Some exporters put the batch and channels in front.
            (
                "output_shape",
                &self.output_shape,
                if self.output_shape.len() == rank + 2 { rank + 2 } else { rank },
            ),
        ] {
            let count = values.len();
            ensure!(
                count == 0 || count == wanted,
                InvalidModel,
                "attribute `{name}` has {count} values, not {wanted}"
            );
        }
        let mut axes = Vec::new();
        for (index, input) in input.iter().enumerate() {
            let kernel = match (kernel, self.kernel.get(index)) {
                (Some(weights), Some(&size)) => {
                    cx.require_equal(&weights[index], size, "the weights must match kernel_shape")?
                }
                (Some(weights), None) => weights[index].clone(),
                (None, _) => self.kernel[index].into(),
            };
            cx.require(kernel.ge(1), "the kernel must not be empty")?;
            let pad = |side: usize| {
                self.pads.get(side * rank + index).filter(|_| self.auto_pad == AutoPad::Explicit)
            };
            let mut axis = SlidingAxis {
                input: input.clone(),
                output: Dim::ZERO,
                kernel,
                stride: self.strides.get(index).copied().unwrap_or(1),
                dilation: self.dilations.get(index).copied().unwrap_or(1),
                pad_begin: pad(0).map_or(Dim::ZERO, |&pad| pad.into()),
                pad_end: pad(1).map_or(Dim::ZERO, |&pad| pad.into()),
            };
            if sliding == Sliding::Transposed {
                let asked = self.output_shape.iter().rev().nth(rank - 1 - index).map(|&size| size.into());
                self.spread(&mut axis, self.output_padding.get(index).copied().unwrap_or(0), asked);
            } else {
                self.slide(&mut axis);
            }
            let least = i64::from(sliding != Sliding::Pooling && !self.keeps_size());
            cx.require(
                axis.output.ge(least),
                format_args!("spatial axis {index} must be large enough for the window"),
            )?;
            axes.push(axis);
        }
        Ok(axes)
    }

    fn keeps_size(&self) -> bool {
        matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower)
    }

    fn slide(&self, axis: &mut SlidingAxis) {
        let stride = axis.stride as i64;
        if self.keeps_size() {
            axis.output = axis.input.ceil_div(stride);
            return self.share_padding(axis, (&axis.output - 1) * stride + axis.span() - &axis.input);
        }
        let slack = &axis.input + &axis.pad_begin + &axis.pad_end - axis.span();
        axis.output = match self.ceil_mode {
            // A window that would start in the end padding is dropped.
            true => (slack.ceil_div(stride) + 1).min((&axis.input + &axis.pad_begin).ceil_div(stride)),
            false => slack.floor_div(stride) + 1,
        };
    }

    fn spread(&self, axis: &mut SlidingAxis, output_padding: usize, asked: Option<Dim>) {
        let stride = axis.stride as i64;
        let full = (&axis.input - 1) * stride + axis.span() + output_padding as i64;
        match asked.or_else(|| self.keeps_size().then(|| &axis.input * stride)) {
            Some(output) => {
                self.share_padding(axis, full - &output);
                axis.output = output;
            }
            None => axis.output = full - &axis.pad_begin - &axis.pad_end,
        }
    }

    fn share_padding(&self, axis: &mut SlidingAxis, total: Dim) {
        let total = total.max(0);
        axis.pad_begin =
            if self.auto_pad == AutoPad::SameUpper { total.floor_div(2) } else { total.ceil_div(2) };
        axis.pad_end = total - &axis.pad_begin;
    }
}

impl SlidingAxis {
    /// The distance from the first tap to just after the last.
    fn span(&self) -> Dim {
        (&self.kernel - 1) * self.dilation as i64 + 1
    }
}

/// A window whose sizes are evaluated for each run.
#[derive(Clone, Copy)]
pub struct WindowParams(Params);

impl WindowParams {
    pub fn new(cx: &mut Lower, axes: &[SlidingAxis]) -> Self {
        Self(cx.params(axes.iter().cloned().flat_map(|x| {
            [x.input, x.output, x.kernel, x.stride.into(), x.dilation.into(), x.pad_begin, x.pad_end]
        })))
    }

    /// The window of this run.
    pub fn get(self, io: &Io) -> SmallVec<[WindowAxis; 3]> {
        let axis = |numbers: &[i64; 7]| {
            let [input, output, kernel, stride, dilation, begin, end] = numbers.map(|number| number as usize);
            WindowAxis {
                input,
                output,
                kernel,
                stride,
                dilation,
                pad_begin: begin as isize,
                pad_end: end as isize,
            }
        };
        io.params(self.0).as_chunks().0.iter().map(axis).collect()
    }
}

/// Where a tap of a window falls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tap {
    /// On the pixel with this row-major index.
    Pixel(usize),
    /// In the padding.
    Padding,
    /// Beyond the padding, as the last window can with `ceil_mode`.
    Outside,
}

/// Visits, in order, each tap of the window of the output pixel with row-major index `pixel`. This is the
/// plain form of what the vector kernels do, for the types and operators that they do not serve.
pub fn for_each_tap(window: &[WindowAxis], pixel: usize, mut visit: impl FnMut(usize, Tap)) {
    for tap in 0..window.iter().map(|axis| axis.kernel).product() {
        let (mut outputs, mut taps, mut index, mut step) = (pixel, tap, 0, 1);
        let (mut in_input, mut in_padding) = (true, true);
        for axis in window.iter().rev() {
            let position = (outputs % axis.output * axis.stride + taps % axis.kernel * axis.dilation)
                as isize
                - axis.pad_begin;
            in_input &= (0..axis.input as isize).contains(&position);
            in_padding &= position < axis.input as isize + axis.pad_end;
            index += if in_input { position as usize * step } else { 0 };
            (outputs, taps, step) = (outputs / axis.output, taps / axis.kernel, step * axis.input);
        }
        visit(
            tap,
            if in_input {
                Tap::Pixel(index)
            } else if in_padding {
                Tap::Padding
            } else {
                Tap::Outside
            },
        );
    }
}

/// The permutation that moves the channels of a tensor of `rank` from the second axis to the last.
pub fn to_channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// The inverse of [`to_channels_last`].
pub fn to_channels_first(rank: usize) -> Vec<usize> {
    [0, rank - 1].into_iter().chain(1..rank - 1).collect()
}

/// The rank of an input that has a batch, channels and at least one spatial axis.
pub fn image_rank(inputs: &Operands, index: usize) -> Result<usize> {
    let rank = inputs.rank(index)?;
    ensure!(
        rank >= 3,
        InvalidModel,
        "input `{}` must have a rank of at least 3, not {rank}",
        inputs.name(index)
    );
    Ok(rank)
}
