//! Transpose.

use crate::support::prelude::*;
use crate::support::strided::{Mover, keep_extremes};

/// Reorders axes. Its geometry is the permutation.
pub struct Transpose {
    perm: Option<Vec<i64>>,
}

impl Transpose {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { perm: attrs.get("perm")? })
    }
}

impl Op for Transpose {
    type Geometry = Vec<usize>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<usize>> {
        let (dtype, shape) = (cx.dtype(0)?, cx.shape(0)?);
        let perm = match &self.perm {
            Some(perm) => resolve_axes(perm, shape.len())?,
            None => (0..shape.len()).rev().collect(),
        };
        ensure!(perm.len() == shape.len(), InvalidModel, "perm has {} axes, not {}", perm.len(), shape.len());
        cx.output(0, dtype, perm.iter().map(|&axis| &shape[axis]));
        keep_extremes(cx);
        Ok(perm)
    }

    fn lower(&self, perm: &Vec<usize>, cx: &mut Lower) -> Result<Lowered> {
        let (shape, perm) = (cx.shape(0)?, perm.clone());
        if perm.iter().filter(|&&axis| shape[axis] != 1).is_sorted() {
            return Ok(Lowered::Alias(0));
        }
        let (mover, order) = (Mover::new(cx), perm.clone());
        cx.may_view(move |x, _| order.iter().filter(|&&axis| x.shape[axis] != 1).is_sorted().then_some(0));
        cx.kernel(move |io| {
            let x = io.input(0)?;
            mover.permute(io.executor(), x.shape(), &perm, x, io.output(0)?)
        })
    }
}
