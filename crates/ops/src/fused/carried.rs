//! `sardonyx.Carried` and `sardonyx.Extend`: a value that one run hands to the next, and appending to it.

use crate::standard::shape::Identity;
use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    // It only marks its input, for the rule that makes an Extend.
    dialect.op(Schema::new("Carried"), |_| Ok(Identity));
    dialect.op(Schema::new("Extend").inputs(2..=2), |_| Ok(Extend));
}

/// Concat along the first axis, which leaves the first input's rows where they are if it can.
struct Extend;

impl Op for Extend {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, |dtype| dtype != DType::String)?;
        let (old, new) = (cx.shape(0)?, cx.shape(1)?);
        ensure!(
            !old.is_empty() && old.len() == new.len(),
            InvalidModel,
            "the inputs must have one rank, of at least 1"
        );
        let mut shape = vec![&old[0] + &new[0]];
        for (old, new) in old.iter().zip(new).skip(1) {
            shape.push(cx.require_equal(old, new, "the new rows must match the old")?);
        }
        cx.output(0, cx.same_dtype(0, [1])?, shape);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        cx.supplies_outputs();
        cx.kernel(|io| io.set(0, io.input(0)?.extended(io.input(1)?)?))
    }
}
