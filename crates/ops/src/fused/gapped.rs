//! `sardonyx.Gapped`: a Concat of channels that leaves gaps, for convolutions to write their results into.

use crate::support::prelude::*;
use crate::support::strided::{CopyAxis, Mover};

/// A `float32` tensor with some parts copied in. The rest of it holds anything.
#[derive(Debug)]
pub struct Gapped {
    /// Where each part starts on the last axis.
    pub offsets: Vec<usize>,
}

inputs! {
    /// What a [`Gapped`] reads.
    pub struct GappedInputs {
        shape: Name = 0,
        parts: Vec<Name> = 1,
    }
}

/// Requires that `part` be as large as `whole` but for its last axis, where it fits from `offset` on.
pub(super) fn require_part(cx: &mut Infer, part: &[Dim], whole: &[Dim], offset: usize) -> Result<()> {
    let fits = part.len() == whole.len() && !whole.is_empty() && i32::try_from(offset).is_ok();
    ensure!(fits, InvalidModel, "a part does not fit the whole");
    let last = whole.len() - 1;
    for (own, wanted) in part[..last].iter().zip(whole) {
        cx.require_equal(own, wanted, "a part must match the whole")?;
    }
    cx.require((&part[last] + offset as i64).le(&whole[last]), "a part must lie within the whole")
}

impl Internal for Gapped {
    type Inputs = GappedInputs;

    fn schema() -> Schema {
        // The gaps hold anything, so it may be neither folded nor shared.
        Schema::new("Gapped").impure()
    }
}

impl Op for Gapped {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        ensure!(self.offsets.len() + 1 == cx.input_count(), InvalidModel, "each part needs an offset");
        let shape = cx.dims(0)?;
        for (index, &offset) in (1..).zip(&self.offsets) {
            cx.dtype_in(index, |dtype| dtype == DType::F32)?;
            require_part(cx, cx.shape(index)?, &shape, offset)?;
        }
        cx.output(0, DType::F32, shape);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let (mover, offsets) = (Mover::new(cx), self.offsets.clone());
        cx.kernel(move |io| {
            let mut y = io.output(0)?;
            let width = y.shape().last().copied().unwrap_or(1);
            for (index, &offset) in (1..).zip(&offsets) {
                let part = io.input(index)?;
                let own = part.shape()[part.rank() - 1];
                let rows = CopyAxis { size: y.len() / width, from: own as isize, to: width };
                mover.copy(
                    io.executor(),
                    &[rows, CopyAxis { size: own, from: 1, to: 1 }],
                    (part, 0),
                    (y.reborrow(), offset),
                )?;
            }
            Ok(())
        })
    }
}
