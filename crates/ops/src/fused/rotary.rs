//! `sardonyx.Rotary`: rotary position embedding.

use sardonyx_cpu::Executor;
use sardonyx_kernels::shared_grain;

use crate::support::indexed::row_pieces;
use crate::support::prelude::*;

/// The position of [`RotaryInputs::twin`].
pub const TWIN: usize = 4;

inputs! {
    /// What a [`Rotary`] reads. A batch of one broadcasts.
    pub struct RotaryInputs {
        /// As `[batch, tokens, heads, size]`.
        x: Name = 0,
        cosines: Name = 1,
        sines: Name = 2,
        /// The tables' row for each token. Without it, the tables have a row for each token.
        positions: Name = 3,
        /// Optionally, a second tensor that is turned alike, as the keys are with the queries. It has the second output.
        twin: Name = TWIN,
    }
}

/// Turns pairs of the leading elements of each head, one pair for each column of the tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotary {
    /// Whether `x` is `[batch, heads, tokens, size]` instead.
    pub heads_first: bool,
    /// Whether a pair is two neighbours, rather than an element of each half.
    pub interleaved: bool,
    /// Whether the tables have a column for each element that is turned, rather than for each pair.
    pub per_element: bool,
}

impl Internal for Rotary {
    type Inputs = RotaryInputs;

    fn schema() -> Schema {
        Schema::new("Rotary").widens()
    }
}

impl Op for Rotary {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, |dtype| dtype == DType::F32 || dtype.is_half())?;
        let (dtype, table) = (cx.same_dtype(0, [1, 2, TWIN])?, cx.shape(1)?);
        let ([batch, tokens], columns) = if cx.has(3) {
            cx.dtype_in(3, |dtype| dtype == DType::I64)?;
            (cx.shape_of_rank::<2>(3)?.each_ref(), &cx.shape_of_rank::<2>(1)?[1])
        } else {
            let [batch, tokens, pairs] = cx.shape_of_rank::<3>(1)?;
            ([batch, tokens], pairs)
        };
        ensure!(cx.rank(2)? == table.len(), InvalidModel, "the sines and the cosines must have one rank");
        for (a, b) in table.iter().zip(cx.shape(2)?) {
            cx.require_equal(a, b, "the sines and the cosines must have one shape")?;
        }
        let pairs = &columns.floor_div(1 + i64::from(self.per_element));
        let mut heads = Dim::ZERO;
        for (output, &input) in turned(cx.has(TWIN)).iter().enumerate() {
            let shape = cx.shape_of_rank::<4>(input)?;
            cx.broadcast_to(std::slice::from_ref(batch), &shape[..1])?;
            cx.require_equal(
                tokens,
                &shape[1 + usize::from(self.heads_first)],
                "each token needs a position",
            )?;
            cx.require((pairs * 2).le(&shape[3]), "the rotated part must fit in a head")?;
            cx.output(output, dtype, shape);
            heads = heads + Dim::product(&shape[..3]);
        }
        cx.work(heads * pairs * 6);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let (op, inputs) = (*self, turned(cx.has(TWIN)));
        cx.kernel(move |io| {
            let (table, positions) = (io.input(1)?.shape(), io.read_optional::<i64>(3)?);
            if let Some(position) =
                positions.unwrap_or_default().iter().find(|&&at| at as u64 >= table[0] as u64)
            {
                bail!(InvalidInput, "position {position} is outside a table of {} rotations", table[0]);
            }
            let rows = positions.map_or_else(|| table[0] * table[1], <[i64]>::len);
            let (cosines, sines, columns) = (io.read(1)?, io.read(2)?, table[table.len() - 1]);
            let angles = Angles { cosines, sines, columns, positions, rows };
            for (output, &input) in inputs.iter().enumerate() {
                op.rotate_all(
                    io.executor(),
                    &angles,
                    io.input(input)?.shape(),
                    io.read(input)?,
                    io.write(output)?,
                );
            }
            Ok(())
        })
    }
}

/// The inputs that are turned.
fn turned(has_twin: bool) -> &'static [usize] {
    if has_twin { &[0, TWIN] } else { &[0] }
}

/// The tables of one run.
struct Angles<'a> {
    cosines: &'a [f32],
    sines: &'a [f32],
    columns: usize,
    positions: Option<&'a [i64]>,
    /// The tokens that have a row. Further items of the batch repeat them.
    rows: usize,
}

impl Angles<'_> {
    /// The cosines and the sines of a token, counted over the whole batch.
    fn of(&self, token: usize) -> [&[f32]; 2] {
        let row = token % self.rows;
        let start = self.positions.map_or(row, |positions| positions[row] as usize) * self.columns;
        [self.cosines, self.sines].map(|table| &table[start..][..self.columns])
    }
}

impl Rotary {
    fn rotate_all(self, executor: &Executor, angles: &Angles, shape: &[usize], x: &[f32], y: &mut [f32]) {
        let (size, count) = (shape[3].max(1), shape[..3].iter().product());
        let grain = shared_grain(executor, count, (16_384 / size).max(1));
        executor.parallel_chunks("rotary", y, size, grain, |first, y| {
            // Unless the heads come first, those of a token follow each other and share its angles.
            let run = if self.heads_first { 1 } else { shape[2] };
            for (index, heads, y) in row_pieces(first, y, [run, size]) {
                let token = match self.heads_first {
                    true => index / (shape[1] * shape[2]) * shape[2] + index % shape[2],
                    false => index,
                };
                let ([cosines, sines], x) = (angles.of(token), &x[(index * run + heads.start) * size..]);
                for (x, y) in x.chunks_exact(size).zip(y.chunks_exact_mut(size)) {
                    self.rotate(x, cosines, sines, y);
                }
            }
        });
    }

    fn rotate(self, x: &[f32], cosines: &[f32], sines: &[f32], y: &mut [f32]) {
        let (pairs, angles) = (cosines.len() >> usize::from(self.per_element), cosines.iter().zip(sines));
        let (turned, rest) = y.split_at_mut(2 * pairs);
        if !rest.is_empty() {
            rest.copy_from_slice(&x[2 * pairs..]);
        }
        if self.interleaved && self.per_element {
            let angles = cosines.as_chunks::<2>().0.iter().zip(sines.as_chunks::<2>().0);
            for ((y, &[a, b]), (cos, sin)) in
                turned.as_chunks_mut().0.iter_mut().zip(x.as_chunks().0).zip(angles)
            {
                *y = [a * cos[0] - b * sin[0], b * cos[1] + a * sin[1]];
            }
        } else if self.interleaved {
            for ((y, &[a, b]), angle) in turned.as_chunks_mut().0.iter_mut().zip(x.as_chunks().0).zip(angles)
            {
                let (cos, sin) = angle;
                *y = [a * cos - b * sin, b * cos + a * sin];
            }
        } else {
            let (first, second) = turned.split_at_mut(pairs);
            let later = cosines.len() - pairs;
            let halves = || x.iter().zip(&x[pairs..]);
            first
                .iter_mut()
                .zip(halves())
                .zip(angles)
                .for_each(|((y, (a, b)), (cos, sin))| *y = a * cos - b * sin);
            let angles = cosines[later..].iter().zip(&sines[later..]);
            second
                .iter_mut()
                .zip(halves())
                .zip(angles)
                .for_each(|((y, (a, b)), (cos, sin))| *y = b * cos + a * sin);
        }
    }
}
