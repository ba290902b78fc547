//! `sardonyx.Norm`: layer or RMS normalisation, after adding a residual.

use sardonyx_kernels as kernels;

use crate::support::number::is_real;
use crate::support::prelude::*;

/// The position of [`NormInputs::residual`].
pub const RESIDUAL: usize = 3;

inputs! {
    /// What a [`Norm`] reads. All but `x` are optional.
    pub struct NormInputs {
        x: Name = 0,
        /// Like the bias, it has an element for each of those that are normalised together.
        scale: Name = 1,
        bias: Name = 2,
        /// Of the shape of `x`.
        residual: Name = RESIDUAL,
    }
}

impl NormInputs {
    /// With no residual.
    pub fn new(x: &Name, scale: &Name, bias: &Name) -> Self {
        Self { x: x.clone(), scale: scale.clone(), bias: bias.clone(), residual: Name::default() }
    }

    /// With nothing but `x`.
    pub fn bare(x: &Name) -> Self {
        Self { x: x.clone(), ..Self::default() }
    }
}

/// Normalises `x + residual` over the axes from `axis` on. Its geometry is that first axis.
///
/// The outputs are `y`, then optionally the sum `x + residual`, the mean and `1/√(variance + epsilon)`.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// Counted from the end if negative.
    pub axis: i64,
    /// What is added to the variance.
    pub epsilon: f32,
    /// Whether the mean is taken to be zero.
    pub rms: bool,
}

impl Internal for Norm {
    type Inputs = NormInputs;

    fn schema() -> Schema {
        Schema::new("Norm").widens()
    }
}

impl Op for Norm {
    type Geometry = usize;

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        cx.dtype_in(0, is_real)?;
        let dtype = cx.same_dtype(0, 1..4)?;
        (0..2).try_for_each(|index| cx.tensor(0).map(|x| cx.set(index, x.without_content())))?;
        let shape = cx.shape(0)?;
        let axis =
            if self.axis == shape.len() as i64 { shape.len() } else { resolve_axis(self.axis, shape.len())? };
        for (index, what) in [(1, "scale"), (2, "bias")] {
            if cx.has(index) {
                let reason = format_args!("the {what} must match the normalised axes");
                cx.require_equal(Dim::product(cx.shape(index)?), Dim::product(&shape[axis..]), reason)?;
            }
        }
        if cx.has(3) {
            let residual = cx.shape(3)?;
            ensure!(residual.len() == shape.len(), InvalidModel, "the residual must have the input's rank");
            for (a, b) in residual.iter().zip(shape) {
                cx.require_equal(a, b, "the residual must have the input's shape")?;
            }
        }
        for index in [2, 3] {
            cx.output(
                index,
                dtype,
                shape.iter().enumerate().map(|(own, size)| if own < axis { size.clone() } else { Dim::ONE }),
            );
        }
        cx.work(Dim::product(shape) * 7);
        Ok(axis)
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        let (op, len) = (*self, cx.param(Dim::product(&cx.shape(0)?[axis..])));
        if cx.dtype(0)? == DType::F64 {
            return cx.kernel(move |io| op.portable(io, io.param(len) as usize));
        }
        let kernel = kernels::Normalize::select(cx.target());
        cx.uses(kernel.id());
        if (1..4).all(|index| cx.name(index) != cx.name(0)) {
            cx.may_overwrite(0);
        }
        cx.kernel(move |io| {
            let mut norm = kernels::Norm {
                len: io.param(len) as usize,
                rms: op.rms,
                epsilon: op.epsilon,
                scale: io.read_optional(1)?,
                bias: io.read_optional(2)?,
                residual: io.read_optional(3)?,
                sum: io.write_optional(1)?,
                mean: io.write_optional(2)?,
                inverse_deviation: io.write_optional(3)?,
            };
            if norm.len == 0 {
                norm.mean
                    .iter_mut()
                    .chain(&mut norm.inverse_deviation)
                    .for_each(|undefined| undefined.fill(f32::NAN));
            }
            kernel.normalize(io.executor(), norm, io.read_optional(0)?, io.write(0)?);
            Ok(())
        })
    }
}

impl Norm {
    fn portable(self, io: &mut Io, len: usize) -> Result<()> {
        let (y, scale, bias) =
            (io.write::<f64>(0)?, io.read_optional::<f64>(1)?, io.read_optional::<f64>(2)?);
        y.copy_from_slice(io.read(0)?);
        y.iter_mut()
            .zip(io.read_optional::<f64>(3)?.unwrap_or_default())
            .for_each(|(y, residual)| *y += residual);
        io.write_optional(1)?.into_iter().for_each(|sum| sum.copy_from_slice(y));
        let mut statistics = [io.write_optional::<f64>(2)?, io.write_optional(3)?];
        statistics.iter_mut().flatten().for_each(|statistic| statistic.fill(f64::NAN));
        for (index, row) in y.chunks_mut(len.max(1)).enumerate() {
            let mean = if self.rms { 0.0 } else { row.iter().sum::<f64>() / len as f64 };
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
            let inverse_deviation = (variance + f64::from(self.epsilon)).sqrt().recip();
            for (column, y) in row.iter_mut().enumerate() {
                *y = (*y - mean) * inverse_deviation * scale.map_or(1.0, |scale| scale[column])
                    + bias.map_or(-0.0, |bias| bias[column]);
            }
            for (statistic, value) in statistics.iter_mut().zip([mean, inverse_deviation]) {
                statistic.iter_mut().for_each(|statistic| statistic[index] = value);
            }
        }
        Ok(())
    }
}
