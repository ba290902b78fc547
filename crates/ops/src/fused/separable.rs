//! `sardonyx.Separable`: a depthwise convolution with its pointwise neighbours.

use std::sync::Arc;

use sardonyx_kernels::{self as kernels, After, Before, ConvWeights};

use super::conv::{Filter, Steps};
use super::epilogue::{BIAS, Epilogue, FIRST_OWN_INPUT, ProductInputs};
use crate::support::prelude::*;
use crate::support::window::{Sliding, SlidingAxis, Window, WindowParams};

inputs! {
    /// What a [`Separable`] reads.
    pub struct SeparableInputs {
        /// The image, and the weights and the epilogue's inputs of the last convolution.
        product: ProductInputs = 0,
        /// The weights and then the bias of each convolution before the last.
        earlier: Vec<Name> = FIRST_OWN_INPUT,
    }
}

/// Up to three convolutions with constant weights.
#[derive(Debug)]
pub struct Separable {
    window: Window,
    stages: Vec<Stage>,
    /// Which stage has the window.
    depthwise: usize,
}

/// One convolution: the positions of its inputs, and its epilogue.
#[derive(Clone, Copy, Debug)]
struct Stage {
    weights: usize,
    bias: usize,
    epilogue: Epilogue,
}

impl Separable {
    /// Convolutions with these epilogues, of which number `depthwise` has the window.
    pub fn new(window: Window, epilogues: &[Epilogue], depthwise: usize) -> Self {
        let stage = |(index, &epilogue): (usize, &Epilogue)| match index + 1 == epilogues.len() {
            true => Stage { weights: 1, bias: BIAS, epilogue },
            false => Stage {
                weights: FIRST_OWN_INPUT + 2 * index,
                bias: FIRST_OWN_INPUT + 2 * index + 1,
                epilogue,
            },
        };
        Self { window, stages: epilogues.iter().enumerate().map(stage).collect(), depthwise }
    }
}

impl Internal for Separable {
    type Inputs = SeparableInputs;

    fn schema() -> Schema {
        Schema::new("Separable")
            .stands_for("a depthwise convolution and the 1x1 ones beside it, run together")
            .channels_last()
    }
}

impl Op for Separable {
    type Geometry = Vec<SlidingAxis>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<SlidingAxis>> {
        cx.dtype_in(0, |dtype| dtype == DType::F32)?;
        let (mut shape, mut axes, mut work) = (cx.shape(0)?.to_vec(), Vec::new(), Dim::ZERO);
        let last = shape.len().saturating_sub(1);
        ensure!(last >= 3, Unsupported, "it needs two spatial axes");
        for (index, stage) in self.stages.iter().enumerate() {
            cx.dtype_in(stage.weights, |dtype| dtype == DType::F32)?;
            let (weights, channels) = (cx.shape(stage.weights)?, &shape[last]);
            let fits = weights.len() == shape.len()
                && weights[0].as_const().is_some_and(|outputs| outputs > 1)
                && match index == self.depthwise {
                    true => weights[0] == *channels && weights[1] == 1,
                    false => {
                        weights[1] == *channels
                            && *channels != 0
                            && weights[2..].iter().all(|size| *size == 1)
                    }
                };
            ensure!(fits, InvalidModel, "the weights `{}` do not fit", cx.name(stage.weights));
            if cx.has(stage.bias) {
                cx.dtype_in(stage.bias, |dtype| dtype == DType::F32)?;
                cx.require_equal(
                    &cx.shape_of_rank::<1>(stage.bias)?[0],
                    &weights[0],
                    "each channel needs a bias",
                )?;
            }
            if index == self.depthwise {
                axes = self.window.resolve(cx, Sliding::Convolution, &shape[1..last], Some(&weights[2..]))?;
                shape[1..last].iter_mut().zip(&axes).for_each(|(size, axis)| *size = axis.output.clone());
            }
            work = work + Dim::product(&shape[..last]) * Dim::product(weights) * 2;
            shape[last] = weights[0].clone();
        }
        cx.work(work);
        self.stages[self.stages.len() - 1].epilogue.infer(cx, DType::F32, &shape)?;
        Ok(axes)
    }

    fn lower(&self, axes: &Vec<SlidingAxis>, cx: &mut Lower) -> Result<Lowered> {
        let (kernel, window, depthwise) =
            (kernels::Conv::select(cx.target()), WindowParams::new(cx, axes), self.depthwise);
        cx.uses(kernel.id());
        let mut stages: Vec<(Stage, Arc<ConvWeights>)> = Vec::new();
        for (index, stage) in self.stages.iter().enumerate() {
            let mut steps = Steps { output_pixels: None, ..Steps::of(axes) };
            if index != depthwise {
                steps.strides.fill(1);
                steps.dilations.fill(1);
            }
            let packed = cx.pack(&[stage.weights], (), |weights| {
                let tensor = weights.input(stage.weights)?;
                let filter = Filter {
                    groups: if index == depthwise { tensor.shape()[0] } else { 1 },
                    transposed: false,
                };
                Ok(kernel.pack(
                    weights.executor(),
                    &filter.shape(tensor.shape(), &steps),
                    tensor.as_slice()?,
                )?)
            })?;
            stages
                .push((*stage, packed.ok_or_else(|| error!(Unsupported, "its weights must be constants"))?));
        }
        cx.kernel(move |io| {
            let (x, y) = (io.input(0)?, io.output(0)?);
            let columns = y.shape()[y.shape().len() - 1];
            let stage = |index: usize| -> Result<kernels::Stage> {
                let (Stage { bias, epilogue, .. }, weights) = &stages[index];
                let epilogue = if *bias == BIAS {
                    epilogue.bind(io, columns)?
                } else {
                    epilogue.with_bias(io.read_optional(*bias)?)
                };
                Ok(kernels::Stage { weights, epilogue })
            };
            let before = match depthwise {
                0 => Before::Floats(x.as_slice()?),
                _ => Before::Pointwise(x.as_slice()?, stage(0)?),
            };
            let after = match depthwise + 1 == stages.len() {
                true => After::Floats(y.into_slice()?),
                false => After::Pointwise(y.into_slice()?, stage(depthwise + 1)?),
            };
            kernel.convolve_separable(
                io.executor(),
                x.shape()[0],
                &window.get(io),
                before,
                &stage(depthwise)?,
                after,
            );
            Ok(())
        })
    }
}
