//! DepthToSpace and SpaceToDepth.

use crate::support::prelude::*;
use crate::support::strided::Mover;

/// Moves square blocks of pixels out of the channels, or into them.
pub struct DepthSpace {
    /// Whether this is DepthToSpace.
    pub to_space: bool,
    /// The side of a block.
    pub block: usize,
    /// Whether a block's pixels are adjacent channels (mode `CRD`).
    pub channel_major: bool,
}

impl DepthSpace {
    pub(super) fn parse(attrs: &Attrs, to_space: bool) -> Result<Self> {
        let block = attrs.require("blocksize")?;
        ensure!((1..1 << 24).contains(&block), InvalidModel, "blocksize cannot be {block}");
        Ok(Self { to_space, block, channel_major: attrs.choice("mode", &[("DCR", false), ("CRD", true)])? })
    }
}

impl Op for DepthSpace {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let (dtype, [images, channels, height, width]) = (cx.dtype(0)?, cx.shape_of_rank(0)?);
        let (block, area) = (self.block, self.block * self.block);
        let mut divide = |size: &Dim, by: usize| {
            cx.require(size.modulo(by).equals(0), format_args!("size {size} must be a multiple of {by}"))
                .map(|()| size.floor_div(by))
        };
        let shape = match self.to_space {
            true => [images.clone(), divide(channels, area)?, height * block as i64, width * block as i64],
            false => [images.clone(), channels * area as i64, divide(height, block)?, divide(width, block)?],
        };
        cx.output(0, dtype, shape);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let (&Self { to_space, block, channel_major }, mover) = (self, Mover::new(cx));
        cx.kernel(move |io| {
            let (x, y) = (io.input(0)?, io.output(0)?);
            let (deep, wide) = if to_space { (x.shape(), y.shape()) } else { (y.shape(), x.shape()) };
            let (n, c, h, w) = (deep[0], wide[1], deep[2], deep[3]);
            let (shape, perm) = match (to_space, channel_major) {
                (true, false) => ([n, block, block, c, h, w], [0, 3, 4, 1, 5, 2]),
                (true, true) => ([n, c, block, block, h, w], [0, 1, 4, 2, 5, 3]),
                (false, false) => ([n, c, h, block, w, block], [0, 3, 5, 1, 2, 4]),
                (false, true) => ([n, c, h, block, w, block], [0, 1, 3, 5, 2, 4]),
            };
            mover.permute(io.executor(), &shape, &perm, x, y)
        })
    }
}
