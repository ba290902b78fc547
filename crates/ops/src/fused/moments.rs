//! `sardonyx.Moments`: the statistics of group normalisation, with the channels last.

use sardonyx_kernels::{Groups, Normalize};

use crate::support::prelude::*;
use crate::support::window::image_rank;

/// Gives, as `[batch, 1…, channels]`, the mean of each channel's group and `1/√(variance + epsilon)`.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    /// At least 1.
    pub groups: usize,
    pub epsilon: f32,
}

impl Internal for Moments {
    type Inputs = Name;

    fn schema() -> Schema {
        Schema::new("Moments")
            .stands_for("the mean and variance of a group or instance normalisation")
            .channels_last()
    }
}

impl Op for Moments {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let (dtype, rank) = (cx.dtype_in(0, |dtype| dtype == DType::F32)?, image_rank(cx, 0)?);
        let mut shape = cx.shape(0)?.to_vec();
        cx.require(
            shape[rank - 1].modulo(Dim::from(self.groups)).equals(0),
            "the groups must divide the channels",
        )?;
        cx.work(Dim::product(&shape) * 5);
        shape[1..rank - 1].fill(Dim::ONE);
        (0..2).for_each(|index| cx.output(index, dtype, shape.clone()));
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let (kernel, Self { groups, epsilon }) = (Normalize::select(cx.target()), *self);
        cx.uses(kernel.id());
        cx.kernel(move |io| {
            let x = io.input(0)?;
            let &[images, ref pixels @ .., channels] = x.shape() else {
                bail!(Internal, "an image has no axes")
            };
            let shape = Groups { images, pixels: pixels.iter().product(), channels, groups, epsilon };
            kernel.moments(io.executor(), &shape, x.as_slice()?, [io.write(0)?, io.write(1)?]);
            Ok(())
        })
    }
}
