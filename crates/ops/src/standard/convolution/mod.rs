//! Convolution and pooling.

mod causal;
mod conv;
mod deform;
mod pool;
mod scatter;

pub use conv::Conv;
use pool::{GlobalPool, Pool, Pooled};

use crate::support::prelude::*;
use crate::support::window::Window;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("Conv").inputs(2..=3), |attrs| Conv::parse(attrs, false));
    dialect.composite(Schema::new("ConvTranspose").inputs(2..=3), |attrs| Conv::parse(attrs, true));
    dialect.composite(
        Schema::new("CausalConvWithState").since(27).inputs(2..=4).outputs(1..=2),
        causal::CausalConv::parse,
    );
    dialect.composite(Schema::new("DeformConv").since(19).inputs(3..=5), deform::DeformConv::parse);
    dialect.op(Schema::new("Col2Im").since(18).inputs(3..=3).widens(), |attrs| {
        Ok(scatter::Col2Im(Window::parse(attrs)?))
    });
    dialect.op(Schema::new("MaxUnpool").since(9).inputs(2..=3), |attrs| {
        Ok(scatter::MaxUnpool(Window::parse(attrs)?))
    });
    dialect.composite(Schema::new("MaxPool").outputs(1..=2), |attrs| Pool::parse(attrs, Pooled::Max));
    dialect.composite(Schema::new("AveragePool"), |attrs| Pool::parse(attrs, Pooled::Average));
    dialect.composite(Schema::new("LpPool"), |attrs| Pool::parse(attrs, Pooled::norm(attrs)?));
    dialect.composite(Schema::new("GlobalMaxPool"), |_| Ok(GlobalPool(Pooled::Max)));
    dialect.composite(Schema::new("GlobalAveragePool"), |_| Ok(GlobalPool(Pooled::Average)));
    dialect.composite(Schema::new("GlobalLpPool"), |attrs| Ok(GlobalPool(Pooled::norm(attrs)?)));
}
