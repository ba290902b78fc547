//! HannWindow, HammingWindow and BlackmanWindow.

use std::f64::consts::TAU;

use super::output_type;
use crate::standard::cast::Conversion;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    let mut add = |name, weights: fn(&Attrs) -> Result<[f64; 3]>| {
        dialect.op(Schema::new(name).since(17), move |attrs| {
            Ok(Window {
                weights: weights(attrs)?,
                periodic: attrs.or("periodic", true)?,
                dtype: output_type(attrs)?,
            })
        });
    };
    add("HannWindow", |_| Ok([0.5, 0.5, 0.0]));
    add("BlackmanWindow", |_| Ok([0.42, 0.5, 0.08]));
    add("HammingWindow", |attrs| match attrs.opset() {
        ..29 => Ok([25.0 / 46.0, 21.0 / 46.0, 0.0]),
        _ => Ok([attrs.or("alpha", 0.54f32)?.into(), attrs.or("beta", 0.46f32)?.into(), 0.0]),
    });
}

/// A sum of cosines with alternating signs.
#[derive(Clone, Copy)]
struct Window {
    weights: [f64; 3],
    periodic: bool,
    dtype: DType,
}

impl Op for Window {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let size = cx.dim(0)?;
        cx.require(size.ge(0), "the size must not be negative")?;
        cx.output(0, self.dtype, [size]);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let Self { weights: [constant, first, second], periodic, .. } = *self;
        cx.kernel(move |io| {
            let y = io.output(0)?;
            let (step, mut index) = (TAU / (y.len() - usize::from(!periodic)) as f64, -1.0);
            Conversion::fill(y, || {
                index += 1.0;
                let cosine = (index * step).cos();
                constant - first * cosine + second * (2.0 * cosine * cosine - 1.0)
            });
            Ok(())
        })
    }
}
