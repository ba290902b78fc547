//! The `com.microsoft.nchwc` domain, which is in the files that ONNX Runtime saves at its default level.
//!
//! Its images claim the shape `[batch, channels, height, width]`, but their elements lie in the order
//! `[batch, channels / block, height, width, block]`. Each operator here is a standard one between reorderings.
//! Fusion cancels those, and what is left runs as the original model would.

mod block_size;
mod reorder;

pub use reorder::Reorder;

use super::formula;
use super::fusions::{Activation, convolve};
use crate::support::prelude::*;
use crate::support::window::WINDOW_ATTRIBUTES;

/// The domain's name.
pub const DOMAIN: &str = "com.microsoft.nchwc";

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.set_survey(block_size::survey);
    reorder::register(dialect);
    formula(dialect, "Conv", 2..=4, |attrs| {
        let (activation, block) = (Activation::of_convolution(attrs)?, block_size::of(attrs));
        let groups = attrs.or("group", 1)?;
        Ok(move |inputs: &Operands, b: &Builder| {
            const ADDEND: usize = 3;
            let mut y = convolve_blocked(inputs, b, groups, block)?;
            if inputs.has(ADDEND) {
                y = b.apply("Add", &[&y, &to_plain(b, &inputs.name(ADDEND))]);
            }
            Ok(to_blocked(b, &activation.apply(b, y, inputs.dtype(0)?)))
        })
    });
    for name in ["MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"] {
        formula(dialect, name, 1..=1, move |_| {
            Ok(move |inputs: &Operands, b: &Builder| {
                let pool =
                    b.op(name, &[&to_plain(b, &inputs.name(0))]).attrs_of(inputs.node(), WINDOW_ATTRIBUTES);
                Ok(to_blocked(b, &pool.attrs_of(inputs.node(), &["count_include_pad"]).out()))
            })
        });
    }
    formula(dialect, "Upsample", 1..=1, |attrs| {
        let scales: Vec<f32> =
            attrs.require::<Vec<usize>>("scales")?.into_iter().map(|own| own as f32).collect();
        ensure!(
            matches!(scales[..], [1.0, 1.0, _, _]),
            InvalidModel,
            "only the height and width can be scaled"
        );
        let coordinates = ["asymmetric", "align_corners", "half_pixel"].map(|name| (name, name));
        let coordinates = attrs.choice("coordinate_transformation_mode", &coordinates)?;
        Ok(move |inputs: &Operands, b: &Builder| {
            let (x, scales) = (to_plain(b, &inputs.name(0)), b.constant(Tensor::vector(scales.clone())));
            let resize = b.op("Resize", &[&x, &Name::default(), &scales]).attrs_of(inputs.node(), &["mode"]);
            let resize =
                resize.attr("coordinate_transformation_mode", coordinates).attr("nearest_mode", "floor");
            Ok(to_blocked(b, &resize.out()))
        })
    });
}

/// A plain image in the blocked layout.
pub fn to_blocked(b: &Builder, image: &Name) -> Name {
    b.apply("com.microsoft.nchwc.ReorderInput", &[image])
}

/// A blocked image in the plain layout, with all its channels.
fn to_plain(b: &Builder, image: &Name) -> Name {
    b.apply("com.microsoft.nchwc.ReorderOutput", &[image])
}

/// The plain result of a convolution whose filters are blocked.
fn convolve_blocked(inputs: &Operands, b: &Builder, groups: usize, block: usize) -> Result<Name> {
    let shape @ [filters, channels, height, width] = inputs.shape_of_rank(1)?;
    let size =
        |dim: &Dim| dim.as_const().ok_or_else(|| sardonyx_ir::Error::deferred("the size of the filters"));
    // Filters of fewer channels than a block are blocked only among each other, and read a plain image.
    let is_narrow = size(channels)? < block as i64;
    let is_depthwise = size(channels)? == 1 && size(filters)? == groups as i64;
    let (outer, inner) = (Dim::from(block), Dim::from(if is_narrow { 1 } else { block }));
    let stored = [filters.floor_div(&outer), channels.floor_div(&inner), height * width, inner, outer];
    let weights = b.reshape(&b.transpose(&b.reshape(&inputs.name(1), &stored), &[0, 4, 1, 3, 2]), shape);
    let x = if is_narrow && !is_depthwise { inputs.name(0) } else { to_plain(b, &inputs.name(0)) };
    Ok(convolve(inputs, b, &x, &weights))
}
