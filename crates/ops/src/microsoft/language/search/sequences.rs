//! The tokens that a search has so far.

use sardonyx_tensor::{Charge, element_count};

use crate::support::prelude::*;

/// A list that counts against the run's limit on memory for as long as it lives.
pub(super) fn counted<T: Clone>(value: T, shape: &[usize], charge: &mut Charge) -> Result<Vec<T>> {
    let list = try_filled(value, element_count(shape)?)?;
    charge.add(size_of_val(&list[..]));
    Ok(list)
}

/// A row of tokens for each beam of each item, all of one length.
pub(super) struct Sequences {
    tokens: Vec<i32>,
    /// Where the next rows are put together.
    spare: Vec<i32>,
    len: usize,
    /// The room in each row.
    capacity: usize,
    /// For each row, the row that it was made from in the last step.
    parents: Vec<usize>,
    _memory: Charge,
}

impl Sequences {
    /// Each row of `prompt`, `beams` times.
    pub fn new(prompt: TensorView, beams: usize, capacity: usize) -> Result<Self> {
        let (batch, len, mut memory) = (prompt.shape()[0], prompt.shape()[1], Charge::default());
        let mut table = || counted(0, &[batch, beams, capacity], &mut memory);
        let (mut tokens, spare, prompt) = (table()?, table()?, prompt.as_slice::<i32>()?);
        for (row, tokens) in tokens.chunks_exact_mut(capacity).enumerate() {
            tokens[..len].copy_from_slice(&prompt[row / beams * len..][..len]);
        }
        let parents = counted(0, &[batch, beams], &mut memory)?;
        Ok(Self { tokens, spare, len, capacity, parents, _memory: memory })
    }

    /// The tokens in each row.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn row(&self, row: usize) -> &[i32] {
        &self.tokens[row * self.capacity..][..self.len]
    }

    pub fn parents(&self) -> &[usize] {
        &self.parents
    }

    /// Replaces each row by the row and the further token that `next` gives for it.
    pub fn advance(&mut self, next: impl Iterator<Item = (usize, i32)>) {
        let rows = self.spare.chunks_exact_mut(self.capacity).zip(&mut self.parents);
        for ((row, own_parent), (parent, token)) in rows.zip(next) {
            row[..self.len].copy_from_slice(&self.tokens[parent * self.capacity..][..self.len]);
            (row[self.len], *own_parent) = (token, parent);
        }
        std::mem::swap(&mut self.tokens, &mut self.spare);
        self.len += 1;
    }
}

/// Writes `tokens` at the start of `row`, and `pad` after them.
pub(super) fn write_padded(row: &mut [i32], tokens: &[i32], pad: i32) {
    let (used, rest) = row.split_at_mut(tokens.len());
    used.copy_from_slice(tokens);
    rest.fill(pad);
}
