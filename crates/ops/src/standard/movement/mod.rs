//! Operators that rearrange elements in a fixed pattern.

mod concat;
mod depth_space;
mod pack;
mod pad;
mod pad_kernel;
mod repeat;
mod reverse_sequence;
mod slice;
mod split;
mod tensor_scatter;
mod transpose;

pub use concat::Concat;
pub use depth_space::DepthSpace;
pub use pack::{Pack, Unpack};
pub use pad::{CenterCropPad, Pad, PadMode};
pub use repeat::{Expand, Tile};
pub use reverse_sequence::ReverseSequence;
pub use slice::{Slice, SliceAxis};
pub(crate) use split::require_parts;
pub use split::{Split, SplitGeometry};
pub use tensor_scatter::TensorScatter;
pub use transpose::Transpose;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    let moving = |name| Schema::new(name).moves(Moves::First);
    dialect.op(moving("Transpose"), Transpose::parse);
    dialect.op(Schema::new("Concat").inputs(1..).moves(Moves::All), Concat::parse);
    dialect.op(moving("Split").inputs(1..=2).outputs(1..), Split::parse);
    dialect.op(moving("Slice").inputs(1..=5), Slice::parse);
    dialect.op(moving("Expand").since(8).inputs(2..=2), |_| Ok(Expand));
    dialect.op(moving("Tile").since(6).inputs(2..=2), |_| Ok(Tile));
    dialect.op(Schema::new("Pad").inputs(1..=4), Pad::parse);
    dialect.op(Schema::new("CenterCropPad").since(18).inputs(2..=2), CenterCropPad::parse);
    dialect.op(moving("DepthToSpace"), |attrs| DepthSpace::parse(attrs, true));
    dialect.op(moving("SpaceToDepth"), |attrs| DepthSpace::parse(attrs, false));
    dialect.op(moving("ReverseSequence").since(10).inputs(2..=2), ReverseSequence::parse);
    dialect.op(Schema::new("TensorScatter").since(24).inputs(2..=3), TensorScatter::parse);
    dialect.op(Schema::new("Pack").since(29), Pack::parse);
    dialect.op(Schema::new("Unpack").since(29).inputs(2..=2), Unpack::parse);
}
