//! Reading and writing at positions that a tensor gives.

mod addressing;
mod gather;
mod scatter;
mod select;

pub use gather::{Gather, GatherElements, GatherND};
pub use scatter::{ScatterElements, ScatterND, ScatterReduction};
pub use select::{Compress, NonZero};

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    let gathering = |name| Schema::new(name).inputs(2..=2).moves(Moves::First);
    dialect.op(gathering("Gather"), Gather::parse);
    dialect.op(gathering("GatherElements").since(11), GatherElements::parse);
    dialect.op(gathering("GatherND").since(11), GatherND::parse);
    let scattering = |name, since| Schema::new(name).since(since).inputs(3..=3);
    dialect.op(scattering("Scatter", 9), ScatterElements::parse);
    dialect.op(scattering("ScatterElements", 11), ScatterElements::parse);
    dialect.op(scattering("ScatterND", 11), ScatterND::parse);
    dialect.op(Schema::new("NonZero").since(9), |_| Ok(NonZero));
    dialect.op(Schema::new("Compress").since(9).inputs(2..=2), Compress::parse);
}
