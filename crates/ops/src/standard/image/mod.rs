//! Operators on images and regions of them.

mod affine_grid;
#[cfg(feature = "images")]
mod decoder;
mod grid_sample;
mod resize;
mod roi;
mod suppression;

pub use affine_grid::AffineGrid;
#[cfg(feature = "images")]
pub use decoder::ImageDecoder;
pub use grid_sample::GridSample;
pub use resize::{Coordinates, Interpolation, Resize, Rounding, Sampling};
pub(crate) use roi::check_image;
pub use roi::{MaxRoiPool, RoiAlign};
pub use suppression::NonMaxSuppression;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("Resize").since(10).inputs(1..=4), Resize::parse);
    dialect.op(Schema::new("Upsample").since(7).inputs(1..=2), Resize::parse);
    dialect.op(Schema::new("GridSample").since(16).inputs(2..=2), GridSample::parse);
    dialect.op(Schema::new("AffineGrid").since(20).inputs(2..=2).widens(), AffineGrid::parse);
    dialect.op(Schema::new("RoiAlign").since(10).inputs(3..=3).widens(), RoiAlign::parse);
    dialect.op(Schema::new("MaxRoiPool").inputs(2..=2).widens(), MaxRoiPool::parse);
    dialect.op(Schema::new("NonMaxSuppression").since(10).inputs(2..=5).widens(), NonMaxSuppression::parse);
    #[cfg(feature = "images")]
    dialect.op(Schema::new("ImageDecoder").since(20), ImageDecoder::parse);
}

/// The type in which elements of `dtype` are interpolated.
fn interpolated_as(dtype: DType) -> DType {
    if dtype == DType::F32 || dtype.bits() <= 16 { DType::F32 } else { DType::F64 }
}
