//! `sardonyx.Append`: adding keys or values to a cache whose items differ in length.

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("Append").inputs(4..=4), |_| Ok(Append));
}

/// Takes new rows as `[batch, tokens, heads, size]`, optionally a cache as `[batch, heads, rows, size]`, the
/// rows that each item keeps of it, and the least number of rows for the result. The new rows follow the
/// kept ones, and zeros follow them.
struct Append;

impl Op for Append {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, DType::is_float)?;
        cx.dtype_in(2, |dtype| dtype == DType::I64)?;
        let (dtype, [batch, tokens, heads, size]) = (cx.same_dtype(0, [1])?, cx.shape_of_rank::<4>(0)?);
        let mut rows = cx.dim(3)?;
        cx.require(rows.ge(tokens), "the total length must include the new tokens")?;
        cx.require_equal(Dim::product(cx.shape(2)?), batch, "each item needs a length")?;
        if cx.has(1) {
            let past = cx.shape_of_rank::<4>(1)?;
            for (own, wanted) in [(&past[0], batch), (&past[1], heads), (&past[3], size)] {
                cx.require_equal(own, wanted, "the cache must match the new keys and values")?;
            }
            cx.require(
                rows.le(&past[2] + tokens),
                "the total length cannot exceed the cache and the new tokens",
            )?;
            rows = rows.max(&past[2]);
        } else {
            rows = cx.require_equal(
                rows,
                tokens,
                "without a cache, the total length is that of the new tokens",
            )?;
        }
        cx.output(0, dtype, [batch, heads, &rows, size]);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            let (new, kept, output) = (io.input(0)?, io.read::<i64>(2)?, io.output(0)?);
            let (past, past_rows) =
                io.optional(1).map_or((&[][..], 0), |past| (past.as_bytes(), past.shape()[2]));
            let (tokens, heads, rows) = (new.shape()[1], new.shape()[2], output.shape()[2]);
            let (size, most) = (new.shape()[3] * new.dtype().size(), past_rows.min(rows - tokens));
            if let Some(count) = kept.iter().find(|&&count| count as u64 > most as u64) {
                bail!(InvalidInput, "an item has {count} earlier tokens, but the cache can hold only {most}");
            }
            io.executor().parallel_chunks(
                "append",
                output.into_bytes(),
                rows * size,
                65_536 / (rows * size),
                |first, chunk| {
                    for (index, head) in (first..).zip(chunk.chunks_exact_mut(rows * size)) {
                        let (old, rest) = head.split_at_mut(kept[index / heads] as usize * size);
                        old.copy_from_slice(&past[index * past_rows * size..][..old.len()]);
                        let (added, unused) = rest.split_at_mut(tokens * size);
                        for (token, row) in added.chunks_exact_mut(size).enumerate() {
                            let source = (index / heads * tokens + token) * heads + index % heads;
                            row.copy_from_slice(&new.as_bytes()[source * size..][..size]);
                        }
                        unused.fill(0);
                    }
                },
            );
            Ok(())
        })
    }
}
