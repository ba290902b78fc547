//! Pooling: over windows as `sardonyx.Pool` between transposes, and over whole images as a reduction.

use sardonyx_kernels::Pooling;

use crate::fused;
use crate::support::prelude::*;
use crate::support::window::{Window, image_rank, to_channels_first, to_channels_last};

/// What is taken of the elements.
#[derive(Clone, Copy)]
pub(super) enum Pooled {
    Max,
    Average,
    /// The norm with this exponent.
    Norm(f64),
}

impl Pooled {
    pub fn norm(attrs: &Attrs) -> Result<Self> {
        let p = if attrs.opset() < 2 { attrs.or("p", 2f32)?.into() } else { attrs.or("p", 2i64)? as f64 };
        ensure!(p > 0.0, InvalidModel, "attribute `p` must be positive");
        Ok(Self::Norm(p))
    }

    /// Applies `gather` to the input, which for a norm must sum the powers that it is given.
    fn around(self, inputs: &Operands, b: &Builder, gather: impl FnOnce(&Name) -> Name) -> Result<Name> {
        let Self::Norm(p) = self else { return Ok(gather(&inputs.name(0))) };
        let dtype = inputs.dtype_in(0, DType::is_float)?;
        let wide = if dtype.is_half() { DType::F32 } else { dtype };
        let power = |x: &Name, exponent: f64| b.apply("Pow", &[x, &b.scalar(exponent, wide)]);
        let powers = power(&b.apply("Abs", &[&b.cast(&inputs.name(0), wide)]), p);
        Ok(b.cast(&power(&gather(&powers), 1.0 / p), dtype))
    }
}

pub(super) struct Pool(Pooled, fused::Pool);

impl Pool {
    pub fn parse(attrs: &Attrs, pooled: Pooled) -> Result<Self> {
        let pooling = match pooled {
            Pooled::Max => Pooling::Max,
            Pooled::Average => Pooling::Average { count_padding: attrs.or("count_include_pad", false)? },
            Pooled::Norm(_) => Pooling::Sum,
        };
        let (window, column_major) = (Window::parse(attrs)?, attrs.or("storage_order", false)?);
        Ok(Self(pooled, fused::Pool { window, pooling, column_major }))
    }
}

impl Composite for Pool {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let rank = image_rank(inputs, 0)?;
        let pooled = self.0.around(inputs, b, |x| {
            let pool = b.emit(self.1.clone(), b.transpose(x, &to_channels_last(rank)));
            let outputs = pool.outs(1 + usize::from(inputs.wants(1)));
            if let Some(positions) = outputs.get(1) {
                b.define(1, &b.transpose(positions, &to_channels_first(rank)));
            }
            b.transpose(&outputs[0], &to_channels_first(rank))
        })?;
        b.define(0, &pooled);
        Ok(())
    }
}

pub(super) struct GlobalPool(pub Pooled);

impl Composite for GlobalPool {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let axes: Vec<i64> = (2..image_rank(inputs, 0)? as i64).collect();
        let reduction = match self.0 {
            Pooled::Max => "ReduceMax",
            Pooled::Average => "ReduceMean",
            Pooled::Norm(_) => "ReduceSum",
        };
        b.define(0, &self.0.around(inputs, b, |x| b.apply(reduction, &[x, &b.ints(&axes)]))?);
        Ok(())
    }
}
