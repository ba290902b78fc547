//! `sardonyx.GrowingAttention`: joining new keys and values to a cache, and attending to the result.

use sardonyx_kernels::{GrowingCache, Heads, KeysAndValues};

use super::attention::{AttentionGeometry, FIRST_FREE_INPUT as PAST, KeyLengths, layout};
use super::{Attention, AttentionInputs};
use crate::support::prelude::*;
use crate::support::strided::Mover;

inputs! {
    /// What a [`GrowingAttention`] reads.
    pub struct GrowingInputs {
        /// K and V are only the new rows.
        attention: AttentionInputs = 0,
        /// The keys and the values that come before those.
        past: [Name; 2] = PAST,
    }
}

/// Gives attention's result, then all the keys and all the values. Those are `float32`, as `[batch, heads, rows, size]`,
/// with the queries' batch.
#[derive(Clone, Copy, Debug)]
pub struct GrowingAttention(pub Attention);

impl Internal for GrowingAttention {
    type Inputs = GrowingInputs;

    fn schema() -> Schema {
        Schema::new("GrowingAttention").stands_for("attention, with the Concat of its keys and of its values")
    }
}

impl Op for GrowingAttention {
    type Geometry = AttentionGeometry;

    fn infer(&self, cx: &mut Infer) -> Result<AttentionGeometry> {
        let dtype = cx.same_dtype(0, [1, 2, PAST, PAST + 1])?;
        let is_plain = dtype == DType::F32 && self.0.axes[1..3] == [[0, 1, 2, 3]; 2];
        ensure!(is_plain, Unsupported, "the cache must be float32, with its heads before its rows");
        let (items, earlier) =
            (&cx.shape_of_rank::<4>(0)?[self.0.axes[0][0]], &cx.shape_of_rank::<4>(PAST)?[2]);
        for side in 0..2 {
            let ([batch, heads, rows, size], past) =
                (cx.shape_of_rank(1 + side)?, cx.shape_of_rank::<4>(PAST + side)?);
            for (own, wanted) in past.iter().zip([batch, heads, earlier, size]).chain([(batch, items)]) {
                cx.require_equal(own, wanted, "the cache must match the new keys and values")?;
            }
            cx.output(1 + side, dtype, [batch, heads, &(earlier + rows), size]);
        }
        self.0.infer_after(cx, earlier)
    }

    fn lower(&self, geometry: &AttentionGeometry, cx: &mut Lower) -> Result<Lowered> {
        let (call, mover) = (self.0.call(geometry, cx), Mover::auxiliary(cx));
        cx.kernel(move |io| {
            let (output, mut present) = (io.output(0)?, [io.output(1)?, io.output(2)?]);
            let (executor, shape, new_keys) = (io.executor(), present[0].shape(), io.input(1)?.shape()[2]);
            let mut lengths = KeyLengths::new();
            let (spec, query, strides) = call.spec(io, [shape[1], shape[2]], output.shape(), &mut lengths)?;
            if spec.suits_growing(new_keys) {
                let [keys, values] = present;
                let sides = [growing(io, 0, keys)?, growing(io, 1, values)?];
                call.kernel.attend_growing(
                    executor,
                    &spec,
                    (query, sides, new_keys),
                    output.into_slice()?,
                    strides,
                );
                return Ok(());
            }
            for (side, present) in present.iter_mut().enumerate() {
                let parts = [io.input(PAST + side)?, io.input(1 + side)?];
                mover.join(executor, &mut parts.into_iter(), 2, present.reborrow())?;
            }
            let [keys, values] = present.map(|side| -> Result<_> {
                Ok(Heads { strides: layout(side.shape(), [0, 1, 2, 3]).1, data: side.into_slice()? })
            });
            let cache = KeysAndValues::Floats([keys?, values?]);
            call.kernel.attend(executor, &spec, (query, cache), output.into_slice()?, strides);
            Ok(())
        })
    }
}

/// The keys of one run, or with `side` 1 its values.
fn growing<'a>(io: &Io<'a>, side: usize, present: TensorViewMut<'a>) -> Result<GrowingCache<'a>> {
    Ok(GrowingCache { past: io.read(PAST + side)?, new: io.read(1 + side)?, present: present.into_slice()? })
}
