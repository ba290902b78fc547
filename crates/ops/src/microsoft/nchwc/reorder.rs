//! ReorderInput and ReorderOutput.

use super::{block_size, to_blocked, to_plain};
use crate::support::prelude::*;
use crate::support::strided::Mover;
use crate::support::window::{to_channels_first, to_channels_last};

pub(super) fn register(dialect: &mut Dialect) {
    for (name, blocks) in [("ReorderInput", true), ("ReorderOutput", false)] {
        dialect.op(Schema::new(name), move |attrs| {
            let (channels, channels_last) = (attrs.or("channels", 0)?, attrs.or("channels_last", false)?);
            Ok(Reorder { blocks, block: block_size::of(attrs), channels, channels_last })
        });
    }
}

/// Moves an image into the blocked layout or out of it.
///
/// What else the node asks for, such as padding the channels to whole blocks, expands to other nodes. So a
/// rewrite only ever sees a reordering that keeps the shape.
pub struct Reorder {
    /// Whether the output is the blocked side.
    pub blocks: bool,
    /// The channels of a block.
    pub block: usize,
    /// The channels that a plain output keeps; 0 for all.
    channels: usize,
    /// Whether the plain side has its channels last.
    channels_last: bool,
}

impl Op for Reorder {
    type Geometry = ();

    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let (shape, mut x) = (inputs.shape_of_rank::<4>(0)?, inputs.name(0));
        if self.blocks {
            let channels = &shape[if self.channels_last { 3 } else { 1 }];
            let missing = channels.ceil_div(self.block) * Dim::from(self.block) - channels;
            if self.channels_last {
                x = b.transpose(&x, &to_channels_first(4));
            }
            if missing != 0 {
                // The result is a multiple of the block by its very formula, so it is not padded again.
                x = b.apply("Pad", &[&x, &b.dims(&[Dim::ZERO, missing]), &Name::default(), &b.ints(&[1])]);
            }
            if x != inputs.name(0) {
                b.define(0, &to_blocked(b, &x));
            }
        } else if self.channels > 0 || self.channels_last {
            let (kept, mut y) = (Dim::from(self.channels), to_plain(b, &x));
            if kept != 0 && kept != shape[1] {
                let part = b.apply(
                    "Slice",
                    &[&y, &b.ints(&[0]), &b.dims(std::slice::from_ref(&kept)), &b.ints(&[1])],
                );
                // Slice stops at the last channel, so this is what refuses a node that asks for more.
                y = b.reshape(&part, &[shape[0].clone(), kept, shape[2].clone(), shape[3].clone()]);
            }
            b.define(0, &if self.channels_last { b.transpose(&y, &to_channels_last(4)) } else { y });
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let (shape, block) = (cx.shape_of_rank::<4>(0)?, self.block);
        let is_whole = (shape[1].floor_div(block) * Dim::from(block)).equals(&shape[1]);
        cx.require(is_whole, format_args!("the channels must fill whole blocks of {block}"))?;
        cx.output(0, cx.dtype_in(0, DType::is_float)?, shape);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let (blocks, block, mover) = (self.blocks, self.block, Mover::new(cx));
        cx.kernel(move |io| {
            let x = io.input(0)?;
            let (count, pixels) = (x.shape()[0] * x.shape()[1] / block, x.shape()[2] * x.shape()[3]);
            let shape = if blocks { [count, block, pixels] } else { [count, pixels, block] };
            mover.permute(io.executor(), &shape, &[0, 2, 1], x, io.output(0)?)
        })
    }
}
