//! The object-safe form of an operator.

use std::any::Any;
use std::sync::Arc;

use super::{Composite, Infer, Lower, Lowered, Op, Operands};
use crate::{Builder, Result, bail, ensure};

pub(crate) type Geometry = Arc<dyn Any + Send + Sync>;

pub(crate) trait Instance: Send + Sync {
    fn as_any(&self) -> &dyn Any;
    fn expand(&self, inputs: &Operands<'_>, builder: &Builder<'_>) -> Result<()>;

    fn infer(&self, cx: &mut Infer<'_>) -> Result<Geometry> {
        ensure!(
            cx.node().outputs.first().is_some_and(|name| !name.is_empty()),
            InvalidModel,
            "output 0 is required"
        );
        bail!(Internal, "the expansion defined no output")
    }

    fn lower(&self, _geometry: &Geometry, _cx: &mut Lower<'_>) -> Result<Lowered> {
        bail!(Internal, "a composite operator has no kernel")
    }
}

#[derive(Debug)]
pub(crate) struct AsOp<T>(pub T);

impl<T: Op> Instance for AsOp<T> {
    fn as_any(&self) -> &dyn Any {
        &self.0
    }

    fn expand(&self, inputs: &Operands<'_>, builder: &Builder<'_>) -> Result<()> {
        self.0.expand(inputs, builder)
    }

    fn infer(&self, cx: &mut Infer<'_>) -> Result<Geometry> {
        Ok(Arc::new(self.0.infer(cx)?))
    }

    fn lower(&self, geometry: &Geometry, cx: &mut Lower<'_>) -> Result<Lowered> {
        match geometry.downcast_ref() {
            Some(geometry) => self.0.lower(geometry, cx),
            None => bail!(Internal, "the geometry is another operator's"),
        }
    }
}

pub(crate) struct AsComposite<T>(pub T);

impl<T: Composite> Instance for AsComposite<T> {
    fn as_any(&self) -> &dyn Any {
        &self.0
    }

    fn expand(&self, inputs: &Operands<'_>, builder: &Builder<'_>) -> Result<()> {
        self.0.expand(inputs, builder)
    }
}
