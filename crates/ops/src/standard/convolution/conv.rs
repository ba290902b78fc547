//! Conv and ConvTranspose, as `sardonyx.Conv` between transposes, which fusion then cancels.

use crate::fused::{self, Filter, ProductInputs};
use crate::support::prelude::*;
use crate::support::window::{Window, image_rank, to_channels_first, to_channels_last};

/// A convolution as a model writes it, with its channels first.
pub struct Conv(pub fused::Conv);

impl Conv {
    pub(super) fn parse(attrs: &Attrs, transposed: bool) -> Result<Self> {
        Ok(Self(fused::Conv::new(Window::parse(attrs)?, Filter::parse(attrs, transposed)?)))
    }
}

impl Composite for Conv {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let (rank, bias) = (image_rank(inputs, 0)?, inputs.name(2));
        let adds_bias_apart = inputs.has(2) && inputs.same_dtype(0, [1, 2])? == DType::F64;
        let x = b.transpose(&inputs.name(0), &to_channels_last(rank));
        let own_bias = if adds_bias_apart { Name::default() } else { bias.clone() };
        let product = ProductInputs { bias: own_bias, ..ProductInputs::new(&x, &inputs.name(1)) };
        let mut y = b.emit(self.0.clone(), product.into()).out();
        if adds_bias_apart {
            y = b.apply("Add", &[&y, &bias]);
        }
        b.define(0, &b.transpose(&y, &to_channels_first(rank)));
        Ok(())
    }
}
