//! Conv and ConvTranspose, as `sardonyx.Conv` between transposes, which fusion then cancels.

use crate::support::prelude::*;
use crate::support::window::{WINDOW_ATTRIBUTES, image_rank, to_channels_first, to_channels_last};

pub(super) struct Conv {
    pub transposed: bool,
}

impl Composite for Conv {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let (rank, bias) = (image_rank(inputs, 0)?, inputs.name(2));
        let adds_bias_apart = inputs.has(2) && inputs.same_dtype(0, [1, 2])? == DType::F64;
        let x = b.transpose(&inputs.name(0), &to_channels_last(rank));
        let conv = b.op(
            "sardonyx.Conv",
            &[&x, &inputs.name(1), &if adds_bias_apart { Name::default() } else { bias.clone() }],
        );
        let conv = conv.attrs_of(inputs.node(), WINDOW_ATTRIBUTES).attrs_of(inputs.node(), &["group"]);
        let mut y = conv.attr("transposed", self.transposed).out();
        if adds_bias_apart {
            y = b.apply("Add", &[&y, &bias]);
        }
        b.define(0, &b.transpose(&y, &to_channels_first(rank)));
        Ok(())
    }
}
