//! The attributes and masks that Attention and MultiHeadAttention share.

use crate::microsoft::slice_last;
use crate::standard::attention::{Attend, Heads, Scaling};
use crate::support::emit::{counting, input_as, integer};
use crate::support::prelude::*;

pub(super) struct Masking {
    pub heads: Dim,
    scaling: Scaling,
    causal: bool,
    /// What is added to the scores of padding.
    filter: f32,
}

impl Masking {
    /// The attributes that [`parse`](Self::parse) reads.
    pub const ATTRIBUTES: &[&str] = &["num_heads", "scale", "unidirectional", "mask_filter_value"];

    pub fn parse(attrs: &Attrs) -> Result<Self> {
        let heads: usize = attrs.require("num_heads")?;
        ensure!(heads > 0, InvalidModel, "num_heads must be positive");
        Ok(Self {
            heads: heads.into(),
            scaling: Scaling::parse(attrs)?,
            causal: attrs.or("unidirectional", false)?,
            filter: attrs.or("mask_filter_value", -10_000.0)?,
        })
    }

    /// Attention to keys of which `past` come from a cache, with the padding mask at input `mask`, and with
    /// `bias`, unless that is empty, added to the scores.
    pub fn attend(
        &self,
        inputs: &Operands,
        b: &Builder,
        (heads, dtype): ([Heads; 3], DType),
        past: Dim,
        (mask, bias): (usize, Name),
    ) -> Result<Attend> {
        let mut attend = Attend::new(dtype, self.scaling, heads);
        let ([batch, _, queries, _], keys) = (&attend.query.sizes, &attend.key.sizes[2]);
        let unless = |visible: &Name, penalty: f64| {
            b.apply("Where", &[visible, &b.scalar(0.0, dtype), &b.scalar(penalty, dtype)])
        };
        let mut terms = Vec::from_iter((!bias.is_empty()).then_some(bias));
        if inputs.has(mask) {
            terms.push(unless(&unpadded(inputs, b, mask, batch, keys)?, self.filter.into()));
        }
        if self.causal && *queries != 1 {
            let spare_keys = keys - &past - queries;
            if spare_keys.range().max.is_some_and(|most| most <= 0) {
                attend.look_ahead = Some(0);
            } else {
                terms.push(unless(&causal_but_last(b, queries, keys, &past), f64::NEG_INFINITY));
            }
        }
        attend.mask = terms.into_iter().reduce(|x, y| b.apply("Add", &[&x, &y])).unwrap_or_default();
        attend.first_position = Some(past);
        Ok(attend)
    }
}

/// Whether each query sees each key. Where there are more new keys than queries, ONNX Runtime starts the
/// queries at the first new key, and lets the last query see all the keys.
fn causal_but_last(b: &Builder, queries: &Dim, keys: &Dim, past: &Dim) -> Name {
    let rows = b.reshape(&counting(b, queries), &[queries.clone(), Dim::ONE]);
    let is_earlier =
        b.apply("LessOrEqual", &[&counting(b, keys), &b.apply("Add", &[&rows, &integer(b, past)])]);
    b.apply("Or", &[&is_earlier, &b.apply("Equal", &[&rows, &integer(b, &(queries - 1))])])
}

/// Whether each key is more than padding, by the mask at input `mask`, in a shape that broadcasts to the scores.
fn unpadded(inputs: &Operands, b: &Builder, mask: usize, batch: &Dim, keys: &Dim) -> Result<Name> {
    let given = input_as(inputs, b, mask, DType::I64)?;
    Ok(match inputs.shape(mask)? {
        // Each item's end comes first. In a mask of twice the batch, each item's start follows. In one of
        // 3·batch + 2, offsets for kernels on GPUs follow instead.
        [len] => {
            let has_starts = len.equals(batch * 2).to_dim();
            let bound = |start: &Dim| {
                b.reshape(
                    &slice_last(b, &given, start, batch),
                    &[batch.clone(), Dim::ONE, Dim::ONE, Dim::ONE],
                )
            };
            let keys = counting(b, keys);
            let before_end = b.apply("Less", &[&keys, &bound(&Dim::ZERO)]);
            if has_starts == 0 {
                return Ok(before_end);
            }
            let starts = b.apply("Mul", &[&bound(&(batch * &has_starts)), &integer(b, &has_starts)]);
            b.apply("And", &[&before_end, &b.apply("GreaterOrEqual", &[&keys, &starts])])
        }
        shape @ ([_, _] | [_, _, _]) => {
            let spread = b.apply("Unsqueeze", &[&given, &b.ints(&[1, 2][..4 - shape.len()])]);
            b.apply("Greater", &[&spread, &b.ints(&[0])])
        }
        shape => bail!(Unsupported, "a mask of rank {} is not supported", shape.len()),
    })
}
