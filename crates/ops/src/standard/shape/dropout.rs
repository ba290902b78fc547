//! Dropout.

use sardonyx_ir::elements::to_floats;

use crate::support::number::scalar_input;
use crate::support::prelude::*;
use crate::support::random::Generator;

/// Passes its input on, or in training mode zeroes random elements and scales up the rest.
pub struct Dropout {
    /// Before opset 10, the mask has the type of the data.
    boolean_mask: bool,
    generator: Generator,
}

impl Dropout {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let seed = attrs.get::<i64>("seed")?.map(i64::cast_unsigned);
        Ok(Self { boolean_mask: attrs.opset() >= 10, generator: Generator::new(seed) })
    }
}

impl Op for Dropout {
    type Geometry = ();

    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        if inputs.has(2) && inputs.values(2).is_none_or(|training| training != [Dim::ZERO]) {
            return Ok(());
        }
        builder.define(0, &inputs.name(0));
        if inputs.wants(1) {
            let shape = builder.apply("Shape", &[&inputs.name(0)]);
            let mask =
                builder.op("ConstantOfShape", &[&shape]).attr("value", Tensor::vector(vec![true])).out();
            builder.define(1, &if self.boolean_mask { mask } else { builder.cast(&mask, inputs.dtype(0)?) });
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(2, |dtype| dtype == DType::Bool)?;
        cx.output(0, cx.dtype_in(0, DType::is_float)?, cx.shape(0)?);
        cx.output(1, DType::Bool, cx.shape(0)?);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let generator = self.generator.clone();
        by_real!(cx.dtype(0)?, T => cx.kernel(move |io| drop_out::<T>(io, &generator)))
    }
}

fn drop_out<T: Real>(io: &mut Io, generator: &Generator) -> Result<()> {
    let ratio = match io.optional(1) {
        _ if scalar_input(io, 2)? != Some(true) => 0.0,
        Some(ratio) => to_floats(ratio)?.first().copied().unwrap_or(f64::NAN),
        None => 0.5,
    };
    ensure!((0.0..1.0).contains(&ratio), InvalidInput, "the ratio is {ratio}, but must be from 0 to below 1");
    let (scale, mut random) = (T::from_f64(1.0 / (1.0 - ratio)), generator.next_run());
    let (x, y, mut mask) = (io.read::<T>(0)?, io.write::<T>(0)?, io.write_optional::<bool>(1)?);
    for (index, (&x, y)) in x.iter().zip(y).enumerate() {
        let kept = random.f64() >= ratio;
        *y = if kept { x * scale } else { T::zero() };
        if let Some(mask) = &mut mask {
            mask[index] = kept;
        }
    }
    Ok(())
}
