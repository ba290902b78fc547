//! The object-safe form of an operator.

use std::any::Any;
use std::sync::Arc;

use super::{Composite, Infer, Lower, Lowered, Op, Operands};
use crate::{Builder, Error, Result, bail, error};

pub(crate) type Geometry = Arc<dyn Any + Send + Sync>;

pub(crate) trait Instance: Send + Sync {
    fn as_any(&self) -> &dyn Any;
    fn expand(&self, inputs: &Operands<'_>, builder: &Builder<'_>) -> Result<()>;

    fn infer(&self, cx: &mut Infer<'_>) -> Result<Geometry> {
        Err(nothing_defined(cx))
    }

    fn lower(&self, _geometry: &Geometry, _cx: &mut Lower<'_>) -> Result<Lowered> {
        bail!(Internal, "a composite operator has no kernel")
    }
}

/// Why a composite operator has no expansion.
fn nothing_defined(cx: &Infer<'_>) -> Error {
    match cx.node().outputs.first() {
        Some(name) if !name.is_empty() => error!(Internal, "the expansion defined no output"),
        _ => error!(InvalidModel, "output 0 is required"),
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
