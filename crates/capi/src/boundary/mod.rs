//! The boundary between C and Rust: raw arguments in, statuses out, and no panic across.

#[macro_use]
mod macros;

mod arguments;
mod handle;
mod outputs;
mod signature;
pub mod status;

pub use arguments::{Argument, Fault, Given, Passed, Taken, TakenAll, Unused};
pub use handle::{Handle, Object, Released};
pub use outputs::{Lent, New, Out, Outs};
pub use signature::{Entry, Named, Signature};
pub use status::{Failure, Reply, Result, Void, guarded};
