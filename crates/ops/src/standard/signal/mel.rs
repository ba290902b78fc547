//! MelWeightMatrix.

use sardonyx_ir::elements::to_floats;

use crate::standard::cast::Conversion;
use crate::support::prelude::*;

/// Triangular filters, evenly spaced on the mel scale, of this type. Its geometry is the transform's length.
pub(super) struct MelWeightMatrix(pub DType);

impl Op for MelWeightMatrix {
    type Geometry = Dim;

    fn infer(&self, cx: &mut Infer) -> Result<Dim> {
        let (filters, length) = (cx.dim(0)?, cx.dim(1)?);
        cx.require(filters.ge(0).and(length.ge(0)), "the sizes must not be negative")?;
        for index in 2..5 {
            cx.require(Dim::product(cx.shape(index)?).equals(1), "a frequency must be one number")?;
        }
        cx.output(0, self.0, [length.floor_div(2) + 1, filters]);
        Ok(length)
    }

    fn lower(&self, length: &Dim, cx: &mut Lower) -> Result<Lowered> {
        let length = cx.param(length);
        cx.kernel(move |io| fill(io, io.param(length) as f64))
    }
}

fn fill(io: &mut Io, length: f64) -> Result<()> {
    let y = io.output(0)?;
    let number = |index| io.input(index).and_then(to_floats).map(|values| values[0]);
    let (rate, lowest, highest, filters) = (number(2)?, number(3)?, number(4)?, y.shape()[1]);
    let bin = |hertz: f64| ((length + 1.0) * hertz / rate).floor();
    for edge in [lowest, highest] {
        ensure!(
            (0.0..y.shape()[0] as f64 + 1.0).contains(&bin(edge)),
            InvalidInput,
            "{edge} Hz is out of range at a sample rate of {rate}"
        );
    }
    let [low, high] = [lowest, highest].map(|hertz| (hertz / 700.0).ln_1p());
    let corner =
        |index: usize| bin(700.0 * (low + index as f64 * (high - low) / (filters + 2) as f64).exp_m1());
    let (corners, mut weights) = (try_collect((0..filters + 2).map(corner))?, try_filled(0.0, y.len())?);
    for (filter, &[left, centre, right]) in corners.array_windows().enumerate() {
        for row in left.min(centre) as usize..y.shape()[0].min((right.max(centre) as usize).saturating_add(1))
        {
            weights[row * filters + filter] = match row as f64 {
                bin if bin == centre => 1.0,
                bin if (left..centre).contains(&bin) => (bin - left) / (centre - left),
                bin if (centre..right).contains(&bin) => (right - bin) / (right - centre),
                _ => 0.0,
            };
        }
    }
    Conversion::new(DType::F64, y.dtype()).apply(bytemuck::cast_slice::<f64, u8>(&weights), y.into_bytes());
    Ok(())
}
