//! Sequences and optionals.

mod convert;
mod describe;
mod edit;
mod optional;

pub use convert::{ConcatFromSequence, Cuts, SplitToSequence};
pub(crate) use describe::{any_item, common_items, sequence};
pub use edit::{SequenceAt, SequenceConstruct, SequenceErase, SequenceInsert, SequenceLength};
pub use optional::{Optional, OptionalGetElement, OptionalHasElement};

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    let schema = |name| Schema::new(name).since(11);
    dialect.op(schema("SequenceEmpty").inputs(0..=0), SequenceConstruct::parse);
    dialect.op(schema("SequenceConstruct").inputs(1..), SequenceConstruct::parse);
    dialect.op(schema("SequenceInsert").inputs(2..=3), |_| Ok(SequenceInsert));
    dialect.op(schema("SequenceErase").inputs(1..=2), |_| Ok(SequenceErase));
    dialect.op(schema("SequenceAt").inputs(2..=2), |_| Ok(SequenceAt));
    dialect.op(schema("SequenceLength"), |_| Ok(SequenceLength));
    dialect.op(schema("ConcatFromSequence"), ConcatFromSequence::parse);
    dialect.op(schema("SplitToSequence").inputs(1..=2), SplitToSequence::parse);
    dialect.op(Schema::new("Optional").since(15).inputs(0..=1), Optional::parse);
    dialect.op(Schema::new("OptionalGetElement").since(15), |_| Ok(OptionalGetElement));
    dialect.op(Schema::new("OptionalHasElement").since(15).inputs(0..=1), |_| Ok(OptionalHasElement));
}
