//! RotaryEmbedding, as `sardonyx.Rotary`.

use super::Heads;
use crate::fused::{Rotary, RotaryInputs};
use crate::support::prelude::*;

/// The attributes of the standard's RotaryEmbedding, and of Microsoft's.
pub(crate) struct Rotation {
    pub heads: Option<Dim>,
    /// The leading elements of a head that turn; 0 for all.
    pub width: usize,
    pub interleaved: bool,
}

impl Rotation {
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        let heads = attrs.get::<usize>("num_heads")?.filter(|&heads| heads > 0).map(Dim::from);
        Ok(Self {
            heads,
            width: attrs.or("rotary_embedding_dim", 0)?,
            interleaved: attrs.or("interleaved", false)?,
        })
    }

    /// Turns `x` by the cosines at input `tables` and the sines after them, at the rows `positions` if given.
    pub fn apply(
        &self,
        inputs: &Operands,
        b: &Builder,
        x: Heads,
        tables: usize,
        positions: &Name,
    ) -> Result<Heads> {
        let pairs = Dim::from(self.width / 2);
        let table = |index: usize| -> Result<Name> {
            Ok(match self.width == 0 || inputs.shape(index)?.last() == Some(&pairs) {
                true => inputs.name(index),
                false => b.apply(
                    "Slice",
                    &[&inputs.name(index), &b.ints(&[0]), &b.ints(&[self.width as i64 / 2]), &b.ints(&[-1])],
                ),
            })
        };
        Ok(self.turn(b, x, [&table(tables)?, &table(tables + 1)?, positions]))
    }

    /// Turns `x` by all the columns of these tables, at the rows `positions` unless that name is empty.
    pub fn turn(&self, b: &Builder, x: Heads, tables: [&Name; 3]) -> Heads {
        let [cosines, sines, positions] = tables.map(Name::clone);
        let rotary =
            Rotary { heads_first: !x.tokens_first, interleaved: self.interleaved, per_element: false };
        Heads {
            name: b
                .emit(rotary, RotaryInputs { x: x.name, cosines, sines, positions, ..Default::default() })
                .out(),
            ..x
        }
    }
}

impl Composite for Rotation {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let x = Heads::of(inputs, b, 0, self.heads.clone())?;
        b.define(0, &self.apply(inputs, b, x, 1, &inputs.name(3))?.joined(b));
        Ok(())
    }
}
