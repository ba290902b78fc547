//! `sardonyx.Rotary`: rotary position embedding.

use crate::support::prelude::*;

inputs! {
    /// What a [`Rotary`] reads. A batch of one broadcasts.
    pub struct RotaryInputs {
        /// As `[batch, tokens, heads, size]`.
        x: Name = 0,
        cosines: Name = 1,
        sines: Name = 2,
        /// The tables' row for each token. Without it, the tables have a row for each token.
        positions: Name = 3,
    }
}

/// Turns pairs of the leading elements of each head, one pair for each column of the tables.
#[derive(Clone, Copy, Debug)]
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
        let (dtype, shape, table) = (cx.same_dtype(0, [1, 2])?, cx.shape_of_rank::<4>(0)?, cx.shape(1)?);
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
        cx.broadcast_to(std::slice::from_ref(batch), &shape[..1])?;
        cx.require_equal(tokens, &shape[1 + usize::from(self.heads_first)], "each token needs a position")?;
        cx.require((pairs * 2).le(&shape[3]), "the rotated part must fit in a head")?;
        cx.output(0, dtype, shape);
        cx.work(Dim::product(&shape[..3]) * pairs * 6);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let op = *self;
        cx.kernel(move |io| {
            let (shape, table) = (io.input(0)?.shape(), io.input(1)?.shape());
            let (x, cosines, sines) = (io.read::<f32>(0)?, io.read::<f32>(1)?, io.read::<f32>(2)?);
            let (positions, size, columns) = (io.read_optional::<i64>(3)?, shape[3], table[table.len() - 1]);
            if let Some(position) =
                positions.unwrap_or_default().iter().find(|&&at| at as u64 >= table[0] as u64)
            {
                bail!(InvalidInput, "position {position} is outside a table of {} rotations", table[0]);
            }
            let rows = positions.map_or_else(|| table[0] * table[1], <[i64]>::len);
            let grain = (16_384 / size).max(1);
            io.executor().parallel_chunks("rotary", io.write::<f32>(0)?, size, grain, |first, heads| {
                for (index, y) in (first..).zip(heads.chunks_exact_mut(size)) {
                    let token = match op.heads_first {
                        true => index / (shape[1] * shape[2]) * shape[2] + index % shape[2],
                        false => index / shape[2],
                    };
                    let start = positions.map_or(token % rows, |positions| positions[token % rows] as usize)
                        * columns;
                    op.rotate(
                        &x[index * size..][..size],
                        &cosines[start..][..columns],
                        &sines[start..][..columns],
                        y,
                    );
                }
            });
            Ok(())
        })
    }
}

impl Rotary {
    fn rotate(self, x: &[f32], cosines: &[f32], sines: &[f32], y: &mut [f32]) {
        let (pairs, angles) = (cosines.len() >> usize::from(self.per_element), cosines.iter().zip(sines));
        let (turned, rest) = y.split_at_mut(2 * pairs);
        rest.copy_from_slice(&x[2 * pairs..]);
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
