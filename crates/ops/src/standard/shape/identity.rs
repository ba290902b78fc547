//! Identity and BitCast.

use crate::support::prelude::*;

/// Passes on a value of any kind.
pub struct Identity;

impl Op for Identity {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.set(0, cx.descriptor(0)?.clone());
        Ok(())
    }

    fn lower(&self, _: &(), _: &mut Lower) -> Result<Lowered> {
        Ok(Lowered::Alias(0))
    }
}

/// Reads the same bits as another type of their width.
pub struct BitCast {
    to: DType,
}

impl BitCast {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { to: attrs.require("to")? })
    }
}

impl Op for BitCast {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.set(0, TensorDescriptor::unranked(self.to));
        let (from, to) = (cx.dtype_in(0, |dtype| dtype != DType::String)?, self.to);
        ensure!(from.bits() == to.bits(), InvalidModel, "{from} and {to} differ in width");
        cx.output(0, to, cx.shape(0)?);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        if cx.dtype(0)? == self.to {
            return Ok(Lowered::Alias(0));
        }
        let to_bool = self.to == DType::Bool;
        cx.kernel(move |io| {
            let bytes = io.output(0)?.into_bytes();
            bytes.copy_from_slice(io.input(0)?.as_bytes());
            if to_bool {
                bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            Ok(())
        })
    }
}
