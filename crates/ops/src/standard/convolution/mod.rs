//! Convolution and pooling.

mod conv;
mod pool;

use conv::Conv;
use pool::{GlobalPool, Pool, Pooled};

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("Conv").inputs(2..=3), |_| Ok(Conv { transposed: false }));
    dialect.composite(Schema::new("ConvTranspose").inputs(2..=3), |_| Ok(Conv { transposed: true }));
    dialect.composite(Schema::new("MaxPool").outputs(1..=2), |_| Ok(Pool(Pooled::Max)));
    dialect.composite(Schema::new("AveragePool"), |_| Ok(Pool(Pooled::Average)));
    dialect.composite(Schema::new("LpPool"), |attrs| Ok(Pool(Pooled::norm(attrs)?)));
    dialect.composite(Schema::new("GlobalMaxPool"), |_| Ok(GlobalPool(Pooled::Max)));
    dialect.composite(Schema::new("GlobalAveragePool"), |_| Ok(GlobalPool(Pooled::Average)));
    dialect.composite(Schema::new("GlobalLpPool"), |attrs| Ok(GlobalPool(Pooled::norm(attrs)?)));
}
