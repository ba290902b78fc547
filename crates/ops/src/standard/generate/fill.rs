//! ConstantOfShape.

use sardonyx_ir::elements::{is_trackable, to_ints};
use sardonyx_kernels::shared_grain;

use crate::support::broadcast::GRAIN;
use crate::support::prelude::*;

/// A tensor of one repeated element.
pub struct ConstantOfShape {
    /// That element.
    pub value: Tensor,
}

impl ConstantOfShape {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let value = attrs.get::<Constant>("value")?.unwrap_or_else(|| Tensor::scalar(0f32).into());
        ensure!(
            value.len() == 1,
            InvalidModel,
            "attribute `value` must hold one element, not {}",
            value.len()
        );
        Ok(Self { value: value.load()? })
    }
}

impl Op for ConstantOfShape {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let dtype = self.value.dtype();
        cx.set(0, TensorDescriptor::unranked(dtype));
        let shape = cx.dims(0)?;
        for size in &shape {
            cx.require(size.ge(0), format_args!("size {size} must not be negative"))?;
        }
        let output = TensorDescriptor::new(dtype, shape);
        let len = output.trackable_len();
        cx.set(0, output);
        if is_trackable(dtype) {
            let value = Dim::from(to_ints(self.value.view())?[0]);
            match len {
                Some(len) => cx.set_values(0, vec![value; len]),
                None => cx.set_extremes(0, value.clone(), value),
            }
        }
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        by_size!(self.value.dtype(), T => fill::<T>(&self.value, cx))
    }
}

fn fill<T: Item>(value: &Tensor, cx: &mut Lower) -> Result<Lowered> {
    let value = value.view().items::<T>()?[0].clone();
    cx.kernel(move |io| {
        let y = io.output(0)?.into_items::<T>()?;
        let grain = shared_grain(io.executor(), y.len(), 2 * GRAIN);
        io.executor().parallel_chunks("fill", y, 1, grain, |_, chunk| chunk.fill(value.clone()));
        Ok(())
    })
}
