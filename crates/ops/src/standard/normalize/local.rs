//! LRN.

use crate::support::broadcast::GRAIN;
use crate::support::number::is_real;
use crate::support::prelude::*;

/// Divides each element by a power of the energy in the channels around it.
#[derive(Clone, Copy)]
pub(super) struct LocalResponse {
    size: usize,
    alpha: f32,
    beta: f32,
    bias: f32,
}

impl LocalResponse {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let size = attrs.require("size")?;
        ensure!(size > 0, InvalidModel, "size must be positive");
        Ok(Self {
            size,
            alpha: attrs.or("alpha", 1e-4)?,
            beta: attrs.or("beta", 0.75)?,
            bias: attrs.or("bias", 1.0)?,
        })
    }

    fn run<T: Real>(self, io: &mut Io) -> Result<()> {
        let ((_, channels, plane), x) = (around_axis(io.input(0)?.shape(), 1), io.read::<T>(0)?);
        let [scale, beta, bias] =
            [f64::from(self.alpha) / self.size as f64, self.beta.into(), self.bias.into()].map(T::from_f64);
        let cost = plane * self.size.min(channels);
        io.executor().parallel_chunks("lrn", io.write::<T>(0)?, plane, GRAIN / 8 / plane, |first, chunk| {
            for (index, y) in CancelCheck::default().during(cost, (first..).zip(chunk.chunks_mut(plane))) {
                let channel = index % channels;
                let (below, above) =
                    (channel.min((self.size - 1) / 2), (channels - 1 - channel).min(self.size / 2));
                y.fill(T::zero());
                for neighbour in x[(index - below) * plane..(index + above + 1) * plane].chunks(plane) {
                    y.iter_mut().zip(neighbour).for_each(|(y, &x)| *y += x * x);
                }
                let pairs = y.iter_mut().zip(&x[index * plane..]);
                // The default power is two square roots, which vectorise.
                if self.beta == 0.75 {
                    pairs.for_each(|(y, &x)| {
                        let root = (bias + scale * *y).sqrt();
                        *y = x / (root * root.sqrt());
                    });
                } else {
                    pairs.for_each(|(y, &x)| *y = x / (bias + scale * *y).powf(beta));
                }
            }
        });
        Ok(())
    }
}

impl Op for LocalResponse {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, is_real)?;
        cx.set(0, cx.tensor(0)?.without_content());
        ensure!(cx.rank(0)? >= 2, InvalidModel, "the input needs an axis of channels");
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let op = *self;
        by_real!(cx.dtype(0)?, T => cx.kernel(move |io| op.run::<T>(io)))
    }
}
