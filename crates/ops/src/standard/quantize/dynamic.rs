//! DynamicQuantizeLinear.

use sardonyx_kernels::{Quantization, Quantize};

use crate::support::prelude::*;

/// Quantises to `uint8` over the range of the values and zero, and gives the scale and zero point too.
pub struct DynamicQuantizeLinear;

impl Op for DynamicQuantizeLinear {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.set(0, TensorDescriptor::unranked(DType::U8));
        cx.output(1, DType::F32, [0; 0]);
        cx.output(2, DType::U8, [0; 0]);
        cx.dtype_in(0, |dtype| dtype == DType::F32)?;
        cx.output(0, DType::U8, cx.shape(0)?);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let kernel = Quantize::select(cx.target());
        cx.uses(kernel.id());
        cx.kernel(move |io| {
            let x = io.read::<f32>(0)?;
            let (low, high) = kernel.range(io.executor(), x);
            let scale = if high == low { 1.0 } else { (high - low) / 255.0 };
            let zero = (-low / scale).round_ties_even() as u8;
            if let Some(y) = io.write_optional(0)? {
                kernel.quantize(
                    io.executor(),
                    &Quantization { signed: false, zero_points: &[zero], scales: &[scale] },
                    1,
                    x,
                    y,
                );
            }
            io.write_optional(1)?.unwrap_or_default().fill(scale);
            io.write_optional(2)?.unwrap_or_default().fill(zero);
            Ok(())
        })
    }
}
