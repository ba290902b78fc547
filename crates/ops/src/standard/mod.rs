//! The standard domain, `ai.onnx`.

pub mod attention;
pub mod cast;
pub mod control;
pub mod convolution;
pub mod elementwise;
pub mod generate;
pub mod image;
pub mod index;
pub mod linear;
pub mod movement;
pub mod normalize;
pub mod quantize;
pub mod recurrent;
pub mod reduce;
pub mod sequence;
pub mod shape;
pub mod signal;
pub mod text;
mod withdrawn;

use sardonyx_ir::Dialect;

pub(crate) fn register(dialect: &mut Dialect) {
    attention::register(dialect);
    cast::register(dialect);
    control::register(dialect);
    convolution::register(dialect);
    elementwise::register(dialect);
    generate::register(dialect);
    image::register(dialect);
    index::register(dialect);
    linear::register(dialect);
    movement::register(dialect);
    normalize::register(dialect);
    quantize::register(dialect);
    recurrent::register(dialect);
    reduce::register(dialect);
    sequence::register(dialect);
    shape::register(dialect);
    signal::register(dialect);
    text::register(dialect);
    withdrawn::register(dialect);
}
