//! Shape and Size.

use crate::support::prelude::*;

/// The `Shape` operator: the sizes of a range of axes.
pub struct ShapeOf {
    start: i64,
    end: i64,
}

impl ShapeOf {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { start: attrs.or("start", 0)?, end: attrs.or("end", i64::MAX)? })
    }
}

impl Op for ShapeOf {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let shape = cx.shape(0).inspect_err(|_| {
            let rank = cx.fresh("rank", None);
            cx.output(0, DType::I64, [rank]);
        })?;
        let rank = shape.len() as i64;
        let clamp = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
        let sizes = shape.get(clamp(self.start)..clamp(self.end)).unwrap_or_default();
        cx.output(0, DType::I64, [sizes.len()]);
        cx.set_values(0, sizes.to_vec());
        Ok(())
    }

    fn lower(&self, _: &(), _: &mut Lower) -> Result<Lowered> {
        Ok(Lowered::Known)
    }
}

/// The number of elements.
pub struct Size;

impl Op for Size {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.output(0, DType::I64, [0; 0]);
        let count = Dim::product(cx.shape(0)?);
        if !count.is_valid() {
            return Err(sardonyx_ir::Error::deferred("the number of elements"));
        }
        cx.set_values(0, vec![count]);
        Ok(())
    }

    fn lower(&self, _: &(), _: &mut Lower) -> Result<Lowered> {
        Ok(Lowered::Known)
    }
}
