//! `sardonyx.Conv`: every float convolution, with the channels last.

use std::sync::Arc;

use once_cell::race::OnceBox;
use sardonyx_cpu::Executor;
use sardonyx_ir::{Packed, check_cancelled};
use sardonyx_kernels::{self as kernels, ConvShape, ConvWeights, Rows, RowsMut, WindowAxis, WinogradWeights};
use sardonyx_tensor::Budget;

use super::epilogue::{Epilogue, FIRST_OWN_INPUT, ProductInputs};
use super::gapped::require_part;
use crate::support::prelude::*;
use crate::support::window::{Sliding, SlidingAxis, Tap, Window, WindowParams, for_each_tap, image_rank};

const WHOLE: usize = FIRST_OWN_INPUT;

inputs! {
    /// What a [`Conv`] reads.
    pub struct ConvInputs {
        /// The image is the left factor, and the weights are the right one.
        product: ProductInputs = 0,
        /// A tensor with more channels. The output is then that tensor, with the convolution's result in its
        /// channels from [`Conv::first_channel`] on.
        whole: Name = WHOLE,
    }
}

impl From<ProductInputs> for ConvInputs {
    fn from(product: ProductInputs) -> Self {
        Self { product, whole: Name::default() }
    }
}

/// A convolution of `[batch, pixels…, channels]` with weights in ONNX's order.
#[derive(Clone, Debug)]
pub struct Conv {
    pub window: Window,
    pub filter: Filter,
    pub epilogue: Epilogue,
    /// Where it writes in [`ConvInputs::whole`], if it has that input.
    pub first_channel: Option<usize>,
    /// Whether it may use Winograd's method, which rounds more.
    pub winograd: bool,
}

impl Conv {
    /// One that has no epilogue, by the direct method.
    pub fn new(window: Window, filter: Filter) -> Self {
        Self { window, filter, epilogue: Epilogue::NOTHING, first_channel: None, winograd: false }
    }
}

/// A convolution's weights, packed for the method that usually serves it.
enum PackedWeights {
    Direct(ConvWeights),
    /// The direct method's are packed when a run first needs them.
    Winograd(WinogradWeights, OnceBox<ConvWeights>),
}

impl sardonyx_tensor::Stored for PackedWeights {
    fn write<'a>(&'a self, to: &mut sardonyx_tensor::Writer<'a>) {
        to.fields.push(matches!(self, Self::Winograd(..)).into());
        match self {
            Self::Direct(weights) => weights.write(to),
            Self::Winograd(weights, _) => weights.write(to),
        }
    }

    fn read(from: &mut sardonyx_tensor::Reader) -> Option<Self> {
        Some(match bool::read(from)? {
            false => Self::Direct(ConvWeights::read(from)?),
            true => Self::Winograd(WinogradWeights::read(from)?, OnceBox::new()),
        })
    }
}

impl Packed for PackedWeights {
    fn packed_bytes(&self) -> Option<usize> {
        Some(match self {
            Self::Direct(weights) => weights.bytes(),
            Self::Winograd(weights, _) => weights.bytes(),
        })
    }

    fn codec() -> Option<sardonyx_tensor::Codec<Self>> {
        sardonyx_tensor::Codec::STORED
    }
}

/// How the weights are to be read.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    pub groups: usize,
    pub transposed: bool,
}

/// The part of a window that weights are packed for.
pub(super) struct Steps {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    /// Of one image, if known.
    pub output_pixels: Option<usize>,
}

impl Steps {
    pub fn of(axes: &[SlidingAxis]) -> Self {
        let (strides, dilations) = axes.iter().map(|axis| (axis.stride, axis.dilation)).unzip();
        let pixels = Dim::product(axes.iter().map(|axis| &axis.output)).as_const();
        Self { strides, dilations, output_pixels: pixels.map(|pixels| pixels as usize) }
    }
}

impl Internal for Conv {
    type Inputs = ConvInputs;

    fn schema() -> Schema {
        Schema::new("Conv").channels_last().widens()
    }
}

impl Op for Conv {
    type Geometry = Vec<SlidingAxis>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<SlidingAxis>> {
        let dtype = cx.same_dtype(0, [1])?;
        let (axes, shape) = self.filter.infer(cx, &self.window)?;
        self.epilogue.infer(cx, dtype, &shape)?;
        if let Some(first) = self.first_channel {
            cx.same_dtype(0, [WHOLE])?;
            cx.dtype_in(WHOLE, |dtype| dtype == DType::F32)?;
            require_part(cx, &shape, cx.shape(WHOLE)?, first)?;
            cx.output(0, dtype, cx.shape(WHOLE)?);
        }
        Ok(axes)
    }

    fn lower(&self, axes: &Vec<SlidingAxis>, cx: &mut Lower) -> Result<Lowered> {
        let (filter, epilogue, window) = (self.filter, self.epilogue, WindowParams::new(cx, axes));
        if cx.dtype(0)? != DType::F32 {
            return by_real!(cx.dtype(0)?, T => cx.kernel(move |io| filter.convolve_plainly::<T>(io, &window.get(io))));
        }
        let kernel = kernels::Conv::select(cx.target());
        cx.uses(kernel.id());
        let (steps, constant) = (Arc::new(Steps::of(axes)), cx.weight(1).cloned());
        let (winograd, first_channel) = (self.winograd, self.first_channel);
        let pack_direct = {
            let steps = steps.clone();
            move |executor: &Executor, weights: TensorView| -> Result<_> {
                Ok(kernel.pack(executor, &filter.shape(weights.shape(), &steps), weights.as_slice()?)?)
            }
        };
        let output_pixels = steps.output_pixels;
        let pack = {
            let pack_direct = pack_direct.clone();
            move |executor: &Executor, weights: TensorView| -> Result<_> {
                let shape = filter.shape(weights.shape(), &steps);
                Ok(
                    match if winograd {
                        kernel.pack_winograd(executor, &shape, weights.as_slice()?)?
                    } else {
                        None
                    } {
                        Some(sampled) => PackedWeights::Winograd(sampled, OnceBox::new()),
                        None => PackedWeights::Direct(pack_direct(executor, weights)?),
                    },
                )
            }
        };
        if first_channel.is_some() {
            cx.may_overwrite(WHOLE);
        }
        let packed =
            cx.pack(&[1], output_pixels, |weights| pack(weights.executor(), weights.input(1)?.view()))?;
        if let Some(PackedWeights::Direct(weights)) = packed.as_deref() {
            let (steps, phases) = weights.lists();
            cx.reads_first(steps);
            cx.reads_first(phases);
        }
        cx.kernel(move |io| {
            let executor = io.executor();
            let packed_now;
            let weights = match &packed {
                Some(weights) => &**weights,
                None => {
                    packed_now = pack(executor, io.input(1)?)?;
                    &packed_now
                }
            };
            let (x, mut y) = (io.input(0)?, io.output(0)?);
            if let Some(whole) = first_channel.and(io.optional(WHOLE)) {
                y.copy_from(whole)?;
            }
            let [inputs, outputs] = [x.shape(), y.shape()].map(|shape| shape[shape.len() - 1]);
            let (images, window, input) = (x.shape()[0], &window.get(io), Rows::new(x.as_slice()?, inputs));
            let output = RowsMut::new(&mut y.into_slice()?[first_channel.unwrap_or(0)..], outputs);
            match weights {
                PackedWeights::Direct(weights) => {
                    let epilogue = &epilogue.bind(io, weights.output_channels())?;
                    kernel.convolve(executor, weights, images, window, input, output, epilogue);
                    Ok(())
                }
                PackedWeights::Winograd(weights, direct) => {
                    let pack_late = || {
                        // Weights belong to the session, not to the run that needs them first.
                        let _unlimited = Budget::install(None);
                        let packed = match &constant {
                            Some(constant) => pack_direct(executor, constant.load()?.view())?,
                            None => pack_direct(executor, io.input(1)?)?,
                        };
                        check_cancelled().map(|()| Box::new(packed))
                    };
                    let (direct, epilogue) = (
                        || direct.get_or_try_init(pack_late),
                        &epilogue.bind(io, weights.output_channels())?,
                    );
                    kernel
                        .convolve_winograd(executor, weights, direct, images, window, input, output, epilogue)
                }
            }
        })
    }
}

impl Filter {
    pub(crate) fn parse(attrs: &Attrs, transposed: bool) -> Result<Self> {
        let groups = attrs.or("group", 1)?;
        ensure!(groups > 0, InvalidModel, "attribute `group` must be positive");
        Ok(Self { groups, transposed })
    }

    /// Checks the image against the weights, inputs 0 and 1, and gives the window's axes and the output's shape.
    pub(super) fn infer(self, cx: &mut Infer, window: &Window) -> Result<(Vec<SlidingAxis>, Vec<Dim>)> {
        let rank = image_rank(cx, 0)?;
        let (x, weights, groups) = (cx.shape(0)?, cx.shape(1)?, Dim::from(self.groups));
        ensure!(
            weights.len() == rank,
            InvalidModel,
            "the weights have rank {}, and the input rank {rank}",
            weights.len()
        );
        cx.require(
            weights[0].modulo(&groups).equals(0),
            "the groups must divide the first axis of the weights",
        )?;
        let (sliding, inputs, outputs) = match self.transposed {
            true => (Sliding::Transposed, weights[0].clone(), &weights[1] * &groups),
            false => (Sliding::Convolution, &weights[1] * &groups, weights[0].clone()),
        };
        cx.require_equal(&x[rank - 1], inputs, "the channels must match the weights")?;
        let axes = window.resolve(cx, sliding, &x[1..rank - 1], Some(&weights[2..]))?;
        let visited = axes.iter().map(|axis| if self.transposed { &axis.input } else { &axis.output });
        cx.work(&x[0] * Dim::product(visited) * Dim::product(weights) * 2);
        let shape: Vec<Dim> = [x[0].clone()]
            .into_iter()
            .chain(axes.iter().map(|axis| axis.output.clone()))
            .chain([outputs])
            .collect();
        Ok((axes, shape))
    }

    /// What the kernels need to know to pack weights of the given shape.
    pub(super) fn shape<'a>(self, weights: &'a [usize], steps: &'a Steps) -> ConvShape<'a> {
        let (Self { groups, transposed }, Steps { strides, dilations, output_pixels }) = (self, steps);
        let [all, each] = [weights[0], weights[1] * groups];
        let (input_channels, output_channels) = if transposed { (all, each) } else { (each, all) };
        let (kernel, output_pixels) = (&weights[2..], *output_pixels);
        ConvShape {
            input_channels,
            output_channels,
            groups,
            kernel,
            strides,
            dilations,
            transposed,
            output_pixels,
        }
    }

    /// The convolution in the types that have no vector kernel.
    fn convolve_plainly<T: Real>(self, io: &mut Io, window: &[WindowAxis]) -> Result<()> {
        let (x, weights, y) = (io.input(0)?, io.input(1)?, io.output(0)?);
        let [inputs, outputs] = [x.shape(), y.shape()].map(|shape| shape[shape.len() - 1]);
        let (images, taps) = (x.shape()[0], weights.shape()[2..].iter().product::<usize>());
        let (image_in, image_out) = (x.len() / images, y.len() / images);
        let (x, weights, y) = (x.as_slice::<T>()?, weights.as_slice::<T>()?, y.into_slice::<T>()?);
        let (group_in, group_out) = (inputs / self.groups, outputs / self.groups);
        // In a transposed convolution it is each input pixel that has a window, on the output.
        let swapped = |axis: &WindowAxis| WindowAxis { input: axis.output, output: axis.input, ..*axis };
        let window: Vec<WindowAxis> =
            window.iter().map(|axis| if self.transposed { swapped(axis) } else { *axis }).collect();
        io.executor().parallel_chunks("conv", y, image_out, 1, |first, images| {
            for (image, y) in (first..).zip(images.chunks_exact_mut(image_out)) {
                y.fill(T::zero());
                for pixel in CancelCheck::default()
                    .during(weights.len(), 0..window.iter().map(|axis| axis.output).product())
                {
                    for_each_tap(&window, pixel, |tap, place| {
                        let Tap::Pixel(other) = place else { return };
                        let (from, to) = if self.transposed { (pixel, other) } else { (other, pixel) };
                        for (o, sum) in y[to * outputs..][..outputs].iter_mut().enumerate() {
                            for i in o / group_out * group_in..(o / group_out + 1) * group_in {
                                let filter = if self.transposed {
                                    i * group_out + o % group_out
                                } else {
                                    o * group_in + i % group_in
                                };
                                *sum +=
                                    x[image * image_in + from * inputs + i] * weights[filter * taps + tap];
                            }
                        }
                    });
                }
            }
        });
        Ok(())
    }
}
