//! Convolution of channels-last images, with any number of spatial axes.
//!
//! The matrix tile reads windows straight from the input through a table of pointers, so nothing is
//! unfolded in memory.

mod direct;
mod few_outputs;
mod groups;
pub(crate) mod integer;
mod phase;
pub(crate) mod pool;
mod pool_line;
pub(crate) mod separable;
mod sliding;
mod sparse;
mod stencil;
pub(crate) mod window;
pub(crate) mod winograd;

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::OutOfMemory;

use self::phase::Taps;
use self::window::WindowAxis;
use crate::cpu::Cpu;
use crate::epilogue::{CheckedEpilogue, Epilogue};
use crate::family::{Members, kernel, probe_values};
use crate::gemm::microkernel::Sums;
use crate::gemm::pack::PackedMatrix;
use crate::transpose::copy_matrix;
use crate::view::{Grid, Rows, RowsMut, volume};

kernel! {
    /// Convolution and transposed convolution of channels-last `f32` images.
    Conv: "f32_conv", ["f32"], Members::Microkernels(Sums::F32), scratch: true
}

/// What is known of a convolution before its input is.
#[derive(Clone, Copy, Debug)]
pub struct ConvShape<'a> {
    /// The channels of the input, over all groups.
    pub input_channels: usize,
    /// The channels of the output, over all groups.
    pub output_channels: usize,
    /// The number of groups, which divides both.
    pub groups: usize,
    /// The taps on each spatial axis.
    pub kernel: &'a [usize],
    /// The stride on each spatial axis.
    pub strides: &'a [usize],
    /// The dilation on each spatial axis.
    pub dilations: &'a [usize],
    /// Whether it is a transposed convolution.
    pub transposed: bool,
    /// The pixels of one output image, if known. It only guides the choice of algorithm.
    pub output_pixels: Option<usize>,
}

impl ConvShape<'_> {
    /// Checks it against the number of weights, and gives the kernel, stride and dilation of each axis.
    #[track_caller]
    fn checked_steps(&self, weights: usize) -> Vec<[usize; 3]> {
        let Self {
            input_channels: inputs, output_channels: outputs, groups, kernel, strides, dilations, ..
        } = *self;
        assert!(
            groups > 0 && inputs % groups == 0 && outputs % groups == 0,
            "the groups do not divide the channels"
        );
        assert!(
            kernel.len() == strides.len() && kernel.len() == dilations.len(),
            "the axes differ in number"
        );
        assert_eq!(
            weights,
            volume([inputs / groups, outputs, self.taps()]),
            "the weights differ from their shape"
        );
        let steps: Vec<_> =
            (0..kernel.len()).map(|axis| [kernel[axis], strides[axis], dilations[axis]]).collect();
        assert!(!steps.as_flattened().contains(&0), "a window's steps must be positive");
        steps
    }

    fn taps(&self) -> usize {
        volume(self.kernel.iter().copied())
    }
}

/// Panics unless a window has the steps that weights were packed for.
#[track_caller]
fn check_steps(window: &[WindowAxis], steps: &[[usize; 3]]) {
    let own = window.iter().map(|axis| [axis.kernel, axis.stride, axis.dilation]);
    assert!(own.eq(steps.iter().copied()), "the weights were packed for another window");
}

/// The weights of a convolution, laid out for one kernel.
#[derive(Debug)]
pub struct ConvWeights {
    cpu: Cpu,
    /// The kernel, stride and dilation of each axis.
    steps: Vec<[usize; 3]>,
    groups: usize,
    /// The input and output channels of one group.
    channels: [usize; 2],
    transposed: bool,
    phases: Vec<(Vec<Taps>, PackedMatrix)>,
    /// Whether taps in the padding may be left out. They may not if zero times a weight is NaN.
    skips_padding: bool,
}

sardonyx_tensor::stored!(struct ConvWeights { cpu, steps, groups, channels, transposed, phases, skips_padding });

impl ConvWeights {
    /// The lists that a call reads before any weight, so that they can be fetched early.
    pub fn lists(&self) -> (&[impl Sized], &[impl Sized]) {
        (&self.steps, &self.phases)
    }

    /// The sizes of a layer that has `weights` weights, with nothing packed yet.
    #[track_caller]
    fn unpacked(cpu: Cpu, shape: &ConvShape, weights: usize) -> Self {
        Self {
            cpu,
            steps: shape.checked_steps(weights),
            groups: shape.groups,
            channels: [shape.input_channels, shape.output_channels].map(|all| all / shape.groups),
            transposed: shape.transposed,
            phases: Vec::new(),
            skips_padding: false,
        }
    }

    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.phases.iter().map(|(_, matrix)| matrix.bytes()).sum()
    }

    /// The channels of the output, over all groups.
    pub fn output_channels(&self) -> usize {
        self.groups * self.channels[1]
    }

    #[track_caller]
    fn check(&self, cpu: Cpu, window: &[WindowAxis]) {
        assert!(self.cpu == cpu, "the weights were packed by another kernel");
        check_steps(window, &self.steps);
    }

    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.channels == [1, 1]
    }

    /// Whether it is computed by [`groups`], which lists all taps at once.
    fn has_narrow_groups(&self) -> bool {
        let taps = volume(self.steps.iter().map(|step| step[0]));
        !self.transposed && taps <= 256 && groups::fit(self.groups, self.channels, self.cpu.lanes())
    }

    /// Packs the weights as [`groups`] reads them.
    fn pack_narrow_groups(&self, executor: &Executor, weights: &[f32]) -> Result<PackedMatrix, OutOfMemory> {
        let (size, width) = (self.channels[0], stencil::panel_width(self.cpu));
        let (channels, taps) = (self.groups * size, weights.len() / (self.groups * size * size));
        PackedMatrix::build(
            executor,
            self.cpu,
            width,
            [1, taps * size, channels],
            None,
            &|_, column, depth, to| {
                // SAFETY: `build` gives room for this depth of one panel.
                let rows = unsafe { std::slice::from_raw_parts_mut(to, depth.len() * width) };
                for (index, row) in depth.zip(rows.chunks_exact_mut(width)) {
                    for (input, weight) in (column..).zip(row) {
                        let pair = (input ^ (index % size)) * size + input % size;
                        *weight = weights.get(pair * taps + index / size).copied().unwrap_or(0.0);
                    }
                }
            },
        )
    }
}

/// Checks a window, and gives the pixels of a batch of inputs and of outputs.
fn checked_pixels(images: usize, window: &[WindowAxis]) -> (usize, usize) {
    assert!(!window.is_empty(), "a window needs a spatial axis");
    window.iter().for_each(WindowAxis::check);
    let pixels = |size: fn(&WindowAxis) -> usize| volume(window.iter().map(size).chain([images]));
    (pixels(|axis| axis.input), pixels(|axis| axis.output))
}

fn probe_window(size: usize) -> WindowAxis {
    WindowAxis { input: size, output: size, kernel: 3, stride: 1, dilation: 1, pad_begin: 1, pad_end: 1 }
}

/// Every way to take one item from each list.
fn combinations<T: Clone>(lists: impl Iterator<Item = Vec<T>>) -> Vec<Vec<T>> {
    lists.fold(vec![Vec::new()], |heads, list| {
        heads
            .iter()
            .flat_map(|head| list.iter().map(move |item| [head, std::slice::from_ref(item)].concat()))
            .collect()
    })
}

impl Conv {
    /// Packs weights of shape `[outputs, inputs/groups, kernel…]`, or for a transposed convolution
    /// `[inputs, outputs/groups, kernel…]`.
    pub fn pack(
        self,
        executor: &Executor,
        shape: &ConvShape,
        weights: &[f32],
    ) -> Result<ConvWeights, OutOfMemory> {
        let mut packed = ConvWeights::unpacked(self.cpu, shape, weights.len());
        let (&ConvShape { groups, kernel, transposed, .. }, [inputs, outputs], taps) =
            (shape, packed.channels, shape.taps());
        packed.skips_padding = (packed.is_depthwise() || sparse::may_serve(shape))
            && weights.iter().fold(true, |all, weight| all & weight.is_finite());
        if weights.is_empty() {
            return Ok(packed);
        }
        if packed.has_narrow_groups() {
            let matrix = packed.pack_narrow_groups(executor, weights)?;
            packed.phases.push((kernel.iter().map(|&size| Taps::all(size)).collect(), matrix));
            return Ok(packed);
        }
        let (matrices, columns) = if packed.is_depthwise() { (1, groups) } else { (groups, outputs) };
        let (input_stride, output_stride) =
            if transposed { (outputs * taps, taps) } else { (taps, inputs * taps) };
        let phases = packed.steps.iter().map(|&[kernel, stride, dilation]| match transposed {
            true => Taps::phases(kernel, stride, dilation).collect(),
            false => vec![Taps::all(kernel)],
        });
        for phase in combinations(phases) {
            let used = phase.iter().zip(kernel).fold(vec![0], |outer, (taps, size)| {
                let within =
                    move |outer| (0..taps.count).map(move |tap| outer * size + taps.first + tap * taps.step);
                outer.into_iter().flat_map(within).collect()
            });
            let (width, values) = match packed.is_depthwise() {
                true => (stencil::panel_width(self.cpu), None),
                false if packed.has_few_outputs() => (1, None),
                false => (self.cpu.panel_width(), Some(weights)),
            };
            let source = |group: usize, column: usize, depth: Range<usize>, to: *mut f32| {
                let (panel, live) = (
                    &weights[group * inputs * outputs * taps + column * output_stride..],
                    width.min(columns - column),
                );
                // SAFETY: `build` gives room for this depth of one panel, and each copy is of one tap's weights.
                unsafe {
                    if live < width {
                        to.write_bytes(0, depth.len() * width);
                    }
                    for tap in depth.start / inputs..depth.end.div_ceil(inputs) {
                        let own = depth.start.max(tap * inputs)..depth.end.min((tap + 1) * inputs);
                        let from = Grid::new(
                            panel[own.start % inputs * input_stride + used[tap]..].as_ptr(),
                            input_stride,
                        );
                        copy_matrix(
                            self.cpu,
                            from,
                            output_stride,
                            Grid::new(to.add((own.start - depth.start) * width), width),
                            own.len(),
                            live,
                        );
                    }
                }
            };
            let matrix = PackedMatrix::build(
                executor,
                self.cpu,
                width,
                [matrices, used.len() * inputs, columns],
                values,
                &source,
            )?;
            packed.phases.push((phase, matrix));
        }
        Ok(packed)
    }

    /// Convolves `images` images. The rows of `input`, `output` and the epilogue's matrices are pixels.
    /// The window's kernel, strides and dilations are those that the weights were packed for.
    #[allow(clippy::too_many_arguments)]
    pub fn convolve(
        self,
        executor: &Executor,
        weights: &ConvWeights,
        images: usize,
        window: &[WindowAxis],
        input: Rows,
        output: RowsMut,
        epilogue: &Epilogue,
    ) {
        let call = Call::checked(self.cpu, executor, weights, images, window, input, output, epilogue);
        let (outputs, output_channels) = (call.output_pixels(), weights.output_channels());
        if outputs == 0 || output_channels == 0 {
            return;
        }
        let phases = if weights.transposed { volume(window.iter().map(|axis| axis.stride)) } else { 1 };
        if weights.phases.len() < phases {
            call.finish_zeros(outputs, output_channels);
        }
        for (taps, matrix) in &weights.phases {
            call.phase(taps, matrix);
        }
    }

    fn probe(self) -> Vec<f32> {
        const CHANNELS: usize = 37;
        let (values, serial) = (probe_values(9 * CHANNELS * CHANNELS), Executor::serial());
        let epilogue = Epilogue { alpha: 0.1, ..Epilogue::default() };
        // The side, the rank, the groups and the channels, which between them reach every algorithm.
        let cases = [
            (5, 2, 1, [CHANNELS; 2]),
            (5, 2, CHANNELS, [CHANNELS; 2]),
            (5, 2, 9, [36; 2]),
            (5, 2, 1, [CHANNELS, 3]),
            (12, 2, 1, [CHANNELS; 2]),
            (131, 1, 1, [CHANNELS; 2]),
        ];
        let convolve = |(side, rank, groups, [inputs, outputs]): (usize, usize, usize, [usize; 2])| {
            let (kernel, ones, window) = (&[3, 3][..rank], &[1, 1][..rank], &[probe_window(side); 2][..rank]);
            let shape = ConvShape {
                input_channels: inputs,
                output_channels: outputs,
                groups,
                kernel,
                strides: ones,
                dilations: ones,
                transposed: false,
                output_pixels: Some(side.pow(rank as u32)),
            };
            let weights = &values[..inputs * outputs * shape.taps() / groups];
            let (direct, mut output) =
                (self.pack(serial, &shape, weights)?, vec![0.0; side.pow(rank as u32) * outputs]);
            let (from, to) = (Rows::new(&values, inputs), RowsMut::new(&mut output, outputs));
            match self.pack_winograd(serial, &shape, weights)? {
                Some(sampled) => self.convolve_winograd(
                    serial,
                    &sampled,
                    || Ok::<_, OutOfMemory>(&direct),
                    1,
                    window,
                    from,
                    to,
                    &epilogue,
                )?,
                None => self.convolve(serial, &direct, 1, window, from, to, &epilogue),
            }
            Ok::<_, OutOfMemory>(output)
        };
        cases.into_iter().flat_map(convolve).flatten().collect()
    }
}

/// A convolution whose operands have been checked.
struct Call<'a> {
    cpu: Cpu,
    executor: &'a Executor,
    weights: &'a ConvWeights,
    images: usize,
    window: &'a [WindowAxis],
    input: Grid,
    output: Grid,
    epilogue: CheckedEpilogue,
}

impl<'a> Call<'a> {
    #[allow(clippy::too_many_arguments)]
    #[track_caller]
    fn checked(
        cpu: Cpu,
        executor: &'a Executor,
        weights: &'a ConvWeights,
        images: usize,
        window: &'a [WindowAxis],
        input: Rows<'a>,
        output: RowsMut<'a>,
        epilogue: &Epilogue<'a>,
    ) -> Self {
        weights.check(cpu, window);
        let (inputs, outputs) = checked_pixels(images, window);
        let [input_channels, output_channels] = weights.channels.map(|channels| channels * weights.groups);
        Self {
            cpu,
            executor,
            weights,
            images,
            window,
            input: input.checked(inputs, input_channels),
            output: output.checked(outputs, output_channels),
            epilogue: epilogue.checked(outputs, output_channels),
        }
    }

    /// The output's pixels, over all images.
    fn output_pixels(&self) -> usize {
        self.images * volume(self.window.iter().map(|axis| axis.output))
    }
}
