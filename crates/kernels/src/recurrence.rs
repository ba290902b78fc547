//! One token of linear attention: a matrix of state fades, takes in a key and a value, and answers queries.

use crate::family::{Members, kernel, probe_values};
use crate::simd::{Vector, unrolled, vectorized};

kernel! {
    /// The recurrence of linear attention, on `f32`.
    Recurrence: "f32_recurrence", ["f32"], Members::PLAIN, scratch: false
}

/// What one token does to a state that has a row for each element of the key, and a column for each of the value.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// The key.
    pub key: &'a [f32],
    /// The value.
    pub value: &'a [f32],
    /// What each row is first multiplied by.
    pub fading: &'a [f32],
    /// For the delta rule: only this share of what the key does not yet recall of the value is added.
    pub beta: Option<f32>,
    /// The queries that then read the state, one after the other. There is at least one.
    pub queries: &'a [f32],
    /// What their answers are multiplied by.
    pub scale: f32,
}

/// The vectors of a strip of columns. Columns do not affect each other, so each strip goes down the state alone.
const VECTORS: usize = 4;

impl Recurrence {
    /// Updates `state`, and writes the answer to each query.
    pub fn step(self, token: &Token, state: &mut [f32], answers: &mut [f32]) {
        let (rows, columns) = (token.key.len(), token.value.len());
        assert!(
            rows > 0 && token.fading.len() == rows && Some(state.len()) == rows.checked_mul(columns),
            "the state differs from its shape"
        );
        let queries = token.queries.len() / rows;
        assert!(
            queries > 0 && Some(answers.len()) == queries.checked_mul(columns),
            "each query needs an answer"
        );
        // SAFETY: the lengths were checked.
        unsafe { step(self.cpu, token, state.as_mut_ptr(), answers.as_mut_ptr()) }
    }

    fn probe(self) -> Vec<f32> {
        let (given, mut all) = (probe_values(70), probe_values(7 * 70));
        let (key, fading, queries) = (&given[..5], &given[5..10], &given[10..20]);
        let (state, answers) = all.split_at_mut(5 * 70);
        self.step(
            &Token { key, value: &given, fading, beta: Some(0.5), queries, scale: 0.5 },
            state,
            answers,
        );
        all
    }
}

vectorized! {
    /// # Safety
    /// The state and the answers must have the sizes that [`Recurrence::step`] checks.
    unsafe fn step<V>(token: &Token, state: *mut f32, answers: *mut f32) {
        let (columns, mut first) = (token.value.len(), 0);
        // SAFETY: each strip is within the columns.
        unsafe {
            while columns - first >= VECTORS * V::LANES {
                strip::<V, VECTORS>(token, state, answers, first, V::LANES);
                first += VECTORS * V::LANES;
            }
            for first in (first..columns).step_by(V::LANES) {
                strip::<V, 1>(token, state, answers, first, V::LANES.min(columns - first));
            }
        }
    }
}

/// # Safety
/// That of [`step`]. The `W` vectors of `count` lanes from column `first` on must be within the value.
#[inline(always)]
unsafe fn strip<V: Vector, const W: usize>(
    token: &Token,
    state: *mut f32,
    answers: *mut f32,
    first: usize,
    count: usize,
) {
    let (rows, columns) = (token.key.len(), token.value.len());
    let place =
        |start: *mut f32, row: usize, at: usize| start.wrapping_add(row * columns + first + at * V::LANES);
    let mut update = [V::zero(); W];
    // SAFETY: the caller's contract.
    unsafe {
        if token.beta.is_some() {
            for (row, (key, fading)) in token.key.iter().zip(token.fading).enumerate() {
                let weight = V::splat(key * fading);
                unrolled!(at in 0..W => update[at] = V::load_some(place(state, row, at), count).mul_add(weight, update[at]));
            }
        }
        for at in 0..W {
            let value = V::load_some(place(token.value.as_ptr().cast_mut(), 0, at), count);
            update[at] = (value - update[at]) * V::splat(token.beta.unwrap_or(1.0));
        }
        for (index, query) in token.queries.chunks_exact(rows).enumerate() {
            let mut sums = [V::zero(); W];
            for row in 0..rows {
                let (key, fading, weight) =
                    (V::splat(token.key[row]), V::splat(token.fading[row]), V::splat(query[row]));
                unrolled!(at in 0..W => {
                    let mut element = V::load_some(place(state, row, at), count);
                    if index == 0 {
                        element = key.mul_add(update[at], element * fading);
                        element.store_some(place(state, row, at), count);
                    }
                    sums[at] = element.mul_add(weight, sums[at]);
                });
            }
            for at in 0..W {
                (sums[at] * V::splat(token.scale)).store_some(place(answers, index, at), count);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_matches_the_formulas() {
        for (rows, columns, beta) in [(1, 1, None), (7, 64, Some(0.3)), (5, 83, Some(0.9)), (16, 150, None)] {
            let given = probe_values(4 * rows + columns);
            let (key, fading, queries) = (&given[..rows], &given[rows..2 * rows], &given[2 * rows..4 * rows]);
            let token = Token { key, value: &given[4 * rows..], fading, beta, queries, scale: 0.5 };
            let before = probe_values(rows * columns);
            let faded = |row: usize, column: usize| before[row * columns + column] * fading[row];
            let update = |column: usize| {
                let recalled: f32 = (0..rows).map(|row| key[row] * faded(row, column)).sum();
                beta.map_or(token.value[column], |beta| beta * (token.value[column] - recalled))
            };
            let after = |row: usize, column: usize| faded(row, column) + key[row] * update(column);
            let answer = |at: usize| {
                (0..rows).map(|row| 0.5 * queries[at / columns * rows + row] * after(row, at % columns)).sum()
            };
            for kernel in Recurrence::supported() {
                let (mut state, mut answers) = (before.clone(), vec![0.0; 2 * columns]);
                kernel.step(&token, &mut state, &mut answers);
                let expected = (0..rows * columns)
                    .map(|at| after(at / columns, at % columns))
                    .chain((0..2 * columns).map(answer));
                assert!(
                    state.iter().chain(&answers).zip(expected).all(|(a, b)| (a - b).abs() < 1e-5),
                    "{kernel:?} {rows}x{columns}"
                );
            }
        }
    }
}
