//! Attention.

use super::{Attend, Heads, Scaling, Stage};
use crate::support::emit::input_as;
use crate::support::number::{convert, is_real};
use crate::support::prelude::*;

const MASK: usize = 3;
const PAST_KEY: usize = 4;
const PAST_VALUE: usize = 5;
const KEY_LENGTHS: usize = 6;

pub(super) struct Attention {
    query_heads: Option<usize>,
    key_heads: Option<usize>,
    look_back: Option<usize>,
    look_ahead: Option<usize>,
    scaling: Scaling,
    stage: Stage,
    /// From opset 24, a mask with too few keys hides the rest instead of broadcasting.
    pads_mask: bool,
}

impl Attention {
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        let reach = |name| if attrs.or(name, -1i64)? == -1 { Ok(None) } else { attrs.get::<usize>(name) };
        let mode: usize = attrs.or("qk_matmul_output_mode", 0)?;
        let stage = [Stage::Scaled, Stage::Capped, Stage::Masked, Stage::Weights].get(mode).copied();
        // The softmax is never computed in less than `float32`.
        attrs.get::<i64>("softmax_precision")?;
        Ok(Self {
            scaling: Scaling::parse(attrs)?,
            query_heads: attrs.get("q_num_heads")?,
            key_heads: attrs.get("kv_num_heads")?,
            look_back: reach("left_window_size")?,
            look_ahead: if attrs.or("is_causal", false)? { Some(0) } else { reach("right_window_size")? },
            stage: stage.ok_or_else(|| error!(InvalidModel, "qk_matmul_output_mode cannot be {mode}"))?,
            pads_mask: attrs.opset() >= 24,
        })
    }
}

impl Composite for Attention {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let (dtype, value_type) = (inputs.dtype_in(0, is_real)?, inputs.dtype_in(2, is_real)?);
        ensure!(
            inputs.has(PAST_KEY) == inputs.has(PAST_VALUE),
            InvalidModel,
            "past_key and past_value go together"
        );
        let heads = |index, count: Option<usize>| Heads::of(inputs, b, index, count.map(Dim::from));
        let key = heads(1, self.key_heads)?.after_input(inputs, b, PAST_KEY)?;
        let mut value = heads(2, self.key_heads)?.after_input(inputs, b, PAST_VALUE)?;
        for (index, present) in [(1, &key), (2, &value)].into_iter().filter(|&(index, _)| inputs.wants(index))
        {
            b.define(index, &present.heads_first(b).name);
        }
        value.name = convert(b, &value.name, value_type, dtype);

        let mut attend = Attend::new(dtype, self.scaling, [heads(0, self.query_heads)?, key, value]);
        (attend.look_back, attend.look_ahead, attend.key_lengths) =
            (self.look_back, self.look_ahead, inputs.name(KEY_LENGTHS));
        attend.first_position = match inputs.has(PAST_KEY) {
            true => Some(inputs.shape_of_rank::<4>(PAST_KEY)?[2].clone()),
            false => (!inputs.has(KEY_LENGTHS)).then_some(Dim::ZERO),
        };
        if inputs.has(MASK) {
            attend.mask_is_boolean = inputs.dtype(MASK)? == DType::Bool;
            let mask = input_as(inputs, b, MASK, if attend.mask_is_boolean { DType::Bool } else { dtype })?;
            attend.set_short_mask(b, mask, inputs.shape(MASK)?.last().filter(|_| self.pads_mask));
        }
        b.define(0, &attend.output(b));
        if inputs.wants(3) {
            b.define(3, &attend.scores(b, self.stage));
        }
        Ok(())
    }
}
