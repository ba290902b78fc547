//! `sardonyx.Append`: adding keys or values to a cache whose items differ in length.

use sardonyx_cpu::Executor;

use crate::support::prelude::*;
use crate::support::quantized::is_byte;

const COUNTS: usize = 4;
const DROPPED: usize = 5;

inputs! {
    /// What an [`Append`] reads.
    pub struct AppendInputs {
        /// As `[batch, tokens, heads, size]`.
        new: Name = 0,
        /// The cache, as `[batch, heads, rows, size]`. It is optional.
        past: Name = 1,
        /// How many rows each item keeps of it.
        kept: Name = 2,
        /// The least number of rows for the result.
        rows: Name = 3,
        /// Optionally, how many of each item's new rows count. The result then need not have room for them all.
        counts: Name = COUNTS,
        /// Optionally, how many rows then leave each item's front.
        dropped: Name = DROPPED,
    }
}

/// A cache in which each item's new rows follow the kept ones, and zeros follow them. If it is written over the
/// old cache, the spare rows stay as they were.
#[derive(Clone, Copy, Debug)]
pub struct Append {
    /// Whether the cache and the result have their rows and their batch swapped. If every item then keeps all
    /// its rows, they stay where they are.
    pub rows_first: bool,
}

/// The rows that each item takes, as inputs 2, 4 and 5 give them.
#[derive(Clone, Copy)]
struct Shares<'a> {
    kept: &'a [i64],
    counts: Option<&'a [i64]>,
    dropped: Option<&'a [i64]>,
    tokens: usize,
}

impl Shares<'_> {
    /// An item's kept, new and dropped rows. A negative number comes out too large to pass the check.
    fn of(&self, item: usize) -> [usize; 3] {
        let own = |list: Option<&[i64]>, default| list.map_or(default, |list| list[item] as usize);
        [self.kept[item] as usize, own(self.counts, self.tokens), own(self.dropped, 0)]
    }

    fn check(&self, past_rows: usize, rows: usize) -> Result<()> {
        for [kept, count, dropped] in (0..self.kept.len()).map(|item| self.of(item)) {
            let tokens = self.tokens;
            ensure!(
                count <= tokens,
                InvalidInput,
                "an item cannot have {} of {tokens} new tokens",
                count as i64
            );
            let most = past_rows.min(rows.saturating_add(dropped).saturating_sub(count));
            ensure!(
                kept <= most,
                InvalidInput,
                "an item has {} earlier tokens, but the cache can hold only {most}",
                kept as i64
            );
        }
        Ok(())
    }
}

impl Append {
    /// Turns `[batch, heads, rows, size]` into the order of the cache, or back.
    fn ordered<T>(self, mut axes: [T; 4]) -> [T; 4] {
        axes.swap(0, if self.rows_first { 2 } else { 0 });
        axes
    }

    /// Writes the rows that each item keeps of `past`, then its new ones, then zeros.
    fn write(
        self,
        executor: &Executor,
        new: TensorView,
        past: Option<TensorView>,
        shares: Shares,
        output: TensorViewMut,
    ) {
        let (&[_, tokens, heads, size], &[_, _, inner, _]) = (new.shape(), output.shape()) else { return };
        let (size, past_inner) = (size * new.dtype().size(), past.map_or(0, |past| past.shape()[2]));
        executor.parallel_chunks("append", output.into_bytes(), size, 65_536 / size.max(1), |first, rows| {
            for (index, to) in (first..).zip(rows.chunks_exact_mut(size)) {
                let [item, head, row, _] =
                    self.ordered([index / inner / heads, index / inner % heads, index % inner, 0]);
                let [kept, count, dropped] = shares.of(item);
                let row = row.saturating_add(dropped);
                let from = match row.checked_sub(kept) {
                    None => {
                        let [outer, _, within, _] = self.ordered([item, head, row, 0]);
                        past.map(|past| (past, (outer * heads + head) * past_inner + within))
                    }
                    Some(token) => (token < count).then(|| (new, (item * tokens + token) * heads + head)),
                };
                match from {
                    Some((tensor, row)) => to.copy_from_slice(&tensor.as_bytes()[row * size..][..size]),
                    None => to.fill(0),
                }
            }
        });
    }
}

/// Adds the new rows to a `cache` of `[batch, heads, rows, size]`, and touches the old ones only to drop some.
fn write_in_place(executor: &Executor, new: TensorView, shares: Shares, cache: TensorViewMut) {
    let (&[_, tokens, heads, size], &[_, _, rows, _]) = (new.shape(), cache.shape()) else { return };
    let size = size * new.dtype().size();
    let grain = 65_536 / (tokens * size).max(1);
    executor.parallel_chunks("append", cache.into_bytes(), rows * size, grain, |first, part| {
        for (index, own) in (first..).zip(part.chunks_exact_mut(rows * size)) {
            let (item, head) = (index / heads, index % heads);
            let [kept, count, dropped] = shares.of(item);
            if (1..kept).contains(&dropped) {
                own.copy_within(dropped * size..kept * size, 0);
            }
            for token in dropped.saturating_sub(kept)..count {
                let from = &new.as_bytes()[((item * tokens + token) * heads + head) * size..][..size];
                own[(kept + token - dropped) * size..][..size].copy_from_slice(from);
            }
        }
    });
}

impl Internal for Append {
    type Inputs = AppendInputs;

    fn schema() -> Schema {
        Schema::new("Append").stands_for("adding keys or values to a cache")
    }
}

impl Op for Append {
    type Geometry = Dim;

    fn infer(&self, cx: &mut Infer) -> Result<Dim> {
        cx.dtype_in(0, |dtype| dtype.is_float() || is_byte(dtype))?;
        let (dtype, [batch, tokens, heads, size]) = (cx.same_dtype(0, [1])?, cx.shape_of_rank::<4>(0)?);
        let (mut rows, has_counts) = (cx.dim(3)?, cx.has(COUNTS));
        cx.require(rows.ge(tokens).or(has_counts), "the total length must include the new tokens")?;
        for index in [2, COUNTS, DROPPED] {
            if index == 2 || cx.has(index) {
                cx.dtype_in(index, |dtype| dtype == DType::I64)?;
                cx.require_equal(Dim::product(cx.shape(index)?), batch, "each item needs a length")?;
            }
        }
        if cx.has(1) {
            let past = self.ordered(cx.shape_of_rank::<4>(1)?.clone());
            for (own, wanted) in [(&past[0], batch), (&past[1], heads), (&past[3], size)] {
                cx.require_equal(own, wanted, "the cache must match the new keys and values")?;
            }
            cx.require(
                rows.le(&past[2] + tokens).or(has_counts),
                "the total length cannot exceed the cache and the new tokens",
            )?;
            rows = rows.max(&past[2]);
        } else if !has_counts {
            rows = cx.require_equal(
                rows,
                tokens,
                "without a cache, the total length is that of the new tokens",
            )?;
        }
        cx.output(0, dtype, self.ordered([batch, heads, &rows, size]));
        Ok(rows)
    }

    fn lower(&self, rows: &Dim, cx: &mut Lower) -> Result<Lowered> {
        let (op, rows) = (*self, cx.param(rows));
        if op.rows_first {
            cx.supplies_outputs();
        } else {
            cx.may_overwrite(1);
        }
        cx.kernel(move |io| {
            let (new, past, kept, rows) =
                (io.input(0)?, io.optional(1), io.read::<i64>(2)?, io.param(rows) as usize);
            let &[batch, tokens, heads, size] = new.shape() else {
                bail!(Internal, "the new rows have another rank")
            };
            let past_rows = past.map_or(0, |past| past.shape()[if op.rows_first { 0 } else { 2 }]);
            let (counts, dropped) = (io.read_optional(COUNTS)?, io.read_optional(DROPPED)?);
            let shares = Shares { kept, counts, dropped, tokens };
            if io.overwritten().is_some() {
                shares.check(rows, rows)?;
                write_in_place(io.executor(), new, shares, io.output(0)?);
                return Ok(());
            }
            shares.check(past_rows, rows)?;
            if !op.rows_first {
                op.write(io.executor(), new, past, shares, io.output(0)?);
                return Ok(());
            }
            let keeps_all = rows == past_rows + tokens
                && (0..batch).all(|item| shares.of(item) == [past_rows, tokens, 0]);
            let growing = past.filter(|_| keeps_all);
            let none = try_filled(0, batch)?;
            let (rows, kept) = if growing.is_some() { (tokens, &none[..]) } else { (rows, kept) };
            let mut written = TensorBuf::zeros(new.dtype(), &[rows, heads, batch, size])?;
            op.write(io.executor(), new, past, Shares { kept, ..shares }, written.view_mut());
            match growing {
                Some(past) => io.set(0, past.extended(written.view())?),
                None => io.set(0, written),
            }
        })
    }
}
