//! What several operators share.

pub mod axes;
pub mod broadcast;
pub mod cancel;
pub mod emit;
pub mod formulas;
pub mod indexed;
mod join;
pub mod narrow;
pub(crate) mod neighbours;
pub mod number;
pub mod prelude;
pub mod quantized;
pub mod random;
pub mod strided;
pub mod window;
