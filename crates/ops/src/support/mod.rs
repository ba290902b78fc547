//! What several operators share.

pub mod axes;
pub mod number;
pub mod prelude;
